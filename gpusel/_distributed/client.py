"""Connects to a Dask cluster, and waits for its workers and tasks."""

import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

# These bound how long the caller waits, and change no result.
_CONNECT_SECONDS = 5  # For a scheduler to answer.
_WORKER_SECONDS = 30  # For a running worker. A killed one can be started again in this time.
_POLL_SECONDS = 0.5  # Between two looks at the cluster.


def _is_client(client: Any) -> bool:
    """Tell a Dask client from a cluster or an address, which the caller may pass instead."""
    return hasattr(client, "submit")


def address_of(client: Any) -> Any:
    """Return the scheduler's address, which stands for a client or a cluster in a pickle.

    A closed client gives None. Anything else, such as an address, is returned as it is.
    """
    if _is_client(client):
        return None if client.scheduler is None else client.scheduler.address
    return getattr(client, "scheduler_address", client)


def check_client(client: Any) -> None:
    """Refuse a `client` parameter that is not None, a client, a cluster or an address."""
    if client is None or _is_client(client):
        return
    if not re.fullmatch(r"inproc://.+|.+:\d+/?", str(address_of(client))):
        raise ValueError(
            "client must be a Dask client, a cluster, or a scheduler's address with its port, "
            f"not {client!r}"
        )


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """Give a running client for the `client` parameter. None stands for Dask's current client.

    The caller's own client stays open. For a cluster or an address, one is opened and then closed.
    """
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
    if _is_client(client):
        if client.status != "running":
            raise ConnectionError(f"The Dask client is {client.status}.")
        yield client
        return

    address = address_of(client)
    try:
        new_client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Dask scheduler answers at {address} ({error}).") from error
    with new_client:
        yield new_client


def live_workers(client: Any) -> dict[str, Any]:
    """Wait until a worker is running, and return Dask's record of each, sorted by address."""
    # Dask's `wait_for_workers` overwrites a cluster's record of its workers. Just after a worker's
    # death that breaks the cluster's own watch, and its `close` then raises a KeyError.
    deadline = time.monotonic() + _WORKER_SECONDS
    while True:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        if any(worker["status"] == "running" for worker in workers.values()):
            return dict(sorted(workers.items()))
        if time.monotonic() > deadline:
            raise RuntimeError(f"The cluster has had no worker for {_WORKER_SECONDS} s.")
        time.sleep(_POLL_SECONDS)


def compute(client: Any, tasks: list[Any]) -> list[Any]:
    """Return the results of delayed tasks, and leave nothing of them on the cluster."""
    futures = client.compute(tasks)
    try:
        return list(client.gather(futures))
    finally:
        # An error's traceback, which a notebook keeps, would otherwise hold on to the futures.
        client.cancel(futures)


def wait_briefly(client: Any, futures: Iterable[Any]) -> None:
    """Wait until one of the futures is done, but only for a moment.

    A task that is tied to a dead worker never ends, so the caller must look at the workers again.
    """
    import distributed

    with client.as_current(), suppress(TimeoutError, CancelledError):
        distributed.wait(list(futures), timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED")
