"""Runs one trial on all shards at once, by XGBoost's distributed training.

XGBoost calls the workers that train together a *collective*. They find each other through a
*tracker*, and each is known by its *rank*. Every worker then scores the columns on its own rows.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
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
    submit_to_each,
)
from gpusel._distributed.workers import Payload
from gpusel._log import Report
from gpusel._models.binned import BinnedLearner
from gpusel._plan import Outcome, Plan
from gpusel._trial.trials import Trials, reported_trial

# What XGBoost's tracker tells a worker that is to join its collective.
_TrackerArguments = dict[str, Any]


@contextmanager
def training_together(
    client: Any, payloads: dict[str, Any], shard_weights: list[float]
) -> Iterator[Callable[[Plan], Report]]:
    """Give a function that runs a plan on all shards, and reports their mean outcome.

    `payloads` holds, by worker, a future of the trials on that worker's shard. `shard_weights` are
    the shards' total weights, in the same order.
    """
    with ExitStack() as stack:

        @cache
        def tracker_arguments() -> _TrackerArguments | None:
            """Open the collective for the first trial and keep it, as NCCL is slow to start."""
            return stack.enter_context(_open_collective(client, list(payloads)))

        def run_trial(plan: Plan) -> Report:
            futures = submit_to_each(client, _trial_on_shard, payloads, plan, tracker_arguments())
            return _mean_report(gather(client, futures), shard_weights)

        yield run_trial


def _mean_report(reports: list[Report], shard_weights: list[float]) -> Report:
    """Return the first shard's report, with the weighted mean of all shards' outcomes."""
    outcomes = [report.outcome for report in reports]

    def mean(values: list[Any]) -> Any:
        return np.average(values, axis=0, weights=shard_weights)

    scores = [outcome.score for outcome in outcomes]
    failures = [outcome.failure for outcome in outcomes if outcome.failure is not None]
    mean_outcome = Outcome(
        real=mean([outcome.real for outcome in outcomes]),
        probes=mean([outcome.probes for outcome in outcomes]),
        score=None if None in scores else float(mean(scores)),
        failure=failures[0] if failures else None,
    )
    return reports[0]._replace(outcome=mean_outcome)


@contextmanager
def _open_collective(client: Any, workers: list[str]) -> Iterator[_TrackerArguments | None]:
    """Start a tracker, give the arguments to join it, and clean up on all workers afterwards.

    A single worker needs no collective, and gets None. The tracker runs on the first worker,
    because the others can reach that even where they cannot reach the caller.
    """
    if len(workers) == 1:
        yield None
        return
    with ExitStack() as stack:
        try:
            host = workers[0]
            tracker_arguments = client.run(_start_tracker, len(workers), workers=[host])[host]
            name = _collective_name(tracker_arguments)
            # These run in reverse: the members leave before the tracker stops.
            stack.callback(_run_on_survivors, client, workers, _stop_tracker, name)
            stack.callback(_run_on_survivors, client, workers, _leave, name)
            client.run(_expect_members, name, workers=workers)
        except (OSError, KeyError) as error:
            raise WorkerLostError from error
        yield tracker_arguments


def _run_on_survivors(
    client: Any, workers: list[str], clean_up: Callable[[str], None], name: str
) -> None:
    if client.status != "running":
        return
    survivors = sorted(client.nthreads().keys() & workers)
    if survivors:
        client.run(clean_up, name, workers=survivors, on_error="ignore")


def _collective_name(tracker_arguments: _TrackerArguments) -> str:
    return f"{tracker_arguments['dmlc_tracker_uri']}:{tracker_arguments['dmlc_tracker_port']}"


# Everything below runs on the workers.


class _Member:
    """One shard's connection to a collective, with a thread of its own.

    XGBoost's connection belongs to the thread that opened it, whereas Dask runs a task on any of
    a worker's threads.
    """

    def __init__(self, tracker_arguments: _TrackerArguments, rank: int) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._stack = ExitStack()
        # The tracker sorts the task IDs as text to give out ranks, so they are padded with zeros.
        connection = CommunicatorContext(
            **tracker_arguments, dmlc_task_id=f"{rank:09}", dmlc_timeout=COLLECTIVE_SECONDS
        )
        self._joining = self._thread.submit(self._stack.enter_context, connection)

    def run(self, work: Callable[[], Any]) -> Any:
        """Call `work` on the connection's thread, once all members have joined."""
        self._joining.result()
        return self._thread.submit(work).result()

    def leave(self) -> Future[None]:
        """Start to close the connection, and return a future of that."""
        leaving = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        return leaving


# This process's trackers, and its members by rank, under the name of their collective. A payload
# cannot hold them, because Dask may spill it to disk.
_TRACKERS: dict[str, RabitTracker] = {}
_MEMBERS: dict[str, dict[int, _Member]] = {}


def _start_tracker(n_workers: int, dask_worker: Any) -> _TrackerArguments:
    """Start a tracker on this worker. Dask passes in `dask_worker`, which it knows by name."""
    address = urlsplit(dask_worker.address)
    host = "127.0.0.1" if address.scheme == "inproc" else address.hostname
    tracker = RabitTracker(n_workers, host, sortby="task", timeout=COLLECTIVE_SECONDS)
    tracker.start()
    tracker_arguments = tracker.worker_args()
    _TRACKERS[_collective_name(tracker_arguments)] = tracker
    return tracker_arguments


def _expect_members(name: str) -> None:
    _MEMBERS[name] = {}


def _trial_on_shard(
    payload: Payload, plan: Plan, tracker_arguments: _TrackerArguments | None
) -> Report:
    """Run a plan on this worker's shard. The first trial also joins the collective."""
    trials: Trials = payload.contents
    if tracker_arguments is not None:
        assert isinstance(trials.learner, BinnedLearner)
        members = _MEMBERS[_collective_name(tracker_arguments)]
        rank = trials.seeds.shard
        if rank not in members:
            members[rank] = _Member(tracker_arguments, rank)
        trials.learner.collective = members[rank].run
    return reported_trial(trials, plan)


def _leave(name: str) -> None:
    """Close this process's connections to a collective.

    The wait is short, because after a failure a member may still be waiting for the others.
    """
    members = _MEMBERS.pop(name, {})
    wait([member.leave() for member in members.values()], timeout=NOTICE_SECONDS)


def _stop_tracker(name: str) -> None:
    """Let go of a tracker, which stops when nothing refers to it."""
    _TRACKERS.pop(name, None)
