"""jointsurv accuracy"""

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.menus import Choice, Menu

_SHARED = ("horizon", "after", "level", "entry_groups")
MENU = Menu(
    {
        "scores": Choice("accuracy", "AUC and Brier score by cause", _SHARED, ("landmark",)),
        "cross-validation": Choice(
            "cross_validate", "the same, from refits", (*_SHARED, "folds", "seed"), ("landmark",)
        ),
        "calibration": Choice(
            "calibration", "predicted against observed risk", (*_SHARED, "groups"), ("landmark",)
        ),
    },
    {
        "landmark": {"nargs": "+", "metavar": "T", "help": "on the model's clock"},
        "horizon": {"nargs": "+", "metavar": "T", "help": "when outcomes are judged"},
        "after": {"nargs": "+", "metavar": "T", "help": "or how long after each landmark"},
        "level": {"metavar": "P", "help": "of the intervals (default 0.95)"},
        "entry_groups": {"type": int, "metavar": "N", "help": "to estimate censoring within"},
        "folds": {"type": int, "metavar": "N", "help": "default: 5"},
        "seed": {"type": int, "metavar": "N", "help": "of the deal into folds (default 0)"},
        "groups": {"type": int, "metavar": "N", "help": "of predicted risk (default 10)"},
    },
)


def add_to(subparsers: Any) -> None:
    help = "score a stored fit's predictions against outcomes"
    MENU.add_parser(subparsers, "accuracy", help, "--landmark T --horizon T").set_defaults(run=run)


def run(arguments: Namespace) -> None:
    method, given = MENU.chosen(arguments)
    fit, *tables = inputs.load_with_data(arguments)
    outputs.write_table(getattr(fit, method)(*tables, **given), arguments.output)
