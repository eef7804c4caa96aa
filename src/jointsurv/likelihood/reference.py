"""The likelihood in plain NumPy, one subject at a time, written to be read.

    b       a subject's random effects: L z for standard normal z, or one of the mass points
    f       the density of the subject's marker values, given b
    h_k(t)  the hazard of cause k, given b
    S(t)    exp(-sum over causes of the integral of h_k from the origin to t)

    numerator = E f h_status(exit) S(exit)        denominator = E S(entry)

It shares the model's columns with the kernel and none of its shortcuts. Every measurement is a row,
every random effect an axis, and a grid grows until the answer stops changing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import expit, logsumexp, roots_hermitenorm

from jointsurv.arrays import IMAGINARY_STEP, Floats, Numbers, offsets_of, owners
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout, MarkerModel
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor, find_cuts
from jointsurv.design.time_rule import TimeRule
from jointsurv.likelihood.backend import Accuracy, Derivative, Derivatives, Evaluation
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.reference_families import DENSITIES
from jointsurv.spec import limits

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


def _measured(cohort: Cohort, marker: MarkerModel) -> list[_Rows]:
    found = marker.measurements(cohort)
    none = np.full(len(found.values), np.inf)
    lower, upper = (
        -none if found.lower is None else found.lower,
        none if found.upper is None else found.upper,
    )
    density, data = DENSITIES[marker.family.name], [found.values, lower, upper]
    return _by_subject(density, marker.predictor, found.points, data, marker.own)


def _survived(
    cohort: Cohort, hazards: Sequence[Predictor], lower: Floats, upper: Floats
) -> list[list[_Rows]]:
    """The tanh-sinh rule on each smooth panel. It is not troubled by a singular end."""
    cuts = find_cuts(hazards, cohort, upper)
    offsets, starts, stops = cuts.panels(len(cohort), np.arange(len(cohort)), lower, upper)
    u = np.arange(-36, 22) / 7
    x = np.pi * np.sinh(u)
    widths = (stops - starts)[:, None]
    # The nodes nearest an end must not round onto it, where the previous panel's value holds.
    elapsed = np.clip(
        starts[:, None] + widths * expit(x),
        starts[:, None] * (1 + 1e-13),
        stops[:, None] * (1 - 1e-13),
    )
    weights = widths * expit(x) * expit(-x) * np.pi * np.cosh(u) / 7
    points = Points(cohort, np.repeat(owners(offsets), len(u)), elapsed.ravel())
    return [_by_subject(_log_survival, h, points, [weights.ravel()]) for h in hazards]


@cache
def _hermite(order: int) -> tuple[Floats, Floats]:
    """Nodes, and the logs of weights for a plain integral over the line."""
    nodes, weights = roots_hermitenorm(order)
    return nodes, np.log(weights) + nodes**2 / 2


class _Integral:
    """One subject's expectation over z, in one class."""

    def __init__(self, rows: Sequence[_Rows], parameters: Floats, effects: Floats) -> None:
        self.rows, self.parameters, self.size = rows, parameters, effects.shape[1] - 1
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
            eta = (affine[:, 0] + loadings @ z)[:, None] + [-step, 0, step]
            below, slope, above = rows.slopes(eta, self.parameters).T
            gradient -= slope @ loadings
            hessian -= loadings.T * (above - below) / (2 * step) @ loadings
        return gradient, hessian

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


class Reference:
    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        limits.require(layout.n_factors, _MOST_FACTORS, "random effects for the reference backend")
        self.cohort, self.layout, handling = cohort, layout, layout.spec.entry_handling
        entry, exit = cohort.entry - cohort.origin, cohort.exit - cohort.origin
        numerator = [_measured(cohort, marker) for marker in layout.markers]
        for cause in layout.causes:
            had = np.flatnonzero(cohort.had(cause.label))
            numerator.append(
                _by_subject(_log_hazard, cause.predictor, Points.at(cohort, cohort.exit[had], had))
            )
        self.split = EntrySplit(layout)
        earlier = [self.split.before_entry(hazard) for hazard in layout.hazards]
        denominator = _survived(cohort, earlier, 0 * entry, entry * (handling == "entrants"))
        numerator += _survived(cohort, layout.hazards, entry * (handling != "ignore"), exit)
        numerator += denominator
        self.numerators, self.denominators = (
            [
                [rows for rows in subject if len(rows.columns)]
                for subject in zip(*parts, strict=True)
            ]
            for parts in (numerator, denominator)
        )

    def on(self, rule: TimeRule, split: bool = False) -> "Reference":
        return self

    def _expectation(
        self,
        rows: Sequence[_Rows],
        grids: list[tuple[Floats, Floats]],
        parameters: Floats,
        tolerance: float,
        differentiate: bool,
    ) -> tuple[float, Floats]:
        """A log expectation over b, and its gradient. Empty `grids` are filled, for reuse."""
        layout, gradient = self.layout, np.zeros(len(parameters))
        if not rows:
            return 0.0, gradient
        prior = layout.class_probabilities(parameters)
        classes = [_Integral(rows, parameters, e) for e in layout.effect_matrices(parameters)]
        grids[:] = grids or [integral.adapted_grid(tolerance) for integral in classes]
        logs = [np.log(p) + c.log_masses(*g) for p, c, g in zip(prior, classes, grids, strict=True)]
        total = float(logsumexp(np.concatenate(logs)))
        effect, factor, places = layout.loadings
        for g, integral in enumerate(classes if differentiate else []):
            masses = np.exp(logs[g] - total)
            by_parameter, by_effect = integral.mean_slopes(grids[g][0], masses)
            gradient += by_parameter
            gradient[places[g]] += by_effect[effect, factor]
            if layout.spec.n_mass_points:
                gradient[layout.random.stop - len(prior) + g] += masses.sum() - prior[g]
        return total, gradient

    def evaluate(
        self, parameters: Floats, accuracy: Accuracy, wanted: Collection[Derivative] = ()
    ) -> Evaluation:
        parameters = self.split.extended(parameters)
        size, weights = len(parameters), self.cohort.case_weights
        logs, scores = np.zeros((2, len(weights))), np.zeros((len(weights), size))
        hessian = np.zeros((size, size))
        steps = 1e-6 * np.maximum(np.abs(parameters), 1e-2)[: size * ("hessian" in wanted)]
        with np.errstate(all="ignore"):
            for side, (sign, subjects) in enumerate(
                [(1, self.numerators), (-1, self.denominators)]
            ):
                for i, rows in enumerate(subjects):
                    at = partial(
                        self._expectation,
                        rows,
                        [],
                        tolerance=accuracy.tolerance,
                        differentiate=bool(wanted),
                    )
                    logs[side, i], gradient = at(parameters)
                    scores[i] += sign * gradient
                    for k, step in enumerate(steps):
                        moved = at(parameters + step * np.eye(1, size, k)[0])[1]
                        hessian[k] += sign * weights[i] * (moved - gradient) / step
        found = Derivatives(weights @ scores, (hessian + hessian.T) / 2, scores)
        return Evaluation(logs[0], logs[1], *self.split.separated(found))
