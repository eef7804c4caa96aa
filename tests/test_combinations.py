"""Each kind of marker with each kind of history, from a simulation to a stored fit's forecasts."""

import numpy as np
import pandas as pd
import pytest
from combinations import MARKERS, combined
from support import z_scores

import jointsurv as js

PAIRS = [(marker, history) for marker in MARKERS for history in ("states", "recurrent", "unseen")]
PAIRS += [("classes", "no event"), ("log_sigma", "no event")]
REPORTED = [("two_part", "unseen"), ("log_sigma", "no event")]


@pytest.mark.parametrize(("marker", "history"), PAIRS)
def test_a_combination_is_recovered_stored_and_used(marker, history, tmp_path):
    model, truth, (visits, subjects) = combined(marker, history)
    fit = model.fit(visits, subjects, threads=1)
    guarded = model.fit(visits, subjects, threads=1, estimator="guarded", start=fit)
    for each in (fit, guarded):
        assert each.converged
        assert z_scores(each, truth).abs().max() < 3.5
    assert abs(fit.marker_residuals().pearson.mean()) < 0.05

    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    ids = subjects.id[subjects.exit > 3].unique()[:4]
    some = visits[visits.id.isin(ids)], subjects[subjects.id.isin(ids)]
    name = {"no event": "markers", "recurrent": "recurrences"}.get(history, "states")
    found, expected = (
        getattr(each, f"predict_{name}")(*some, landmark=3, after=[2]) for each in (loaded, fit)
    )
    pd.testing.assert_frame_equal(found, expected)
    assert found.notna().all(axis=None)
    if name == "states":
        np.testing.assert_allclose(found.groupby("id").probability.sum(), 1, atol=1e-4)
    # The hazards' covariate x has no part in a trajectory.
    pd.testing.assert_frame_equal(loaded.mean_trajectory([1, 4]), fit.mean_trajectory([1, 4]))

    if (marker, history) in REPORTED:
        fit.report(tmp_path / "report.html")
        assert "<figure>" in (tmp_path / "report.html").read_text()


def test_a_stored_trajectory_needs_only_its_own_covariates(tmp_path):
    model, _, (visits, subjects) = combined("pspline", "states")
    subjects = subjects.assign(site=np.where(subjects.id % 2, "north", "south"))
    event = dict.fromkeys(model.event, "Surv(entry, exit, status) ~ site + value(y)")
    model = model.replace(markers="y ~ t + w + (1 | id)", event=event, baseline="exponential")
    fit = model.fit(visits, subjects, threads=1)
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    expected = fit.params["y"][["Intercept", "t", "w"]] @ [1, 3, 2]
    for given in ({"at": {"w": 2}}, {"subjects": pd.DataFrame({"id": [1, 2], "w": [1, 3]})}):
        assert loaded.mean_trajectory([3], **given)["mean"].item() == pytest.approx(expected)
    with pytest.raises(js.ModelError, match="to average over w,"):
        loaded.mean_trajectory([3])
