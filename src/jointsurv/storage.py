"""Stored fits: JSON, with no subject's data. docs/stored-fits.md describes the format."""

import hashlib
import json
import sys
import types
import typing
from collections.abc import Iterator
from dataclasses import asdict, astuple, fields, is_dataclass
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jointsurv.data.options import DataOptions
from jointsurv.design.encoding import Encoding
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import nested
from jointsurv.design.regressors import Regressor
from jointsurv.errors import DataError, ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.penalty import require_strengths
from jointsurv.io.files import PathLike, replacing
from jointsurv.spec import expressions
from jointsurv.spec.families.transformed import Transformed
from jointsurv.spec.format_1 import upgraded_model
from jointsurv.spec.model import Specification

FORMAT = "jointsurv fit"
VERSION = 2
_ARRAYS = ("parameters", "covariance", "inverse_information")
_READING = {
    "cluster": str | None,
    "drop": tuple[str, ...],
    "allow_early_visits": bool,
    "given_events": dict[str, tuple[str, ...]] | None,
}
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    StopIteration,
)
_PLAIN = ("estimator", "n_free", "se", "weights", "n_clusters", "cluster_df", "failure", "boundary")
_RECORDS = ("optimisation", "settings", "entry_check", "census", "classes", "search")


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()


def save(estimate: Estimate, path: PathLike, reading: DataOptions | None = None) -> None:
    """Write an estimate, with the options that its tables were read under."""
    layout, reading = estimate.layout, reading or DataOptions()
    content = {
        "model": layout.spec.arguments(),
        "reading": {name: getattr(reading, name) for name in _READING},
        "params": nested(layout.parameters.series(estimate.natural)),
        "std_errors": nested(layout.parameters.series(estimate.std_errors)),
        "loglik": None if np.isnan(estimate.loglik) else estimate.loglik,
        **{name: getattr(estimate, name) for name in _PLAIN},
        "held": sorted([int(place), value] for place, value in estimate.held.items()),
        **{name: (record := getattr(estimate, name)) and asdict(record) for name in _RECORDS},
        "flags": estimate.flags and [asdict(flag) for flag in estimate.flags],
        "smoothing": [asdict(each) for each in estimate.smoothing],
        "encoding": asdict(layout.encoding),
        **{name: getattr(estimate, name).tolist() for name in _ARRAYS},
    }
    header = {"format": FORMAT, "version": VERSION, "written_by": version("jointsurv")}
    stored = header | {"sha256": _digest(content), "fit": content}
    try:
        text = json.dumps(stored, indent=1, allow_nan=False)
    except ValueError:
        raise ModelError("This fit cannot be stored, as some of it is not finite.") from None
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def _typed(kind: Any, value: Any) -> Any:
    """JSON's value as the annotated type. Raises TypeError or KeyError if it is not one."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _typed(hint, value[name]) for name, hint in hints.items()})
    if origin is types.UnionType:
        return None if value is None else _typed(arguments[0], value)
    if origin is tuple and isinstance(value, list):
        return tuple(_typed(arguments[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: _typed(arguments[1], item) for key, item in value.items()}
    if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    if kind is not float and type(value) is kind:
        return value
    raise TypeError(f"{value!r:.40} is not of the type {kind.__name__}")


def _regressors(part: Any) -> Iterator[Regressor]:
    if isinstance(part, Regressor):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from _regressors(item)
    elif is_dataclass(part):
        yield from _regressors(tuple(getattr(part, field.name) for field in fields(part)))


def _check_regressor(regressor: Regressor, spec: Specification) -> None:
    """Refuse now whatever would fail, or reach past the model's columns, in a prediction."""
    names = expressions.variables(regressor.expression)
    if not set(names) <= {spec.time, *spec.covariates}:
        raise ValueError(f"'{regressor.expression}' reads a column that its model does not")
    if len(regressor.contrast) != len(regressor.levels):
        raise ValueError(f"the contrasts of '{regressor.expression}' do not match its levels")
    width = 1
    if expressions.learns(regressor.expression):
        width = len(np.atleast_2d(expressions.evaluate(regressor.expression, lambda _: np.ones(2))))
    if regressor.column not in range(width):
        raise ValueError(f"'{regressor.expression}' has no column {regressor.column}")


