"""The likelihood in plain NumPy, one subject at a time, written to be read.

    b       a subject's random effects: L z for standard normal z, or one of the mass points
    f       the density of the subject's marker values, given b
    h_k(t)  the hazard of cause k, given b
    S(t)    exp(-sum over causes of the integral of h_k from the origin to t)

    numerator = E f h_status(exit) S(exit)        denominator = E S(entry)

With recurrences or further states, h S is the product over processes of the hazard at each event
and survival over each spell at risk. With interval censoring, the numerator is a sum over paths.

It shares the model's columns with the kernel and none of its shortcuts. Every measurement is a row,
every random effect an axis, and a grid grows until the answer stops changing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp, roots_hermitenorm

from jointsurv.arrays import IMAGINARY_STEP, Floats, Ints, Numbers, offsets_of
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.cuts import smooth_panels
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor, baseline_cuts, formula_cuts
from jointsurv.design.process import Process
from jointsurv.design.scale import ScaleModel
from jointsurv.design.time_rule import TimeRule
from jointsurv.design.unseen import ExactPaths, exact_paths
from jointsurv.likelihood.backend import Derivative, Derivatives, Evaluation
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.likelihood.reference_lattice import lattice
from jointsurv.spec import limits
from jointsurv.spec.families.base import Family, Observations

_MOST_FACTORS = 8
_ORDERS = (3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300)
_NODES_AT_ONCE = 4096


def _log_survival(eta: Numbers, own: Numbers, weights: Floats) -> Numbers:
    return np.asarray(-weights * np.exp(eta))


def _log_hazard(eta: Numbers, own: Numbers) -> Numbers:
    return eta


@dataclass(frozen=True)
class _Rows:
    """Some of one subject's rows, each adding function(eta, own, *data) to the log integrand."""

    function: Callable[..., Numbers]
    own: slice
    data: Sequence[Floats]
    columns: Floats  # Rows by terms.
    multipliers: Sequence[int]  # By term, as is the next.
    effects: Sequence[int]

    def coefficients(self, parameters: Floats) -> Floats:
        return np.asarray(self.columns * np.append(parameters, 1)[self.multipliers])

    def log(self, eta: Numbers, parameters: Numbers) -> Numbers:
        return self.function(eta, parameters[self.own], *self.data)

    def slopes(self, eta: Floats, parameters: Floats) -> Floats:
        return np.asarray(self.log(eta + 1j * IMAGINARY_STEP, parameters).imag / IMAGINARY_STEP)


