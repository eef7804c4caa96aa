"""A batch gives what its fits give one by one, on any executor and across interruptions."""

import multiprocessing
import pickle
import shutil
import sqlite3
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from support import simulated
from threadpoolctl import threadpool_info, threadpool_limits

import jointsurv as js
from jointsurv.batch import fit_many, tasks
from jointsurv.data.assembly import assemble
from jointsurv.data.options import DataOptions
from jointsurv.running import executors
from jointsurv.threads import budget

EVENT = "Surv(entry, exit, status) ~ value(y)"
MODEL = js.JointModel("y ~ t + (1 | id)", EVENT, time="t", baseline="exponential")
MARKERS = ["a", "flat", "b"]


@pytest.fixture(scope="module")
def tables():
    visits, subjects = simulated("cohort", 300)
    noise = np.random.default_rng(0).standard_normal(len(visits))
    visits = visits.rename(columns={"y": "a"}).assign(b=visits.y + noise, flat=1.0)
    return visits.sample(frac=1, random_state=0), subjects


@pytest.fixture(scope="module")
def expected(tables):
    return fit_many(MODEL, *tables, markers=MARKERS, threads=1)


def test_each_marker_and_group_is_its_own_fit(tables):
    visits, subjects = tables
    models = {"plain": MODEL, "adjusted": MODEL.replace(event=EVENT + " + w")}
    table = fit_many(models, visits, subjects, markers=["a", "b"], by="x")
    assert table.groupby(["model", "marker", "group"]).ngroups == 8
    group = subjects[subjects.x == 1]
    fit = models["adjusted"].fit(visits[visits.id.isin(group.id)].assign(y=lambda v: v.b), group)
    found = table.query("model == 'adjusted' and marker == 'b' and group == 1")
    np.testing.assert_allclose(found[fit.table().columns], fit.table(), rtol=1e-6)
    assert set(found.estimator) == {fit.estimator}
    assert set(found.n_subjects) == {len(group)}
    assert list(zip(found.part, found.term, strict=True)) == list(fit.params.index)


def test_groups_of_one_long_table(tables):
    long = tables[0].merge(tables[1]).rename(columns={"a": "y"})
    table = fit_many(MODEL, long, by="x")
    assert (
        table.groupby("group")
        .n_subjects.first()
        .equals(long.groupby("x").id.nunique().astype("Int64"))
    )


def test_a_failure_is_a_row(tables, expected):
    [failed] = expected[~expected.converged].itertuples()
    assert (failed.marker, "is constant" in failed.failure) == ("flat", True)
    assert expected[expected.converged].estimate.notna().all()
    visits, subjects = tables
    separated = subjects.assign(w=subjects.status == 1)
    model = MODEL.replace(event=EVENT + " + w")
    [diverged] = fit_many(model, visits, separated, markers=["a"]).itertuples()
    assert diverged.failure.startswith("The fit did not converge")
    assert np.isnan(diverged.estimate)


def test_the_bootstrap_recovers_a_known_standard_error(tables):
    model, subjects = MODEL.replace(markers=None, event="Surv(entry, exit, status) ~ 1"), tables[1]
    table = fit_many(model, None, subjects, bootstrap=150, threads=1)
    robust = model.fit(None, subjects, se="robust").std_errors["1", "log_rate"]
    assert table[table.part == "1"].estimate.std() == pytest.approx(robust, rel=0.2)
    reordered = fit_many(model, None, subjects[::-1], bootstrap=2)
    pd.testing.assert_frame_equal(reordered, table[: len(reordered)])


def test_the_bootstrap_draws_whole_clusters(tables):
    subjects, model = (
        tables[1].assign(home=tables[1].id % 30),
        MODEL.replace(markers="a ~ (1 | id)", event="Surv(exit, status) ~ 1"),
    )
    cohort = assemble(model, tables[0], subjects, DataOptions(cluster="home"))
    sample = tasks.resample(cohort, np.random.default_rng(0))
    homes = pd.Series(sample.ids % 30).groupby(sample.clusters.to_numpy())
    assert homes.size().tolist() == [10] * 30
    assert homes.nunique().max() == 1
    assert homes.first().nunique() < 30


class Measuring(ProcessPoolExecutor):
    largest = 0

    def submit(self, *call):
        self.largest = max(self.largest, len(pickle.dumps(call)))
        return super().submit(*call)


