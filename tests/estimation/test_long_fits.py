"""Progress, interruption, checkpoints, and fits in threads and other processes."""

import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_fit, case, fitted, pbc, simulated

import jointsurv as js
from jointsurv import kernel
from jointsurv.estimation import progress

MODEL = case("cohort").model


def estimates(model, data):
    return model.fit(*data, threads=2).params.tolist()


def test_fits_in_several_threads_at_once():
    cohorts = [simulated("cohort", 400, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(estimates, [MODEL] * 4, cohorts))
    assert together == [estimates(MODEL, data) for data in cohorts]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)
def test_fits_and_likelihoods_in_worker_processes(method):
    data = simulated("cohort", 400)
    fit, likelihood = MODEL.fit(*data, threads=2), MODEL.likelihood(*data, threads=2)
    theta = likelihood.pack(fit.params)
    value = likelihood.value(theta)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(MODEL.fit, *data, threads=2).result().params.equals(fit.params)
        assert pool.submit(likelihood.value, theta).result() == value
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@pytest.fixture
def hearing_ctrl_c():
    """A shell makes its background jobs ignore the signal."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("hearing_ctrl_c")
@pytest.mark.parametrize(("n", "threads"), [(2000, 1), (2000, 2), (9000, 2)])
def test_ctrl_c_stops_the_kernel(n, threads, monkeypatch):
    """Uninterrupted, this one call would take many seconds."""
    model, params, *_ = case("two-markers")
    likelihood = model.likelihood(*simulated("two-markers", n), threads=threads)
    integrate, once, finished = kernel.integrate, threading.Lock(), []

    def endless(problem, *arguments, **options):
        if len(problem.constants) < 100:
            return integrate(problem, *arguments, **options)
        if once.acquire(blocking=False):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        finished.append(integrate(problem, *arguments, **options | {"order": 24}))
        return finished[-1]

    monkeypatch.setattr(kernel, "integrate", endless)
    with pytest.raises(KeyboardInterrupt):
        likelihood.value_and_grad(likelihood.pack(params))
    assert not finished


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch):
    data, path, save = (
        simulated("cohort", 3000),
        tmp_path / "checkpoint.json",
        progress.Checkpoint.save,
    )

    def save_and_stop(self, *arguments):
        save(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(progress.Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            MODEL.fit(*data, checkpoint=path)
    monkeypatch.delattr("jointsurv.estimation.rough_fit.RoughFit.explore")
    resumed = MODEL.fit(*data, checkpoint=path)
    assert MODEL.fit(*data, checkpoint=path).optimisation.steps == 0
    monkeypatch.undo()
    assert_same_fit(resumed, fitted("cohort", 3000), within=0.01)


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    """It was left by a finished fit, and has a covariate that changes."""
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "version-1.checkpoint", tmp_path)
    visits, subjects = pbc()
    markers = "log(bili) ~ year + albumin + (1 + year | id)"
    model = js.JointModel(markers, "Surv(exit, death) ~ age + random(bili)", time="year")
    resumed = model.fit(visits, subjects, checkpoint=path)
    assert resumed.converged
    assert resumed.optimisation.steps == 0
    assert resumed.loglik == pytest.approx(-1879.4471, abs=1e-3)


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    path = tmp_path / "checkpoint.json"
    MODEL.fit(*simulated("cohort", 300), checkpoint=path)
    for content in (path.read_text(), "id,y\n1,2\n"):
        path.write_text(content)
        with pytest.raises(js.ModelError, match="not a checkpoint"):
            MODEL.fit(*simulated("cohort", 300, seed=1), checkpoint=path)
        assert path.read_text() == content


def test_progress_goes_to_stderr_and_only_when_wanted(capsys):
    data = simulated("cohort", 300)
    assert np.isfinite(MODEL.fit(*data).loglik)
    assert capsys.readouterr() == ("", "")
    MODEL.fit(*data, progress=True)
    shown = capsys.readouterr()
    assert "Fitting" in shown.err
    assert not shown.out
