"""Each worker holds the whole table, and tests blocks of the targets of `select_each`."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cuda import CudaBackend
from gpusel._distributed.speculation import Speculation
from gpusel._distributed.workers import Payload, Workers, worker_backend
from gpusel._screens.pairs.outputs import Outputs
from gpusel._screens.pairs.rounds import Found, PairTests
from gpusel._words import counted

_BLOCKS_AHEAD_PER_WORKER = 2  # No worker then waits for the caller to read the next block.


@dataclass(frozen=True, eq=False)
class _Job:
    outputs: Outputs  # On the host.


class SpreadTargets:
    """Runs the tests of blocks of outputs on the workers of a `client`."""

    def __init__(self, client: Any, device: str, n_cells: int, n_jobs: int | None) -> None:
        self._client = client
        self._workers = Workers.of(client, device, n_cells)
        self._n_jobs = n_jobs
        self._n_ahead = _BLOCKS_AHEAD_PER_WORKER * len(self._workers.addresses)

    @property
    def place(self) -> str:
        """Where the tests run, in words."""
        return f"{counted(len(self._workers.addresses), 'Dask worker')} ({self._workers.name})"

    def outputs_per_block(self, tests: PairTests, n_targets: int) -> int:
        """Return a size of block that fits every worker, and that leaves work for each."""
        backend = CpuBackend if self._workers.name == "cpu" else CudaBackend
        fitting = tests.outputs_that_suit(backend.search_factor, self._workers.free_bytes())
        return max(min(fitting, math.ceil(n_targets / self._n_ahead)), 1)

    def test(self, tests: PairTests, blocks: Iterator[Any]) -> Iterator[tuple[Any, Found]]:
        """Yield each of the `blocks`, in turn, with the tests of its `outputs`."""
        unpack = partial(_on_worker, tests.portable(), self._workers.name, self._n_jobs)
        jobs = ((block, _job_of(block.outputs)) for block in blocks)
        with closing(Speculation(self._client, Payload(unpack), _run)) as speculation:
            coming = deque(islice(jobs, self._n_ahead))
            while coming:
                found = speculation.result(job for _, job in coming)
                yield coming.popleft()[0], found
                coming.extend(islice(jobs, 1))


def _job_of(outputs: Outputs) -> _Job:
    return _Job(outputs._replace(codes=to_host(outputs.codes)))


def _on_worker(tests: PairTests, device: str, n_threads: int | None) -> PairTests:
    backend = worker_backend(device, n_threads)
    with backend.activated():
        return tests.on(backend)


def _run(tests: PairTests, job: _Job) -> Found:
    return tests.test(job.outputs)
