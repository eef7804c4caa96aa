"""What goes wrong, and how it is worded."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_SHOWN = 5


class DataError(ValueError):
    """The data cannot be used as they are."""


class ModelError(ValueError):
    """The model, or a request made of it, is not valid."""


class ConvergenceWarning(UserWarning):
    """A fit did not converge, so its numbers are not estimates."""


def listing(values: Iterable[Any]) -> str:
    """The first few values, for a message."""
    shown = [str(value) for value, _ in zip(values, range(_SHOWN + 1), strict=False)]
    return ", ".join([*shown[:_SHOWN], "..."] if len(shown) > _SHOWN else shown)


def counted(count: float, noun: str) -> str:
    """For example "1 visit" or "1,200 visits"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def refusal(problem: str, ids: Any, noun: str = "subject", remedy: str = "") -> DataError:
    """An error about some rows, given each one's subject id."""
    first = listing(dict.fromkeys(ids[:100_000]))
    return DataError(f"{problem} for {counted(len(ids), noun)} (id {first}). {remedy}".strip())


def optional(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"This needs {module.partition('.')[0]}. Run: pip install 'jointsurv[{extra}]'"
        raise ImportError(message, name=module) from error
