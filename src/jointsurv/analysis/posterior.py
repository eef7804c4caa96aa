"""Moved to prediction/."""

from jointsurv.prediction.posterior import quadrature_of, require_finite

__all__ = ["quadrature_of", "require_finite"]
