"""Risks and posterior moments by brute force, with none of the package's code."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax


@dataclass
class Oracle:
    """b is random effects by grid points, t a column of times, and s a subject's row."""

    random: dict  # The parameters of b's distribution, by name.
    log_density: Callable  # Of (visit, b, s).
    log_hazards: Callable  # Of (t, b, s): a list by cause.
    breaks: Callable = lambda s: []
    origin: float = 0.0

    def steps(self, start, stop, s, count):
        """Midpoints and lengths of small steps, which crowd towards the origin."""
        edges = np.unique(np.clip([start, *self.breaks(s), stop], start, stop)) - self.origin
        roots = [np.linspace(a**0.2, b**0.2, count + 1) for a, b in pairwise(edges)]
        middles = np.concatenate([[], *((u[1:] + u[:-1]) / 2 for u in roots)])
        lengths = np.concatenate([[], *map(np.diff, roots)]) * 5 * middles**4
        return self.origin + middles[:, None] ** 5, lengths[:, None]

    def increments(self, start, stop, b, s, count):
        """Causes by steps by grid points: each step's cumulative hazard."""
        t, lengths = self.steps(start, stop, s, count)
        logs = np.broadcast_arrays(*self.log_hazards(t, b, s), t * b[0])[:-1]
        return np.exp(np.minimum(logs, 300)) * lengths

    def posterior(self, visits, s, landmark, survived_from=None):
        """A grid of b, and its masses given the visits up to the landmark and survival to it."""
        return self.grid(visits, s, landmark, survived_from)[:2]

    def grid(self, visits, s, landmark, survived_from):
        """The same, and for normal b the log of the integral, up to a constant."""
        start = self.origin if survived_from is None else survived_from
        seen = list(visits[(visits.id == s.id) & (visits.t <= landmark)].itertuples())

        def log_likelihood(b):
            coarse, fine = (
                self.increments(start, landmark, b, s, n).sum(axis=(0, 1)) for n in (50, 100)
            )
            return sum(self.log_density(visit, b, s) for visit in seen) - (4 * fine - coarse) / 3

        values = np.array(list(self.random.values()))
        if count := sum(name.startswith("probability") for name in self.random):
            b = values[:-count].reshape(count, -1).T
            return b, softmax(np.log(values[-count:]) + log_likelihood(b))
        root = self.covariance_root()
        z, log_weights = _grid(
            lambda z: log_likelihood(root @ z) - (z**2).sum(axis=0) / 2, len(root)
        )
        logs = log_weights + log_likelihood(root @ z) - (z**2).sum(axis=0) / 2
        masses = softmax(logs)
        return root @ z[:, masses > 1e-11], masses[masses > 1e-11], logsumexp(logs)

    def covariance_root(self):
        names = [name[3:-1] for name in self.random if name.startswith("sd(")]
        sds = np.array([self.random[f"sd({name})"] for name in names])
        upper = np.array([[self.random.get(f"cor({a}, {b})", 0) for b in names] for a in names])
        return sds[:, None] * np.linalg.cholesky(upper + upper.T + np.eye(len(names)))

    def risks(self, visits, s, landmark, times, survived_from=None):
        """Times by causes, by Richardson extrapolation from two sizes of step."""
        b, masses = self.posterior(visits, s, landmark, survived_from)

        def by_steps(count):
            found, alive = [], masses
            for start, stop in pairwise([landmark, *times]):
                parts = self.increments(start, stop, b, s, count)
                total = parts.sum(axis=0) + 1e-300
                left = alive * np.vstack([np.ones(len(alive)), np.exp(-np.cumsum(total, axis=0))])
                found.append((-np.diff(left, axis=0) * parts / total).sum(axis=(1, 2)))
                alive = left[-1]
            return np.cumsum(found, axis=0)

        return (4 * by_steps(100) - by_steps(50)) / 3


def _grid(log_integrand, size):
    """A dense even grid about the mode, or a Gauss-Hermite one where that would be too large."""

    def fall(z):
        return -log_integrand(z[:, None])[0]

    mode, steps = optimize.minimize(fall, np.zeros(size)).x, 1e-3 * np.eye(size)
    curvature = [
        [
            fall(mode + a + b) - fall(mode + a - b) - fall(mode - a + b) + fall(mode - a - b)
            for a in steps
        ]
        for b in steps
    ]
    nodes, logs = np.linspace(-8, 8, 65), np.zeros(65)
    if size > 2:
        nodes, weights = np.polynomial.hermite_e.hermegauss(16 if size == 3 else 10)
        logs = np.log(weights) + nodes**2 / 2
    places = np.indices([len(nodes)] * size).reshape(size, -1)
    spread = np.linalg.cholesky(np.linalg.inv(np.array(curvature) / 4e-6))
    return mode[:, None] + spread @ nodes[places], logs[places].sum(axis=0) + np.log(
        np.diag(spread)
    ).sum()


