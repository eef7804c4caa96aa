"""The search for the best of a latent class model's many maxima. It is the same on every run.

Classes that are all alike are fitted first. Each start then parts them in a random direction, and
climbs. On a subsample the order of close maxima is in doubt, so the whole cohort decides it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.estimation.class_labels import ClassLabels, class_specific
from jointsurv.estimation.estimate import Search
from jointsurv.estimation.rough_fit import RoughFit, subsampled
from jointsurv.estimation.surface import WeightedCohort
from jointsurv.likelihood.objective import Objective
from jointsurv.spec.latent import LATENT

_SUBJECTS_A_CLASS = 500  # In the subsample.
_RIDGE = 0.02
_DISTANCE = 0.2  # In standard errors: how near its maximum a climb ends.
_SAME = 0.1  # Log-likelihoods this close are taken for one maximum's.
# A maximum is a rival if it trails by less than this times the root of the subsample's size. That
# is about three standard errors of the gap between two quite different mixtures.
_RIVAL = 0.75
_SPREADS = (0.5, 1.0)  # Of the starts in turn, in a marker's standard deviation or in log hazard.


class _Maximum(NamedTuple):
    value: float
    parameters: Floats
    starts: int  # Those that reached it.


def _in_class_0(cohort: Cohort) -> Cohort:
    return replace(cohort, covariates=cohort.covariates | {LATENT: np.zeros(len(cohort))})


def _distinct(found: list[_Maximum]) -> list[_Maximum]:
    """From the highest."""
    kept: list[_Maximum] = []
    for each in sorted(found, key=lambda maximum: -maximum.value):
        if kept and kept[-1].value - each.value < _SAME:
            kept[-1] = kept[-1]._replace(starts=kept[-1].starts + each.starts)
        else:
            kept.append(each)
    return kept


@dataclass(frozen=True)
class ClassSearch:
    rough_fit: RoughFit
    whole: WeightedCohort
    labels: ClassLabels
    constrained: Callable[[Floats], Floats]  # Restores what is held.

    def _alike(self, sample: WeightedCohort, parameters: Floats) -> Floats:
        """The vector of a single class, fitted to everyone."""
        layout, objective = self.labels.layout, sample.objective
        together = Objective(layout, objective.cohorts.derive(_in_class_0), objective.backend)
        rough_fit = replace(self.rough_fit, sample=replace(sample, objective=together))
        return np.asarray(layout.class_scales[0] * rough_fit.explore([parameters]))

    def _directions(self) -> Floats:
        """Orthonormal ones in which classes may differ, as columns.

        A class's own baseline only moves up or down, since a random shape may be out of range.
        """
        layout = self.labels.layout
        axes = np.diag(class_specific(layout).astype(float))
        for process in layout.processes:
            for where in process.baselines:
                level = axes[:, [k for k in process.intercepts if where.start <= k < where.stop]]
                axes[:, where] = 0
                axes[:, where.start] = level.sum(axis=1)
        axes = axes[:, axes.any(axis=0)]
        metric = axes.T @ self.rough_fit.start.metric @ axes
        unit = np.sqrt(np.diag(metric))
        root = np.linalg.cholesky(metric / unit / unit[:, None] + 1e-12 * np.eye(len(unit)))
        return np.asarray(np.linalg.solve(root, (axes / unit).T).T)

    def _parted(self, alike: Floats, count: int) -> Iterator[Floats]:
        layout = self.labels.layout
        assert layout.membership is not None
        directions = self._directions() / np.sqrt(layout.n_classes)
        rng = np.random.default_rng(0)
        for spread in np.resize(_SPREADS, count):
            shares = rng.dirichlet(np.full(layout.n_classes, 2.0))
            moves = layout.class_scales * (
                spread * directions @ rng.standard_normal(directions.shape[1])
            )
            log_odds = np.zeros(layout.membership.places.shape)
            log_odds[:, 0] = np.log(shares)
            vectors = alike + moves - shares @ moves
            yield self.constrained(self.labels.joined(vectors, log_odds))

    def best(self, parameters: Floats, n_starts: int) -> tuple[Floats, Search]:
        """`n_starts` are tried for each class after the first."""
        n_classes = self.labels.layout.n_classes
        count = n_starts * (n_classes - 1)
        sample = subsampled(self.whole, _SUBJECTS_A_CLASS * n_classes)
        rough_fit = replace(self.rough_fit, sample=sample, ridge=_RIDGE)
        starts = self._parted(self._alike(sample, parameters), count)
        found = _distinct([_Maximum(*rough_fit.climb(p, None, _DISTANCE), 1) for p in starts])
        least = found[0].value - _RIVAL * np.sqrt(sample.size)
        rivals = [each for each in found[: n_classes + 1] if each.value > least]
        if sample is not self.whole and len(rivals) > 1:
            climb = replace(rough_fit, sample=self.whole).climb
            found = _distinct(
                [_Maximum(*climb(r.parameters, None, _DISTANCE), r.starts) for r in rivals]
            )
        return found[0].parameters, Search(count, found[0].starts)
