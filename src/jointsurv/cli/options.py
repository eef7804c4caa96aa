"""The flags of the subcommands that use a stored fit, and the arguments that they stand for."""

from argparse import ArgumentTypeError
from collections.abc import Sequence
from typing import Any

from jointsurv.cli.models import number_or_column


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _setting(text: str) -> tuple[str, float | str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"'{text}' is not like COLUMN=VALUE")
    return name, number_or_column(value)


def _unit(text: str) -> tuple[str, float | str]:
    """A term may itself hold an equals sign."""
    term, _, unit = text.rpartition("=")
    return term, number_or_column(unit)


def _one(kind: Any, metavar: str, help: str) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": help}


def _several(kind: Any, metavar: str, help: str) -> dict[str, Any]:
    return _one(kind, metavar, help) | {"nargs": "+", "action": "extend"}


def _repeatable(kind: Any, metavar: Any, help: str, **settings: Any) -> dict[str, Any]:
    return _one(kind, metavar, f"{help} (repeatable)") | {"action": "append", **settings}


# Each flag's settings for argparse.
OPTIONS = {
    "between": _repeatable(str, ("COLUMN", "FIRST", "SECOND"), "the settings to compare", nargs=3),
    "landmark": _several(number_or_column, "T", 'a time, a column, or such as "entry + 2"'),
    "times": _several(float, "T", "on the model's clock"),
    "horizon": _several(float, "T", "when outcomes are judged"),
    "after": _several(float, "T", "or how long after the landmark"),
    "start": _one(float, "T", "when everyone is event-free"),
    "at": _repeatable(_setting, "COLUMN=VALUE", "give everyone this value"),
    "by": _one(str, "WORD", "a column, and then its value for each curve") | {"nargs": "+"},
    "per": _repeatable(_unit, "TERM=UNITS", "such as age=10 or age=sd; or just sd, for every term"),
    "typical": {"action": "store_true", "default": None, "help": "at typical values, not at zero"},
    "cutoffs": _several(float, "P", "risks at which to give rates with intervals"),
    "level": _one(float, "P", "of intervals and bands, such as 0.95"),
    "draws": _one(int, "N", "of the parameters (default 200)"),
    "folds": _one(int, "N", "for cross-validation"),
    "seed": _one(int, "N", "of draws, or of the deal into folds (default 0)"),
    "groups": _one(int, "N", "of predicted risk, of time, or by time of entry"),
    "entry_groups": _one(int, "N", "to estimate censoring within"),
    "given": {"choices": ["data", "entry"], "help": "default: data"},
    "before": _one(float, "T", "in place of the earliest entry"),
    "origins": _several(float, "T", "the origins to refit from"),
    "what": _one(str, "NAME", "incidence (the default), or another of jointsurv contrast"),
    "clock": {"choices": ["common", "reset"], "help": "whose processes to draw (default common)"},
    "id": _one(str, "ID", "the subject"),
    "marker": _one(str, "NAME", "default: the first"),
    "against": _one(str, "NAME", "entry, a covariate or a marker"),
    "digits": _one(int, "N", "significant digits (default 3)"),
}


def _by_name(option: str, pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    from jointsurv.errors import ModelError

    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        others = " To compare two values, see jointsurv contrast." * (option == "at")
        raise ModelError(f"{flag(option)} is given twice for '{twice[0]}'.{others}")
    return dict(pairs)


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Flags' values, as the functions take them."""
    from jointsurv.errors import ModelError

    found = dict(given)
    for option in ("landmark", "horizon", "after"):
        if len(given.get(option, ())) == 1:
            found[option] = given[option][0]
    if "between" in given:
        pairs = [(name, [*map(number_or_column, values)]) for name, *values in given["between"]]
        found["between"] = _by_name("between", pairs)
    if "per" in given:
        found["per"] = "sd" if given["per"] == [("", "sd")] else _by_name("per", given["per"])
    if "at" in given:
        found["at"] = _by_name("at", given["at"])
    if "by" in given:
        name, *values = found.pop("by")
        if not values:
            raise ModelError("--by needs a column and then its values, as in --by trt 0 1.")
        others = given.get("at", [])
        found["at"] = [_by_name("by", [(name, number_or_column(v)), *others]) for v in values]
    return found


def landmark_columns(given: dict[str, Any]) -> list[str]:
    """Those that a landmark given as text may read."""
    from jointsurv.prediction.landmarks import columns_in

    return columns_in(text) if isinstance(text := given.get("landmark"), str) else []
