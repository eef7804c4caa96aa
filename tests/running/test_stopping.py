"""Work that is interrupted stops, loses nothing, and leaves the process as it found it."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest
from distributed import Client
from support import case, simulated
from threadpoolctl import threadpool_info, threadpool_limits

import jointsurv as js
from jointsurv.running.executors import completed
from jointsurv.threads import serial_blas, threaded_map, using_threads


def until_cancelled(folder, task):
    """The first task ends once the second has begun, and the second only if it is told to."""
    (folder / task).touch()
    for _ in range(3000):
        if task == "first" and (folder / "second").exists():
            return
        with using_threads(2):
            threaded_map(time.sleep, [0.01, 0.01])
    (folder / "ran on").touch()


@pytest.mark.parametrize("kind", ["own", "threads"])
def test_leaving_stops_the_running_tasks(kind, tmp_path):
    with nullcontext() if kind == "own" else ThreadPoolExecutor(2) as pool:
        threads = None if pool else 2
        with closing(
            completed(pool, threads, until_cancelled, tmp_path, ["first", "second"])
        ) as run:
            assert next(run)[0] == "first"
    assert not (tmp_path / "ran on").exists()


class Interrupting(ProcessPoolExecutor):
    """Ctrl-C comes as the second fit is submitted."""

    def submit(self, *call):
        if hasattr(self, "first"):
            while not self.first.running():
                time.sleep(0.001)
            raise KeyboardInterrupt
        self.first = super().submit(*call)
        return self.first


def test_ctrl_c_stops_a_fit_that_another_process_has_been_given():
    with Interrupting(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.raises(KeyboardInterrupt):
            js.fit_many(case("cohort").model, *simulated("cohort", 300), bootstrap=2, executor=pool)
        assert pool.first.exception() is not None


@pytest.fixture
def two_blas_threads():
    """Set from a thread that then ends, since one that lives on would keep others from BLAS."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2).result()
    yield
    with limiter:
        pass


def test_overlapping_fits_leave_blas_as_they_found_it(two_blas_threads):
    inside = threading.Event()
    first_has_left = threading.Event()

    def second():
        with serial_blas():
            inside.set()
            first_has_left.wait()

    before = threadpool_info()
    with ThreadPoolExecutor(1) as pool:
        with serial_blas():
            pool.submit(second)
            inside.wait()
        first_has_left.set()
        pool.submit(int).result()
        assert threadpool_info() == before


WRITER = """
import signal, sys
from jointsurv.io.files import replacing
with replacing(sys.argv[1]) as temporary:
    temporary.write_text("half")
    signal.raise_signal(int(sys.argv[2]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_leaves_no_partial_file(tmp_path, name):
    (path := tmp_path / "out.csv").write_text("whole")
    number = int(getattr(signal, name))
    ended = subprocess.run([sys.executable, "-c", WRITER, path, str(number)], capture_output=True)
    assert ended.returncode == -number
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


def slowly_added(shared, task):
    time.sleep(0.02)
    return shared + task


def test_dask_loses_no_task_with_its_only_worker():
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    found = {}
    with Client(
        processes=False, n_workers=1, threads_per_worker=1, scheduler_kwargs=quiet, **loopback
    ) as client:
        for task, future in completed(client, None, slowly_added, 100, range(12)):
            found[task] = future.result()
            if len(found) == 2:
                [worker] = client.cluster.workers.values()
                client.sync(worker.close)
                client.cluster.scale(2)
    assert found == {task: 100 + task for task in range(12)}
