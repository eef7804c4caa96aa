"""jointsurv diagnose"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.failures import NOT_CONVERGED
from jointsurv.cli.menus import Choice, Menu

_CHOICES = [
    Choice("flags", "warnings in plain words"),
    Choice("at_risk", "the number at risk over time", ("times",)),
    Choice("entry_survival", "each subject's fitted survival to entry"),
    Choice("selection", "source, entrant and posterior random effects", ("groups",)),
    Choice("extrapolation", "the hazard before the earliest entry", ("before",)),
    Choice("origin_sensitivity", "refits from other origins", ("origins",)),
    Choice("baseline_hazards", "baselines with bands; needs no data", ("times", "level")),
    Choice("marker_residuals", "each measurement against its trajectory"),
    Choice("martingale_residuals", "events less their expected number"),
    Choice("cox_snell_residuals", "unit exponential if the model is right"),
    Choice("incidence_check", "fitted and Aalen-Johansen incidence", ("times", "start", "level")),
]
_OPTIONS: dict[str, dict[str, Any]] = {
    "times": {"nargs": "+", "metavar": "T", "help": "on the model's clock"},
    "start": {"metavar": "T", "help": "when incidence is counted from"},
    "level": {"metavar": "P", "help": "of the bands (default 0.95)"},
    "groups": {"type": int, "metavar": "N", "help": "groups by time of entry (default 1)"},
    "before": {"metavar": "T", "help": "in place of the earliest entry"},
    "origins": {"nargs": "+", "metavar": "T", "help": "the origins to refit from"},
}
_MENU = Menu({choice.method.replace("_", "-"): choice for choice in _CHOICES}, _OPTIONS)


def add_to(subparsers: Any) -> None:
    help = "check a stored fit against data: flags, entry diagnostics and residuals"
    _MENU.add_parser(subparsers, "diagnose", help, "").set_defaults(run=run)


def run(arguments: Namespace) -> int:
    method, given = _MENU.chosen(arguments)
    if method == "baseline_hazards":
        fit = inputs.load_fit(arguments)
    else:
        fit, given["visits"], given["subjects"] = inputs.load_with_data(arguments)
    outputs.write_table(getattr(fit, method)(**given), arguments.output)
    return 0 if fit.converged else NOT_CONVERGED
