"""jointsurv plot"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.menus import Choice, Menu

_CURVES = ("times", "at", "by", "level")
_WINDOW = ("horizon", "after")
_SUBJECT = ("id", "landmark", "horizon")
_CHOICES = [
    Choice("forest", "hazard ratios", ("per", "level"), needs_data=False),
    Choice("incidence", "population incidence", (*_CURVES, "start"), needs_data=False),
    Choice("mean_trajectory", "a marker's mean", (*_CURVES, "marker"), needs_data=False),
    Choice(
        "contrast", "a difference", ("what", "times", "start", "at", "level"), ("between",), False
    ),
    Choice(
        "class_trajectories", "a marker's mean by class", ("marker", "times", "level"), (), False
    ),
    Choice("class_incidence", "incidence by class", ("times", "start", "level"), needs_data=False),
    Choice("transformation", "a score's transformation", ("marker", "level"), reads_data=False),
    Choice("baselines", "hazards at typical values", ("times", "level"), needs_data=False),
    Choice("subject", "one subject's forecast", ("marker", "level"), _SUBJECT),
    Choice("states", "one subject's chance of each state", ("level",), _SUBJECT),
    Choice("recurrences", "one subject's expected events", ("level",), _SUBJECT),
    Choice("state_occupancy", "shares in states", (*_CURVES, "start"), needs_data=False),
    Choice("mean_recurrences", "a population's events", (*_CURVES, "start"), needs_data=False),
    Choice("event_check", "observed over expected events", ("clock", "groups", "level")),
    Choice("calibration", "observed and predicted", (*_WINDOW, "groups", "level"), ("landmark",)),
    Choice("roc", "ROC curves", (*_WINDOW, "cutoffs"), ("landmark",)),
    Choice("incidence_check", "fitted and Aalen-Johansen incidence", ("times", "start", "level")),
    Choice("marker_residuals", "a marker's residuals over time", ("marker",)),
    Choice("martingale_residuals", "mean residuals in groups", ("against",)),
    Choice("cox_snell_residuals", "against the unit exponential"),
    Choice("selection", "entrants' random effects", ("groups",)),
    Choice("entry_survival", "fitted survival to entry"),
    Choice("at_risk", "the number at risk"),
]
MENU = Menu({choice.method.replace("_", "-"): choice for choice in _CHOICES}, selector="kind")


def add_to(subparsers: Any) -> None:
    usage = "FIT --visits FILE --subjects FILE -o FILE"
    parser = MENU.bare_parser(subparsers, "plot", "draw a figure of a stored fit", usage)
    outputs.add_figure_flag(parser, "-o", "--output", help="the figure", required=True)
    inputs.add_stored_fit(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    from jointsurv import plots

    fit, name, given = MENU.loaded(arguments)
    outputs.write_figure(lambda: inputs.call(getattr(plots, name), fit, **given), arguments.output)
