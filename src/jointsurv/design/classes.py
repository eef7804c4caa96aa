"""The chance of being in each class at the origin."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.kernel import ONE


@dataclass(frozen=True)
class ClassOdds:
    """A multinomial logit. A class's log odds are its coefficients times a subject's columns."""

    columns: Floats  # Columns by subjects, or by one that stands for all.
    places: Ints  # Classes by columns, in the parameter vector. ONE stands for a coefficient of 0.
    offsets: Floats | float = 0.0  # Classes by subjects. Minus infinity rules a class out.

    @classmethod
    def certain(cls) -> "ClassOdds":
        return cls(np.ones((1, 1)), np.full((1, 1), ONE))

    def log_chances(self, parameters: Floats) -> Floats:
        """Classes by subjects."""
        odds = np.append(parameters, 0)[self.places] @ self.columns + self.offsets
        odds -= odds.max(axis=0)
        return np.asarray(odds - np.log(np.exp(odds).sum(axis=0)))

    def scores(self, index: int, count: int, size: int) -> Floats:
        """The derivatives of one class's log odds: subjects by parameters."""
        scores, places = np.zeros((count, size)), self.places[index]
        scores[:, places[places != ONE]] = self.columns[places != ONE].T
        return scores
