"""What a fit says of its latent classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from jointsurv.errors import ModelError
from jointsurv.estimation.class_sizes import described
from jointsurv.estimation.estimate import Classes, Search
from jointsurv.fit.access import shards_of, usable
from jointsurv.fit.predictions import subjects_posterior
from jointsurv.likelihood.objective import Objective
from jointsurv.prediction.landmarks import Landmark
from jointsurv.prediction.posterior import Given, quadrature_of
from jointsurv.report.classes import shares_table
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def classes_of(fit: Fit) -> Classes:
    if fit.estimate.classes is None:
        raise ModelError("This model has no latent classes. Give their number as classes=.")
    usable(fit, "its classes")
    return fit.estimate.classes


def class_probabilities(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark = None,
    given: Given = "data",
) -> pd.DataFrame:
    """Each subject's chance of being in each latent class: a row by id, and a column by class.

    They are conditional on all of a subject's data, or on what is known at a `landmark`. With
    `given="entry"` they are conditional only on the covariates and on survival to entry.
    """
    count = len(classes_of(fit).source)
    cohort, found = subjects_posterior(fit, visits, subjects, events, landmark, given)
    return pd.DataFrame(found[:, -count:], cohort.ids.rename("id")).rename_axis(columns="class")


def class_shares(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """How large each latent class is, as weighted means over the fitted subjects or over others.

    Returns:
        A row for each `class`. Its share is `source` at the origin, `entrants` given survival to
        entry, and `posterior` given all the data. `assigned` is the share of subjects whose
        likeliest class it is, and `certainty` is their mean chance of being in it.
    """
    classes, estimate = classes_of(fit), fit.estimate
    if any(table is not None for table in (visits, subjects, events)):
        with using_threads(fit.threads):
            objective = Objective(estimate.layout, shards_of(fit, visits, subjects, events))
            classes, _ = described(objective, estimate.parameters, quadrature_of(estimate))
    return shares_table(classes)


def entropy(fit: Fit) -> float:
    """The latent classes' relative entropy: 1 if each subject's is certain, and 0 at worst."""
    return classes_of(fit).entropy


def search(fit: Fit) -> Search | None:
    """The `starts` tried for latent classes, and how many `reached` the best maximum, if any."""
    return fit.estimate.search
