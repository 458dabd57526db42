"""A real cluster of worker processes on loopback."""

import gc
import multiprocessing
import os
import signal
import time

import pytest

from gpusel._distributed.spread_rows import collective
from gpusel._run.checkpoint import Checkpoint

distributed = pytest.importorskip("distributed")


# A killed worker comes back at once if it is forked with the slow imports done.
pytest.importorskip("dask").config.set({"distributed.worker.multiprocessing-method": "forkserver"})
distributed.utils.get_mp_context()  # sets Dask's own list, once
multiprocessing.set_forkserver_preload(["distributed", "dask.dataframe", "gpusel._selectors.base"])


def start_cluster(n_workers=2, **options):
    options = {"threads_per_worker": 1, "silence_logs": 50} | options
    return distributed.LocalCluster(
        n_workers=n_workers,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        **options,
    )


def wait_for_both_workers(client):
    """Dask's own wait is not safe after a kill: see `live_workers`."""
    for _ in range(1200):
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if [worker["status"] for worker in workers] == ["running"] * 2:
            return
        time.sleep(0.1)
    pytest.fail("a worker did not come back")


def _held_here(dask_worker):
    gc.collect()
    tables = [
        each for each in gc.get_objects() if type(each).__name__ in ("BinnedTable", "BinnedRows")
    ]
    return len(dask_worker.data) + len(tables) + len(collective._MEMBERS | collective._TRACKERS)


def assert_holds_nothing(client):
    """Dask frees memory in the background, and a discarded trial first has to end."""
    for _ in range(200):
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        held = [] if tasks else client.run(_held_here, on_error="ignore").values()
        if not tasks and not any(held):
            return
        time.sleep(0.1)
    pytest.fail(f"the cluster still holds {tasks or list(held)}")


def kill_a_worker_after(trial, client, monkeypatch, rank=0):
    """Needs a fit with a checkpoint. The worker's nanny starts a new one."""
    wait_for_both_workers(client)
    victim, add = sorted(client.run(os.getpid).items())[rank], Checkpoint.add

    def add_and_kill(checkpoint, plan, outcome):
        add(checkpoint, plan, outcome)
        if plan.index == trial:
            os.kill(victim[1], signal.SIGKILL)

    monkeypatch.setattr(Checkpoint, "add", add_and_kill)
    return victim[0]
