"""Joint models of longitudinal markers and competing risks, exact under delayed entry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jointsurv.batch import fit_many
    from jointsurv.errors import ConvergenceWarning, DataError, ModelError
    from jointsurv.fit import Fit
    from jointsurv.fit.comparisons import (
        compare,
        compare_accuracy,
        likelihood_ratio_test,
        results_table,
    )
    from jointsurv.io.readers import read_table
    from jointsurv.io.writers import format_table, write_table
    from jointsurv.likelihood.prepared import Likelihood
    from jointsurv.model import JointModel, load
    from jointsurv.scans.results import inflation_factor, summary_statistics

    __version__: str

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "JointModel",
    "Likelihood",
    "ModelError",
    "compare",
    "compare_accuracy",
    "fit_many",
    "format_table",
    "inflation_factor",
    "likelihood_ratio_test",
    "load",
    "read_table",
    "results_table",
    "summary_statistics",
    "write_table",
]
# Names are imported when first used, so that the command's help and the kernel need no pandas.
_HOMES = {
    "ConvergenceWarning": "errors",
    "DataError": "errors",
    "Fit": "fit",
    "JointModel": "model",
    "Likelihood": "likelihood.prepared",
    "ModelError": "errors",
    "compare": "fit.comparisons",
    "compare_accuracy": "fit.comparisons",
    "fit_many": "batch",
    "format_table": "io.writers",
    "inflation_factor": "scans.results",
    "likelihood_ratio_test": "fit.comparisons",
    "load": "model",
    "read_table": "io.readers",
    "results_table": "fit.comparisons",
    "summary_statistics": "scans.results",
    "write_table": "io.writers",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in ("kernel", "plots"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
