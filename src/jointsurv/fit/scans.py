"""Testing many candidates against one fit."""

from jointsurv.fit.base import Estimates


class Scans(Estimates):
    pass
