"""Latent classes in the likelihood: each kind of term, renumbering, and what is refused."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from checks import assert_derivatives, assert_matches_reference
from scipy.special import logsumexp, softmax
from support import case, coin_and_normal, simulated

import jointsurv as js
from jointsurv.estimation.class_labels import ClassLabels
from jointsurv.estimation.start import find_start

MODEL, PARAMS, DESIGN, VISITS, SUBJECTS, _ = case("latent-classes")
SURV = "Surv(entry, exit, status) ~ "
THREE = MODEL.replace(classes=3, markers="y ~ t * latent + (1 | id)", membership="~ x + year")
FORMS = {
    "main effects": THREE,
    "associations": THREE.replace(event=SURV + "x * latent + value(y) * latent + slope(y)"),
    "no main effect": THREE.replace(event=SURV + "random(y):latent + C(x):latent + year"),
    "strata": THREE.replace(event=SURV + "strata(latent, x) + value(y) + year", baseline="spline"),
    "steps": THREE.replace(event=SURV + "latent + strata(x)", baseline="piecewise", knots=[5]),
    "own means": THREE.replace(markers="y ~ 0 + latent + t:latent + year + (1 + t | id)"),
    "sums to zero": THREE.replace(markers="y ~ t * C(latent, contr.sum) + (1 | id)"),
    "ordinal": THREE.replace(
        markers="stage ~ t * latent + (1 | id)", event=SURV + "latent", family="ordinal"
    ),
    "transformed": THREE.replace(event=SURV + "latent + random(y)", family="transformed"),
    "error by class": THREE.replace(log_sigma={"y": "~ latent * x"}, event=SURV + "log_sigma(y)"),
    "no marker": THREE.replace(markers=None, event=SURV + "x + latent"),
}


@cache
def tables(n):
    visits, subjects = simulated("latent-classes", 120)
    visits["stage"] = np.digitize(visits.y, [0, 1, 2])
    subjects["year"] = np.random.default_rng(0).normal(2000, 3, len(subjects))
    return visits[visits.id <= n], subjects[:n]


def anywhere(model, n):
    """A likelihood, its start, and parameters at which all classes differ."""
    likelihood = model.likelihood(*tables(n))
    objective = likelihood._objective
    start = find_start(objective.layout, objective.cohorts, ())
    step = np.random.default_rng(1).uniform(-0.1, 0.1, len(start.reach)) / start.reach
    return likelihood, start, start.parameters + step


def named(likelihood, parameters):
    names = likelihood._objective.layout.parameters
    return names.series(names.to_natural(parameters))


@pytest.mark.parametrize("name", ["associations", "strata", "own means"])
def test_the_kernel_agrees_with_the_reference_and_with_differences(name):
    model = FORMS[name].replace(classes=2, baseline="weibull", membership="~ x")
    model = model.replace(event=model.event.replace(" + year", ""))
    model = model.replace(markers=model.markers.replace(" + year", ""))
    likelihood, _, parameters = anywhere(model, 120)
    params, (visits, subjects) = named(likelihood, parameters), tables(120)
    few = subjects.groupby(["status", "x"]).head(1)
    data = visits[visits.id.isin(few.id)], few
    assert_matches_reference(model, data, params)
    assert_derivatives(model, data, params)


@pytest.mark.parametrize("name", FORMS)
def test_renumbered_classes_are_the_same_model(name):
    likelihood, start, parameters = anywhere(FORMS[name], 120)
    layout = likelihood._objective.layout
    other = ClassLabels(layout, start.class_metric).renumbered(parameters, np.array([2, 0, 1]))
    before, after = (likelihood.contributions(named(likelihood, p)) for p in (parameters, other))
    np.testing.assert_allclose(after, before, rtol=0, atol=1e-8)
    (cohort,) = likelihood._shards.pieces
    chances = [layout.class_chances(p, cohort) for p in (parameters, other)]
    np.testing.assert_allclose(chances[1], chances[0][[2, 0, 1]], atol=1e-12)


def test_the_likelihood_mixes_those_of_models_with_no_classes():
    model = MODEL.replace(event=SURV + "x + strata(latent) + value(y):latent")
    plain = model.replace(
        markers="y ~ t + (1 + t | id)", event=SURV + "x + value(y)", classes=None, membership=None
    )
    means = [{"Intercept": 0.0, "t": 0.02}, {"Intercept": 1.2, "t": 0.32}]
    hazards = [
        {"log_rate": -3.9, "log_shape": 0.1, "value(y)": 0.3},
        {"log_rate": -2.5, "log_shape": -0.2, "value(y)": -0.1},
    ]
    own = [
        plain.likelihood(VISITS, SUBJECTS).contributions(
            {"y": mean | {"sigma": 0.4}, "random": PARAMS["random"]}
            | dict.fromkeys("12", hazard | {"x": 0.2})
        )
        for mean, hazard in zip(means, hazards, strict=True)
    ]
    both = {f"{t}:latent[{g}]": v for g, terms in enumerate(hazards) for t, v in terms.items()}
    found = model.likelihood(VISITS, SUBJECTS).contributions(
        PARAMS | dict.fromkeys("12", both | {"x": 0.2})
    )
    chances = softmax([0 * SUBJECTS.x, -0.5 + 0.6 * SUBJECTS.x], axis=0)
    for column in ("log_numerator", "log_entry_survival"):
        expected = logsumexp([each[column] for each in own], b=chances, axis=0)
        np.testing.assert_allclose(found[column], expected, atol=2e-5)


def test_one_class_is_the_model_without_them():
    plain = js.JointModel(
        "y ~ t + (1 + t | id)", SURV + "x + value(y)", time="t", baseline="weibull"
    )
    fits = [model.fit(*tables(120)) for model in (MODEL.replace(classes=1), plain)]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params)


def test_without_classes_latent_is_an_ordinary_column():
    model = MODEL.replace(classes=None, membership=None)
    visits, subjects = tables(120)
    subjects = subjects.rename(columns={"w": "latent"})
    fit = model.fit(visits, subjects)
    renamed = model.replace(
        markers="y ~ t * w + (1 + t | id)", event=model.event.replace("latent", "w")
    )
    same = renamed.fit(visits, subjects.rename(columns={"latent": "w"}))
    np.testing.assert_allclose(fit.params, same.params)
    np.testing.assert_allclose(
        fit.cumulative_incidence([5], at={"latent": 2.5}).risk,
        same.cumulative_incidence([5], at={"w": 2.5}).risk,
    )


def test_simulated_entrants_lean_to_the_class_that_survives():
    params = PARAMS | {"y": PARAMS["y"] | {"latent[T.1]": 50.0}}
    params |= {c: {"log_rate": -3.0, "log_shape": 0, "latent[T.1]": 1.0} for c in "12"}
    model = MODEL.replace(event=SURV + "latent")
    design = DESIGN | {"entry": (4, 4)}
    visits, subjects = model.simulate(params, 8000, covariates=coin_and_normal, seed=0, **design)
    second = visits.groupby("id").y.first().to_numpy() > 25
    odds = np.exp(-0.5 + 0.6 * np.arange(2) - 8 * np.exp(-3) * (np.e - 1))
    np.testing.assert_allclose(
        pd.Series(second).groupby(subjects.x).mean(), odds / (1 + odds), atol=0.025
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"classes": None}, "membership= is for latent classes"),
        ({"classes": 0}, "whole number"),
        ({"classes": 2.0}, "whole number"),
        ({"classes": 21}, "Too many latent classes"),
        ({"mass_points": 2}, "Mass points are latent classes already"),
        ({"markers": "y ~ t + (1 | id)", "event": SURV + "x"}, "Nothing tells the classes apart"),
        ({"markers": "y ~ t + (1 + latent | id)"}, "cannot be in a bar term"),
        ({"event": SURV + "I(latent * x)"}, "computes with 'latent'"),
        ({"event": SURV + "offset(latent)"}, "computes with 'latent'"),
        ({"event": "Surv(entry, exit, latent) ~ x"}, "Rename the column"),
        ({"membership": "~ latent"}, "cannot read 'latent'"),
        ({"membership": "~ x:t"}, "cannot read 't'"),
        ({"membership": "~ value(y)"}, "covariates alone"),
        ({"membership": "~ x + (1 | id)"}, "covariates alone"),
        ({"membership": "y ~ x"}, "covariates alone"),
        ({"membership": "~ 0 + x"}, "needs its intercept"),
    ],
)
def test_models_that_are_refused(changes, reason):
    with pytest.raises(js.ModelError, match=reason):
        MODEL.replace(**changes)


def test_membership_covariates_must_be_constant_and_distinct():
    visits, subjects = tables(120)
    with pytest.raises(js.DataError, match=r"'stage' is in membership.* but changes"):
        MODEL.replace(membership="~ stage").fit(visits, subjects)
    with pytest.raises(js.DataError, match="'twice' is collinear with 'x' in membership"):
        MODEL.replace(membership="~ x + twice").fit(visits, subjects.assign(twice=2 * subjects.x))
