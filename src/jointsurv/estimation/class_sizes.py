"""How large and how distinct a fit's latent classes are, and what is wrong if they are neither."""

from itertools import combinations

import numpy as np
from scipy.special import entr

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.estimation.estimate import Classes
from jointsurv.likelihood.backend import Backend
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.native import Native
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import Quadrature

_EMPTY = 0.5  # Subjects.
# Two classes are one if their members' log-likelihoods differ by less, in root mean square.
_SAME = 0.02


def _sums(
    shard: Backend, layout: Layout, parameters: Floats, quadrature: Quadrature
) -> tuple[Floats, float, Floats, int]:
    """Weighted: five sums by class, the entropy, and squared log ratios by pair of classes.

    Last is the number of subjects.
    """
    cohort, weights = shard.cohort, shard.cohort.case_weights
    integrand = shard.integrand if isinstance(shard, Native) else Integrand(layout, cohort)
    given = integrand.given_all(quadrature.rule).posterior(parameters, quadrature)
    source = entrants = layout.class_chances(parameters, cohort)
    if layout.spec.entry.divides:
        entrants = (
            integrand.given_survival(quadrature.rule).posterior(parameters, quadrature).shares
        )
    chances, logs = given.shares, given.class_log_integrals
    assigned = chances.argmax(axis=0) == np.arange(len(chances))[:, None]
    by_class = np.array([source, entrants, chances, assigned, assigned * chances]) @ weights
    gaps = [
        (chances[g] + chances[h]) * np.clip(logs[g] - logs[h], -10, 10) ** 2 @ weights
        for g, h in combinations(range(len(logs)), 2)
    ]
    return by_class, entr(chances).sum(axis=0) @ weights, np.array(gaps), len(cohort)


def described(
    objective: Objective, parameters: Floats, quadrature: Quadrature
) -> tuple[Classes, str | None]:
    """Also says which class is empty or repeats another, if any does."""
    count = objective.layout.n_classes
    with np.errstate(all="ignore"):
        parts = objective.shards.map(_sums, objective.layout, parameters, quadrature)
    by_class, entropy, gaps, subjects = (
        np.nan_to_num(sum(part)) for part in zip(*parts, strict=True)
    )
    weight = by_class[0].sum()
    shares = by_class / weight
    shares[-1] = np.divide(shares[-1], shares[-2], out=np.zeros(count), where=shares[-2] > 0)
    relative = 1 - entropy / weight / np.log(count) if count > 1 else 1.0
    source, entrants, posterior, assigned, certainty = map(tuple, shares.tolist())
    classes = Classes(source, entrants, posterior, assigned, certainty, float(relative))
    return classes, _fault(classes, gaps / weight, subjects)


def _fault(classes: Classes, gaps: Floats, subjects: int) -> str | None:
    shares = classes.posterior
    advice = f"The data do not support {len(shares)} classes: fit fewer."
    if min(shares) * subjects < _EMPTY:
        return f"Class {np.argmin(shares)} is empty. {advice}"
    for (g, h), gap in zip(combinations(range(len(shares)), 2), gaps, strict=True):
        if gap < _SAME**2 * (shares[g] + shares[h]):
            return f"Class {h} duplicates class {g}. {advice}"
    return None
