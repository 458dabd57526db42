"""Runs one task on each worker that holds a shard, and fails at once if such a worker is lost."""

import time
from concurrent.futures import CancelledError
from typing import Any

from gpusel._distributed.client import wait_briefly

# These change no result.
NOTICE_SECONDS = 0.5  # XGBoost may notice a dead worker before the scheduler does.
COLLECTIVE_SECONDS = 60  # The longest that a worker waits for the others, once all have been told.


class WorkerLostError(RuntimeError):
    """A worker has gone. Its shard was held nowhere else, so the fit cannot go on."""

    def __init__(self) -> None:
        super().__init__(
            "A worker was lost, and its share of the rows with it. Fit again: a checkpoint "
            "continues from the last finished trial."
        )


def submit_to(client: Any, worker: str, function: Any, *arguments: Any) -> Any:
    """Start ``function(*arguments)`` on this worker and no other, and return its future."""
    return client.submit(function, *arguments, workers=[worker], pure=False)


def submit_to_each(
    client: Any, function: Any, by_worker: dict[str, Any], *arguments: Any
) -> dict[str, Any]:
    """Start ``function(by_worker[worker], *arguments)`` on each worker, and return the futures."""
    return {
        worker: submit_to(client, worker, function, held, *arguments)
        for worker, held in by_worker.items()
    }


def gather(client: Any, futures: dict[str, Any], inputs: dict[str, Any] | None = None) -> list[Any]:
    """Return each worker's result, or raise the first error, without waiting for a lost worker.

    `futures` are the tasks by worker, and `inputs` are futures on which they depend, also by
    worker. Both are cancelled afterwards.
    """
    inputs = inputs or {}
    needed_workers = futures.keys() | inputs.keys()
    try:
        while True:
            pending = [future for future in futures.values() if not future.done()]
            failed = [future for future in futures.values() if _has_failed(future)]
            if failed:
                time.sleep(NOTICE_SECONDS)  # If a lost worker is the cause, that is what to report.
            if not needed_workers <= client.nthreads().keys():
                raise WorkerLostError
            for future in failed:
                future.result()  # This raises the task's error.
            if not pending:
                return [future.result(timeout=COLLECTIVE_SECONDS) for future in futures.values()]
            wait_briefly(client, pending)
    except CancelledError as error:
        raise WorkerLostError from error
    finally:
        client.cancel([*futures.values(), *inputs.values()])


def _has_failed(future: Any) -> bool:
    return future.status in ("error", "cancelled")
