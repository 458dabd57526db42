"""Connects to a cluster, and waits for it."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 30  # long enough for a killed worker to be started again
_POLL_SECONDS = 0.5


def is_dask(data: Any) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(data))


def address_of(client: Any) -> Any:
    """What stands for a client in a pickle. A closed one has no address."""
    if hasattr(client, "submit"):
        return client.scheduler and client.scheduler.address
    return getattr(client, "scheduler_address", client)


def check_client(client: Any) -> None:
    if client is None or hasattr(client, "submit"):
        return
    if not re.fullmatch(r"inproc://.+|.+:\d+/?", str(address_of(client))):
        raise ValueError(
            "client must be a Dask client, a cluster, or a scheduler's address with its port, "
            f"not {client!r}"
        )


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """The caller's own client, which stays open, or a new one. None is Dask's current client."""
    try:
        import distributed
    except ImportError as error:
        raise RuntimeError(f"client needs Dask: install gpusel[dask] ({error}).") from error
    if client is None:
        try:
            client = distributed.get_client()
        except ValueError:
            message = "X is a Dask collection: pass client=, or compute X first."
            raise ValueError(message) from None
    if hasattr(client, "submit"):
        if client.status != "running":
            raise ConnectionError(f"The Dask client is {client.status}.")
        yield client
        return
    address = address_of(client)
    try:
        own = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Dask scheduler answers at {address} ({error}).") from error
    with own:
        yield own


def live_workers(client: Any) -> dict[str, Any]:
    """Dask's facts on each worker, in the order of their addresses."""
    # `wait_for_workers` overwrites a cluster's record of its workers. Just after a worker's
    # death that breaks the cluster's own watch, and its `close` then raises a KeyError.
    deadline = time.monotonic() + _WORKER_SECONDS
    while True:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        if any(worker["status"] == "running" for worker in workers.values()):
            return dict(sorted(workers.items()))
        if time.monotonic() > deadline:
            raise RuntimeError(f"The cluster has had no worker for {_WORKER_SECONDS} s.")
        time.sleep(_POLL_SECONDS)


def computed(client: Any, tasks: list[Any]) -> list[Any]:
    """An error's traceback, which a notebook keeps, would hold the tasks on the cluster."""
    futures = client.compute(tasks)
    try:
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


def wait_briefly(client: Any, futures: Iterable[Any]) -> None:
    """Not for long, because a task that is tied to a dead worker never ends."""
    import distributed

    with client.as_current(), suppress(TimeoutError, CancelledError):
        distributed.wait(list(futures), _POLL_SECONDS, "FIRST_COMPLETED")
