"""The executor that leaves the rows of a Dask table spread."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from gpusel._backend.base import MAX_ROWS, MISSING_CODE
from gpusel._distributed.spread_rows.aligned import AlignedReader, forms_of
from gpusel._distributed.spread_rows.collective import gather, on_each, training_together
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_rows.shards import Piece, Sharder, deal_out, extent, joined, thinned
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    on_worker,
    portable,
    trials_on_worker,
)
from gpusel._log import RunLog
from gpusel._models.libraries import library_of, task_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.training import Training, fast_path_obstacle
from gpusel._plan import Rule, Screened
from gpusel._readers.memory import MemoryReader
from gpusel._run.executor import RunTrial, check_memory
from gpusel._run.settings import FitData, Settings
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable, build_table
from gpusel._table.binning import cuts_of
from gpusel._target import TASKS, target_kind
from gpusel._types import Ints

_MIN_SHARD_ROWS = 200
_SCREENED_ROWS, _SCREENED_CELLS = 2**20, 2**30


class SpreadRows(ClusterExecutor):
    """The caller holds a sample, which gives the cuts, the columns' structure and the cautions."""

    def __init__(self, spec: Settings, partitions: Partitions, n_columns: int) -> None:
        sample = partitions.sample(n_columns)
        self._forms, self._partitions = forms_of(MemoryReader(sample.X)), partitions
        source = AlignedReader(sample.X, self._forms)
        super().__init__(spec, FitData(source, sample.y, sample.weights))
        self.n_rows, self.sampled_rows = partitions.n_rows, sample.numbers
        self.join(spec, partitions.client)
        self.device = self._workers = self._workers.one_for_each_gpu()
        most = max(1, self.n_rows // _MIN_SHARD_ROWS)
        self.n_workers = min(len(self._workers.addresses), most)
        self._shards: dict[str, Any] = {}
        self._weights: list[float] = []

    def close(self) -> None:
        self._client.cancel(list(self._shards.values()))

    def fingerprint(self) -> dict[str, str]:
        sums = self._partitions.checksums()
        return super().fingerprint() | {
            name: hashlib.sha256(values.astype("<u8").tobytes()).hexdigest()
            for name, values in sums.items()
        }

    def table(self, spec: Settings, training: Training, columns: Ints | None = None) -> BinnedTable:
        source, encoding = self.source, training.encoding
        if (n_rows := -(-self.n_rows // self.n_workers)) > MAX_ROWS:
            raise ValueError(f"Each worker would hold {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
        check_memory((n_rows, source.n_columns), self._for_a_shard(spec), encoding, self.device)
        cuts = cuts_of(source, encoding, self.backend)
        sharder = Sharder(
            self._forms,
            encoding,
            cuts,
            self.rows,
            partial(training.rescaled, like=self.rows),
            self._partitions.mean_weight,
            self.device.name,
            self.n_workers,
        )
        workers = self._workers.addresses[: self.n_workers]
        self._shards = deal_out(self._client, self._partitions.parts, sharder, workers)
        extents = gather(self._client, on_each(self._client, extent, self._shards))
        lows, highs, weights = zip(*extents, strict=True)
        low, high, self._weights = np.min(lows, axis=0), np.max(highs, axis=0), list(weights)
        table = build_table(source, training.rescaled(self.rows), encoding, self.backend, cuts)
        return replace(table, empty=low == MISSING_CODE, constant=low == high)

    def screen(self, setup: Setup) -> Screened:
        """On the first worker, with as many rows of all shards as one process would use."""
        most = min(_SCREENED_ROWS, _SCREENED_CELLS // self.source.n_columns)
        if len(self.rows) >= min(most, self.n_rows):
            return setup.screen()
        pieces = on_each(self._client, thinned, self._shards, -(-self.n_rows // most))
        first, shared = next(iter(pieces)), _without_rows(setup)
        task = on_each(
            self._client, _screened, {first: [*pieces.values()]}, shared, self.device.name
        )
        return gather(self._client, task, pieces)[0]

    @contextmanager
    def runner(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        shared = _without_rows(replace(setup, spec=self._for_a_shard(setup.spec)))
        payloads: dict[str, Any] = {}
        for rank, shard in enumerate(self._shards.items()):
            arguments = shared, rank, self.device.name
            payloads |= on_each(self._client, _shard_payload, dict([shard]), *arguments)
        try:
            with training_together(self._client, payloads, self._weights) as run:
                yield lambda plan: log.add(run(plan))
        finally:
            self._client.cancel(list(payloads.values()))

    def _for_a_shard(self, spec: Settings) -> Settings:
        both = spec.row_limits
        train, explain = (n_rows and max(2, -(-n_rows // self.n_workers)) for n_rows in both)
        return replace(spec, train_rows=train, explain_rows=explain)


def refuse_what_needs_whole_rows(spec: Settings, data: FitData) -> None:
    model = spec.model
    obstacle, task = None, spec.task if spec.task != "auto" or model is None else task_of(model)
    if model is not None:
        is_xgboost = library_of(model) is XGBOOST
        obstacle = fast_path_obstacle(model) if is_xgboost else "library, which is not XGBoost"
    refused = {
        "groups": data.groups is not None,
        "exposure": data.exposure is not None,
        "offset": data.offset is not None,
        f"the task {task}": task in TASKS and not target_kind(task).suits_spread_rows,
        "time_ordered=True": spec.time_ordered,
        "a splitter as cv": not (spec.cv is None or isinstance(spec.cv, Real)),
        "a function as importance": callable(spec.importance),
        f"the model's {obstacle}": obstacle,
    }
    if names := [name for name, given in refused.items() if given]:
        raise ValueError(
            f"With the rows spread over workers, {' and '.join(names)} cannot be honoured. If the "
            "table fits one worker, pass it computed, and the trials are spread instead."
        )


def _without_rows(setup: Setup) -> Setup:
    return portable(replace(setup, table=setup.table.subset(np.arange(1))))


def _with_rows(setup: Setup, piece: Piece) -> Setup:
    rows = replace(setup.table.rows, values=piece.target, weights=piece.weights)
    rows = replace(rows, source_rows=None, unfiltered=None)
    return replace(setup, table=replace(setup.table, cells=piece.cells, rows=rows))


def _screened(pieces: list[Piece | None], setup: Setup, device: str) -> Screened:
    return on_worker(_with_rows(setup, joined(pieces)), device).screen()


def _shard_payload(shard: Piece, setup: Setup, rank: int, device: str) -> Payload:
    own = replace(_with_rows(setup, shard), seeds=replace(setup.seeds, shard=rank))
    return Payload(partial(trials_on_worker, own, device))