def _estimate(content: dict[str, Any], model: type[Specification]) -> Estimate:
    spec, encoding = model(**content["model"]), _typed(Encoding, content["encoding"])
    for regressor in set(_regressors(encoding)):
        _check_regressor(regressor, spec)
    if not all(a < b for cause in encoding.processes for a, b in pairwise(cause.knots)):
        raise ValueError("a baseline's knots do not rise")
    for marker, own in zip(spec.parsed_markers, encoding.markers, strict=True):
        rises = len(own.knots) > 1 and all(a < b for a, b in pairwise(own.knots))
        if not rises if isinstance(marker.family, Transformed) else own.knots:
            raise ValueError("a transformation's knots do not match its model")
    layout = Layout(spec, encoding)
    size, hints = len(layout.parameters), typing.get_type_hints(Estimate)
    arrays: dict[str, Any] = {name: np.array(content[name], dtype=float) for name in _ARRAYS}
    if [array.shape for array in arrays.values()] != [(size,), (size, size), (size, size)]:
        raise ValueError("its parameters do not match its model")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    estimate = Estimate(
        layout=layout,
        loglik=np.nan if content["loglik"] is None else _typed(float, content["loglik"]),
        held={range(size)[place]: _typed(float, value) for place, value in content["held"]},
        **arrays,
        **{
            name: _typed(hints[name], content[name])
            for name in (*_PLAIN, *_RECORDS, "flags", "smoothing")
        },
    )
    if estimate.census.values.keys() != {marker.name for marker in layout.markers}:
        raise ValueError("its counts do not match its model")
    require_strengths(layout, estimate.smoothing)
    if estimate.estimator not in ("likelihood", "guarded"):
        raise ValueError("its estimator is unknown")
    if (check := estimate.entry_check) and {
        len(part) for side in (check.maximum, check.guarded) for part in astuple(side)
    } != {size}:
        raise ValueError("its entry check does not match its model")
    sizes = (
        {len(shares) for shares in astuple(estimate.classes)[:-1]} if estimate.classes else {None}
    )
    if sizes != {spec.classes} or (encoding.membership is None) != (spec.classes is None):
        raise ValueError("its classes do not match its model")
    # This also catches an encoding that has come to mean something else.
    stated = np.array([content["params"][part][term] for part, term in layout.parameters.names])
    if not np.allclose(stated, estimate.natural, rtol=1e-6, atol=1e-9):
        raise ValueError("its named parameters do not match its parameter vector")
    return estimate


def _renamed(part: Any) -> Any:
    """Format 1's encoding, with today's keys."""
    if isinstance(part, dict):
        keys = {"atoms": "regressors", "causes": "processes"}
        added: dict[str, Any] = {
            "by_class": [],
            "longest": None,
            "membership": None,
        }  # Read only where they belong.
        return added | {keys.get(key, key): _renamed(value) for key, value in part.items()}
    return list(map(_renamed, part)) if isinstance(part, list) else part


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Every fit of that format is a maximum, with normal intervals."""
    content = content | {"encoding": _renamed(content["encoding"])}
    for marker in content["encoding"]["markers"]:
        marker["log_sigma"] = None
        marker["knots"] = []
    settings = {
        "estimator": "likelihood",
        "backend": "native",
        "tolerance": content["optimisation"]["tolerance"],
        "max_steps": 100,
    }
    added: dict[str, Any] = {
        "estimator": "likelihood",
        "cluster_df": None,
        "entry_check": None,
        "flags": None,
        "smoothing": [],
        "classes": None,
        "search": None,
    }
    added["reading"] = content["reading"] | {"given_events": None}
    added["census"] = content["census"] | {"changing": {}, "moving": {}}
    return content | added | {"settings": settings, "model": upgraded_model(content["model"])}


def restore(path: PathLike, model: type[Specification]) -> tuple[Estimate, DataOptions]:
    """The estimate in a file, with its specification as the given class, and its data options."""
    try:
        stored = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"'{path}' is damaged, or is not a stored fit: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise DataError(f"'{path}' is not a stored jointsurv fit.")
    if stored.get("version") not in (1, VERSION):
        raise DataError(
            f"'{path}' has format version {stored.get('version')!r:.40}, and this jointsurv reads "
            f"versions up to {VERSION}. If the file is newer, upgrade jointsurv."
        )
    try:
        if stored["sha256"] != _digest(stored["fit"]):
            raise ValueError("its contents do not match their checksum")
        content = _from_version_1(stored["fit"]) if stored["version"] == 1 else stored["fit"]
        estimate, given = _estimate(content, model), content["reading"]
        reading = {name: _typed(kind, given[name]) for name, kind in _READING.items()}
        return estimate, DataOptions(estimate.weights, **reading)
    except _MALFORMED as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        detail = detail or "its encoding does not match its model"
        raise DataError(f"'{path}' is damaged: {detail}") from None
