"""All that tests and trials are made from, in a form that can travel to a worker."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpusel._backend.base import Backend
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.host import blas_threads, run_fork_safe, thread_pool
from gpusel._findings import AfterScreens, Screened
from gpusel._measures.profile import Profile, profile_of
from gpusel._methods.base import Inputs
from gpusel._methods.partners import Partners
from gpusel._models.importance import Importance
from gpusel._models.libraries import stops_early
from gpusel._models.own_learner import HISTOGRAM_ROWS
from gpusel._plan import Seeds
from gpusel._probes.design import DesignWriter
from gpusel._probes.structure import Structure, groups_by_shuffle, measure_structure
from gpusel._run.choices import Choices, RowLimits
from gpusel._run.over_time import worn_out
from gpusel._run.settings import Settings
from gpusel._screens.interactions.search import SearchOptions
from gpusel._screens.nuisance import only_nuisance
from gpusel._screens.state import Elsewhere
from gpusel._table.binned import BinnedTable
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.samples import RowSampler
from gpusel._trial.splits import HELD_OUT_SHARE, Splitter
from gpusel._trial.trials import Trials
from gpusel._types import Ints, Mask

# Trials of up to so many cells run side by side. Past this, XGBoost fills the cores by itself.
# It changes no result.
_MAX_CELLS_SIDE_BY_SIDE = 2**23


class Candidates(NamedTuple):
    """What a screening selector that ran first leaves to a minimal set, for each column."""

    passed: Mask
    relevant: Mask  # Those of the passed columns that it did not reject.
    reasons: NDArray[np.str_] | None = None  # Its `reason` column, if it was one of gpusel's.
    may_widen: bool = False  # The user did not choose it, so it may be overruled.
    seed: int | None = None  # Its seed, if the minimal set is to share that.
    partners: Partners = Partners()  # The sets that it listed as acting together.


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A table and its target, with all that was settled or measured before the tests."""

    settings: Settings
    choices: Choices
    table: BinnedTable
    target: Target
    seeds: Seeds
    structure: Structure
    units: Units
    only_nuisance: Mask  # Columns that drive only a nuisance, such as the censoring.
    candidates: Candidates | None
    row_limits: RowLimits  # Lower than those of the choices after some screens, or on a shard.
    search: SearchOptions
    screened: AfterScreens | None = None
    profile: Profile | None = None  # Only over periods is it needed before the tests.

    @classmethod
    def of(
        cls,
        settings: Settings,
        choices: Choices,
        table: BinnedTable,
        target: Target,
        seeds: Seeds,
        candidates: Candidates | None = None,
    ) -> Self:
        """Measure how the rows depend on one another, and settle which units are tested."""
        bins = choices.training.encoding.bins
        structure = measure_structure(table, target, settings.time_ordered, bins, choices.screens)
        if candidates is None or candidates.reasons is None:
            is_nuisance = only_nuisance(table, target, seeds)
        else:
            is_nuisance = candidates.reasons == "nuisance"
        tested = ~is_nuisance if candidates is None else candidates.passed
        return cls(
            settings=settings,
            choices=choices,
            table=table,
            target=target,
            seeds=seeds,
            structure=structure,
            units=Units.of(table, settings.keep, settings.blocks, settings.given_columns, tested),
            only_nuisance=is_nuisance,
            candidates=candidates,
            row_limits=choices.row_limits,
            search=SearchOptions(settings.max_order),
        )

    def on_rows(self, rows: Ints, seeds: Seeds) -> Self:
        """Return the setup of a repeat on some of the rows, under the same cuts and choices."""
        table = self.table.take(rows)
        setup = self.of(self.settings, self.choices, table, self.target.subset(rows), seeds)
        return setup if self.profile is None else setup.with_profile(setup.measure())

    @property
    def has_periods(self) -> bool:
        """Whether the caller named periods, or stretches of rows stand in for them."""
        return self.target.periods is not None or self.settings.time_ordered

    def measure(self) -> Profile:
        """Return what each column tells by itself, overall and in any periods."""
        return profile_of(self.table, self.target, self.structure, self.seeds)

    def with_profile(self, profile: Profile) -> Self:
        """Return the setup with what `measure` gives, and without units that this rules out."""
        return replace(self, profile=profile).testing(self.units.in_a_unit)

    def testing(self, candidates: Mask) -> Self:
        """Return the setup with units of these columns, as far as its method may choose them."""
        if self.choices.drops_worn_out:
            candidates = candidates & ~self.is_worn_out
        settings = self.settings
        units = Units.of(
            self.table, settings.keep, settings.blocks, settings.given_columns, candidates
        )
        return replace(self, units=units)

    @property
    def is_worn_out(self) -> Mask:
        """The columns that have faded or reversed."""
        if self.profile is None or self.profile.by_period is None:
            return np.zeros(self.table.n_columns, bool)
        return worn_out(self.profile.by_period.over_time, self.profile.gini, self.units.blocks)

    def on(self, backend: Backend) -> Self:
        """Return this setup with its table on another backend."""
        return replace(self, table=self.table.on(backend))

    def screen(self, elsewhere: Elsewhere | None = None) -> Screened:
        """Run the method's screens here. They may ask for sums over rows `elsewhere`."""
        return self.choices.method.screen(self.inputs(), elsewhere)

    def inputs(self) -> Inputs:
        """Return what the method's screens and rule are made from."""
        partners = Partners()
        if self.candidates is not None and self.choices.keeps_partners:
            partners = self.candidates.partners
        return Inputs(
            table=self.table,
            target=self.target,
            structure=self.structure,
            units=self.units,
            seeds=self.seeds,
            n_splits=lambda: self.splitter().n_splits,
            screened=self.screened,
            shortlist=self.choices.shortlist,
            time_ordered=self.settings.time_ordered,
            has_users_model=not self.choices.training.is_own,
            map_trials=self.map_trials,
            search=self.search,
            relevant=None if self.candidates is None else self.candidates.relevant,
            partners=partners,
            has_worn_out_columns=bool(self.is_worn_out.any()),
        )

    def splitter(self) -> Splitter:
        """Return what gives each trial its training rows and its held-out ones."""
        method = self.choices.method
        cv = self.choices.cv
        needs_held_out = stops_early(self.choices.training.model) or method.explains_held_out_rows
        if cv is None and needs_held_out:
            cv = HELD_OUT_SHARE
        return Splitter(
            self.target,
            cv,
            method.stratify,
            self.settings.time_ordered,
            self.seeds,
            self.table.backend,
            goes_forward=method.looks_ahead,
        )

    def trials(self) -> Trials:
        """Return what runs the method's plans. It holds buffers, so each thread needs its own."""
        table = self.table
        target = self.target
        choices = self.choices
        method = choices.method
        leaders = self.units.leaders(self.structure.flexibilities)
        bins = choices.training.encoding.bins
        groupings = groups_by_shuffle(target)
        writer = DesignWriter(
            table, groupings, self.structure, leaders, method.shadows, bins, self.seeds
        )
        return method.trials(
            table=table,
            target=target,
            learner=choices.training.learner(table, target, self.settings.n_jobs),
            importance=Importance(choices.importance, choices.explainer, method.takes_row_max),
            splitter=self.splitter(),
            sampler=RowSampler(target, table.backend),
            writer=writer,
            seeds=self.seeds,
            train_rows=self.row_limits.train,
            explain_rows=self.row_limits.explain,
            training=choices.training,
            kept=self.units.kept,
        )

    def suits_threads(self) -> bool:
        """Tell whether trials should run side by side in this process.

        Only gpusel's own learner does, as a user's own code need not be safe in threads.
        """
        backend = self.table.backend
        has_cores = backend.name == "cpu" and backend.n_threads > 1
        is_own = self.choices.training.is_own and not callable(self.choices.importance)
        n_rows = min(self.table.n_rows, self.row_limits.train or self.table.n_rows)
        n_columns = self.choices.method.n_columns_in_trials(self.units, self.screened)
        is_small = max(n_rows, HISTOGRAM_ROWS) * n_columns <= _MAX_CELLS_SIDE_BY_SIDE
        return has_cores and is_own and is_small

    def threads(self) -> tuple[int, Callable[[], Trials]]:
        """Return how many trials run side by side, and what gives each thread its own `Trials`."""
        n_cores = self.table.backend.n_threads
        n_threads = min(n_cores, self.choices.method.trials_side_by_side)
        per_thread = threading.local()

        def trials_of_this_thread() -> Trials:
            if not hasattr(per_thread, "trials"):
                per_thread.trials = self.on(CpuBackend(n_cores // n_threads)).trials()
            return per_thread.trials

        return n_threads, trials_of_this_thread

    def within_n_jobs(self) -> Any:
        """Return a context for matrix products. Without `n_jobs`, the process's limit stands."""
        limit = None if self.settings.n_jobs is None else self.table.backend.n_threads
        return blas_threads(limit)

    def map_trials(self, work: Callable[[Any, Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return ``work(trials, item)`` for each item, side by side where that pays."""
        if not self.suits_threads():
            trials = self.trials()
            with self.within_n_jobs():
                return [run_fork_safe(work, trials, item) for item in items]
        n_threads, trials_of_this_thread = self.threads()
        with thread_pool(n_threads) as pool:
            return list(pool.map(lambda item: work(trials_of_this_thread(), item), items))
