"""A model and the options of its fit, from flags or a TOML file. Flags take precedence."""

from __future__ import annotations

import re
import tomllib
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli.inputs import add_drop_flag
from jointsurv.cli.paths import Input, Output

if TYPE_CHECKING:
    from jointsurv.model import JointModel

_NAMED = re.compile(r"\s*([^=~(`]+?)\s*(?<![<>!])=(?!=)(.*)", re.DOTALL)
# The keys of a model file's [fit] table, each with the types that it takes.
_FIT_OPTIONS: dict[str, tuple[type, ...]] = {
    "events": (dict,),
    "estimator": (str,),
    "threads": (int,),
    "backend": (str,),
    "tolerance": (float,),
    "weights": (str,),
    "cluster": (str,),
    "se": (str,),
    "drop": (list, str),
    "allow_early_visits": (bool,),
    "fixed": (dict,),
    "start": (dict,),
    "n_starts": (int,),
    "max_steps": (int,),
    "max_rank": (int,),
    "progress": (bool,),
}


def number_or_column(text: str) -> float | str:
    """An argparse type for a flag that takes either."""
    try:
        return float(text)
    except ValueError:
        return text


def add_model_flags(parser: ArgumentParser) -> None:
    """A flag for each argument of JointModel, and --model."""
    add = parser.add_argument_group(
        "model",
        "A setting that starts with CAUSE= or NAME= is for one cause or marker; repeat it. "
        "In a multistate model each CAUSE is a transition, such as 'healthy -> ill'.",
    ).add_argument

    def repeatable(flag: str, metavar: str, help: str) -> None:
        add(flag, action="append", metavar=metavar, help=help)

    add("--model", type=Input, metavar="FILE", help="TOML with JointModel's arguments, and [fit]")
    repeatable("--marker", "[NAME=]FORMULA", "such as 'log(bili) ~ year + (1 + year | id)'")
    repeatable(
        "--event", "[CAUSE=]FORMULA", "such as 'Surv(entry, exit, status) ~ value(bili)', or none"
    )
    add("--time", metavar="COLUMN", help="the visit time, on the clock of entry and exit")
    repeatable(
        "--baseline",
        "[CAUSE=]NAME",
        "spline (default), pspline, weibull, gompertz, exponential, piecewise",
    )
    repeatable("--knots", "[CAUSE=]T,T", "interior knots of a spline or piecewise baseline")
    add(
        "--origin",
        type=number_or_column,
        metavar="TIME",
        help="when risk begins (default 0), or a column such as a date of birth",
    )
    add("--time-unit", metavar="UNIT", help="for dates: hours, days, weeks, months or years")
    repeatable(
        "--family",
        "[NAME=]FAMILY",
        "gaussian (default), lognormal, transformed, beta, two_part, binomial, poisson, "
        "negative_binomial, ordinal, 'gaussian(lower=0.1)', 'binomial(trials=n)'",
    )
    add("--entry-handling", metavar="NAME", help="entrants (default), source, ignore or reset")
    add("--covariance", metavar="NAME", help="unstructured (default), block or diagonal")
    add("--mass-points", type=int, metavar="N", help="discrete random effects, with N points")
    add("--classes", type=int, metavar="N", help="latent classes, with 'latent' in formulas")
    add("--membership", metavar="FORMULA", help="the classes' log odds, such as '~ sex'")
    repeatable("--log-sigma", "[NAME=]FORMULA", "a marker's error sd, such as '~ 1 + (1 | id)'")
    repeatable("--recurrent", "NAME=FORMULA", "such as 'admission=~ value(bili) + (1 | id)'")
    add("--informative-visits", metavar="FORMULA", help="the visits' rate, such as '~ value(bili)'")
    repeatable("--clock", "NAME=CLOCK", "common (default) or reset, for a transition or recurrence")
    repeatable("--interval-censored", "CAUSE=COLUMN", "when it was last known not to have happened")
    add("--censored", metavar="STATUS", help="the status that means censoring (default 0)")
    add("--id", metavar="COLUMN", help="the subject id, where no bar term names it")


def add_fit_flags(parser: ArgumentParser) -> None:
    """A flag for each option of JointModel.fit but `threads`, which has `add_threads_flag`."""
    group = parser.add_argument_group("fitting")
    add = group.add_argument
    add("--estimator", metavar="NAME", help="auto (default), likelihood or guarded")
    add_drop_flag(group, "leave out, and count")
    add(
        "--allow-early-visits",
        action="store_const",
        const=True,
        help="accept a cohort in which every visit precedes entry",
    )
    add("--weights", metavar="COLUMN", help="sampling weights")
    add("--cluster", metavar="COLUMN", help="groups of subjects who may be correlated")
    add("--se", metavar="KIND", help="model, or robust (the default with weights or clusters)")
    add(
        "--fixed",
        action="append",
        nargs=3,
        metavar=("PART", "TERM", "VALUE"),
        help="hold a parameter at a value (repeatable)",
    )
    add("--start", type=Input, metavar="FIT", help="a stored fit to start from")
    add(
        "--n-starts", type=int, metavar="N", help="for mass points or each added class (default 10)"
    )
    add("--max-steps", type=int, metavar="N", help="the most Newton steps (default 100)")
    add("--max-rank", type=int, metavar="N", help="the most directions to integrate (default 30)")
    add("--tolerance", type=float, metavar="X", help="of each subject's integral (default 1e-5)")
    add("--backend", metavar="NAME", help="native (default), or the slow NumPy reference")
    add("--checkpoint", type=Output, metavar="FILE", help="record each step, and resume from it")
    add("--progress", action=BooleanOptionalAction, help="default: on a terminal")


