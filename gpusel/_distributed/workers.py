"""The devices of a cluster's workers, and what both ways of using those workers share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpusel._backend.base import Backend
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.devices import choose_backend
from gpusel._distributed.client import live_workers
from gpusel._models.device_choice import device_for
from gpusel._models.shap_sums import fused_fault
from gpusel._run.executor import Executor
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._trial.trials import Trials
from gpusel._warnings import warn
from gpusel._words import counted

# A size of table for which device="auto" takes a GPU wherever there is one.
_CELLS_THAT_CALL_FOR_A_GPU = 2**62


class _Worker(NamedTuple):
    device: str  # "cpu" or "cuda".
    gpu: bytes | None  # An identity, which workers on the same GPU share.
    free_bytes: int


@dataclass(frozen=True)
class Workers:
    """A cluster's workers, seen as one `Device`. Its `name` is "cpu" or "cuda"."""

    name: str
    by_address: dict[str, _Worker]

    @classmethod
    def of(cls, client: Any, device: str, n_cells: int) -> "Workers":
        """Ask each worker which device it would use for a table of `n_cells` cells."""
        if ":" in device:
            raise ValueError(
                f'device="{device}" cannot be honoured with client: each worker uses its own GPU. '
                'Pass device="cuda".'
            )
        memory_limits = {
            address: worker["memory_limit"] for address, worker in live_workers(client).items()
        }
        answers = client.run(_describe_this_worker, device, n_cells, memory_limits)
        # Dask may hand a named tuple back as a plain one.
        by_address = {address: _Worker(*answer) for address, answer in answers.items()}
        devices = {worker.device for worker in by_address.values()}
        if len(devices) > 1:
            raise ValueError('Only some of the workers have a GPU: pass device="cpu".')
        return cls(devices.pop(), by_address)

    @property
    def addresses(self) -> list[str]:
        return sorted(self.by_address)

    def free_bytes(self) -> int:
        """Return the free memory of the worker with the least. Those on one GPU divide its own."""
        workers = self.by_address.values()
        n_workers_on = Counter(worker.gpu for worker in workers)
        return min(
            worker.free_bytes // n_workers_on[worker.gpu] if worker.gpu else worker.free_bytes
            for worker in workers
        )

    def one_for_each_gpu(self) -> "Workers":
        """Return only the first worker on each GPU, as NCCL refuses two of a group on one GPU."""
        address_by_device: dict[bytes | str, str] = {}
        for address in self.addresses:
            # A worker without a GPU counts as a device of its own.
            address_by_device.setdefault(self.by_address[address].gpu or address, address)
        chosen = address_by_device.values()
        if len(chosen) < len(self.by_address):
            warn(
                f"The {len(self.by_address)} workers share {counted(len(chosen), 'GPU')}, so only "
                f"{len(chosen)} of them will train. dask-cuda's LocalCUDACluster gives each GPU "
                "a worker."
            )
        return Workers(self.name, {address: self.by_address[address] for address in chosen})


def _describe_this_worker(
    device: str, n_cells: int, memory_limits: dict[str, int], dask_worker: Any
) -> _Worker:
    """Run on a worker. Dask passes that in as `dask_worker`, which it knows by this name."""
    backend = choose_backend(device, None, n_cells, 1)
    with backend.activated():
        free_bytes = backend.free_bytes()
    memory_limit = memory_limits.get(dask_worker.address)
    if backend.name == "cpu" and memory_limit:
        free_bytes = min(free_bytes, memory_limit)
    kind_of_device = backend.name.partition(":")[0]
    return _Worker(kind_of_device, backend.identity(), free_bytes)


def _fused_fault_on_this_worker(device: str) -> str | None:
    return fused_fault(choose_backend(device, None, 0, 1, for_xgboost=False))


def worker_backend(device: str, n_threads: int | None) -> Backend:
    """Return the backend for a task that is running on a worker.

    A worker runs one trial at a time, so by default a trial uses all the worker's threads.
    """
    import distributed

    return choose_backend(device, None, 0, n_threads or distributed.get_worker().state.nthreads)


class Payload:
    """Host data that a worker unpacks once, and keeps unpacked until Dask lets go of it."""

    def __init__(self, unpack: Callable[[], Any]) -> None:
        self._unpack = unpack

    @cached_property
    def contents(self) -> Any:
        return self._unpack()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle only the packed form, as the contents may be on a GPU."""
        return Payload, (self._unpack,)


class ClusterExecutor(Executor):
    """An executor whose trials run on Dask workers. `join` must be called before it is used."""

    def join(self, settings: Settings, client: Any) -> None:
        """Make the client's workers the device that runs the trials."""
        reader = self.reader
        device = device_for(settings.model, settings.device, settings.explainer, reader)
        is_on_a_gpu = reader.device is not None
        n_cells = _CELLS_THAT_CALL_FOR_A_GPU if is_on_a_gpu else self.n_rows * reader.n_columns
        self._client = client
        self._workers = Workers.of(client, device, n_cells)
        self.device = self._workers
        self.n_workers = len(self._workers.addresses)

    def fused_fault(self) -> str | None:
        faults = self._client.run(_fused_fault_on_this_worker, self.device.name).values()
        return next((fault for fault in faults if fault), None)

    def _local_backend(self, settings: Settings) -> Backend:
        """Return the backend of wherever the table is, as both backends bin alike."""
        return choose_backend("auto", self.reader.data, 0, settings.n_jobs, for_xgboost=False)


def portable(setup: Setup) -> Setup:
    """Return the setup in host memory and without views, so that it can be sent to a worker."""
    return replace(setup, table=setup.table.compact()).on(CpuBackend(1))


def setup_on_worker(setup: Setup, device: str) -> Setup:
    """Return a portable setup on the device of the worker that runs this."""
    return setup.on(worker_backend(device, setup.settings.n_threads))


def trials_on_worker(setup: Setup, device: str) -> Trials:
    """Return the trials of a portable setup, on the device of the worker that runs this."""
    return setup_on_worker(setup, device).trials()
