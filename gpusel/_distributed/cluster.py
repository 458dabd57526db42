"""Connects to a cluster, and finds out what its workers have."""

import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpusel._backend.base import Backend
from gpusel._backend.choice import choose_backend
from gpusel._importance.fused_check import fused_fault
from gpusel._types import SelectionWarning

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


def live_workers(client: Any) -> list[str]:
    # `wait_for_workers` overwrites a cluster's record of its workers. Just after a worker's
    # death that breaks the cluster's own watch, and its `close` then raises a KeyError.
    deadline = time.monotonic() + _WORKER_SECONDS
    while not client.sync(client.scheduler.ncores_running):
        if time.monotonic() > deadline:
            raise RuntimeError(f"The cluster has had no worker for {_WORKER_SECONDS} s.")
        time.sleep(_POLL_SECONDS)
    return sorted(client.nthreads())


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


class _Worker(NamedTuple):
    device: str
    gpu: bytes | None
    free_bytes: int


@dataclass(frozen=True)
class Workers:
    """The workers' kind of device, as the one with the least memory has it."""

    name: str
    by_address: dict[str, _Worker]

    @property
    def addresses(self) -> list[str]:
        return sorted(self.by_address)

    def free_bytes(self) -> int:
        workers = self.by_address.values()
        sharing = Counter(each.gpu for each in workers)
        return min(each.free_bytes // (sharing[each.gpu] if each.gpu else 1) for each in workers)

    def fused_fault(self, client: Any) -> str | None:
        return next(filter(None, client.run(_fused_fault_here, self.name).values()), None)

    def one_for_each_gpu(self) -> "Workers":
        """NCCL refuses two members of a group on one GPU."""
        chosen = {self.by_address[at].gpu or at: at for at in reversed(self.addresses)}.values()
        if len(chosen) < len(self.by_address):
            warnings.warn(
                f"The {len(self.by_address)} workers share {len(chosen)} GPU(s), so only "
                f"{len(chosen)} of them will train. dask-cuda's LocalCUDACluster gives each GPU "
                "a worker.",
                SelectionWarning,
                stacklevel=2,
            )
        return Workers(self.name, {at: self.by_address[at] for at in chosen})

    @classmethod
    def of(cls, client: Any, device: str, n_cells: int) -> "Workers":
        if ":" in device:
            raise ValueError(
                f'device="{device}" cannot be honoured with client: each worker uses its own GPU. '
                'Pass device="cuda".'
            )
        live_workers(client)
        found = {at: _Worker(*facts) for at, facts in client.run(_facts, device, n_cells).items()}
        names = {worker.device for worker in found.values()}
        if len(names) > 1:
            raise ValueError('Only some of the workers have a GPU: pass device="cpu".')
        return cls(names.pop(), found)


def _facts(device: str, n_cells: int, dask_worker: Any) -> _Worker:
    backend = choose_backend(device, None, n_cells, 1)
    with backend.activated():
        free = backend.free_bytes()
    if backend.name == "cpu":
        free = min(free, dask_worker.memory_manager.memory_limit or free)
    return _Worker(backend.name.partition(":")[0], backend.identity(), free)


def _fused_fault_here(device: str) -> str | None:
    return fused_fault(choose_backend(device, None, 0, 1, for_xgboost=False))


def worker_backend(device: str, n_jobs: int | None) -> Backend:
    """Inside a task. A worker runs one trial at a time, so a trial may use all its threads."""
    import distributed

    return choose_backend(device, None, 0, n_jobs or distributed.get_worker().state.nthreads)


class Parcel:
    """Host data that a worker unpacks once, and keeps unpacked until Dask lets go of it."""

    def __init__(self, unpack: Callable[[], Any]) -> None:
        self._unpack = unpack

    @cached_property
    def contents(self) -> Any:
        return self._unpack()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Parcel, (self._unpack,)
