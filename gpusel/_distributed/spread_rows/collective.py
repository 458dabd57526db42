"""One trial on all shards at once: XGBoost's distributed training, then a sum of the scores."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from gpusel._distributed.spread_rows.tasks import (
    COLLECTIVE_SECONDS,
    NOTICE_SECONDS,
    WorkerLostError,
    gather,
    on_each,
)
from gpusel._distributed.workers import Payload
from gpusel._log import Report
from gpusel._models.binned import BinnedLearner
from gpusel._plan import Outcome, Plan
from gpusel._trial.trials import Trials, reported_trial


@contextmanager
def training_together(
    client: Any, payloads: dict[str, Any], weights: list[float]
) -> Iterator[Callable[[Plan], Report]]:
    """Runs trials on all shards. The workers connect once, as NCCL is slow to start."""
    with ExitStack() as stack:
        collective = cache(lambda: stack.enter_context(_collective(client, list(payloads))))

        def run(plan: Plan) -> Report:
            done = gather(client, on_each(client, _trial_on_shard, payloads, plan, collective()))
            mean = partial(np.average, axis=0, weights=weights)
            real = mean([each.outcome.real for each in done])
            probes = mean([each.outcome.probes for each in done])
            scores = [each.outcome.score for each in done]
            score = None if None in scores else float(mean(scores))
            return done[0]._replace(outcome=Outcome(real, probes, score, done[0].outcome.failure))

        yield run


class _Member:
    """XGBoost's connection belongs to a thread, and Dask gives a task any of its own."""

    def __init__(self, collective: dict[str, Any], rank: int) -> None:
        self._thread, self._stack = ThreadPoolExecutor(1), ExitStack()
        link = CommunicatorContext(
            **collective, dmlc_task_id=f"{rank:09}", dmlc_timeout=COLLECTIVE_SECONDS
        )
        self._joined = self._thread.submit(self._stack.enter_context, link)

    def run(self, work: Callable[[], Any]) -> Any:
        self._joined.result()
        return self._thread.submit(work).result()

    def leave(self) -> Future[None]:
        left = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        return left


# Of this worker, by collective. A payload cannot hold them, because Dask may spill it to disk.
_TRACKERS: dict[str, RabitTracker] = {}
_MEMBERS: dict[str, dict[int, _Member]] = {}


def _name(collective: dict[str, Any]) -> str:
    return f"{collective['dmlc_tracker_uri']}:{collective['dmlc_tracker_port']}"


def _trial_on_shard(payload: Payload, plan: Plan, collective: dict[str, Any] | None) -> Report:
    trials: Trials = payload.contents
    if collective is None:
        return reported_trial(trials, plan)
    assert isinstance(trials.learner, BinnedLearner)
    members, rank = _MEMBERS[_name(collective)], trials.seeds.shard
    if rank not in members:
        members[rank] = _Member(collective, rank)
    trials.learner.collective = members[rank].run
    return reported_trial(trials, plan)


@contextmanager
def _collective(client: Any, workers: list[str]) -> Iterator[dict[str, Any] | None]:
    """The tracker is on a worker, which the others can reach where they might miss the caller."""
    if len(workers) == 1:
        yield None
        return
    with ExitStack() as stack:
        try:
            collective = client.run(_start_tracker, len(workers), workers=workers[:1])[workers[0]]
            for undo in (_stop_tracker, _leave):
                stack.callback(_on_those_left, client, workers, undo, _name(collective))
            client.run(_expect_members, _name(collective), workers=workers)
        except (OSError, KeyError) as error:
            raise WorkerLostError from error
        yield collective


def _on_those_left(client: Any, workers: list[str], undo: Callable[[str], None], name: str) -> None:
    if client.status == "running" and (left := sorted(client.nthreads().keys() & workers)):
        client.run(undo, name, workers=left, on_error="ignore")


def _start_tracker(n_workers: int, dask_worker: Any) -> dict[str, Any]:
    address = urlsplit(dask_worker.address)
    host = "127.0.0.1" if address.scheme == "inproc" else address.hostname
    tracker = RabitTracker(n_workers, host, sortby="task", timeout=COLLECTIVE_SECONDS)
    tracker.start()
    collective = tracker.worker_args()
    _TRACKERS[_name(collective)] = tracker
    return collective


def _expect_members(name: str) -> None:
    _MEMBERS[name] = {}


def _leave(name: str) -> None:
    """Not for long: after a failure, a member may still be waiting for the others."""
    wait([member.leave() for member in _MEMBERS.pop(name, {}).values()], NOTICE_SECONDS)


def _stop_tracker(name: str) -> None:
    _TRACKERS.pop(name, None)