def test_processes_are_sent_only_each_marker(tables, expected):
    with Measuring(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(
            fit_many(MODEL, *tables, markers=MARKERS, executor=pool), expected
        )
    assert pool.largest < 1.2 * tables[0].a.nbytes


def test_dask(tables, expected):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, scheduler_kwargs=quiet, **loopback) as client:
        for executor in (client, client.get_executor()):
            found = fit_many(MODEL, *tables, markers=MARKERS, executor=executor)
            pd.testing.assert_frame_equal(found, expected)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_each_fit_has_one_thread(tables, monkeypatch):
    seen = []

    def watched(shared, task):
        seen.append({budget().threads, *blas_threads()})
        return tasks.run(shared, task)

    monkeypatch.setattr("jointsurv.batch.run", watched)
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        fit_many(MODEL, *tables, markers=MARKERS, executor=pool)
        assert blas_threads() == before
    assert seen == [{1}] * 3


class Failing(Executor):
    """Runs tasks at once, but for some markers gives an error."""

    def __init__(self, **errors):
        self.errors, self.ran = errors, []

    def submit(self, function, task):
        future = Future()
        [marker] = task.marker
        if marker in self.errors:
            future.set_exception(self.errors[marker])
        else:
            self.ran.append(marker)
            future.set_result(function(task))
        return future


def test_resuming_does_only_what_is_left(tables, expected, tmp_path, monkeypatch):
    options = {"markers": MARKERS, "checkpoint": tmp_path / "batch.db"}
    monkeypatch.setattr(executors.futures, "as_completed", list)  # In the order of submission.
    with pytest.raises(KeyboardInterrupt):
        fit_many(MODEL, *tables, executor=Failing(b=KeyboardInterrupt()), **options)
    table = fit_many(MODEL, *tables, executor=Failing(b=MemoryError("full")), **options)
    assert table.failure.iloc[-1] == "MemoryError: full"
    for left in (["b"], []):
        found = fit_many(MODEL, *tables, executor=(pool := Failing()), **options)
        pd.testing.assert_frame_equal(found, expected)
        assert pool.ran == left
    changed = tables[0].assign(a=-tables[0].a)
    fit_many(MODEL, changed, tables[1], executor=(pool := Failing()), **options)
    assert pool.ran == ["a"]


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    subjects = pd.DataFrame({"id": range(60), "exit": np.arange(1.0, 61), "d": [0, 1] * 30})
    model = js.JointModel(None, "Surv(exit, d) ~ 1", time="t", baseline="exponential")
    path = shutil.copy(Path(__file__).with_name("checkpoint-0.1.0.db"), tmp_path)
    # With no way to run a fit, this has only the checkpoint to go on.
    table = fit_many(model, None, subjects, checkpoint=path, executor=Executor())
    assert table.estimator.tolist() == ["likelihood"]
    assert table.estimate[0] == pytest.approx(np.log(30 / subjects.exit.sum()), abs=1e-4)


def test_another_batch_or_file_is_refused_and_kept(tables, tmp_path):
    (visits, subjects), path = tables, tmp_path / "batch.db"
    fit_many(MODEL, visits, subjects, markers=["flat"], checkpoint=path)
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 20)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE people (name)")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    same = {"models": MODEL, "visits": visits, "subjects": subjects, "checkpoint": path}
    for change in [
        {"models": MODEL.replace(baseline="weibull")},
        {"subjects": subjects.assign(status=subjects.status[::-1].to_numpy())},
        {"fixed": {"y": {"t": 0}}},
        {"seed": 1},
        {"checkpoint": tmp_path / "notes.txt"},
        {"checkpoint": tmp_path / "other.db"},
    ]:
        with pytest.raises(js.ModelError, match="not a checkpoint"):
            fit_many(**same | change, markers=["flat"])
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no column 'y'"),
        ({"markers": ["a", "c"]}, "no column 'c'"),
        ({"markers": ["a", "a"]}, "each once"),
        ({"markers": ["a"], "by": "t"}, "no column 't' in subjects"),
        ({"markers": ["a"], "bootstrap": -1}, "not negative"),
        ({"markers": ["a"], "executor": 4}, "must be a concurrent.futures"),
    ],
)
def test_a_mistake_in_the_call_is_refused_at_once(tables, options, message):
    with pytest.raises(ValueError, match=message):
        fit_many(MODEL, *tables, **options)
