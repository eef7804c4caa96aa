"""Joint models of longitudinal markers and competing risks, exact under delayed entry."""

from importlib.metadata import version

from jointsurv.errors import ConvergenceWarning, DataError, ModelError
from jointsurv.fit import Fit, compare, likelihood_ratio_test
from jointsurv.likelihood.prepared import Likelihood
from jointsurv.model import JointModel, load

__version__ = version("jointsurv")
__all__ = [
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "JointModel",
    "Likelihood",
    "ModelError",
    "compare",
    "likelihood_ratio_test",
    "load",
]
