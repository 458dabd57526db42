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
from gpusel._distributed.spread_rows.collective import training_together
from gpusel._distributed.spread_rows.partitions import Partitions
from gpusel._distributed.spread_rows.shards import Piece, Sharder, deal_out, extent, joined, thinned
from gpusel._distributed.spread_rows.tasks import gather, on_each
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    on_worker,
    portable,
    trials_on_worker,
)
from gpusel._findings import Rule, Screened
from gpusel._log import RunLog
from gpusel._models.libraries import library_of, task_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.training import fast_path_obstacle
from gpusel._readers.memory import MemoryReader
from gpusel._run.choices import Choices, RowLimits
from gpusel._run.data import FitData
from gpusel._run.executor import check_memory
from gpusel._run.runner import RunTrial
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import bin_table, cuts_of
from gpusel._table.cells import Cells
from gpusel._target import TASKS, target_kind
from gpusel._types import Ints

_MIN_SHARD_ROWS = 200
_SCREENED_ROWS, _SCREENED_CELLS = 2**20, 2**30


class SpreadRows(ClusterExecutor):
    """The caller holds a sample, which gives the cuts, the columns' structure and the cautions."""

    def __init__(self, settings: Settings, partitions: Partitions, n_columns: int) -> None:
        sample = partitions.sample(n_columns)
        self._forms, self._partitions = forms_of(MemoryReader(sample.X)), partitions
        source = AlignedReader(sample.X, self._forms)
        super().__init__(settings, FitData(source, sample.y, sample.weights))
        self.n_rows, self.sampled_rows = partitions.n_rows, sample.numbers
        self.join(settings, partitions.client)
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

    def table(self, choices: Choices, columns: Ints | None = None) -> BinnedTable:
        source = self.reader
        training = choices.training
        encoding = training.encoding
        if (n_rows := -(-self.n_rows // self.n_workers)) > MAX_ROWS:
            raise ValueError(f"Each worker would hold {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
        train_rows = self._for_a_shard(choices.row_limits).train
        check_memory(n_rows, self.n_columns, train_rows, choices, self.device)
        cuts = cuts_of(source, encoding, self.backend)
        sharder = Sharder(
            self._forms,
            encoding,
            cuts,
            self.target,
            partial(training.rescaled, like=self.target),
            self._partitions.mean_weight,
            self.device.name,
            self.n_workers,
        )
        workers = self._workers.addresses[: self.n_workers]
        self._shards = deal_out(self._client, self._partitions.parts, sharder, workers)
        extents = gather(self._client, on_each(self._client, extent, self._shards))
        lows, highs, weights = zip(*extents, strict=True)
        low, high, self._weights = np.min(lows, axis=0), np.max(highs, axis=0), list(weights)
        table = bin_table(source, encoding, self.backend, cuts=cuts)
        return replace(table, empty=low == MISSING_CODE, constant=low == high)

    def screen(self, setup: Setup) -> Screened:
        """On the first worker, with as many rows of all shards as one process would use."""
        most = min(_SCREENED_ROWS, _SCREENED_CELLS // self.n_columns)
        if len(self.target) >= min(most, self.n_rows):
            return setup.screen()
        pieces = on_each(self._client, thinned, self._shards, -(-self.n_rows // most))
        first, shared = next(iter(pieces)), _without_rows(setup)
        task = on_each(
            self._client, _screened, {first: [*pieces.values()]}, shared, self.device.name
        )
        return gather(self._client, task, pieces)[0]

    @contextmanager
    def running(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        shared = _without_rows(replace(setup, row_limits=self._for_a_shard(setup.row_limits)))
        payloads: dict[str, Any] = {}
        for rank, shard in enumerate(self._shards.items()):
            arguments = shared, rank, self.device.name
            payloads |= on_each(self._client, _shard_payload, dict([shard]), *arguments)
        try:
            with training_together(self._client, payloads, self._weights) as run:
                yield lambda plan: log.add(run(plan))
        finally:
            self._client.cancel(list(payloads.values()))

    def _for_a_shard(self, limits: RowLimits) -> RowLimits:
        return RowLimits(*(n_rows and max(2, -(-n_rows // self.n_workers)) for n_rows in limits))


def refuse_what_needs_whole_rows(settings: Settings, data: FitData) -> None:
    model = settings.model
    obstacle, task = (
        None,
        settings.task if settings.task != "auto" or model is None else task_of(model),
    )
    if model is not None:
        is_xgboost = library_of(model) is XGBOOST
        obstacle = fast_path_obstacle(model) if is_xgboost else "library, which is not XGBoost"
    refused = {
        "groups": data.groups is not None,
        "exposure": data.exposure is not None,
        "offset": data.offset is not None,
        f"the task {task}": task in TASKS and not target_kind(task).suits_spread_rows,
        "time_ordered=True": settings.time_ordered,
        "a splitter as cv": not (settings.cv is None or isinstance(settings.cv, Real)),
        "a function as importance": callable(settings.importance),
        f"the model's {obstacle}": obstacle,
    }
    if names := [name for name, given in refused.items() if given]:
        raise ValueError(
            f"With the rows spread over workers, {' and '.join(names)} cannot be honoured. If the "
            "table fits one worker, pass it computed, and the trials are spread instead."
        )


def _without_rows(setup: Setup) -> Setup:
    first = np.arange(1)
    return portable(
        replace(setup, table=setup.table.take(first), target=setup.target.subset(first))
    )


def _with_rows(setup: Setup, piece: Piece) -> Setup:
    target = replace(
        setup.target, values=piece.target, weights=piece.weights, source_rows=None, unfiltered=None
    )
    table = replace(setup.table, cells=Cells.of(setup.table.backend, piece.cells))
    return replace(setup, table=table, target=target)


def _screened(pieces: list[Piece | None], setup: Setup, device: str) -> Screened:
    return on_worker(_with_rows(setup, joined(pieces)), device).screen()


def _shard_payload(shard: Piece, setup: Setup, rank: int, device: str) -> Payload:
    own = replace(_with_rows(setup, shard), seeds=replace(setup.seeds, shard=rank))
    return Payload(partial(trials_on_worker, own, device))
