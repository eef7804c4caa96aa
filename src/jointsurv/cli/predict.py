"""jointsurv predict"""

from argparse import ArgumentTypeError, Namespace
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.menus import Choice, Menu
from jointsurv.cli.models import number_or_column


def _setting(text: str) -> tuple[str, float | str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"'{text}' is not like COLUMN=VALUE")
    return name, number_or_column(value)


_WHEN = ("times", "after", "level")
_RISK = ((*_WHEN, "draws", "seed"), ("landmark",))
_GIVEN = ("landmark", "given")
MENU = Menu(
    {
        "risk": Choice("predict_risk", "each cause's risk after the landmark", *_RISK),
        "survival": Choice("predict_survival", "the chance of staying event-free", *_RISK),
        "markers": Choice(
            "predict_markers", "markers' forecasts, with bands", _WHEN, ("landmark",)
        ),
        "random-effects": Choice("random_effects", "posterior means and spreads", _GIVEN),
        "mass-point-weights": Choice("mass_point_weights", "the chance of each point", _GIVEN),
        "incidence": Choice(
            "cumulative_incidence",
            "the mean risk, with markers unknown",
            ("start", "at"),
            ("times",),
        ),
    },
    {
        "landmark": {"type": number_or_column, "metavar": "T", "help": "a time, or a column"},
        "times": {"nargs": "+", "metavar": "T", "help": "when to predict for"},
        "after": {"nargs": "+", "metavar": "T", "help": "or how long after the landmark"},
        "level": {"metavar": "P", "help": "for intervals, such as 0.95"},
        "draws": {"type": int, "metavar": "N", "help": "of the parameters (default 200)"},
        "seed": {"type": int, "metavar": "N", "help": "of those draws (default 0)"},
        "given": {"type": str, "choices": ["data", "entry"], "help": "default: data"},
        "start": {"metavar": "T", "help": "when incidence is counted from (default: the origin)"},
        "at": {
            "type": _setting,
            "action": "append",
            "metavar": "COLUMN=VALUE",
            "help": "give everyone this value (repeatable)",
        },
    },
)


def add_to(subparsers: Any) -> None:
    help = "predict risks, markers and incidence from a stored fit"
    MENU.add_parser(subparsers, "predict", help, "--landmark T --times T...").set_defaults(run=run)


def run(arguments: Namespace) -> None:
    method, given = MENU.chosen(arguments)
    is_incidence = arguments.table == "incidence"
    if is_incidence and not (arguments.visits or arguments.subjects):
        fit = inputs.load_fit(arguments)
    else:
        column = arguments.landmark if isinstance(arguments.landmark, str) else None
        fit, given["visits"], given["subjects"] = inputs.load_with_data(arguments, [column])
    if is_incidence:
        given["at"] = dict(given.get("at", ()))
    outputs.write_table(getattr(fit, method)(**given), arguments.output)
