"""Runs jobs on a cluster before they are asked for."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from typing import Any

from gpusel._distributed.client import live_workers, wait_briefly
from gpusel._distributed.workers import (
    Payload,
)

_MAX_LOSSES = 3  # of one job; then it is probably the job that kills its workers
_AHEAD_PER_WORKER = 2


class Speculation:
    """Each worker gets its own copy of the payload, and one job at a time.

    A broadcast would not do: Dask's memory manager drops copies that are idle for a moment.
    """

    def __init__(self, client: Any, payload: Payload, work: Callable[[Any, Any], Any]) -> None:
        self._client, self._payload, self._work = client, payload, work
        self._copies: dict[str, Any] = {}
        self._running: dict[str, tuple[Hashable, Any]] = {}
        self._finished: dict[Hashable, Any] = {}  # results, and errors
        self._losses: Counter[Hashable] = Counter()

    def result(self, jobs: Iterable[Hashable]) -> Any:
        """The result of the first job. The others are guesses at what will be asked for next."""
        wanted = list(islice(jobs, _AHEAD_PER_WORKER * len(self._follow_workers())))
        while True:
            self._collect()
            if wanted[0] in self._finished:
                break
            self._start(wanted)
            wait_briefly(self._client, (future for _, future in self._running.values()))
            self._follow_workers()
        found = self._finished.pop(wanted[0])
        self._finished = {job: self._finished[job] for job in wanted if job in self._finished}
        if isinstance(found, BaseException):
            raise found
        return found

    def close(self) -> None:
        running = [future for _, future in self._running.values()]
        if self._client.status == "running":
            self._client.cancel([*running, *self._copies.values()])

    def _follow_workers(self) -> list[str]:
        workers = list(live_workers(self._client))
        for gone in self._copies.keys() - workers:
            self._lose(gone)
        return workers

    def _start(self, wanted: list[Hashable]) -> None:
        taken = {job for job, _ in self._running.values()} | self._finished.keys()
        waiting = (job for job in wanted if job not in taken)
        idle = [worker for worker in live_workers(self._client) if worker not in self._running]
        for worker, job in zip(idle, waiting, strict=False):
            # A worker that dies on the way is noticed at the next look.
            with suppress(OSError, CancelledError):
                if worker not in self._copies:
                    self._copies[worker] = self._client.scatter(
                        self._payload, workers=[worker], hash=False, timeout=1
                    )
                future = self._client.submit(
                    _run, self._work, self._copies[worker], job, workers=[worker], pure=False
                )
                self._running[worker] = job, future

    def _collect(self) -> None:
        for worker, (job, future) in list(self._running.items()):
            if not future.done():
                continue
            try:
                self._finished[job] = future.result(timeout=10)
            except Exception:  # `_run` hands back the job's own errors, so this one is Dask's
                self._lose(worker)
            else:
                del self._running[worker]

    def _lose(self, worker: str) -> None:
        lost = [self._copies.pop(worker)]
        if worker in self._running:
            job, future = self._running.pop(worker)
            lost.append(future)
            self._losses[job] += 1
            if self._losses[job] >= _MAX_LOSSES:
                self._finished[job] = RuntimeError(
                    f"{_MAX_LOSSES} workers in turn were lost over the same trial. Their logs "
                    "tell why; often it is too little memory."
                )
        self._client.cancel(lost)


def _run(work: Callable[[Any, Any], Any], payload: Payload, job: Hashable) -> Any:
    try:
        return work(payload.contents, job)
    except Exception as error:  # it counts only if the job turns out to be wanted
        return error.with_traceback(None)
