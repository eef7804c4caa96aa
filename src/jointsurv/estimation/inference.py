"""Intervals and tests from estimates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, fdtrc, logit, stdtr, stdtrit

from jointsurv.arrays import Floats
from jointsurv.design.parameters import Params
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate


class Scale(NamedTuple):
    """A scale on which a parameter is unbounded."""

    forward: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    limits: tuple[float, float]


SCALES = {
    "identity": Scale(np.positive, np.positive, np.ones_like, (-np.inf, np.inf)),
    "log": Scale(np.log, np.exp, np.reciprocal, (0, np.inf)),
    "atanh": Scale(np.arctanh, np.tanh, lambda r: 1 / (1 - r * r), (-1, 1)),
    "logit": Scale(logit, expit, lambda p: 1 / (p * (1 - p)), (0, 1)),
}


class Test(NamedTuple):
    """A chi-squared test. Over clusters, the p-value is from Hotelling's distribution."""

    statistic: float
    df: int
    p_value: float


def scales(estimate: Estimate) -> list[Scale]:
    blocks = estimate.layout.parameters.blocks
    return [SCALES[name] for block, _ in blocks for name in block.interval_scales()]


def critical_value(level: float, df: float | None = None) -> float:
    """Of the normal distribution, or of Student's."""
    if not 0 < level < 1:
        raise ModelError(f"level must be between 0 and 1, not {level!r}.")
    return float(stdtrit(df or np.inf, (1 + level) / 2))


def require_converged(estimate: Estimate, purpose: str) -> None:
    if estimate.failure:
        raise ModelError(f"A fit that did not converge cannot give {purpose}. {estimate.failure}")


def require_likelihood(estimate: Estimate, purpose: str) -> None:
    require_converged(estimate, purpose)
    if estimate.se == "robust" and (estimate.weights or estimate.n_clusters):
        raise ModelError(
            f"With sampling weights or clusters the likelihood cannot give {purpose}. Use Wald "
            'tests and intervals, or se="model" if the weights count repeated subjects.'
        )
    if np.isnan(estimate.loglik):
        raise ModelError(
            f"The likelihood has no maximum, so it cannot give {purpose}. Use fit.wald_test()."
        )


def require_maximum(estimate: Estimate, purpose: str, wald_form: str) -> None:
    """Refuse inference from the likelihood about estimates that are not its maximum."""
    if estimate.estimator == "guarded" and not estimate.failure:
        raise ModelError(
            f"Guarded estimates maximise no likelihood, so they have no {purpose}. Use the Wald "
            f"form, {wald_form}."
        )
    require_likelihood(estimate, purpose)


def wald_table(estimate: Estimate, level: float) -> pd.DataFrame:
    """Intervals are symmetric on each parameter's unbounded scale.

    A test against zero is given only where zero is inside the parameter's range.
    """
    values, errors = estimate.natural, estimate.std_errors
    z = critical_value(level, estimate.cluster_df)
    bounds, p_values = np.tile(values, (2, 1)), np.full(len(values), np.nan)
    with np.errstate(all="ignore"):
        for k, scale in enumerate(scales(estimate)):
            if k in estimate.held:
                continue
            centre, error = scale.forward(values[k]), errors[k] * abs(scale.slope(values[k]))
            ends = scale.back(centre + np.array([-z, z]) * error)
            bounds[:, k] = np.where(np.isnan(ends), scale.limits, ends)
            if scale.limits[0] < 0 and np.isfinite(centre):
                p_values[k] = 2 * stdtr(estimate.cluster_df or np.inf, -abs(centre) / error)
    columns = {"estimate": values, "std_error": errors, "lower": bounds[0], "upper": bounds[1]}
    return pd.DataFrame(
        columns | {"p_value": p_values}, estimate.layout.parameters.index, copy=True
    )


def wald_test(
    estimate: Estimate, hypotheses: Sequence[tuple[str, str] | Params], values: Floats | float
) -> Test:
    require_converged(estimate, "a test")
    parameters = estimate.layout.parameters
    contrasts = np.zeros((len(hypotheses), len(parameters)))
    for row, hypothesis in zip(contrasts, hypotheses, strict=True):
        weights = parameters.read({hypothesis: 1} if isinstance(hypothesis, tuple) else hypothesis)
        row[list(weights)] = list(weights.values())
    covariance = contrasts @ estimate.natural_covariance @ contrasts.T
    errors = np.sqrt(np.diag(covariance))
    if (
        not len(errors)
        or not errors.all()
        or np.linalg.matrix_rank(covariance / errors / errors[:, None]) < len(errors)
    ):
        raise ModelError(
            "The hypotheses must be distinct, and about parameters that were estimated."
        )
    gaps = contrasts @ estimate.natural - values
    statistic = float(gaps @ np.linalg.solve(covariance, gaps))
    count, df = len(gaps), estimate.cluster_df
    if df is None:
        return Test(statistic, count, float(chdtrc(count, statistic)))
    if count > df:
        raise ModelError(f"There are too few clusters to test {count} hypotheses at once.")
    left = df - count + 1  # Hotelling's distribution allows for the noise in the covariance.
    return Test(statistic, count, float(fdtrc(count, left, statistic * left / (df * count))))


