"""R's .rds and .RData files. rdata parses them, and runs none of the code that they may hold."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointsurv.errors import DataError, optional
from jointsurv.io import headers
from jointsurv.io.cells import Conventions
from jointsurv.io.dates import dates, durations
from jointsurv.io.found import Found, Wanted, choose_columns, choose_sheet
from jointsurv.io.labelled import with_labels

ENDINGS = (".rds", ".rdata", ".rda")
_SECONDS_IN = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_EPOCH = "1970-01-01"
Attributes = Mapping[str, Any]


class _Labelled(NamedTuple):
    values: Any
    labels: dict[Any, str]


def _floats(vector: Any) -> Any:
    """R's NA is a signalling NaN, which NumPy would warn of in every sum."""
    numbers = np.ma.filled(np.ma.asarray(vector).astype(float), np.nan)
    return np.where(np.isnan(numbers), np.nan, numbers)


def _factor(vector: Any, attributes: Attributes) -> pd.Categorical:
    levels = pd.Categorical(attributes["levels"], pd.Series(attributes["levels"]).dropna())
    codes = np.ma.filled(np.ma.asarray(getattr(vector, "values", vector)), 0)
    factor = levels.take(np.where(codes > 0, codes, 0).astype(int) - 1, allow_fill=True)
    return factor.as_ordered() if "ordered" in attributes["class"] else factor


def _integer64(vector: Any, attributes: Attributes) -> Any:
    """The package bit64 keeps each integer in the bits of a double."""
    integers = np.asarray(vector).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _labelled(vector: Any, attributes: Attributes) -> _Labelled:
    if (named := attributes.get("labels")) is None:
        return _Labelled(vector, {})
    return _Labelled(vector, {code: str(name) for name, code in named.to_series().items()})


_CLASSES = {
    "data.frame": lambda columns, _: {str(name): found for name, found in columns.items()},
    "factor": _factor,
    "Date": lambda days, _: dates(_floats(days), _SECONDS_IN["days"], _EPOCH),
    "POSIXct": lambda seconds, _: dates(_floats(seconds), 1, _EPOCH),
    "difftime": lambda spans, about: durations(_floats(spans), _SECONDS_IN[about["units"][0]]),
    "integer64": _integer64,
    "haven_labelled": _labelled,
}


def _series(name: str, vector: Any) -> "pd.Series[Any]":
    if isinstance(vector, pd.api.extensions.ExtensionArray):
        return pd.Series(vector)
    if isinstance(vector, list | dict) or np.size(vector) != len(vector):
        raise DataError(f"Its column '{name}' is a list or a matrix. Leave it out with columns=.")
    has_gaps = vector.dtype.kind == "f" or np.ma.is_masked(vector)
    return pd.Series(np.ravel(_floats(vector) if has_gaps else np.asarray(vector)))


def _data_frames(path: Path, encoding: str | None) -> dict[str, dict[str, Any]]:
    """The columns of each data frame, by its name. A workspace's other objects are passed over."""
    rdata = optional("rdata", "files")
    kinds = rdata.parser.RObjectType
    parsed = rdata.parser.parse_file(path)

    def converted(part: Any) -> Any:
        alone = replace(parsed, object=part)
        return rdata.conversion.convert(alone, _CLASSES, default_encoding=encoding)

    def pairs(chain: Any) -> Iterator[tuple[str, Any]]:
        while chain is not None and chain.info.type == kinds.LIST:
            yield str(converted(chain.tag)), chain.value[0]
            chain = chain.value[1]

    def is_frame(found: Any) -> bool:
        classes = dict(pairs(found.attributes)).get("class")
        return classes is not None and "data.frame" in converted(classes)

    objects = dict(pairs(parsed.object)) or {path.stem: parsed.object}
    return {name: converted(found) for name, found in objects.items() if is_frame(found)}


def read_r_file(
    path: Path, wanted: Wanted, conventions: Conventions, sheet: str | None, encoding: str | None
) -> Found:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rdata")  # About classes such as a tibble's.
        frames = _data_frames(path, encoding)
    if not frames:
        raise DataError("It holds no data frame.")
    expected = conventions.expected(wanted)
    likely = [name for name, frame in frames.items() if headers.matches(frame, expected)]
    frame = frames[choose_sheet(list(frames), likely or list(frames), sheet, "data frame")]
    values = {}
    labels = {}
    for name in choose_columns(list(frame), wanted):
        vector = frame[name]
        if isinstance(vector, _Labelled):
            vector, labels[name] = vector
        values[name] = conventions.stored(name, _series(name, vector))
    return with_labels(list(frame), values, labels, conventions)
