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
from gpusel._distributed.spread_rows.tasks import submit_to
from gpusel._distributed.workers import worker_backend
from gpusel._table.binning import Encoding, bin_table
from gpusel._target.per_row import as_quantities
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints


class BinnedRows(NamedTuple):
    """Some rows of the table, on the host: a shard, or a piece of one."""

    codes: Ints  # Columns x rows, as a table stores them.
    target_values: Array  # Rows x outputs, as in `Target.values`.
    weights: Floats | None

    def as_target(self, like: Target) -> Target:
        """Return these rows' target, of the same kind and with the same classes as `like`."""
        return replace(
            like,
            values=self.target_values,
            weights=self.weights,
            source_rows=None,
            with_all_rows=None,
        )


class ShardSummary(NamedTuple):
    """Each column's lowest and highest code in a shard, and the total weight of its rows."""

    lowest_codes: Ints
    highest_codes: Ints
    weight: float


@dataclass(frozen=True, kw_only=True)
class Sharder:
    """Bins partitions and divides their rows. It holds all that the partitions must agree on.

    Attributes
    ----------
    forms, encoding, cuts
        How the columns are read and binned.
    sample_target : Target
        The target of the caller's sample, which has every class.
    rescale : callable
        Puts a target on the scale that the learner wants.
    mean_weight : float
        The mean of the positive weights in the whole table.
    device : str
        The workers' kind of device.
    n_shards : int
        The number of workers that train.
    """

    forms: list[ColumnForm] | None
    encoding: Encoding
    cuts: Cuts
    sample_target: Target
    rescale: Callable[[Target], Target]
    mean_weight: float
    device: str
    n_shards: int

    def deal(self, part: Part) -> list[BinnedRows | None]:
        """Return a partition's piece of each shard. A partition without rows gives Nones."""
        if not len(part.row_numbers):
            return [None] * self.n_shards
        backend = worker_backend(self.device, n_threads=1)
        target = self._target_of(part)
        with backend.activated():
            reader = AlignedReader(part.X, self.forms)
            table = bin_table(reader, self.encoding, backend, cuts=self.cuts)
            codes = to_host(table.stored_codes())

        shard_of_row = part.row_hashes % self.n_shards
        pieces: list[BinnedRows | None] = []
        for shard in range(self.n_shards):
            rows = np.flatnonzero(shard_of_row == shard)
            weights = None if target.weights is None else target.weights[rows]
            pieces.append(BinnedRows(codes.take(rows, axis=1), target.values[rows], weights))
        return pieces

    def _target_of(self, part: Part) -> Target:
        """Return a partition's target, with the sample's class numbers and scale."""
        columns = [column for _, column in part.y.items()]
        if self.sample_target.classes:
            class_numbers = [
                pd.Index(classes).get_indexer(column.astype(object))
                for classes, column in zip(self.sample_target.classes, columns, strict=True)
            ]
            values = np.column_stack(class_numbers).astype(np.int32)
            if (values < 0).any():  # The sample had every class when it was drawn.
                raise ValueError("y gives other rows each time it is computed: persist it.")
        else:
            values = np.column_stack([as_quantities(column) for column in columns])
        weights = None if part.weights is None else part.weights / self.mean_weight
        return self.rescale(replace(self.sample_target, values=values, weights=weights))


def deal_out(client: Any, parts: list[Any], sharder: Sharder, workers: list[str]) -> dict[str, Any]:
    """Start to deal out delayed `Part`s, and return a future of each worker's shard."""
    from dask import delayed

    n_shards = len(workers)
    delayed_sharder = delayed(sharder, traverse=False)
    deal = delayed(Sharder.deal, nout=n_shards)
    # The pieces come partition by partition, so those of one shard are `n_shards` apart.
    pieces = client.compute([piece for part in parts for piece in deal(delayed_sharder, part)])
    return {
        worker: submit_to(client, worker, concatenated, pieces[shard::n_shards])
        for shard, worker in enumerate(workers)
    }


def concatenated(pieces: list[BinnedRows | None]) -> BinnedRows:
    """Return the rows of all pieces that are not None, in their order."""
    present = [piece for piece in pieces if piece is not None]
    codes, target_values, weights = zip(*present, strict=True)
    return BinnedRows(
        np.concatenate(codes, axis=1),
        np.concatenate(target_values),
        None if weights[0] is None else np.concatenate(weights),
    )


def thinned(shard: BinnedRows, step: int) -> BinnedRows:
    """Return one row in every `step`."""
    weights = None if shard.weights is None else shard.weights[::step]
    return BinnedRows(shard.codes[:, ::step], shard.target_values[::step], weights)


def summarise(shard: BinnedRows) -> ShardSummary:
    weight = len(shard.target_values) if shard.weights is None else shard.weights.sum()
    return ShardSummary(shard.codes.min(axis=1), shard.codes.max(axis=1), float(weight))
