"""jointsurv contrast"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.menus import Choice, Menu

_KINDS = {
    "incidence": ("in each cause's cumulative incidence", ("at", "level", "start")),
    "time_lost": ("in the time lost to each cause", ("at", "level", "start")),
    "marker": ("in each marker's mean", ("at", "level")),
    "log_hazard": ("in each process's log hazard", ("at", "level")),
    "state": ("in the share in each state", ("at", "level", "start")),
    "time_in_state": ("in the time spent in each state", ("at", "level", "start")),
    "recurrences": ("in the mean number of each recurrent event", ("at", "level", "start")),
}
MENU = Menu(
    {
        what: Choice("contrast", *kind, required=("between", "times"), needs_data=False)
        for what, kind in _KINDS.items()
    },
    selector="what",
)


def add_to(subparsers: Any) -> None:
    help = "the difference that a covariate makes, through the markers and directly"
    usage = "--between COLUMN FIRST SECOND --times T..."
    MENU.add_parser(subparsers, "contrast", help, usage).set_defaults(run=run)


def run(arguments: Namespace) -> None:
    fit, _, given = MENU.loaded(arguments)
    outputs.write_table(inputs.call(fit.contrast, MENU.name(arguments), **given), arguments.output)
