"""The hazards before entry, told apart from those after it.

Each parameter of a hazard that selects entrants gets a copy, which acts before a subject's entry,
in the numerator and the denominator. The likelihood has the two equal. The score of the copies, U-,
holds no event: it only compares entrants with what selection would have made them.

A shared frailty's coefficient has no copy. No marker pins that effect down, so a larger coefficient
squeezes the entrants' frailties to match, and time at risk alone seldom bounds it on real data.

The split vector is the parameters, and then each copy's excess over its original, which is zero.
So derivatives by it are the likelihood's own, and then U-.
"""

from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.design.layout import Layout
from jointsurv.design.predictor import Predictor
from jointsurv.likelihood.backend import Derivatives


class EntrySplit:
    def __init__(self, layout: Layout) -> None:
        self._size = len(layout.parameters)
        everyone = np.arange(self._size)
        selecting = [place for cause in layout.causes for place in everyone[cause.coefficients]]
        self.places: Ints = np.setdiff1d(np.array(selecting, np.int64), layout.frailty_coefficients)
        # By class: what the parameters and their copies are multiplied by.
        self.scales = layout.class_scales[:, np.append(everyone, self.places)]
        copies = range(self._size, self._size + len(self.places))
        self._copies = dict(zip(self.places.tolist(), copies, strict=True))

    def extended(self, parameters: Floats) -> Floats:
        """The split vector."""
        return np.append(parameters, np.zeros(len(self.places)))

    def sources(self, places: Ints) -> tuple[Ints, Ints]:
        """Pairs of one of these parameters or copies, and a term of it in the split vector."""
        copies = np.flatnonzero(places >= self._size)
        originals = self.places[places[copies] - self._size]
        return np.append(np.arange(len(places)), copies), np.append(places, originals)

    def before_entry(self, predictor: Predictor) -> Predictor:
        copies = self._copies
        return tuple(
            replace(t, multiplier=copies.get(t.multiplier, t.multiplier)) for t in predictor
        )

    def separated(self, found: Derivatives) -> tuple[Derivatives, Derivatives]:
        """From derivatives by the split vector: the likelihood's, and U- with its Jacobian."""
        own = slice(self._size)
        whole, before = (
            Derivatives(found.gradient[part], found.hessian[part, own], found.scores[:, part])
            for part in (own, slice(self._size, None))
        )
        return whole, before

    def padded(self, values: Floats) -> Floats:
        """Rows of U- or of its Jacobian, among zeros for the other parameters."""
        padded = np.zeros((self._size, *values.shape[1:]))
        padded[self.places] = values
        return padded
