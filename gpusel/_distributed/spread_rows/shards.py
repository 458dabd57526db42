"""Deals a Dask table's rows out at random, as byte codes, into one shard for each worker.

Each shard is then a fair sample of the table, however that was sorted, so a shuffle inside a shard
makes a true shadow and no trial has to move a row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.base import Cuts
from gpusel._backend.containers import to_host
from gpusel._distributed.spread_rows.aligned import AlignedReader, ColumnForm
from gpusel._distributed.spread_rows.partitions import Part
from gpusel._distributed.workers import worker_backend
from gpusel._table.binning import Encoding, bin_table
from gpusel._target.per_row import as_quantities
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints


class Piece(NamedTuple):
    cells: Ints  # columns x rows, on the host
    target: Array
    weights: Floats | None


@dataclass(frozen=True)
class Sharder:
    """What all partitions must agree on."""

    forms: list[ColumnForm] | None
    encoding: Encoding
    cuts: Cuts
    sample: Target
    rescale: Callable[[Target], Target]
    mean_weight: float
    device: str
    n_shards: int

    def deal(self, part: Part) -> list[Piece | None]:
        if not len(part.numbers):
            return [None] * self.n_shards
        backend, rows = worker_backend(self.device, 1), self._rows(part)
        with backend.activated():
            source = AlignedReader(part.X, self.forms)
            table = bin_table(source, self.encoding, backend, cuts=self.cuts)
            cells = to_host(table.cells.array())
        shards = part.draws % self.n_shards
        return [
            Piece(
                cells.take(places, axis=1),
                rows.values[places],
                None if rows.weights is None else rows.weights[places],
            )
            for places in (np.flatnonzero(shards == shard) for shard in range(self.n_shards))
        ]

    def _rows(self, part: Part) -> Target:
        columns = [column for _, column in part.y.items()]
        if self.sample.classes:
            pairs = zip(self.sample.classes, columns, strict=True)
            target = np.column_stack(
                [pd.Index(known).get_indexer(column.astype(object)) for known, column in pairs]
            ).astype(np.int32)
            if (target < 0).any():
                raise ValueError("y gives other rows each time it is computed: persist it.")
        else:
            target = np.column_stack(list(map(as_quantities, columns)))
        weights = None if part.weights is None else part.weights / self.mean_weight
        return self.rescale(replace(self.sample, values=target, weights=weights))


def joined(pieces: list[Piece | None]) -> Piece:
    cells, target, weights = zip(*filter(None, pieces), strict=True)
    return Piece(
        np.concatenate(cells, axis=1),
        np.concatenate(target),
        None if weights[0] is None else np.concatenate(weights),
    )


def thinned(shard: Piece, step: int) -> Piece:
    weights = None if shard.weights is None else shard.weights[::step]
    return Piece(shard.cells[:, ::step], shard.target[::step], weights)


def extent(shard: Piece) -> tuple[Ints, Ints, float]:
    """Each column's lowest and highest code, and the weight of all rows."""
    weight = len(shard.target) if shard.weights is None else shard.weights.sum()
    return shard.cells.min(axis=1), shard.cells.max(axis=1), float(weight)


def deal_out(client: Any, parts: list[Any], sharder: Sharder, workers: list[str]) -> dict[str, Any]:
    """A future of each worker's shard."""
    from dask import delayed

    shared = delayed(sharder, traverse=False)
    dealt = [delayed(Sharder.deal, nout=len(workers))(shared, part) for part in parts]
    pieces = client.compute([piece for hand in dealt for piece in hand])
    return {
        worker: client.submit(joined, pieces[rank :: len(workers)], workers=[worker], pure=False)
        for rank, worker in enumerate(workers)
    }
