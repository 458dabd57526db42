"""One trial on all shards at once: XGBoost's distributed training, then a sum of the scores."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from gpusel._distributed.cluster import Parcel, wait_briefly
from gpusel._engine import Trials, timed_trial
from gpusel._learners.binned import BinnedLearner
from gpusel._plan import Outcome, Plan

_NOTICE_SECONDS = 0.5  # XGBoost may notice a dead worker before the scheduler does
_GROUP_SECONDS = 60  # the longest that a worker waits for the others, once all have been told


class WorkerLostError(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "A worker was lost, and its share of the rows with it. Fit again: a checkpoint "
            "continues from the last finished trial."
        )


def gather(client: Any, futures: dict[str, Any]) -> list[Any]:
    """Each worker's result, or the first error, without waiting for a worker that has gone."""
    try:
        while True:
            pending = [future for future in futures.values() if not future.done()]
            failed = [each for each in futures.values() if each.status in ("error", "cancelled")]
            if failed:
                time.sleep(_NOTICE_SECONDS)
            if not futures.keys() <= client.nthreads().keys():
                raise WorkerLostError
            for future in failed:
                future.result()
            if not pending:
                return [future.result(timeout=_GROUP_SECONDS) for future in futures.values()]
            wait_briefly(client, pending)
    except CancelledError as error:
        raise WorkerLostError from error
    finally:
        client.cancel(list(futures.values()))


def on_each(client: Any, function: Any, shards: dict[str, Any], *arguments: Any) -> dict[str, Any]:
    return {
        worker: client.submit(function, shard, *arguments, workers=[worker], pure=False)
        for worker, shard in shards.items()
    }


def run_together(
    client: Any, parcels: dict[str, Any], weights: list[float], plan: Plan
) -> tuple[Outcome, dict[str, float]]:
    with _tracker(client, next(iter(parcels)), len(parcels)) as group:
        done = gather(client, on_each(client, _trial_on_shard, parcels, plan, group))
    outcomes, seconds = zip(*done, strict=True)
    mean = partial(np.average, axis=0, weights=weights)
    outcome = Outcome(
        mean([each.real for each in outcomes]), mean([each.probes for each in outcomes])
    )
    return outcome, seconds[0]


def _trial_on_shard(
    parcel: Parcel, plan: Plan, group: dict[str, Any] | None
) -> tuple[Outcome, dict[str, float]]:
    trials: Trials = parcel.contents
    if group is not None:
        assert isinstance(trials.learner, BinnedLearner)
        rank = f"{trials.seeds.shard:09}"
        context = CommunicatorContext(**group, dmlc_task_id=rank, dmlc_timeout=_GROUP_SECONDS)
        trials = replace(trials, learner=trials.learner.within(context))
    return timed_trial(trials, plan)


@contextmanager
def _tracker(client: Any, worker: str, n_workers: int) -> Iterator[dict[str, Any] | None]:
    """On a worker, which the others can reach where they might not reach the caller."""
    if n_workers == 1:
        yield None
        return
    try:
        group = client.run(_start_tracker, n_workers, workers=[worker])[worker]
    except (OSError, KeyError) as error:
        raise WorkerLostError from error
    try:
        yield group
    finally:
        client.run(_stop_tracker, group["dmlc_tracker_port"], workers=[worker], on_error="ignore")


_TRACKERS: dict[int, RabitTracker] = {}  # of this worker, by port


def _start_tracker(n_workers: int, dask_worker: Any) -> dict[str, Any]:
    address = urlsplit(dask_worker.address)
    host = "127.0.0.1" if address.scheme == "inproc" else address.hostname
    tracker = RabitTracker(n_workers, host, sortby="task", timeout=_GROUP_SECONDS)
    tracker.start()
    group = tracker.worker_args()
    _TRACKERS[int(group["dmlc_tracker_port"])] = tracker
    return group


def _stop_tracker(port: int) -> None:
    _TRACKERS.pop(port, None)
