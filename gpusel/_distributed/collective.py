"""One trial on all shards at once: XGBoost's distributed training, then a sum of the scores."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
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


@contextmanager
def training_together(
    client: Any, parcels: dict[str, Any], weights: list[float]
) -> Iterator[Callable[[Plan], tuple[Outcome, dict[str, float]]]]:
    """Runs trials on all shards. The workers connect once, as NCCL is slow to start."""
    with ExitStack() as stack:
        group = cache(lambda: stack.enter_context(_group(client, list(parcels))))

        def run(plan: Plan) -> tuple[Outcome, dict[str, float]]:
            done = gather(client, on_each(client, _trial_on_shard, parcels, plan, group()))
            outcomes, seconds = zip(*done, strict=True)
            mean = partial(np.average, axis=0, weights=weights)
            real, probes = [each.real for each in outcomes], [each.probes for each in outcomes]
            return Outcome(mean(real), mean(probes)), seconds[0]

        yield run


class _Member:
    """XGBoost's connection belongs to a thread, and Dask gives a task any of its own."""

    def __init__(self, group: dict[str, Any], rank: int) -> None:
        self._thread, self._stack = ThreadPoolExecutor(1), ExitStack()
        link = CommunicatorContext(**group, dmlc_task_id=f"{rank:09}", dmlc_timeout=_GROUP_SECONDS)
        self._joined = self._thread.submit(self._stack.enter_context, link)

    def run(self, work: Callable[[], Any]) -> Any:
        self._joined.result()
        return self._thread.submit(work).result()

    def leave(self) -> Future[None]:
        left = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        return left


# Of this worker, by group. A parcel cannot hold them, because Dask may spill it to disk.
_TRACKERS: dict[str, RabitTracker] = {}
_MEMBERS: dict[str, dict[int, _Member]] = {}


def _name(group: dict[str, Any]) -> str:
    return f"{group['dmlc_tracker_uri']}:{group['dmlc_tracker_port']}"


def _trial_on_shard(
    parcel: Parcel, plan: Plan, group: dict[str, Any] | None
) -> tuple[Outcome, dict[str, float]]:
    trials: Trials = parcel.contents
    if group is None:
        return timed_trial(trials, plan)
    assert isinstance(trials.learner, BinnedLearner)
    members, rank = _MEMBERS[_name(group)], trials.seeds.shard
    if rank not in members:
        members[rank] = _Member(group, rank)
    trials.learner.group = members[rank].run
    return timed_trial(trials, plan)


@contextmanager
def _group(client: Any, workers: list[str]) -> Iterator[dict[str, Any] | None]:
    """The tracker is on a worker, which the others can reach where they might miss the caller."""
    if len(workers) == 1:
        yield None
        return
    with ExitStack() as stack:
        try:
            group = client.run(_start_tracker, len(workers), workers=workers[:1])[workers[0]]
            for undo in (_stop_tracker, _leave):
                stack.callback(_on_those_left, client, workers, undo, _name(group))
            client.run(_expect_members, _name(group), workers=workers)
        except (OSError, KeyError) as error:
            raise WorkerLostError from error
        yield group


def _on_those_left(client: Any, workers: list[str], undo: Callable[[str], None], name: str) -> None:
    if client.status == "running" and (left := sorted(client.nthreads().keys() & workers)):
        client.run(undo, name, workers=left, on_error="ignore")


def _start_tracker(n_workers: int, dask_worker: Any) -> dict[str, Any]:
    address = urlsplit(dask_worker.address)
    host = "127.0.0.1" if address.scheme == "inproc" else address.hostname
    tracker = RabitTracker(n_workers, host, sortby="task", timeout=_GROUP_SECONDS)
    tracker.start()
    group = tracker.worker_args()
    _TRACKERS[_name(group)] = tracker
    return group


def _expect_members(name: str) -> None:
    _MEMBERS[name] = {}


def _leave(name: str) -> None:
    """Not for long: after a failure, a member may still be waiting for the others."""
    wait([member.leave() for member in _MEMBERS.pop(name, {}).values()], _NOTICE_SECONDS)


def _stop_tracker(name: str) -> None:
    _TRACKERS.pop(name, None)
