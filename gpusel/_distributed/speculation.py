"""Runs jobs on a cluster before they are asked for, and outlives the loss of workers."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gpusel._distributed.client import live_workers, wait_briefly
from gpusel._distributed.workers import Payload

# None of these changes a result.
_MAX_LOSSES = 3  # Of workers over one job. After that, it is probably the job that kills them.
_JOBS_AHEAD_PER_WORKER = 2
_SCATTER_SECONDS = 1  # To wait for the worker that a payload is meant for.
_FETCH_SECONDS = 10  # To wait for the result of a job that is done.


class _RunningJob(NamedTuple):
    job: Hashable
    future: Any


class Speculation:
    """Computes ``work(payload.contents, job)`` for the job that is wanted, and for guessed ones.

    Each worker runs one job at a time, and gets its own copy of the payload. A broadcast would not
    do, because Dask's memory manager drops copies that are idle for a moment.
    """

    def __init__(self, client: Any, payload: Payload, work: Callable[[Any, Any], Any]) -> None:
        self._client = client
        self._payload = payload
        self._work = work
        self._payload_copies: dict[str, Any] = {}  # Futures, by worker.
        self._running: dict[str, _RunningJob] = {}  # By worker.
        self._finished: dict[Hashable, Any] = {}  # Results and errors, by job.
        self._n_losses: Counter[Hashable] = Counter()  # By job.

    def result(self, jobs: Iterable[Hashable]) -> Any:
        """Return the result of the first job. The others are guesses at what is wanted next."""
        workers = self._follow_workers()
        wanted = list(islice(jobs, _JOBS_AHEAD_PER_WORKER * len(workers)))

        self._collect_finished()
        while wanted[0] not in self._finished:
            self._start_on_idle_workers(wanted)
            wait_briefly(self._client, (running.future for running in self._running.values()))
            self._follow_workers()
            self._collect_finished()

        result = self._finished.pop(wanted[0])
        # What is no longer among the guesses was guessed wrongly.
        self._finished = {job: self._finished[job] for job in wanted if job in self._finished}
        if isinstance(result, BaseException):
            raise result
        return result

    def close(self) -> None:
        """Cancel the running jobs, and free the copies of the payload."""
        futures = [running.future for running in self._running.values()]
        if self._client.status == "running":
            self._client.cancel([*futures, *self._payload_copies.values()])

    def _start_on_idle_workers(self, wanted: list[Hashable]) -> None:
        started = {running.job for running in self._running.values()} | self._finished.keys()
        waiting = (job for job in wanted if job not in started)
        idle = [worker for worker in live_workers(self._client) if worker not in self._running]
        for worker, job in zip(idle, waiting, strict=False):
            # A worker that dies on the way is noticed at the next look.
            with suppress(OSError, CancelledError):
                self._start(job, worker)

    def _start(self, job: Hashable, worker: str) -> None:
        if worker not in self._payload_copies:
            self._payload_copies[worker] = self._client.scatter(
                self._payload, workers=[worker], hash=False, timeout=_SCATTER_SECONDS
            )
        payload = self._payload_copies[worker]
        future = self._client.submit(
            _result_or_error, self._work, payload, job, workers=[worker], pure=False
        )
        self._running[worker] = _RunningJob(job, future)

    def _collect_finished(self) -> None:
        for worker, (job, future) in list(self._running.items()):
            if not future.done():
                continue
            try:
                self._finished[job] = future.result(timeout=_FETCH_SECONDS)
            except Exception:  # A job's own errors come back as results, so this one is Dask's.
                self._drop_worker(worker)
            else:
                del self._running[worker]

    def _follow_workers(self) -> list[str]:
        """Forget the workers that have gone, and return the addresses of the live ones."""
        workers = list(live_workers(self._client))
        for worker in self._payload_copies.keys() - workers:
            self._drop_worker(worker)
        return workers

    def _drop_worker(self, worker: str) -> None:
        """Forget a worker. Its job can start again elsewhere, unless it has lost too many."""
        lost_futures = [self._payload_copies.pop(worker)]
        if worker in self._running:
            job, future = self._running.pop(worker)
            lost_futures.append(future)
            self._n_losses[job] += 1
            if self._n_losses[job] >= _MAX_LOSSES:
                self._finished[job] = RuntimeError(
                    f"{_MAX_LOSSES} workers in turn were lost over the same trial. Their logs "
                    "tell why; often it is too little memory."
                )
        self._client.cancel(lost_futures)


def _result_or_error(work: Callable[[Any, Any], Any], payload: Payload, job: Hashable) -> Any:
    """Run a job on a worker. An error is returned, as it counts only if the job is wanted."""
    try:
        return work(payload.contents, job)
    except Exception as error:
        return error.with_traceback(None)
