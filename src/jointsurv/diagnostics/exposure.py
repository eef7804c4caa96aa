"""The fitted hazards over stretches of subjects' time, integrated over the random effects."""

from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Mask, group_sums
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.predictor import find_cuts
from jointsurv.design.time_rule import Nodes, TimeRule
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integral, Integrand
from jointsurv.prediction.posterior import accuracy_of


def cut_nodes(
    integrand: Integrand, rule: TimeRule, lower: Floats, upper: Floats, cuts: Cuts
) -> Nodes:
    """As `Integrand.nodes`, with no panel that spans one of the further cuts."""
    cohort = integrand.cohort
    lower, upper = lower - cohort.origin, upper - cohort.origin
    return rule.nodes(
        cohort, find_cuts(integrand.layout.hazards, cohort, upper) + cuts, lower, upper
    )


def survived(integrand: Integrand, rule: TimeRule, until: Floats) -> Nodes:
    """The nodes over which the likelihood takes subjects to have survived, cut at entry."""
    cohort = integrand.cohort
    if integrand.layout.spec.entry_handling == "source":
        return integrand.nodes(rule, cohort.entry, until)
    entries = Cuts(np.empty(0), np.arange(len(cohort)), cohort.entry - cohort.origin)
    return cut_nodes(integrand, rule, np.full(len(cohort), cohort.origin), until, entries)


def knowing_markers(cohort: Cohort, known: Mask) -> Cohort:
    """The cohort with no events, and with markers at the known visits alone. Covariates stay."""
    measured = {name: np.where(known, y, np.nan) for name, y in cohort.visits.measured.items()}
    visits = replace(cohort.visits, measured=measured)
    return replace(cohort, visits=visits, cause=np.full(len(cohort), CENSORED))


def cumulative_hazards(estimate: Estimate, integral: Integral, nodes: Nodes, side: Mask) -> Floats:
    """Posterior means, summed over the nodes outside `side` and inside: subjects by 2 by causes."""
    posterior = integral.posterior(estimate.parameters, accuracy_of(estimate), ["row_means"])
    count = len(posterior.log_integral)
    cell = 2 * nodes.points.subject + side
    total = np.zeros((count, 2, len(estimate.layout.causes)))
    for share, result in zip(posterior.shares, posterior.results, strict=True):
        assert result.row_means is not None
        for cause, means in enumerate(result.row_means[: total.shape[2]]):
            sums = group_sums(cell, means, 2 * count).reshape(count, 2)
            total[..., cause] += share[:, None] * sums
    return total
