"""Runs one task on each worker that holds a shard."""

import time
from concurrent.futures import CancelledError
from typing import Any

from gpusel._distributed.client import wait_briefly

NOTICE_SECONDS = 0.5  # XGBoost may notice a dead worker before the scheduler does
COLLECTIVE_SECONDS = 60  # the longest that a worker waits for the others, once all have been told


class WorkerLostError(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "A worker was lost, and its share of the rows with it. Fit again: a checkpoint "
            "continues from the last finished trial."
        )


def gather(client: Any, futures: dict[str, Any], inputs: dict[str, Any] | None = None) -> list[Any]:
    """Each worker's result, or the first error, without waiting for a worker that has gone."""
    inputs = inputs or {}
    try:
        while True:
            pending = [future for future in futures.values() if not future.done()]
            failed = [each for each in futures.values() if each.status in ("error", "cancelled")]
            if failed:
                time.sleep(NOTICE_SECONDS)
            if not futures.keys() | inputs.keys() <= client.nthreads().keys():
                raise WorkerLostError
            for future in failed:
                future.result()
            if not pending:
                return [future.result(timeout=COLLECTIVE_SECONDS) for future in futures.values()]
            wait_briefly(client, pending)
    except CancelledError as error:
        raise WorkerLostError from error
    finally:
        client.cancel([*futures.values(), *inputs.values()])


def on_each(client: Any, function: Any, shards: dict[str, Any], *arguments: Any) -> dict[str, Any]:
    return {
        worker: client.submit(function, shard, *arguments, workers=[worker], pure=False)
        for worker, shard in shards.items()
    }
