"""jointsurv report"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs
from jointsurv.cli.failures import NOT_CONVERGED, note
from jointsurv.cli.paths import Output


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "report",
        help="write one HTML page of a stored fit's estimates and checks",
        usage="%(prog)s FIT --visits FILE --subjects FILE -o FILE [options]",
        description="Write one self-contained HTML page of a stored fit's estimates, flags and "
        "checks. It names no subject.",
    )
    parser.add_argument(
        "-o", "--output", type=Output, required=True, metavar="FILE", help="the page to write"
    )
    parser.add_argument(
        "--level", type=float, default=0.95, metavar="P", help="of intervals (default %(default)s)"
    )
    inputs.add_stored_fit(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    fit, data = inputs.load_with_data(arguments)
    fit.report(arguments.output, **data, level=arguments.level)
    if fit.converged:
        return 0
    note(f"The fit did not converge, so the page shows no estimates. {fit.failure}")
    return NOT_CONVERGED
