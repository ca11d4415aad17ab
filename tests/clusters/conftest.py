"""A real Dask scheduler with two worker processes, on the loopback interface only."""

import os
import signal
from contextlib import chdir

import pytest

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="session")
def start_cluster(tmp_path_factory):
    """Starts a cluster whose workers do not share the tests' working directory."""

    def start(n_workers, **options):
        home = tmp_path_factory.mktemp("workers")
        with chdir(home):
            return distributed.LocalCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                scheduler_port=0,
                dashboard_address="127.0.0.1:0",  # Dask always serves a health page
                scheduler_kwargs={"dashboard": False},
                worker_dashboard_address=None,
                local_directory=home,
                memory_limit=0,
                silence_logs=50,
                **options,
            )

    return start


@pytest.fixture(scope="session")
def _running(start_cluster):
    with start_cluster(2) as running:
        yield running


@pytest.fixture
def scheduler(_running):
    """The address of a scheduler with two workers."""
    _running.wait_for_workers(2, timeout=120)
    return _running.scheduler_address


@pytest.fixture
def kill_worker(_running, scheduler):
    """Kills one worker's process outright. Dask starts another in its place."""

    def kill():
        os.kill(next(iter(_running.workers.values())).pid, signal.SIGKILL)

    return kill