def _mistake(message: str) -> ValueError:
    from jointsurv.errors import ModelError

    return ModelError(message)


def _read_toml(path: str | None) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig")) if path else {}
    except (ValueError, RecursionError) as error:
        raise _mistake(f"'{path}' is not valid TOML in UTF-8: {error}") from None


def _refuse_unknown(given: Mapping[str, Any], known: Collection[str], where: str) -> None:
    if unknown := [key for key in given if key not in known]:
        raise _mistake(f"{where} has the unknown key '{unknown[0]}'. It takes {', '.join(known)}.")


def _name_and_text(text: str) -> tuple[str | None, str]:
    found = _NAMED.fullmatch(text)
    return (found[1], found[2].strip()) if found else (None, text)


def _one_or_named(arguments: Namespace, flag: str, convert: Callable[[str], Any] = str) -> Any:
    """A repeatable flag's one value, or its values by name."""
    pairs = [_name_and_text(text) for text in getattr(arguments, flag) or ()]
    named = {name: convert(text) for name, text in pairs}
    if len(named) < len(pairs) or (None in named and len(named) > 1):
        raise _mistake(f"Give {flag}= once, or once for each name, as in {flag}= NAME=...")
    return named.get(None, named or None)


def _named(arguments: Namespace, flag: str) -> Any:
    if isinstance(found := _one_or_named(arguments, flag), str):
        raise _mistake(f"Say whose it is, as in --{flag.replace('_', '-')} 'NAME={found}'.")
    return found


def _markers(given: list[str] | None) -> list[str] | dict[str, str] | None:
    from jointsurv.spec.formula import response

    pairs = [_name_and_text(text) for text in given or ()]
    if not any(name for name, _ in pairs):
        return given
    named = {name or response(text)[1]: text for name, text in pairs}
    if len(named) < len(pairs):
        raise _mistake("Two markers have the same name. Name each, as in --marker NAME=FORMULA.")
    return named


def _knots(text: str) -> list[float | str]:
    return [number_or_column(knot) for knot in text.replace(",", " ").split()]


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def build_model(arguments: Namespace) -> JointModel:
    """The model that `add_model_flags` describes."""
    from jointsurv.model import JointModel

    names, stated = [field.name for field in fields(JointModel)], _read_toml(arguments.model)
    _refuse_unknown(stated, [*names, "fit"], f"'{arguments.model}'")
    stated.pop("fit", None)
    flags = {name: getattr(arguments, name, None) for name in names}
    for name in ("event", "baseline", "family", "log_sigma"):
        flags[name] = _one_or_named(arguments, name)
    for name in ("recurrent", "clock", "interval_censored"):
        flags[name] = _named(arguments, name)
    flags["markers"] = _markers(arguments.marker)
    flags["knots"] = _one_or_named(arguments, "knots", _knots)
    settings: dict[str, Any] = {"markers": None} | stated | _given(flags)
    for name in ("event", "time"):
        if name not in settings:
            raise _mistake(f"The model needs --{name}, or '{name}' in a --model file.")
    if str(settings["event"]).lower() == "none":
        settings["event"] = None
    return JointModel(**settings)


def fit_options(arguments: Namespace) -> dict[str, Any]:
    """The keyword arguments for JointModel.fit that `add_fit_flags` and the model file describe."""
    from jointsurv.model import load

    stated, where = _read_toml(arguments.model).get("fit", {}), f"[fit] in '{arguments.model}'"
    if not isinstance(stated, dict):
        raise _mistake(f"{where} must be a table.")
    _refuse_unknown(stated, _FIT_OPTIONS, where)
    for name, value in stated.items():
        if type(value) not in _FIT_OPTIONS[name]:
            kind = _FIT_OPTIONS[name][0].__name__
            raise _mistake(f"'{name}' of {where} must be of the type {kind}, not {value!r}.")
    flags = {name: getattr(arguments, name) for name in (*_FIT_OPTIONS, "checkpoint")}
    del flags["events"]  # Files are read with the other data.
    if arguments.fixed:
        flags["fixed"] = {(part, term): number_or_column(v) for part, term, v in arguments.fixed}
    if arguments.start:
        flags["start"] = load(arguments.start)
    return stated | _given(flags)
