"""What a cluster's workers have, and what both ways of using them share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpusel._backend.base import Backend
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.devices import choose_backend
from gpusel._distributed.client import live_workers
from gpusel._models.shap_sums import fused_fault
from gpusel._models.training import device_for
from gpusel._run.executor import Executor
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._trial.trials import Trials
from gpusel._warnings import warn
from gpusel._words import counted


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

    def one_for_each_gpu(self) -> "Workers":
        """NCCL refuses two members of a group on one GPU."""
        chosen = {self.by_address[at].gpu or at: at for at in reversed(self.addresses)}.values()
        if len(chosen) < len(self.by_address):
            warn(
                f"The {len(self.by_address)} workers share {counted(len(chosen), 'GPU')}, so only "
                f"{len(chosen)} of them will train. dask-cuda's LocalCUDACluster gives each GPU "
                "a worker."
            )
        return Workers(self.name, {at: self.by_address[at] for at in chosen})

    @classmethod
    def of(cls, client: Any, device: str, n_cells: int) -> "Workers":
        if ":" in device:
            raise ValueError(
                f'device="{device}" cannot be honoured with client: each worker uses its own GPU. '
                'Pass device="cuda".'
            )
        limits = {at: worker["memory_limit"] for at, worker in live_workers(client).items()}
        found = client.run(_facts, device, n_cells, limits)
        found = {at: _Worker(*facts) for at, facts in found.items()}
        names = {worker.device for worker in found.values()}
        if len(names) > 1:
            raise ValueError('Only some of the workers have a GPU: pass device="cpu".')
        return cls(names.pop(), found)


def _facts(device: str, n_cells: int, limits: dict[str, int], dask_worker: Any) -> _Worker:
    backend = choose_backend(device, None, n_cells, 1)
    with backend.activated():
        free = backend.free_bytes()
    if backend.name == "cpu":
        free = min(free, limits.get(dask_worker.address) or free)
    return _Worker(backend.name.partition(":")[0], backend.identity(), free)


def _fused_fault_here(device: str) -> str | None:
    return fused_fault(choose_backend(device, None, 0, 1, for_xgboost=False))


def worker_backend(device: str, n_jobs: int | None) -> Backend:
    """Inside a task. A worker runs one trial at a time, so a trial may use all its threads."""
    import distributed

    return choose_backend(device, None, 0, n_jobs or distributed.get_worker().state.nthreads)


class Payload:
    """Host data that a worker unpacks once, and keeps unpacked until Dask lets go of it."""

    def __init__(self, unpack: Callable[[], Any]) -> None:
        self._unpack = unpack

    @cached_property
    def contents(self) -> Any:
        return self._unpack()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Payload, (self._unpack,)


class ClusterExecutor(Executor):
    def join(self, settings: Settings, client: Any) -> None:
        source = self.reader
        device = device_for(settings.model, settings.device, settings.explainer, source)
        n_cells = 2**62 if source.device is not None else self.n_rows * source.n_columns
        self.device = self._workers = Workers.of(client, device, n_cells)
        self._client, self.n_workers = client, len(self._workers.addresses)

    def fused_fault(self) -> str | None:
        faults = self._client.run(_fused_fault_here, self.device.name).values()
        return next(filter(None, faults), None)

    def _local_backend(self, settings: Settings) -> Backend:
        """Both backends bin alike, so the table is binned wherever it is."""
        return choose_backend("auto", self.reader.data, 0, settings.n_jobs, for_xgboost=False)


def portable(setup: Setup) -> Setup:
    return replace(setup, table=setup.table.compact()).on(CpuBackend(1))


def on_worker(setup: Setup, device: str) -> Setup:
    return setup.on(worker_backend(device, setup.settings.n_threads))


def trials_on_worker(setup: Setup, device: str) -> Trials:
    return on_worker(setup, device).trials()
