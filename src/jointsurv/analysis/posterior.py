"""Moved to prediction/."""

from jointsurv.prediction.posterior import accuracy_of, require_finite

__all__ = ["accuracy_of", "require_finite"]
