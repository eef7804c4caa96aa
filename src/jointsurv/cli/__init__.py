"""The `jointsurv` command, a file to a subcommand.

A subcommand's module has `add_to(subparsers)`, which adds its parser and sets `run` on it: a
function of the parsed arguments that returns an exit code, or None for success. So that `--help`
is quick, these modules import NumPy, pandas and the rest of the package inside functions.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version

from jointsurv.cli.failures import run_plainly
from jointsurv.cli.paths import check_outputs

SUBCOMMANDS = (
    "demo",
    "fit",
    "predict",
    "contrast",
    "accuracy",
    "compare",
    "diagnose",
    "plot",
    "report",
    "scan",
    "many",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jointsurv",
        description="Joint models of longitudinal markers and competing risks, with delayed entry.",
        epilog="Results go to stdout, and progress to stderr. The exit code is 0 for success, 2 "
        "for bad input and 3 for a fit that did not converge. Start with: jointsurv demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('jointsurv')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in SUBCOMMANDS:
        importlib.import_module(f"{__name__}.{name}").add_to(subparsers)
    return parser


def _run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments)
    return int(arguments.run(arguments) or 0)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # A label that the locale lacks must not cost a fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    return run_plainly(_run, build_parser().parse_args(argv))
