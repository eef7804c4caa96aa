"""Every flag is in the summary, however the fit was made, and new flags fire when they should."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from support import case, fitted, simulated

import jointsurv as js


def assert_shown(flags, fit):
    for page in (" ".join(fit.summary().split()), fit._repr_html_()):
        assert all(name.capitalize() in page for name in flags.flag)


def test_the_summary_shows_every_flag_of_a_loaded_or_partitioned_fit(tmp_path):
    model = case("late-entry").model
    visits, subjects = simulated("late-entry", 300)
    fit = model.fit(visits, subjects)
    flags = fit.flags()
    assert "thin marker data" in set(flags.flag)
    fit.save(tmp_path / "fit.json")
    partitioned = model.fit(*(dd.from_pandas(table, npartitions=2) for table in (visits, subjects)))
    for each in (fit, js.load(tmp_path / "fit.json"), partitioned):
        pd.testing.assert_frame_equal(each.flags(), flags)
        assert_shown(flags, each)


def test_events_that_the_fit_does_not_expect():
    fit = fitted("cohort")
    visits, subjects = simulated("cohort", 1000, seed=1)
    assert "events not as expected" not in set(fit.flags(visits, subjects).flag)
    fewer = subjects.assign(
        status=subjects.status.mask((subjects.status == 2) & (subjects.id % 4 > 0), 0)
    )
    (message,) = fit.flags(visits, fewer).query("flag == 'events not as expected'").message
    assert f"'2' has {np.sum(fewer.status == 2)} events" in message
    assert "too high" in message


def test_one_early_entrant_does_not_hide_an_extrapolated_hazard():
    rng = np.random.default_rng(0)
    entry = np.append(0, rng.uniform(10, 11, 500))
    subjects = pd.DataFrame(
        {"id": range(501), "entry": entry, "exit": entry + rng.exponential(10, 501)}
    )
    model = js.JointModel(None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential")
    fit = model.fit(None, subjects.assign(status=1 * (subjects.id > 0)))
    assert "extrapolated hazard" in set(fit.flags().flag)


def test_copies_in_a_cluster_add_no_precision():
    visits, subjects = simulated("cohort", 300)
    subjects["person"] = subjects.id
    twice = [pd.concat([table, table.assign(id=table.id + 1000)]) for table in (visits, subjects)]
    model, params, *_ = case("cohort")
    single = model.fit(visits, subjects, fixed=params).selection(groups=2)
    double = model.fit(*twice, cluster="person", fixed=params).selection(groups=2)
    np.testing.assert_allclose(double.shift_error, single.shift_error, rtol=1e-3)