@dataclass
class Mixed:
    """Latent classes: an oracle for each, and their log odds as a function of s."""

    classes: list
    log_odds: Callable

    def chances(self, visits, s, landmark, survived_from=None):
        logs = [each.grid(visits, s, landmark, survived_from)[2] for each in self.classes]
        return softmax(np.add(logs, self.log_odds(s)))

    def risks(self, visits, s, landmark, times, survived_from=None):
        risks = [each.risks(visits, s, landmark, times, survived_from) for each in self.classes]
        return np.tensordot(self.chances(visits, s, landmark, survived_from), risks, 1)


def of_feature(feature):
    """For one of features.FEATURES, at its true parameters."""
    return Oracle(
        feature.params["random"],
        lambda visit, b, s: feature.log_density(visit.y, feature.trajectory(visit.t, b, s)),
        feature.log_hazards,
        feature.breaks,
    )


def of_fit(fit):
    """For a model like those of tests/cases: straight-line markers, and covariates x and w."""
    p = {part: terms[part].to_dict() for part, terms in fit.params.groupby(level=0)}
    if not fit.model.classes:
        return _of_class(fit, p)
    second = {part: _in_second_class(terms) for part, terms in p.items()}
    odds = p["membership"]
    return Mixed(
        [_of_class(fit, p), _of_class(fit, second)],
        lambda s: [0, odds["Intercept[1]"] + odds["x[1]"] * s.x],
    )


def _in_second_class(terms):
    shifts = dict.fromkeys(["Intercept", "log_rate"], "latent[T.1]")
    return {t: v + terms.get(shifts.get(t, f"{t}:latent[T.1]"), 0) for t, v in terms.items()}


def _of_class(fit, p):
    model = fit.model
    markers, knots = [name for name in "yz" if name in p], model.knots or []
    first = [name for name in p["random"] if name.startswith(("sd(", "point[0]("))]
    effects = [name.partition("(")[2][:-1] for name in first]

    def coefficient(marker, term, b):
        name = f"{marker}:{term}"
        return p[marker][term] + (b[effects.index(name)] if name in effects else 0)

    def value(marker, t, b, s):
        return (
            coefficient(marker, "Intercept", b)
            + coefficient(marker, "t", b) * t
            + p[marker].get("x", 0) * s.x
        )

    def log_sigma(marker, b, s):
        if (name := f"log_sigma({marker})") not in p:
            return np.log(p[marker]["sigma"])
        return coefficient(name, "Intercept", b) + p[name]["x"] * s.x

    def log_density(visit, b, s):
        total = 0
        for marker in markers:
            y, mean = getattr(visit, marker), value(marker, visit.t, b, s)
            if not np.isnan(y):
                match (model.family or {}).get(marker):
                    case "poisson":
                        total += stats.poisson.logpmf(y, np.exp(mean))
                    case "binomial":
                        total += np.log(expit((2 * y - 1) * mean))
                    case _:
                        scale = log_sigma(marker, b, s)
                        total += -scale - ((y - mean) / np.exp(scale)) ** 2 / 2
        return total

    def log_hazard(c, t, b, s):
        elapsed = t - model.origin
        if model.baseline == "piecewise":
            total = np.array([c[f"log_rate[{j}]"] for j in range(len(knots) + 1)])[
                np.searchsorted(knots, t)
            ]
        else:
            shape = c.get("log_shape", 0)
            total = (
                c["log_rate"]
                + c.get("growth", 0) * elapsed
                + shape
                + np.expm1(shape) * np.log(elapsed)
            )
        total = total + c.get("x", 0) * s.x + c.get("w", 0) * getattr(s, "w", 0)
        for m in markers:
            strength = c.get(f"value({m})", 0) + c.get(f"value({m}):x", 0) * s.x
            total = (
                total
                + strength * value(m, t, b, s)
                + c.get(f"slope({m})", 0) * coefficient(m, "t", b)
            )
            if f"log_sigma({m})" in c:
                total = total + c[f"log_sigma({m})"] * log_sigma(m, b, s)
        return total

    return Oracle(
        p["random"],
        log_density,
        lambda t, b, s: [log_hazard(p[cause], t, b, s) for cause in fit.causes],
        lambda s: knots,
        model.origin,
    )
