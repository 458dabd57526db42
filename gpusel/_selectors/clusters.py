"""Fits on a Dask cluster: with the trials spread over the workers, or with the rows."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusel._backend.base import MAX_ROWS, MISSING_CODE, Backend
from gpusel._backend.choice import choose_backend
from gpusel._distributed.aligned import AlignedSource, forms_of
from gpusel._distributed.cluster import Parcel, Workers, connected, is_dask, worker_backend
from gpusel._distributed.collective import gather, on_each, training_together
from gpusel._distributed.lanes import Lanes
from gpusel._distributed.partitions import Partitions
from gpusel._distributed.shards import Dealer, Piece, deal_out, extent
from gpusel._engine import Trials, timed_trial
from gpusel._learners.choice import Training, device_for, fast_path_obstacle
from gpusel._learners.families import Family, family_of
from gpusel._plan import Outcome, Plan, Rule
from gpusel._selectors.fitting import Setup
from gpusel._selectors.memory import check_memory
from gpusel._selectors.venue import Venue, threads_of
from gpusel._table.rows import Rows
from gpusel._table.source import Source
from gpusel._table.table import Table, build_table, cuts_of
from gpusel._timings import Timings

if TYPE_CHECKING:
    from gpusel._selectors.base import Selector

_FEWEST_SHARD_ROWS = 200


@contextmanager
def open_venue(
    selector: "Selector", X: Any, y: Any, sample_weight: Any, groups: Any
) -> Iterator[Venue]:
    selector._check_shared()
    selector._check_method()
    with ExitStack() as stack:
        venue: Venue
        if is_dask(X):
            _refuse_what_needs_whole_rows(selector, groups)
            client = stack.enter_context(connected(selector.client))
            partitions = Partitions.of(client, X, y, sample_weight)
            venue = stack.enter_context(closing(SpreadRows(selector, partitions, X.shape[1])))
        elif selector.client is None:
            venue = Venue(selector, *selector._read(X, y, sample_weight, groups))
        else:
            read = selector._read(X, y, sample_weight, groups)
            venue = SpreadTrials(selector, *read, stack.enter_context(connected(selector.client)))
        with venue.backend.activated():
            yield venue


class _OnCluster(Venue):
    def __init__(
        self, selector: "Selector", source: Source, rows: Rows, client: Any, n_rows: int
    ) -> None:
        super().__init__(selector, source, rows)
        device = device_for(selector.model, selector.device, selector.explainer, source)
        n_cells = 2**62 if source.device is not None else n_rows * source.n_columns
        self.device = self._workers = Workers.of(client, device, n_cells)
        self._client, self.n_rows, self.n_workers = client, n_rows, len(self._workers.addresses)

    def fused_fault(self) -> str | None:
        return self._workers.fused_fault(self._client)

    def _local_backend(self, selector: "Selector") -> Backend:
        """Both backends bin alike, so the table is binned wherever it is."""
        return choose_backend("auto", self.source.data, 0, selector.n_jobs, for_xgboost=False)


class SpreadTrials(_OnCluster):
    def __init__(self, selector: "Selector", source: Source, rows: Rows, client: Any) -> None:
        super().__init__(selector, source, rows, client, len(rows))

    @contextmanager
    def runner(
        self, setup: Setup, rule: Rule, timings: Timings
    ) -> Iterator[Callable[[Plan], Outcome]]:
        parcel = Parcel(partial(_trials_on_worker, _portable(setup), self.device.name))
        with closing(Lanes(self._client, parcel, timed_trial)) as lanes:

            def run(_: Plan) -> Outcome:
                outcome, seconds = lanes.result(takewhile(bool, map(rule.next_plan, count())))
                timings.add(seconds)
                return outcome

            yield run

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        parcel = Parcel(partial(_on_worker, _portable(setup), self.device.name))
        with closing(Lanes(self._client, parcel, work)) as lanes:
            for repeat in range(count):
                yield lanes.result(range(repeat, count))


class SpreadRows(_OnCluster):
    """The caller holds a sample, which gives the cuts, the columns' levels and the cautions."""

    def __init__(self, selector: "Selector", partitions: Partitions, n_columns: int) -> None:
        sample = partitions.sample(n_columns)
        source, rows = selector._read(sample.X, sample.y, sample.weights, None)
        self._forms, self._partitions = forms_of(source), partitions
        aligned = AlignedSource(sample.X, self._forms)
        super().__init__(selector, aligned, rows, partitions.client, partitions.n_rows)
        self.device = self._workers = self._workers.one_for_each_gpu()
        most = max(1, self.n_rows // _FEWEST_SHARD_ROWS)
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

    def table(self, selector: "Selector", training: Training) -> Table:
        source, encoding, share = self.source, training.encoding, self._share
        if (n_rows := -(-self.n_rows // self.n_workers)) > MAX_ROWS:
            raise ValueError(f"Each worker would hold {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
        width = selector._least_width(source.n_columns)
        check_memory(
            (n_rows, source.n_columns), share(selector.train_rows), width, encoding, self.device
        )
        cuts = cuts_of(source, encoding, self.backend)
        dealer = Dealer(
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
        self._shards = deal_out(self._client, self._partitions.parts, dealer, workers)
        extents = gather(self._client, on_each(self._client, extent, self._shards))
        lows, highs, weights = zip(*extents, strict=True)
        low, high, self._weights = np.min(lows, axis=0), np.max(highs, axis=0), list(weights)
        table = build_table(source, training.rescaled(self.rows), encoding, self.backend, cuts)
        return replace(table, empty=low == MISSING_CODE, constant=low == high)

    @contextmanager
    def runner(
        self, setup: Setup, rule: Rule, timings: Timings
    ) -> Iterator[Callable[[Plan], Outcome]]:
        shared = _portable(replace(setup, table=setup.table.subset(np.arange(1))))
        shared.selector.train_rows = self._share(setup.selector.train_rows)
        shared.selector.explain_rows = self._share(setup.selector.explain_rows)
        parcels: dict[str, Any] = {}
        for rank, shard in enumerate(self._shards.items()):
            arguments = shared, rank, self.device.name
            parcels |= on_each(self._client, _shard_parcel, dict([shard]), *arguments)

        try:
            with training_together(self._client, parcels, self._weights) as run_together:

                def run(plan: Plan) -> Outcome:
                    outcome, seconds = run_together(plan)
                    timings.add(seconds)
                    return outcome

                yield run
        finally:
            self._client.cancel(list(parcels.values()))

    def _share(self, n_rows: Any) -> Any:
        return n_rows and max(2, -(-n_rows // self.n_workers))


def _refuse_what_needs_whole_rows(selector: "Selector", groups: Any) -> None:
    model = selector.model
    obstacle = None
    if model is not None:
        is_xgboost = family_of(model) is Family.XGBOOST
        obstacle = fast_path_obstacle(model) if is_xgboost else "library, which is not XGBoost"
    refused = {
        "groups": groups is not None,
        "time_ordered=True": selector.time_ordered,
        "a splitter as cv": not (selector.cv is None or isinstance(selector.cv, Real)),
        "a function as importance": callable(selector.importance),
        f"the model's {obstacle}": obstacle,
    }
    if names := [name for name, given in refused.items() if given]:
        raise ValueError(
            f"With the rows spread over workers, {' and '.join(names)} cannot be honoured. If the "
            "table fits one worker, pass it computed, and the trials are spread instead."
        )


def _portable(setup: Setup) -> Setup:
    selector = copy.copy(setup.selector)
    selector.client, selector.progress = None, False
    return replace(
        setup, selector=selector, table=setup.table.on(choose_backend("cpu", None, 0, 1))
    )


def _on_worker(setup: Setup, device: str) -> Setup:
    return replace(setup, table=setup.table.on(worker_backend(device, threads_of(setup.selector))))


def _trials_on_worker(setup: Setup, device: str) -> Trials:
    return _on_worker(setup, device).trials()


def _shard_parcel(shard: Piece, setup: Setup, rank: int, device: str) -> Parcel:
    rows = Rows(setup.table.rows.task, shard.target, setup.table.rows.classes, shard.weights, None)
    table = replace(setup.table, cells=shard.cells, rows=rows)
    own = replace(setup, table=table, seeds=replace(setup.seeds, shard=rank))
    return Parcel(partial(_trials_on_worker, own, device))
