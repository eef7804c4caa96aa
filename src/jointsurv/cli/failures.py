"""A user's mistake as one message and an exit code, with no traceback."""

import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Collection

BAD_INPUT = 2
NOT_CONVERGED = 3
# A shell's codes for SIGINT and SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141

# What a message has in single quotes is the user's own text, and is passed over.
_ARGUMENT = re.compile(r"""(?<!\w)'[^']*'|\b(?P<name>[a-z_]+)=(?P<value>"[^"]*"|\w+(\.\d+)?)?""")


def in_flags(message: str, names: Collection[str]) -> str:
    """Rewrite the Python arguments that a message suggests, such as drop="x", as flags."""

    def flag(found: re.Match[str]) -> str:
        if found["name"] not in names:
            return found[0]
        value = re.sub(r'^"([\w.-]+)"$', r"\1", found["value"] or "")
        return f"--{found['name'].replace('_', '-')} {'' if value == 'True' else value}".rstrip()

    message = re.sub(r'use fit\.dropping\(("\w+")\)', r"pass drop=\1", message)
    return _ARGUMENT.sub(flag, message.replace("events={name: table}", "--events NAME=FILE"))


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    print(message, file=sys.stderr)


def run_plainly(run: Callable[[Namespace], int], arguments: Namespace) -> int:
    """Run a subcommand. Any exception not handled here is a bug, and keeps its traceback."""

    def report(kind: str, message: object) -> None:
        note(f"jointsurv: {kind}: {in_flags(str(message), vars(arguments))}")

    try:
        from jointsurv.errors import DataError, ModelError

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: report("warning", message)
                code = run(arguments)
            sys.stdout.flush()
            return code
        except BrokenPipeError:
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return PIPE_CLOSED
        except OSError as error:
            report("error", f"{error.strerror}: '{error.filename}'" if error.filename else error)
        except MemoryError:
            report("error", "There is not enough memory for this.")
        except (DataError, ModelError, ImportError) as error:
            report("error", error)
        return BAD_INPUT
    except KeyboardInterrupt:
        note("jointsurv: interrupted")
        return INTERRUPTED
