"""jointsurv diagnose"""

from argparse import Namespace, RawDescriptionHelpFormatter
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.failures import NOT_CONVERGED

# Each table is the fit's method of that name: what it holds, and the options that it takes.
_TABLES: dict[str, tuple[str, tuple[str, ...]]] = {
    "flags": ("warnings in plain words (the default)", ()),
    "at-risk": ("the number at risk over time", ("times",)),
    "entry-survival": ("each subject's fitted survival to entry", ()),
    "selection": ("source, entrant and posterior random effects", ("groups",)),
    "extrapolation": ("the hazard before the earliest entry", ("before",)),
    "origin-sensitivity": ("refits from other origins", ("origins",)),
    "baseline-hazards": ("baselines with bands; needs no data", ("times", "level")),
    "marker-residuals": ("each measurement against its trajectory", ()),
    "martingale-residuals": ("events less their expected number", ()),
    "cox-snell-residuals": ("unit exponential if the model is right", ()),
    "incidence-check": ("fitted incidence beside Aalen-Johansen", ("times", "start", "level")),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "times": {"nargs": "+", "metavar": "T", "help": "on the model's clock"},
    "start": {"metavar": "T", "help": "when incidence is counted from"},
    "level": {"metavar": "P", "help": "of the bands (default 0.95)"},
    "groups": {"type": int, "metavar": "N", "help": "groups by time of entry (default 1)"},
    "before": {"metavar": "T", "help": "in place of the earliest entry"},
    "origins": {"nargs": "+", "metavar": "T", "help": "the origins to refit from"},
}


def add_to(subparsers: Any) -> None:
    lines = [
        f"  {name:22}{holds}{''.join(f' [--{option}]' for option in options)}"
        for name, (holds, options) in _TABLES.items()
    ]
    parser = subparsers.add_parser(
        "diagnose",
        help="check a stored fit against data: flags, entry diagnostics and residuals",
        usage="%(prog)s FIT --visits FILE --subjects FILE [--table NAME] [options]",
        description="\n".join(["Write one diagnostic table of a stored fit:", "", *lines]),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--table", choices=_TABLES, default="flags", metavar="NAME", help="one of those above"
    )
    for name, settings in _OPTIONS.items():
        parser.add_argument(f"--{name}", **{"type": float} | settings)
    outputs.add_output_flag(parser)
    inputs.add_stored_fit(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    from jointsurv.errors import ModelError

    name = arguments.table
    given = {key: value for key in _OPTIONS if (value := getattr(arguments, key)) is not None}
    if unused := [key for key in given if key not in _TABLES[name][1]]:
        raise ModelError(f"The table {name} does not take --{unused[0]}.")
    if name == "baseline-hazards":
        fit = inputs.load_fit(arguments)
    else:
        fit, given["visits"], given["subjects"] = inputs.load_with_data(arguments)
    outputs.write_table(getattr(fit, name.replace("-", "_"))(**given), arguments.output)
    return 0 if fit.converged else NOT_CONVERGED
