"""jointsurv accuracy"""

from typing import Any

from jointsurv.cli.menus import Choice, Menu

WINDOW = ("horizon", "after", "level", "entry_groups")
_TABLES = {
    "scores": ("accuracy", "AUC and Brier score by cause", WINDOW),
    "cross-validation": ("cross_validate", "the same, from refits", (*WINDOW, "folds", "seed")),
    "calibration": ("calibration", "predicted against observed risk", (*WINDOW, "groups")),
    "roc": ("roc", "sensitivity, specificity and predictive values", (*WINDOW, "cutoffs")),
}
MENU = Menu({name: Choice(*table, required=("landmark",)) for name, table in _TABLES.items()})


def add_to(subparsers: Any) -> None:
    help = "score a stored fit's predictions against outcomes"
    parser = MENU.add_parser(subparsers, "accuracy", help, "--landmark T --horizon T")
    parser.set_defaults(run=MENU.write)
