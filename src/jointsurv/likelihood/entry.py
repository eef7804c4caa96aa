"""The hazards before entry, told apart from those after it.

The hazards' parameters get two copies: one acts before each subject's entry, in the numerator and
the denominator, and the other after it. The likelihood has them equal. The score of the first
copy, U-, holds no event: it only compares entrants with what selection would have made them.
"""

from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.design.layout import Layout
from jointsurv.design.predictor import Predictor
from jointsurv.kernel import ONE
from jointsurv.likelihood.backend import Derivatives


class EntrySplit:
    """The parameter vector, followed by the copies that act before entry."""

    def __init__(self, layout: Layout) -> None:
        self._size = len(layout.parameters)
        everyone = np.arange(self._size)
        self.places: Ints = np.concatenate([everyone[c.coefficients] for c in layout.causes])
        self._copies = everyone.copy()
        self._copies[self.places] = self._size + np.arange(len(self.places))

    def extended(self, parameters: Floats) -> Floats:
        return np.concatenate([parameters, parameters[self.places]])

    def copies(self, places: Ints) -> Ints:
        """The places of whatever acts before entry in these parameters' stead."""
        return self._copies[places]

    def before_entry(self, predictor: Predictor) -> Predictor:
        return tuple(
            term
            if term.multiplier == ONE
            else replace(term, multiplier=int(self._copies[term.multiplier]))
            for term in predictor
        )

    def _tied(self, values: Floats) -> Floats:
        """Derivatives along the last axis, when each parameter and its copy move together."""
        tied = values[..., : self._size].copy()
        if values.size:
            tied[..., self.places] += values[..., self._size :]
        return tied

    def separated(self, found: Derivatives) -> tuple[Derivatives, Derivatives]:
        """From derivatives by the extended vector: the likelihood's, and U- with its own."""
        by_tied = self._tied(found.hessian)
        whole = Derivatives(
            self._tied(found.gradient), self._tied(by_tied.T), self._tied(found.scores)
        )
        copies = slice(self._size, None)
        return whole, Derivatives(found.gradient[copies], by_tied[copies], found.scores[:, copies])

    def padded(self, values: Floats) -> Floats:
        """Rows of U- or of its Jacobian, among zeros for the other parameters."""
        padded = np.zeros((self._size, *values.shape[1:]))
        padded[self.places] = values
        return padded
