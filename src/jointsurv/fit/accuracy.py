"""How well a fit predicts."""

from jointsurv.fit.predictions import Predictions


class Accuracy(Predictions):
    pass
