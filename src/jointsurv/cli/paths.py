"""The paths in a command's arguments, checked before any work is done.

Give a flag `type=Input` if it is read, or `type=Output` if it is written.
"""

import os
from argparse import Namespace
from itertools import combinations
from pathlib import Path


class Input(str):
    """A path that the command reads."""


class Output(str):
    """A path that the command writes."""


def _same(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def _inside(output: str, folder: str) -> bool:
    """Whether a file would become, or replace, part of a folder that is read as one table."""
    is_read = isinstance(output, Output) and isinstance(folder, Input)
    return is_read and Path(os.path.realpath(folder)) in Path(os.path.realpath(output)).parents


def _check_writable(output: str) -> None:
    target = Path(os.path.realpath(output))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder '{target.parent}' to write '{output}' in.")
    # Files are written by replacing them, which would destroy a device or a pipe.
    if os.path.exists(output) and not os.path.isfile(output):
        raise OSError(f"Cannot write '{output}', which is not an ordinary file.")
    if not all(os.access(path, os.W_OK) for path in (target.parent, target) if path.exists()):
        raise PermissionError(f"There is no permission to write '{output}'.")


def check_outputs(arguments: Namespace) -> None:
    """Refuse an output that cannot be written, or that would overwrite an input or an output."""
    given = [v for a in vars(arguments).values() for v in (a if isinstance(a, list) else [a])]
    paths = [value for value in given if isinstance(value, Input | Output)]
    for path in paths:
        if isinstance(path, Output):
            _check_writable(path)
    for pair in combinations(paths, 2):
        outputs = [path for path in pair if isinstance(path, Output)]
        if outputs and (_same(*pair) or _inside(*pair) or _inside(*pair[::-1])):
            other = "another output" if len(outputs) > 1 else "an input"
            raise FileExistsError(f"Writing '{outputs[0]}' would overwrite {other}.")