def information_criteria(estimate: Estimate) -> tuple[float, float]:
    """AIC, and BIC with the number of subjects as the sample size."""
    size = estimate.census.weight if estimate.se == "model" else estimate.census.subjects
    deviance = -2 * estimate.loglik
    count = estimate.n_effective
    return deviance + 2 * count, float(deviance + np.log(size) * count)


def _require_comparable(estimates: Mapping[str, Estimate]) -> None:
    def traits(estimate: Estimate) -> dict[str, object]:
        spec, census = estimate.layout.spec, estimate.census
        handling = spec.entry_handling if census.delayed else None
        origin = spec.origin if census.delayed and spec.entry.ignores else None
        return {
            "treat entry differently": (handling, origin),
            "have different subjects": (census.subjects, round(census.weight, 6)),
            "have different events": census.events,
            "model different markers, or the same on different scales or with other limits": sorted(
                (census.values[m.name], census.beyond_limits.get(m.name, 0), m.family.is_continuous)
                for m in spec.parsed_markers
            ),
        }

    (first_name, first), *rest = estimates.items()
    for name, other in rest:
        reasons = [why for why, value in traits(first).items() if traits(other)[why] != value]
        sums = [sorted(e.census.checksums.values()) for e in (first, other)]
        if not reasons and not np.allclose(sums[0], sums[1], rtol=1e-9, atol=0):
            reasons = ["have different times or marker values, or the same on different scales"]
        if reasons:
            raise ModelError(
                f"The likelihoods of '{first_name}' and '{name}' cannot be compared: they "
                f"{reasons[0]}."
            )
    for estimate in estimates.values():
        require_likelihood(estimate, "a comparison")


def _of_classes(estimate: Estimate) -> dict[str, float | None]:
    """The ICL is BIC plus twice the total entropy of the subjects' classes."""
    shares = estimate.classes.source if estimate.classes else (1.0,)
    entropy = estimate.classes.entropy if estimate.classes else 1.0
    doubt = (1 - entropy) * estimate.census.weight * np.log(len(shares))
    return {
        "classes": len(shares),
        "icl": information_criteria(estimate)[1] + 2 * doubt,
        "entropy": entropy,
        "smallest": min(shares),
        "starts": estimate.search.starts if estimate.search else 0,
        "reached": estimate.search.reached if estimate.search else 0,
    }


def comparison(estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    if not estimates:
        raise ModelError("There are no fits to compare.")
    _require_comparable(estimates)
    rows = [(e.n_effective, e.loglik, *information_criteria(e)) for e in estimates.values()]
    table = pd.DataFrame(
        rows, pd.Index(list(estimates), name="fit"), ["n_parameters", "loglik", "aic", "bic"]
    )
    table = table.assign(
        delta_aic=table.aic - table.aic.min(), delta_bic=table.bic - table.bic.min()
    )
    if any(estimate.classes for estimate in estimates.values()):
        table = table.join(pd.DataFrame(map(_of_classes, estimates.values()), table.index))
    guarded = [estimate.estimator == "guarded" for estimate in estimates.values()]
    if any(guarded):
        table["describes"] = np.where(guarded, "the maximum, not its guarded estimates", "the fit")
    return table


def _nests(small: Estimate, large: Estimate) -> bool:
    """What names and kinds can show; whether two formulas' spans nest is for the user to know."""
    a, b = small.layout, large.layout
    pairs = zip(a.processes, b.processes, strict=True)
    baselines = all(x.baseline.is_within(y.baseline) for x, y in pairs)
    linked = [
        {(p, t) for p, t in (x.parameters.names[k] for k in x.associations if e.held.get(k) != 0)}
        for x, e in ((a, small), (b, large))
    ]
    return baselines and linked[0] <= linked[1] and a.distribution.title == b.distribution.title


def likelihood_ratio(first: Estimate, second: Estimate) -> Test:
    _require_comparable({"first": first, "second": second})
    for estimate in (first, second):
        require_maximum(estimate, "likelihood-ratio test", "fit.wald_test() on the larger fit")
    if (first.layout.spec.classes or 1) != (second.layout.spec.classes or 1):
        raise ModelError(
            "Between numbers of latent classes the statistic is not chi-squared. Use compare()."
        )
    if first.smoothing or second.smoothing:
        raise ModelError(
            "A penalised baseline has its own smoothness in each fit, so their likelihood ratio is "
            "not chi-squared. Use fit.wald_test() on the larger fit, or compare()."
        )
    small, large = sorted((first, second), key=lambda estimate: estimate.n_free)
    df, statistic = large.n_free - small.n_free, 2 * (large.loglik - small.loglik)
    if not df or statistic < -0.01 or not _nests(small, large):
        raise ModelError("One model must be a special case of the other. Use compare() instead.")
    return Test(max(statistic, 0.0), df, float(chdtrc(df, max(statistic, 0))))
