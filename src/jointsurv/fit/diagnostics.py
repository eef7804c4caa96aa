"""How well a fit describes its data."""

from jointsurv.fit.predictions import Predictions


class Diagnostics(Predictions):
    pass
