"""Scores a model on given columns, fold by fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from gpusel._backend.containers import to_host
from gpusel._backend.forks import despite_a_fork
from gpusel._log import RunLog
from gpusel._plan import Plan
from gpusel._run.executor import Executor
from gpusel._run.prepare import prepare
from gpusel._run.spec import RunSpec
from gpusel._table.source import Source
from gpusel._trial.folds import FoldTrials
from gpusel._types import Ints, Mask


@dataclass(frozen=True)
class OuterFolds:
    trials: FoldTrials
    seed: int

    @classmethod
    def of(
        cls, spec: RunSpec, X: Any, y: Any, weights: Any, groups: Any, *known: Any
    ) -> "OuterFolds":
        """The table is not repaired: that would look at the target of held-out rows."""
        if spec.time_ordered and groups is None and isinstance(spec.cv, int | np.integer):
            spec = replace(spec, cv=TimeSeriesSplit(spec.cv))
        executor = Executor(spec, Source(X), y, weights, groups, *known)
        with executor.backend.activated():
            setup = prepare(spec, executor, repairs=False)
            trials = setup.trials()
        assert isinstance(trials, FoldTrials)
        return cls(trials, setup.seeds.entropy)

    def training_rows(self) -> Iterator[Ints]:
        """Numbered as in the caller's table."""
        table, splitter = self.trials.table, self.trials.splitter
        for fold in range(splitter.n_splits):
            with table.backend.activated():
                rows = to_host(splitter.split(fold)[0].indices)
            yield table.rows.in_source(rows)

    def score(self, fold: int, support: Mask) -> float:
        table = self.trials.table
        plan = Plan(fold, tuple(np.flatnonzero(support[table.usable]).tolist()), ())
        with table.backend.activated():
            return despite_a_fork(self.trials.score, plan, RunLog(table.backend.synchronize))
