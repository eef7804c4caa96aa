"""Drawing cohorts from a model."""

from jointsurv.simulation.cohorts import Covariates, Recruitment, simulate

__all__ = ["Covariates", "Recruitment", "simulate"]
