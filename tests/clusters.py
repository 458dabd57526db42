"""A real cluster of worker processes on loopback."""

import gc
import logging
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
distributed.utils.get_mp_context()  # This sets Dask's own list of modules to preload, once.
multiprocessing.set_forkserver_preload(["distributed", "dask.dataframe", "gpusel._selectors.base"])


def start_cluster(n_workers=2, **options):
    options = {"threads_per_worker": 1, "silence_logs": logging.CRITICAL} | options
    return distributed.LocalCluster(
        n_workers=n_workers,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        **options,
    )


def wait_for_both_workers(client):
    """Wait until two workers run. Dask's own wait is not safe after a kill: see `live_workers`."""
    for _ in range(1200):
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if [worker["status"] for worker in workers] == ["running"] * 2:
            return
        time.sleep(0.1)
    pytest.fail("a worker did not come back")


def _n_held_here(dask_worker):
    """Count the results, tables and connections that a worker still holds."""
    gc.collect()
    table_types = ("BinnedTable", "BinnedRows")
    tables = [held for held in gc.get_objects() if type(held).__name__ in table_types]
    return len(dask_worker.data) + len(tables) + len(collective._MEMBERS | collective._TRACKERS)


def assert_holds_nothing(client):
    """Wait for the cluster to be empty, and fail if it does not get so.

    Dask frees memory in the background, and a discarded trial first has to end.
    """
    for _ in range(200):
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        held = [] if tasks else client.run(_n_held_here, on_error="ignore").values()
        if not tasks and not any(held):
            return
        time.sleep(0.1)
    pytest.fail(f"the cluster still holds {tasks or list(held)}")


def kill_a_worker_after(trial, client, monkeypatch, rank=0):
    """Have a worker killed once a checkpoint has stored this trial, and return its address.

    The fit must have a checkpoint. The worker's nanny then starts a new worker.
    """
    wait_for_both_workers(client)
    address, process_id = sorted(client.run(os.getpid).items())[rank]
    add = Checkpoint.add

    def add_and_kill(checkpoint, plan, outcome):
        add(checkpoint, plan, outcome)
        if plan.index == trial:
            os.kill(process_id, signal.SIGKILL)

    monkeypatch.setattr(Checkpoint, "add", add_and_kill)
    return address
