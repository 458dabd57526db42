"""The executor that leaves the rows of a Dask table spread over the workers."""

import hashlib
import math
import time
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
from gpusel._distributed.spread_rows.screening import rows_on_workers
from gpusel._distributed.spread_rows.shards import (
    BinnedRows,
    Sharder,
    concatenated,
    deal_out,
    summarise,
    thinned,
)
from gpusel._distributed.spread_rows.tasks import gather, submit_to, submit_to_each
from gpusel._distributed.workers import (
    ClusterExecutor,
    Payload,
    portable,
    setup_on_worker,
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
from gpusel._target import TASKS, target_kind
from gpusel._types import Ints

# A small table uses fewer workers, so that each shard has about this many rows or more. The number
# is a judgement: a shard must be a fair sample of the table, and must not come out empty.
_MIN_SHARD_ROWS = 200

# Tests that need their rows in one process get as many as they would use in memory, within a budget
# of 1 GiB of codes.
_MAX_GATHERED_ROWS = 2**20
_MAX_GATHERED_CELLS = 2**30


class SpreadRows(ClusterExecutor):
    """Each worker holds a shard of the rows, and all run each trial together.

    The caller holds only a sample, which `reader` and `target` describe. It gives the cuts, the
    columns' structure and the warnings.
    """

    def __init__(self, settings: Settings, partitions: Partitions, n_columns: int) -> None:
        sample = partitions.sample(n_columns)
        self._partitions = partitions
        self._forms = forms_of(MemoryReader(sample.X))
        reader = AlignedReader(sample.X, self._forms)
        super().__init__(settings, FitData(reader, sample.y, sample.weights))
        self.n_rows = partitions.n_rows
        self.sampled_rows = sample.row_numbers

        self.join(settings, partitions.client)
        self._workers = self._workers.one_for_each_gpu()
        self.device = self._workers
        max_shards = max(1, self.n_rows // _MIN_SHARD_ROWS)
        self.n_workers = min(len(self._workers.addresses), max_shards)

        # `table` fills these: a future of each worker's shard, and the shards' total weights.
        self._shards: dict[str, Any] = {}
        self._shard_weights: list[float] = []

    def close(self) -> None:
        """Free the shards."""
        self._client.cancel(list(self._shards.values()))

    def fingerprint(self) -> dict[str, str]:
        """Return the sample's digests, with those of the values replaced by digests of all rows."""
        digests_of_all_rows = {
            name: hashlib.sha256(checksums.astype("<u8").tobytes()).hexdigest()
            for name, checksums in self._partitions.checksums().items()
        }
        return super().fingerprint() | digests_of_all_rows

    def table(self, choices: Choices, columns: Ints | None = None) -> BinnedTable:
        """Deal out the shards, and return the binned sample.

        Its marks of empty and constant columns are those of the whole table.
        """
        self._check_shards_fit(choices)
        encoding = choices.training.encoding
        cuts = cuts_of(self.reader, encoding, self.backend)
        sharder = Sharder(
            forms=self._forms,
            encoding=encoding,
            cuts=cuts,
            sample_target=self.target,
            rescale=partial(choices.training.rescaled, like=self.target),
            mean_weight=self._partitions.mean_weight,
            device=self.device.name,
            n_shards=self.n_workers,
        )
        workers = self._workers.addresses[: self.n_workers]
        self._shards = deal_out(self._client, self._partitions.parts, sharder, workers)

        summaries = gather(self._client, submit_to_each(self._client, summarise, self._shards))
        self._shard_weights = [summary.weight for summary in summaries]
        lowest = np.min([summary.lowest_codes for summary in summaries], axis=0)
        highest = np.max([summary.highest_codes for summary in summaries], axis=0)

        table = bin_table(self.reader, encoding, self.backend, cuts=cuts)
        # No code is higher than that of a missing value.
        return replace(table, empty=lowest == MISSING_CODE, constant=lowest == highest)

    def screen(self, setup: Setup) -> Screened:
        """Run the screens here, on sums that the workers make of their shards."""
        if len(self.target) == self.n_rows:
            return setup.screen()
        if not setup.choices.method.screens_add_up:
            return self._screen_on_one_worker(setup)
        with rows_on_workers(self._client, self._shards, self.n_rows, self.device.name) as rows:
            return setup.screen(rows)

    def _screen_on_one_worker(self, setup: Setup) -> Screened:
        """Run the screens on rows from all shards, unless the caller's sample has as many."""
        max_rows = min(_MAX_GATHERED_ROWS, _MAX_GATHERED_CELLS // self.n_columns)
        if len(self.target) >= max_rows:
            return setup.screen()

        step = math.ceil(self.n_rows / max_rows)
        pieces = submit_to_each(self._client, thinned, self._shards, step)
        worker = next(iter(pieces))
        screening = submit_to(
            self._client,
            worker,
            _screen_pieces,
            list(pieces.values()),
            _without_rows(setup),
            self.device.name,
            setup.search.deadline - time.perf_counter(),
        )
        (screened,) = gather(self._client, {worker: screening}, inputs=pieces)
        return screened

    @contextmanager
    def running(self, setup: Setup, rule: Rule, log: RunLog) -> Iterator[RunTrial]:
        """Give a function that runs a plan on all shards together."""
        row_limits = self._row_limits_of_a_shard(setup.row_limits)
        shared_setup = _without_rows(replace(setup, row_limits=row_limits))
        payloads = {
            worker: submit_to(
                self._client, worker, _shard_payload, shard, shared_setup, rank, self.device.name
            )
            for rank, (worker, shard) in enumerate(self._shards.items())
        }
        try:
            with training_together(self._client, payloads, self._shard_weights) as run_trial:
                yield lambda plan: log.add(run_trial(plan))
        finally:
            self._client.cancel(list(payloads.values()))

    def _check_shards_fit(self, choices: Choices) -> None:
        n_rows = math.ceil(self.n_rows / self.n_workers)
        if n_rows > MAX_ROWS:
            raise ValueError(f"Each worker would hold {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
        train_rows = self._row_limits_of_a_shard(choices.row_limits).train
        check_memory(n_rows, self.n_columns, train_rows, choices, self.device)

    def _row_limits_of_a_shard(self, limits: RowLimits) -> RowLimits:
        """Divide the limits, which count for all workers together, among the workers."""

        def share_of(limit: int | None) -> int | None:
            return None if limit is None else max(2, math.ceil(limit / self.n_workers))

        return RowLimits(train=share_of(limits.train), explain=share_of(limits.explain))


def refuse_what_needs_whole_rows(settings: Settings, data: FitData) -> None:
    """Raise ValueError for the arguments and settings that need all rows in one process."""
    task = settings.task
    model_obstacle = None
    if settings.model is not None:
        if task == "auto":
            task = task_of(settings.model) or task
        if library_of(settings.model) is XGBOOST:
            model_obstacle = fast_path_obstacle(settings.model)
        else:
            model_obstacle = "library, which is not XGBoost"

    is_refused = {
        "groups": data.groups is not None,
        "exposure": data.exposure is not None,
        "offset": data.offset is not None,
        "periods": data.periods is not None,
        f"the task {task}": task in TASKS and not target_kind(task).suits_spread_rows,
        "time_ordered=True": settings.time_ordered,
        "a splitter as cv": not (settings.cv is None or isinstance(settings.cv, Real)),
        "a function as importance": callable(settings.importance),
        f"the model's {model_obstacle}": bool(model_obstacle),
    }
    refused = [name for name in is_refused if is_refused[name]]
    if refused:
        raise ValueError(
            f"With the rows spread over workers, {' and '.join(refused)} cannot be honoured. If "
            "the table fits one worker, pass it computed, and the trials are spread instead."
        )


def _without_rows(setup: Setup) -> Setup:
    """Return the setup cut down to one row, for a worker that will put in rows of its own."""
    first_row = np.arange(1)
    table = setup.table.take(first_row)
    target = setup.target.subset(first_row)
    return portable(replace(setup, table=table, target=target))


# The functions below run on the workers.


def _with_rows(setup: Setup, rows: BinnedRows) -> Setup:
    target = rows.as_target(like=setup.target)
    table = setup.table.with_stored_codes(rows.codes)
    return replace(setup, table=table, target=target)


def _screen_pieces(
    pieces: list[BinnedRows | None], setup: Setup, device: str, seconds_left: float
) -> Screened:
    # The worker's clock need not agree with the caller's.
    search = setup.search._replace(deadline=time.perf_counter() + seconds_left, progress=False)
    setup = replace(setup, search=search)
    return setup_on_worker(_with_rows(setup, concatenated(pieces)), device).screen()


def _shard_payload(shard: BinnedRows, setup: Setup, rank: int, device: str) -> Payload:
    """Return a payload of the trials on one shard. Its rank gives each shard its own seeds."""
    shard_setup = replace(_with_rows(setup, shard), seeds=replace(setup.seeds, shard=rank))
    return Payload(partial(trials_on_worker, shard_setup, device))
