"""How a hazard may depend on a marker. Each term is one file, and one line here."""

from collections.abc import Callable

from jointsurv.spec.associations.area import Area
from jointsurv.spec.associations.base import Association
from jointsurv.spec.associations.slope import Slope
from jointsurv.spec.associations.value import Value

# By the name in a formula. Each is called with the term's arguments after the marker.
ASSOCIATIONS: dict[str, Callable[..., Association | None]] = {
    "value": Value,
    "slope": Slope,
    "area": Area,
    "log_sigma": lambda: Value(),  # Of the marker's scale, and not of its trajectory.
    "random": lambda: None,  # It reads the random effects, and not the trajectory.
}

__all__ = ["ASSOCIATIONS", "Association"]
