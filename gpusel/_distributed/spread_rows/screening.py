"""Lets the screens add up sums over the shards. Only sums travel, and never codes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._distributed.spread_rows.shards import BinnedRows
from gpusel._distributed.spread_rows.tasks import gather, submit_to_each
from gpusel._distributed.workers import Payload, worker_backend
from gpusel._screens.rows import RowBlock, Rows, total
from gpusel._screens.scores import ScoredTable, Scoring
from gpusel._screens.state import Elsewhere
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Form:
    """What the caller's sample has settled for all shards. The table and target have one row."""

    table: BinnedTable
    target: Target
    scoring: Scoring | None
    step: int  # One row in so many is wanted.
    device: str

    def rows_of(self, shard: BinnedRows) -> tuple[BinnedTable, Rows]:
        """Run on a worker: return a shard as a table on its device, and the wanted rows of it."""
        backend = worker_backend(self.device, None)
        with backend.activated():
            table = self.table.with_stored_codes(shard.codes).on(backend)
            # Each task brings new copies of its functions, so their values need a plain dict.
            scored = ScoredTable(table, shard.as_target(like=self.target), self.scoring, dict)
            return table, scored.block_of(slice(None, None, self.step)) if self.step > 1 else scored


@dataclass(frozen=True)
class _RowsOnWorkers:
    """`Rows` of which each worker holds a part, as a future of a `Payload`."""

    client: Any
    payloads: dict[str, Any]
    n_rows: int

    def add_up(self, function: Callable[[RowBlock], _Result]) -> _Result:
        # The function may hold large tables of values, which the scheduler's graph should not.
        (sent,) = self.client.scatter([function], list(self.payloads), broadcast=True, hash=False)
        tasks = submit_to_each(self.client, _add_up_shard, self.payloads, sent)
        return total(gather(self.client, tasks))


@contextmanager
def rows_on_workers(
    client: Any, shards: dict[str, Any], n_rows: int, device: str
) -> Iterator[Elsewhere]:
    """Give the screens their way to the `shards`, and free what the workers hold for it after."""
    held: list[Any] = []

    def elsewhere(sample: ScoredTable, max_rows: int | None) -> Rows:
        first_row = np.arange(1)
        form = _Form(
            table=sample.table.take(first_row).compact().on(CpuBackend(1)),
            target=replace(sample.target.subset(first_row), with_all_rows=None),
            scoring=sample.scoring,
            step=math.ceil(n_rows / (max_rows or n_rows)),
            device=device,
        )
        payloads = submit_to_each(client, _payload, shards, form)
        held.extend(payloads.values())
        return _RowsOnWorkers(client, payloads, math.ceil(n_rows / form.step))

    try:
        yield elsewhere
    finally:
        client.cancel(held)


# The functions below run on the workers.


def _payload(shard: BinnedRows, form: _Form) -> Payload:
    return Payload(partial(form.rows_of, shard))


def _add_up_shard(payload: Payload, function: Callable[[RowBlock], Any]) -> Any:
    table, rows = payload.contents
    with table.backend.activated():
        result = rows.add_up(function)
        return tuple(map(to_host, result)) if isinstance(result, tuple) else to_host(result)
