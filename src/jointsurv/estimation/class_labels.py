"""Moving between the parameters and each latent class's own, so that classes can be renumbered."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import pinvh

from jointsurv.arrays import Floats, Ints, Mask
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout


def class_specific(layout: Layout) -> Mask:
    """The coefficients of columns that have `latent`."""
    return np.asarray(np.ptp(layout.class_scales, axis=0) > 0)


def tells_apart(layout: Layout, values: Mapping[int, float]) -> bool:
    """Whether these parameters alone make every class differ from every other."""
    by_class = layout.class_scales[:, list(values)] * list(values.values())
    return len(np.unique(by_class, axis=0)) == layout.n_classes


def _chances(cohort: Cohort, layout: Layout, parameters: Floats) -> Floats:
    return layout.class_chances(parameters, cohort) @ cohort.case_weights


@dataclass(frozen=True)
class ClassLabels:
    layout: Layout
    metric: Floats  # Within one class. Vectors at no distance are the same model.

    @property
    def is_exact(self) -> bool:
        """Whether renumbering is. A marker with no intercept has class 0's level as its zero.

        A hazard that reads that level then changes with the numbering, and must be fitted again.
        """
        followed = {marker.name for marker in self.layout.spec.followed_markers}
        return all(m.family.has_intercept for m in self.layout.markers if m.name in followed)

    def log_odds(self, parameters: Floats) -> Floats:
        """The membership coefficients: classes by columns."""
        assert self.layout.membership is not None
        return np.append(parameters, 0)[self.layout.membership.places]

    def joined(self, vectors: Floats, log_odds: Floats) -> Floats:
        """The parameters that give the classes these vectors and these membership coefficients.

        It is least squares, and exact where the model allows.
        """
        scales, membership = self.layout.class_scales, self.layout.membership
        assert membership is not None
        normal = self.metric * (scales.T @ scales)
        unit = np.sqrt(np.diag(normal))
        inverse = pinvh(normal / unit / unit[:, None], rtol=1e-15) / unit / unit[:, None]
        parameters = np.zeros(len(unit))
        for _ in range(3):  # Later rounds mend the rounding of the first.
            gaps = (vectors - scales * parameters) @ self.metric
            parameters += inverse @ (scales * gaps).sum(axis=0)
        parameters[membership.places[1:]] = log_odds[1:] - log_odds[0]
        return parameters

    def renumbered(self, parameters: Floats, order: Ints) -> Floats:
        """The same model, in which class g is what was class order[g]."""
        vectors = self.layout.class_scales * parameters
        return self.joined(vectors[order], self.log_odds(parameters)[order])

    def from_largest(
        self, parameters: Floats, shards: Shards[Cohort], held: Mapping[int, float]
    ) -> Floats:
        """The same array if the classes are in order already, or held values pin their numbers."""
        shares = np.sum(shards.map(_chances, self.layout, parameters), axis=0)
        order = np.argsort(-shares, kind="stable")
        if np.all(np.diff(order) > 0):
            return parameters
        renumbered = self.renumbered(parameters, order)
        reached = self.layout.parameters.to_natural(renumbered)[list(held)]
        return renumbered if np.allclose(reached, list(held.values()), atol=1e-7) else parameters
