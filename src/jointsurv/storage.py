"""Stored fits: JSON, with no subject's data. docs/stored-fits.md describes the format."""

import hashlib
import json
import types
import typing
from dataclasses import asdict, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from jointsurv.data.census import Census
from jointsurv.design.encoding import Encoding
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import nested
from jointsurv.design.predictor import expressions_in
from jointsurv.errors import DataError
from jointsurv.estimation.estimate import Estimate, Optimisation
from jointsurv.files import PathLike, replacing
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification

FORMAT = "jointsurv fit"
VERSION = 1
_ARRAYS = ("parameters", "covariance", "inverse_information")
_PLAIN = ("loglik", "n_free", "se", "weights", "n_clusters", "failure", "boundary")


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()


def save(estimate: Estimate, path: PathLike) -> None:
    layout = estimate.layout
    content = {
        "model": layout.spec.arguments(),
        "params": nested(layout.parameters.series(estimate.natural)),
        "std_errors": nested(layout.parameters.series(estimate.std_errors)),
        **{name: getattr(estimate, name) for name in _PLAIN},
        "held": sorted([int(place), value] for place, value in estimate.held.items()),
        "optimisation": asdict(estimate.optimisation),
        "census": asdict(estimate.census),
        "encoding": asdict(layout.encoding),
        **{name: getattr(estimate, name).tolist() for name in _ARRAYS},
    }
    header = {"format": FORMAT, "version": VERSION, "written_by": version("jointsurv")}
    text = json.dumps(
        header | {"sha256": _digest(content), "fit": content}, indent=1, allow_nan=False
    )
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
    if type(value) is kind or (kind is float and type(value) is int):
        return kind(value)
    raise TypeError(f"{value!r:.40} is not a {kind}")


def _restore(content: dict[str, Any], model: type[Specification]) -> Estimate:
    layout = Layout(model(**content["model"]), _typed(Encoding, content["encoding"]))
    for text in expressions_in([*layout.hazards, *(marker.predictor for marker in layout.markers)]):
        expressions.variables(text)
    size, hints = len(layout.parameters), typing.get_type_hints(Estimate)
    arrays = {name: np.array(content[name], dtype=float) for name in _ARRAYS}
    if [array.shape for array in arrays.values()] != [(size,), (size, size), (size, size)]:
        raise ValueError("its parameters do not match its model")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    return Estimate(
        layout=layout,
        census=_typed(Census, content["census"]),
        held={range(size)[place]: float(value) for place, value in content["held"]},
        optimisation=_typed(Optimisation, content["optimisation"]),
        **arrays,
        **{name: _typed(hints[name], content[name]) for name in _PLAIN},
    )


def load(path: PathLike, model: type[Specification]) -> Estimate:
    """The estimate in a file, with its specification as the given class."""
    try:
        stored = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"'{path}' is damaged, or is not a stored fit: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise DataError(f"'{path}' is not a stored jointsurv fit.")
    if stored.get("version") != VERSION:
        raise DataError(
            f"'{path}' has format version {stored.get('version')!r}, and this jointsurv reads "
            f"version {VERSION}. If the file is newer, upgrade jointsurv."
        )
    try:
        if stored["sha256"] != _digest(stored["fit"]):
            raise ValueError("its contents do not match their checksum")
        return _restore(stored["fit"], model)
    except (ValueError, TypeError, LookupError, AttributeError, StopIteration) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(f"'{path}' is damaged: {detail}") from None
