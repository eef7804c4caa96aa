"""jointsurv diagnose"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import outputs
from jointsurv.cli.failures import NOT_CONVERGED
from jointsurv.cli.menus import Choice, Menu

_CHOICES = [
    Choice("flags", "warnings in plain words", needs_data=False),
    Choice("entry_check", "the maximum beside the guarded estimates", needs_data=False),
    Choice("at_risk", "the number at risk over time", ("times",)),
    Choice("entry_survival", "each subject's fitted survival to entry"),
    Choice("selection", "source, entrant and posterior random effects", ("groups",)),
    Choice("extrapolation", "the hazard before the earliest entry", ("before",)),
    Choice("origin_sensitivity", "refits from other origins", ("origins",)),
    Choice("baseline_hazards", "with bands", ("times", "level", "typical"), needs_data=False),
    Choice("transformation", "a score's, with bands", ("marker", "level"), reads_data=False),
    Choice("marker_residuals", "each measurement against its trajectory"),
    Choice("martingale_residuals", "events less their expected number"),
    Choice("cox_snell_residuals", "unit exponential if the model is right"),
    Choice("event_check", "observed and expected events of each process", ("groups", "level")),
    Choice("incidence_check", "fitted and Aalen-Johansen incidence", ("times", "start", "level")),
]
_MENU = Menu({choice.method.replace("_", "-"): choice for choice in _CHOICES})


def add_to(subparsers: Any) -> None:
    help = "check a stored fit against data: flags, entry diagnostics and residuals"
    _MENU.add_parser(subparsers, "diagnose", help, "").set_defaults(run=run)


def run(arguments: Namespace) -> int:
    fit, method, given = _MENU.loaded(arguments)
    if method == "baseline_hazards" and not arguments.typical:
        given |= {"visits": None, "subjects": None, "events": None}
    outputs.write_table(getattr(fit, method)(**given), arguments.output)
    return 0 if fit.converged else NOT_CONVERGED
