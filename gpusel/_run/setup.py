"""All that trials are made from, in a form that can travel to a worker."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpusel._backend.base import Backend
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.host import despite_a_fork, thread_pool
from gpusel._methods.base import Inputs
from gpusel._models.importance import Importance
from gpusel._models.libraries import stops_early
from gpusel._models.training import HISTOGRAM_ROWS, Training
from gpusel._plan import AfterScreens, Screened, Seeds
from gpusel._probes.design import DesignWriter
from gpusel._probes.structure import Structure, measure_structure
from gpusel._run.settings import Settings
from gpusel._screens.nuisance import only_nuisance
from gpusel._table.binned import BinnedTable
from gpusel._table.units import Units
from gpusel._trial.rows import HELD_OUT_SHARE, RowSampler, Splitter
from gpusel._trial.trials import Trials
from gpusel._types import Mask

_MAX_CELLS = 2**23  # past this, XGBoost fills the cores by itself


@dataclass(frozen=True)
class Setup:
    spec: Settings  # with each "auto" replaced by what it came to
    training: Training
    seeds: Seeds
    table: BinnedTable
    structure: Structure
    units: Units
    set_aside: Mask  # columns that drive only a nuisance, such as the censoring
    screened: AfterScreens | None = None

    @classmethod
    def of(cls, spec: Settings, training: Training, seeds: Seeds, table: BinnedTable) -> "Setup":
        bins, screens = training.encoding.bins, bool(spec.screens)
        structure = measure_structure(table, spec.time_ordered, bins, screens)
        earlier, reasons = spec.earlier, spec.earlier_reasons
        set_aside = only_nuisance(table, seeds) if reasons is None else reasons == "nuisance"
        candidates = earlier.passed if earlier else ~set_aside
        units = Units.of(table, spec.keep, spec.blocks, spec.given_columns, candidates)
        return cls(spec, training, seeds, table, structure, units, set_aside)

    def on(self, backend: Backend) -> "Setup":
        """For another process, which shows no progress and keeps no checkpoint."""
        spec = replace(
            self.spec,
            settings={"train_rows": self.spec.settings.get("train_rows")},
            progress=False,
            checkpoint=None,
        )
        return replace(self, spec=spec, table=self.table.on(backend))

    def screen(self) -> Screened:
        return self.spec.method.screen(self.inputs())

    def inputs(self) -> Inputs:
        parts = self.table, self.structure, self.units, self.seeds
        more = self.screened, self.spec.shortlist, self.spec.time_ordered, self.map_trials
        relevant = self.spec.earlier.relevant if self.spec.earlier else None
        return Inputs(*parts, lambda: self.splitter().n_splits, *more, relevant)

    def suits_threads(self) -> bool:
        """Only with gpusel's own learner: a user's own code need not be safe in threads."""
        table, n_columns = (
            self.table,
            self.spec.method.n_columns_in_trials(self.units, self.screened),
        )
        n_rows = max(min(len(table.rows), self.spec.row_limits[0] or np.inf), HISTOGRAM_ROWS)
        has_cores = table.backend.name == "cpu" and table.backend.n_threads > 1
        is_own = self.training.is_own and not callable(self.spec.importance)
        return n_rows * n_columns <= _MAX_CELLS and has_cores and is_own

    def threads(self) -> tuple[int, Callable[[], Trials]]:
        """How many run side by side, and what gives each of them trials of its own."""
        n_cores, own = self.table.backend.n_threads, threading.local()
        n_threads = min(n_cores, self.spec.method.trials_side_by_side)

        def own_trials() -> Trials:
            if not hasattr(own, "trials"):
                own.trials = self.on(CpuBackend(n_cores // n_threads)).trials()
            return own.trials

        return n_threads, own_trials

    def within_n_jobs(self) -> Any:
        """A context for matrix products. Without `n_jobs`, the process's own limit stands."""
        return threadpool_limits(self.spec.n_jobs and self.table.backend.n_threads, "blas")

    def map_trials(self, work: Callable[[Any, Any], Any], items: Iterable[Any]) -> list[Any]:
        if not self.suits_threads():
            trials = self.trials()
            with self.within_n_jobs():
                return [despite_a_fork(work, trials, item) for item in items]
        n_threads, own_trials = self.threads()
        with thread_pool(n_threads) as pool:
            return list(pool.map(lambda item: work(own_trials(), item), items))

    def splitter(self) -> Splitter:
        spec, table, cv = self.spec, self.table, self.spec.cv
        if cv is None and (stops_early(self.training.model) or spec.method.explains_held_out_rows):
            cv = HELD_OUT_SHARE
        stratify = spec.method.stratify
        return Splitter(table.rows, cv, stratify, spec.time_ordered, self.seeds, table.backend)

    def trials(self) -> Trials:
        spec, method, table, seeds = self.spec, self.spec.method, self.table, self.seeds
        leaders, bins = (
            self.units.leaders(self.structure.flexibilities),
            self.training.encoding.bins,
        )
        return method.trials(
            table,
            self.training.learner(table, spec.n_jobs),
            Importance(spec.importance, spec.explainer, method.takes_row_max),
            self.splitter(),
            RowSampler(table.rows, table.backend),
            DesignWriter(table, self.structure, leaders, method.shadows, bins, seeds),
            seeds,
            *spec.row_limits,
            self.training,
            self.units.kept,
        )
