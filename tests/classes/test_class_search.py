"""The search for latent classes, their numbering, and the diagnosis of too many."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.special import entr
from support import assert_same_fit, case, coin_and_normal, pbc, simulated

import jointsurv as js
from jointsurv.estimation.class_labels import ClassLabels

matplotlib.use("agg")
MODEL, PARAMS, DESIGN, *_ = case("latent-classes")
SURV = "Surv(entry, exit, status) ~ "
DATA = simulated("latent-classes", 500)
PBC = js.JointModel(
    "log(bili) ~ year * latent + (1 + year | id)",
    "Surv(exit, death) ~ age + latent",
    time="year",
    baseline="weibull",
    classes=3,
)
SWAPPED = {"y": {"Intercept": 1.2, "t": 0.32, "latent[T.1]": -1.2, "t:latent[T.1]": -0.3}}


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(*DATA, n_starts=2, threads=1)


def test_the_search_passes_a_lower_maximum_and_repeats_itself():
    first, again = (PBC.fit(*pbc(), threads=1) for _ in range(2))
    pd.testing.assert_series_equal(first.params, again.params, check_exact=True)
    assert 1 < first.search.reached < first.search.starts == 20
    assert first.class_shares().source.is_monotonic_decreasing
    # The highest of those that 100 starts reach. The next, at -1884.9, draws more of them.
    assert first.loglik == pytest.approx(-1875.842, abs=1e-3)


def test_a_start_numbers_the_classes(fit):
    swapped = MODEL.fit(*DATA, start=SWAPPED)
    assert swapped.search is None
    assert swapped.loglik == pytest.approx(fit.loglik, abs=1e-3)
    np.testing.assert_allclose(
        swapped.class_probabilities(), fit.class_probabilities()[[1, 0]], atol=1e-3
    )


def test_a_held_value_pins_the_numbers_only_if_it_is_a_classes_own(fit):
    pinned = MODEL.fit(*DATA, fixed={("y", "latent[T.1]"): -1.2}, n_starts=2)
    assert pinned.class_shares().source.is_monotonic_increasing
    assert pinned.loglik > fit.loglik - 1
    shared = MODEL.fit(*DATA, fixed={("y", "sigma"): 0.4}, n_starts=2)
    assert shared.class_shares().source.is_monotonic_decreasing


def test_classes_are_numbered_by_the_source_and_not_by_entrants():
    params = PARAMS | {"membership": {"Intercept[1]": 0.4}}
    params["1"] = PARAMS["1"] | {"latent[T.1]": 2.0}
    model = MODEL.replace(membership=None)
    data = model.simulate(params, 800, covariates=coin_and_normal, seed=0, **DESIGN)
    fit = model.fit(*data, n_starts=2)
    shares = fit.class_shares()
    assert fit.params["y", "latent[T.1]"] < 0
    assert shares.source[0] > 0.5 > shares.entrants[0]
    # With no selection the other class is the larger, but its number stays.
    table = model.compare_entry(*data, n_starts=2).xs("estimate", axis=1, level=1)
    assert table.source["membership", "Intercept[1]"] > 0 > table.source["y", "latent[T.1]"]


def test_refits_from_other_origins_keep_the_numbers():
    data = simulated("latent-classes", 300)
    table = MODEL.fit(*data, start=SWAPPED, threads=1).origin_sensitivity(origins=[0.25])
    assert table["shift"].abs().max() < 1


def test_classes_of_a_marker_with_no_intercept_are_ordered_too():
    model = PBC.replace(
        markers="stage ~ year * latent + (1 | id)",
        event="Surv(exit, death) ~ latent + value(stage)",
        family="ordinal",
        classes=2,
    )
    fit = model.fit(*pbc(), threads=1)
    assert fit.loglik == pytest.approx(-1830.620, abs=1e-3)  # Most starts stop at -1833.7.
    assert fit.class_shares().source.is_monotonic_decreasing


def test_classes_that_change_places_after_the_search_are_renumbered(fit, monkeypatch):
    proper, calls = ClassLabels.from_largest, []

    def wrong_at_first(self, parameters, *rest):
        calls.append(ordered := proper(self, parameters, *rest))
        return self.renumbered(ordered, np.array([1, 0])) if len(calls) == 1 else ordered

    monkeypatch.setattr(ClassLabels, "from_largest", wrong_at_first)
    again = MODEL.fit(*DATA, n_starts=2)
    assert_same_fit(again, fit, within=0.01)
    assert again.search.starts == 2


@pytest.mark.parametrize(
    ("fixed", "reason"),
    [
        ({("y", "latent[T.1]"): 0}, "Class 1 duplicates class 0"),
        ({("y", "latent[T.1]"): 40}, "Class 1 is empty"),
    ],
)
def test_an_empty_or_duplicate_class_is_diagnosed(fixed, reason):
    model = MODEL.replace(markers="y ~ t + latent + (1 + t | id)", event=SURV + "x")
    with pytest.warns(js.ConvergenceWarning, match=reason):
        fit = model.fit(*simulated("cohort", 200), fixed=fixed, n_starts=1)
    with pytest.raises(js.ModelError, match="did not converge"):
        fit.class_probabilities()


def test_classes_that_are_not_there_are_flagged():
    model = MODEL.replace(event=SURV + "x + w + value(y)", membership=None)
    table = model.replace(markers="y ~ t * latent + x + (1 + t | id)").compare_classes(
        *simulated("cohort", 400), n_starts=3
    )
    assert table.bic.idxmin() == 1
    fit = model.fit(*simulated("cohort", 400), n_starts=3)
    assert {"overlapping classes", "small class"} & set(fit.flags().iloc[:, 0])


def test_the_table_chooses_the_number_of_classes(fit):
    table = MODEL.compare_classes(*DATA, n_starts=2)
    assert table.index.tolist() == [1, 2]
    assert table.bic.idxmin() == 2
    assert table.loglik[2] == pytest.approx(fit.loglik, abs=1e-3)
    assert table.icl[2] - table.bic[2] == pytest.approx(
        2 * entr(fit.class_probabilities()).sum().sum(), rel=1e-3
    )
    with pytest.raises(js.ModelError, match="not chi-squared"):
        js.likelihood_ratio_test(MODEL.replace(classes=1).fit(*DATA), fit)
