"""The search for the best of a latent class model's many maxima. It is the same on every run.

Classes that are all alike are fitted first. Each start then parts them in a random direction, and
climbs, on a subsample if the cohort is large. Where that leaves the best in doubt, a second round
on more subjects replaces one class of it at a time. The whole cohort decides between what is left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards
from jointsurv.estimation.class_labels import ClassLabels, class_specific
from jointsurv.estimation.estimate import Search
from jointsurv.estimation.rough_fit import RoughFit
from jointsurv.estimation.surface import WeightedCohort
from jointsurv.likelihood.backend import Backend
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import START_TOLERANCE, Quadrature
from jointsurv.spec.latent import LATENT

_SUBJECTS_A_CLASS = 500  # In the subsample.
_GROWTH = 4  # Of the subsample, for a second round.
_ENOUGH = 3  # Starts that reach the whole cohort's best maximum, for there to be no second round.
_RIDGE = 0.02
_DISTANCE = 0.2  # In standard errors: how near its maximum a climb ends.
_SAME = 0.1  # Log-likelihoods this close are taken for one maximum's.
# A maximum is a rival if it trails by less than this times the root of the subsample's size. That
# is about three standard errors of the gap between two quite different mixtures.
_RIVAL = 0.75
_RAREST = 0.01  # Share of a class at a start.
# For starts in turn: the spread of the classes, in a marker's standard deviation or in log hazard,
# and the Dirichlet concentration of their shares. The last looks for a rare and extreme class.
_PARTINGS = ((0.5, 2.0), (1.0, 2.0), (1.5, 0.5))


class _Maximum(NamedTuple):
    value: float
    parameters: Floats
    starts: int  # Those that reached it.


def _in_class_0(cohort: Cohort) -> Cohort:
    return replace(cohort, covariates=cohort.covariates | {LATENT: np.zeros(len(cohort))})


def _favouring_the_unusual(
    shard: Backend, parameters: Floats, quadrature: Quadrature, size: int
) -> Cohort:
    """About `size` subjects, drawn in proportion to the lengths of their scores and weighted back.

    The best maximum often has a rare and extreme class, which an even draw would all but miss.
    """
    scores = np.nan_to_num(
        shard.evaluate(parameters, quadrature, ["scores"]).scores, posinf=0, neginf=0
    )
    axes, spreads, _ = np.linalg.svd(scores / (scores.std(axis=0) + 1e-8), full_matrices=False)
    lengths = np.linalg.norm(axes[:, spreads > 1e-4 * spreads[0]], axis=1)
    wanted = np.maximum(lengths, lengths.mean() / 2) * shard.cohort.case_weights
    chances = (
        np.minimum(size * wanted / wanted.sum(), 1) if size < len(wanted) else np.ones(len(wanted))
    )
    places = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
    weights = shard.cohort.case_weights[places] / chances[places]
    return replace(shard.cohort.of(places), weights=weights / weights.mean())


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

    def _alike(self, parameters: Floats) -> Floats:
        """The vector of a single class, fitted to everyone."""
        layout, sample = self.labels.layout, self.rough_fit.sample
        cohorts = sample.objective.cohorts.derive(_in_class_0)
        together = replace(sample, objective=Objective(layout, cohorts, sample.objective.backend))
        found = replace(self.rough_fit, sample=together).explore([parameters])
        return np.asarray(layout.class_scales[0] * found)

    def _sample(self, alike: Floats, size: int) -> WeightedCohort:
        """A subsample, or the whole cohort if that is not much larger."""
        layout, objective = self.labels.layout, self.whole.objective
        if self.whole.subjects < 2 * size:
            return self.whole
        even = np.zeros_like(self.labels.log_odds(alike))
        parameters = self.labels.joined(np.tile(alike, (layout.n_classes, 1)), even)
        quadrature = objective.probe.choose(parameters, START_TOLERANCE, self.rough_fit.max_nodes)
        cohort = objective.shards.first(_favouring_the_unusual, parameters, quadrature, size)
        drawn = Objective(layout, LocalShards([cohort]), objective.backend)
        return WeightedCohort(drawn, len(cohort), 1.0, len(cohort))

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

    def _partings(self) -> Iterator[tuple[Floats, Floats]]:
        """Without end: random shares, and a random move of each class's vector."""
        layout = self.labels.layout
        directions = self._directions() / np.sqrt(layout.n_classes)
        rng = np.random.default_rng(0)
        for spread, concentration in cycle(_PARTINGS):
            shares = np.maximum(rng.dirichlet(np.full(layout.n_classes, concentration)), _RAREST)
            step = spread * directions @ rng.standard_normal(directions.shape[1])
            yield shares / shares.sum(), layout.class_scales * step

    def _start(self, vectors: Floats, log_odds: Floats) -> _Maximum:
        return _Maximum(-np.inf, self.constrained(self.labels.joined(vectors, log_odds)), 1)

    def _parted(self, alike: Floats, shares: Floats, moves: Floats) -> _Maximum:
        log_odds = np.zeros_like(self.labels.log_odds(alike))
        log_odds[:, 0] = np.log(shares)
        return self._start(alike + moves - shares @ moves, log_odds)

    def _reseeded(self, best: Floats, turn: int, shares: Floats, moves: Floats) -> _Maximum:
        """With one of the smaller classes given up, and parted anew from the largest."""
        vectors, log_odds = self.labels.layout.class_scales * best, self.labels.log_odds(best)
        largest, *others = np.argsort(-log_odds[:, 0])
        new = others[turn % len(others)]
        vectors[new] = vectors[largest] + moves[new] - moves[largest]
        log_odds[new] = log_odds[largest]
        log_odds[new, 0] += np.log(shares.min() / shares.max())
        return self._start(vectors, log_odds)

    def _rivals(self, sample: WeightedCohort, starts: list[_Maximum]) -> list[_Maximum]:
        """The maxima that the starts climb to, and that might be the whole cohort's best."""
        climb = replace(self.rough_fit, sample=sample, ridge=_RIDGE).climb
        found = _distinct(
            [_Maximum(*climb(s.parameters, None, _DISTANCE), s.starts) for s in starts]
        )
        least = found[0].value - _RIVAL * np.sqrt(sample.size)
        return [each for each in found if each.value >= least][: 3 * self.labels.layout.n_classes]

    def best(self, parameters: Floats, n_starts: int) -> tuple[Floats, Search]:
        """A round has `n_starts` for each class after the first."""
        n_classes = self.labels.layout.n_classes
        tried = count = n_starts * (n_classes - 1)
        alike = self._alike(parameters)
        partings = self._partings()
        size = max(_SUBJECTS_A_CLASS * n_classes, self.rough_fit.sample.subjects)
        sample = self._sample(alike, size)
        found = self._rivals(sample, [self._parted(alike, *next(partings)) for _ in range(count)])
        if len(found) > 1 and (sample is not self.whole or found[0].starts < _ENOUGH):
            sample = self._sample(alike, _GROWTH * size)
            more = [self._reseeded(found[0].parameters, k, *next(partings)) for k in range(count)]
            found = self._rivals(sample, found + more)
            tried += count
        if len(found) > 1 and sample is not self.whole:
            found = self._rivals(self.whole, found)
        return found[0].parameters, Search(tried, found[0].starts)