class _ScaledRows(_Rows):
    """Measurements' means, and then as many rows for the logs of their standard deviations."""

    @classmethod
    def of(cls, means: _Rows, scales: _Rows) -> _Rows:
        columns = block_diag(means.columns, scales.columns)
        places = [*means.multipliers, *scales.multipliers], [*means.effects, *scales.effects]
        return cls(means.function, means.own, means.data, columns, *places)

    def log(self, eta: Numbers, parameters: Numbers) -> Numbers:
        mean, log_sigma = np.split(eta, 2)
        return self.function(mean, np.exp(-log_sigma)[None], *self.data)

    def slopes(self, eta: Floats, parameters: Floats) -> Floats:
        halves = np.repeat(np.eye(2), len(eta) // 2, axis=1)[..., None]
        logs = [self.log(eta + 1j * IMAGINARY_STEP * half, parameters) for half in halves]
        return np.asarray(np.vstack(logs).imag / IMAGINARY_STEP)


def _by_subject(
    function: Callable[..., Numbers],
    predictor: Predictor,
    points: Points,
    data: Sequence[Floats] = (),
    own: slice = slice(0),
) -> list[_Rows]:
    columns = points.matrix([term.pieces for term in predictor]).T
    places = [term.multiplier for term in predictor], [term.effect for term in predictor]
    offsets = offsets_of(points.subject, len(points.cohort))
    return [
        _Rows(function, own, [values[a:b, None] for values in data], columns[a:b], *places)
        for a, b in pairwise(offsets)
    ]


def _density(
    family: Family, seen: Observations, eta: Numbers, own: Numbers, rows: Floats
) -> Numbers:
    """Of the measurements whose places are the column `rows`."""
    chosen = (None if values is None else values[rows.astype(int)] for values in seen)
    return family.log_density(Observations._make(chosen), eta, own)


def _measured(cohort: Cohort, marker: MarkerModel, scale: ScaleModel | None) -> list[_Rows]:
    found = marker.measurements(cohort)
    density = partial(_density, marker.family, found.observations)
    places = np.arange(len(found.points), dtype=float)
    means = _by_subject(density, marker.predictor, found.points, [places], marker.own)
    if scale is None:
        return means
    return list(map(_ScaledRows.of, means, _by_subject(density, scale.predictor, found.points)))


def _happened(cohort: Cohort, process: Process) -> list[_Rows]:
    events = Points.at_stops(cohort, process.events(cohort))
    return _by_subject(_log_hazard, process.predictor, events)


def _tanh_sinh(starts: Floats, stops: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights, a row for each panel. The rule is not troubled by a singular end."""
    u = np.arange(-36, 22) / 7
    x = np.pi * np.sinh(u)
    widths = (stops - starts)[:, None]
    # The nodes nearest an end must not round onto it, where the previous panel's value holds.
    nodes = np.clip(
        starts[:, None] + widths * expit(x),
        starts[:, None] * (1 + 1e-13),
        stops[:, None] * (1 - 1e-13),
    )
    return nodes, widths * expit(x) * expit(-x) * np.pi * np.cosh(u) / 7


def _survived(cohort: Cohort, hazard: Predictor, spells: Spells) -> list[_Rows]:
    """Over each smooth panel of the spells."""
    cuts = formula_cuts([hazard], cohort, cohort.end - cohort.origin), baseline_cuts([hazard])
    spell, starts, stops = smooth_panels(cohort, spells, *cuts)
    clock, weights = _tanh_sinh(starts, stops)
    points = Points.within(cohort, spells.where(spell), clock.shape[1], clock.ravel())
    return _by_subject(_log_survival, hazard, points, [weights.ravel()])


@cache
def _hermite(order: int) -> tuple[Floats, Floats]:
    """Nodes, and the logs of weights for a plain integral over the line."""
    nodes, weights = roots_hermitenorm(order)
    return nodes, np.log(weights) + nodes**2 / 2


class _Integral:
    """One subject's expectation over z, in one class."""

    def __init__(self, rows: Sequence[_Rows], parameters: Floats, effects: Floats) -> None:
        self.rows = rows
        self.parameters = parameters
        self.size = effects.shape[1] - 1
        self.effects = np.vstack([effects, np.eye(1, self.size + 1)])  # The last is the number 1.
        self.affine = [r.coefficients(parameters) @ self.effects[r.effects] for r in rows]

    def log_integrand(self, z: Floats) -> Floats:
        """At z, which is factors by nodes."""
        total = -(z**2).sum(axis=0) / 2 - self.size * np.log(2 * np.pi) / 2
        for rows, affine in zip(self.rows, self.affine, strict=True):
            total += rows.log(affine[:, :1] + affine[:, 1:] @ z, self.parameters).sum(axis=0)
        return np.asarray(np.nan_to_num(total, nan=-np.inf, neginf=-np.inf))

    def _fall(self, z: Floats) -> tuple[Floats, Floats]:
        """The gradient and Hessian of minus the log integrand."""
        gradient, hessian, step = z.copy(), np.eye(self.size), 1e-4
        for rows, affine in zip(self.rows, self.affine, strict=True):
            loadings = affine[:, 1:]
            eta = (affine[:, 0] + loadings @ z)[:, None]
            eta = eta + np.outer(loadings.any(axis=1), [-step, 0, step])
            below, slope, above = rows.slopes(eta, self.parameters).T
            gradient -= slope @ loadings
            hessian -= loadings.T * (above - below) / (2 * step) @ loadings
        return gradient, hessian

    def grid(self, tolerance: float) -> tuple[Floats, Floats]:
        """Nodes and log weights, with an outer rule for the factors that move any sigma."""
        moves = np.zeros(self.size, dtype=bool)
        for rows, affine in zip(self.rows, self.affine, strict=True):
            if isinstance(rows, _ScaledRows):
                moves |= affine[len(affine) // 2 :, 1:].any(axis=0)
        if not moves.any():
            return self.adapted_grid(tolerance)
        loadings = self.effects[:-1, 1:]

        @cache
        def given(*values: float) -> tuple[Floats, Floats]:
            means = self.effects[:-1, 0] + loadings[:, moves] @ values
            effects = np.column_stack([means, loadings[:, ~moves]])
            inner = _Integral(self.rows, self.parameters, effects)
            rest, log_weights = inner.adapted_grid(tolerance)
            z = np.empty((self.size, len(log_weights)))
            z[moves] = np.array(values)[:, None]
            z[~moves] = rest
            return z, log_weights

        points, log_weight = lattice(
            lambda at: float(logsumexp(self.log_masses(*given(*at)))), moves.sum(), tolerance
        )
        nodes, log_weights = zip(*(given(*point) for point in points), strict=True)
        return np.hstack(nodes), np.concatenate(log_weights) + log_weight

    def adapted_grid(self, tolerance: float) -> tuple[Floats, Floats]:
        """Nodes and log weights about the mode, with each axis grown until growth is idle."""
        if not self.size:
            return np.empty((0, 1)), np.zeros(1)
        minimise: Any = optimize.minimize
        mode = minimise(
            lambda z: -self.log_integrand(z[:, None])[0],
            np.zeros(self.size),
            jac=lambda z: self._fall(z)[0],
            hess=lambda z: self._fall(z)[1],
            method="trust-exact",
        ).x
        curvatures, directions = np.linalg.eigh(self._fall(mode)[1])

        def grid(levels: Sequence[int]) -> tuple[Floats, Floats]:
            nodes, logs = zip(*(_hermite(_ORDERS[level]) for level in levels), strict=True)
            x = np.reshape(np.meshgrid(*nodes, indexing="ij"), (self.size, -1))
            log_weights = reduce(np.add.outer, logs).ravel() - np.log(curvatures).sum() / 2
            return mode[:, None] + directions / np.sqrt(curvatures) @ x, log_weights

        value = cache(lambda levels: logsumexp(self.log_masses(*grid(levels))))
        levels = (0,) * self.size
        while True:
            finer = [
                (*levels[:j], min(levels[j] + 1, len(_ORDERS) - 1), *levels[j + 1 :])
                for j in range(self.size)
            ]
            moved = [
                abs(value(other) - value(levels)) > tolerance / (20 * self.size) for other in finer
            ]
            if not any(moved):
                return grid(levels)
            levels = tuple(level + grows for level, grows in zip(levels, moved, strict=True))

    def log_masses(self, z: Floats, log_weights: Floats) -> Floats:
        parts = np.array_split(z, 1 + z.shape[1] // _NODES_AT_ONCE, axis=1)
        return np.concatenate([self.log_integrand(part) for part in parts]) + log_weights

    def mean_slopes(self, z: Floats, masses: Floats) -> tuple[Floats, Floats]:
        """The log integrand's derivatives, by parameters and by `effects`, summed with masses."""
        by_parameter, by_effect = np.zeros(len(self.parameters) + 1), np.zeros_like(self.effects)
        counts = masses > 1e-18
        nodes, masses = np.vstack([np.ones(counts.sum()), z[:, counts]]), masses[counts]
        for rows, affine in zip(self.rows, self.affine, strict=True):
            eta = affine @ nodes
            moments = rows.slopes(eta, self.parameters) * masses @ nodes.T
            by_term = (rows.columns.T @ moments * self.effects[rows.effects]).sum(axis=1)
            np.add.at(by_parameter, rows.multipliers, by_term)
            np.add.at(by_effect, rows.effects, rows.coefficients(self.parameters).T @ moments)
            for place in range(*rows.own.indices(len(self.parameters))):
                stepped = (
                    self.parameters
                    + 1j * IMAGINARY_STEP * np.eye(1, len(self.parameters), place)[0]
                )
                by_parameter[place] += (
                    rows.log(eta, stepped).imag.sum(axis=0) @ masses / IMAGINARY_STEP
                )
        return by_parameter[:-1], by_effect


def _before_entry(cohort: Cohort, layout: Layout) -> list[list[_Rows]]:
    origins = np.full(len(cohort), cohort.origin)
    waited = Spells.event_free(origins, cohort.entry if layout.spec.entry.survives else origins)
    copy = EntrySplit(layout).before_entry
    return [_survived(cohort, copy(cause.predictor), waited) for cause in layout.causes]


def _whole_history(cohort: Cohort, layout: Layout) -> list[list[_Rows]]:
    parts = [_measured(cohort, m, layout.scales.get(m.name)) for m in layout.markers]
    for process in layout.processes:
        parts.append(_happened(cohort, process))
        parts.append(_survived(cohort, process.predictor, process.exposure.spells(cohort)))
    return parts + _before_entry(cohort, layout)


class _Path(NamedTuple):
    """One history that a subject may have had."""

    log_weight: float
    rows: list[_Rows]


def _paths(parts: list[list[_Rows]], offsets: Ints, log_weights: Floats) -> list[list[_Path]]:
    """By subject."""
    paths = [
        _Path(log_weight, [part[k] for part in parts if len(part[k].columns)])
        for k, log_weight in enumerate(log_weights)
    ]
    return [paths[first:last] for first, last in pairwise(offsets)]


class Reference:
    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        limits.require(layout.n_factors, _MOST_FACTORS, "random effects for the reference backend")
        self.cohort = cohort
        self.layout = layout
        self.split = EntrySplit(layout)
        seen = ExactPaths(cohort, np.arange(len(cohort) + 1), np.zeros(len(cohort)))
        paths = exact_paths(layout, cohort, TimeRule(30, 6, layout.encoding.last_exit)) or seen
        denominator = _before_entry(cohort, layout) if layout.spec.entry.divides else []
        self.integrands = [
            _paths(_whole_history(paths.cohort, layout), paths.offsets, paths.log_weights),
            _paths(denominator, seen.offsets, seen.log_weights),
        ]

    def on(self, rule: TimeRule, split: bool = False) -> "Reference":
        return self

    def _expectation(
        self,
        subject: int,
        paths: Sequence[_Path],
        grids: list[tuple[Floats, Floats]],
        tolerance: float,
        differentiate: bool,
        parameters: Floats,
    ) -> tuple[float, Floats]:
        """A log expectation over b, and its gradient. Empty `grids` are filled, for reuse."""
        layout, gradient = self.layout, np.zeros(len(parameters))
        if not paths[0].rows:
            return 0.0, gradient
        odds = layout.class_odds(self.cohort.of(np.array([subject])))
        prior = np.exp(odds.log_chances(parameters)[:, 0])
        matrices = layout.effect_matrices(parameters[: len(layout.parameters)])
        own = self.split.scales * parameters
        terms = [
            (g, np.log(prior[g]) + path.log_weight, _Integral(path.rows, own[g], matrices[g]))
            for g in range(len(prior))
            for path in paths
        ]
        grids[:] = grids or [integral.grid(tolerance) for _, _, integral in terms]
        logs = [
            log + each.log_masses(*grid) for (_, log, each), grid in zip(terms, grids, strict=True)
        ]
        total = float(logsumexp(np.concatenate(logs)))
        effect, factor, places = layout.loadings
        of_odds = np.array([odds.scores(g, 1, len(gradient))[0] for g in range(len(prior))])
        for k, (g, _, integral) in enumerate(terms if differentiate else []):
            masses = np.exp(logs[k] - total)
            by_parameter, by_effect = integral.mean_slopes(grids[k][0], masses)
            by_parameter[places[g]] += by_effect[effect, factor]
            gradient += self.split.scales[g] * by_parameter
            gradient += masses.sum() * (of_odds[g] - prior @ of_odds)
        return total, gradient

    def evaluate(
        self, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative] = ()
    ) -> Evaluation:
        chain = np.eye(len(self.split.scales[0]))  # A copy is its original plus its own excess.
        copies = np.arange(len(parameters), len(chain))
        chain[copies, self.split.places] = 1
        parameters = chain @ self.split.extended(parameters)
        size, weights = len(parameters), self.cohort.case_weights
        logs = np.zeros((2, len(weights)))
        scores = np.zeros((len(weights), size))
        hessian = np.zeros((size, size))
        steps = 1e-6 * np.maximum(np.abs(parameters), 1e-2)[: size * ("hessian" in wanted)]
        with np.errstate(all="ignore"):
            for log, sign, subjects in zip(logs, (1, -1), self.integrands, strict=True):
                for i, paths in enumerate(subjects):
                    at = partial(
                        self._expectation, i, paths, [], quadrature.tolerance, bool(wanted)
                    )
                    log[i], gradient = at(parameters)
                    scores[i] += sign * gradient
                    for k, step in enumerate(steps):
                        moved = at(parameters + step * np.eye(1, size, k)[0])[1]
                        hessian[k] += sign * weights[i] * (moved - gradient) / step
        hessian = chain.T @ (hessian + hessian.T) @ chain / 2
        found = Derivatives(weights @ scores @ chain, hessian, scores @ chain)
        return Evaluation(logs[0], logs[1], *self.split.separated(found))
