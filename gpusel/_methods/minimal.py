"""MinimalSet's rule: remove columns step by step, and keep the fewest that score as well."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpusel._methods.base import Inputs, Method
from gpusel._methods.redundancy import Redundancy
from gpusel._models.training import predictive_boosting
from gpusel._plan import REJECTED, SELECTED, TENTATIVE, Evidence, Outcome, Plan, Rule, Step, spread
from gpusel._table.units import NO_UNIT
from gpusel._trial.folds import NO_FOLD_SCORED, FoldTrials
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints

_SHARES_REMOVED = ((32, 0.5), (16, 0.3), (10, 0.2))  # in a step from above so many columns


@dataclass(frozen=True)
class MinimalMethod(Method):
    n_features: int | None = None
    max_features: int | None = None
    tolerance: float | str = "1se"
    scoring: Any = None

    trials_side_by_side = 5
    checkpoint_format = 2

    def start(self, inputs: Inputs) -> Rule:
        return EliminationRule(inputs, self)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return predictive_boosting(n_rows)

    def trials(self, *parts: Any) -> Trials:
        return replace(FoldTrials(*parts), scoring=self.scoring)


def next_size(size: int) -> int:
    for above, share in _SHARES_REMOVED:
        if size > above:
            return max(round(size * (1 - share)), above)
    return size - 1


def paired_errors(scores: Floats, best: int) -> Floats:
    """Of sizes x folds: the standard error of each size's difference from the best."""
    gaps, n_folds = scores - scores[best], scores.shape[1]
    return gaps.std(axis=1, ddof=1) / n_folds**0.5 if n_folds > 1 else np.zeros(len(scores))


@dataclass
class _Stage:
    active: Ints  # the kept units too
    removed: list[int]  # to get here
    scores: list[Any] = field(default_factory=list)


class EliminationRule:
    def __init__(self, inputs: Inputs, settings: MinimalMethod) -> None:
        units = self._units = inputs.units
        self._settings, self._n_folds = settings, inputs.n_splits()
        self._redundancy = Redundancy(inputs.table, units)
        self._widths = np.bincount(units.of_column[units.of_column != NO_UNIT])
        self._n_kept_constants = int((units.kept & (units.of_column == NO_UNIT)).sum())
        self._fewest = settings.n_features or 0
        self._history: list[Floats] = []
        self._copies: list[int] = []
        self._stages: list[_Stage] = []
        self._finished = not len(units)
        if len(units):
            self._begin_stage(np.arange(len(units)), [])

    def next_plan(self, ahead: int = 0) -> Plan | None:
        if self._finished or len(self._stages[-1].scores) + ahead >= self._n_folds:
            return None
        members = (self._units.members[unit] for unit in self._stages[-1].active)
        return Plan(len(self._history) + ahead, tuple(at for each in members for at in each), ())

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        stage, units = self._stages[-1], self._units
        planned, rises = units.of_column[units.usable[list(plan.columns)]], np.zeros(len(units))
        if not np.array_equal(np.unique(planned), stage.active):  # by an older release
            before = np.union1d(stage.active, stage.removed).astype(int)
            stage.active, stage.removed = np.unique(planned), np.setdiff1d(before, planned).tolist()
        np.add.at(rises, planned, outcome.real)
        self._history.append(spread(rises[stage.active], tuple(stage.active), len(units)))
        stage.scores.append(outcome.score)
        if len(stage.scores) == self._n_folds:
            size = max(next_size(self._size(stage.active)), self._fewest)
            removed = self._down_to(size, stage.active, self._cheapest_first())
            self._finished = not removed
            if removed:
                self._begin_stage(np.setdiff1d(stage.active, removed), removed)

    def progress(self) -> tuple[Ints, int]:
        decisions, n_stages = np.full(len(self._units), REJECTED), len(self._stages)
        if self._stages:
            decisions[self._stages[-1].active] = TENTATIVE
            size = self._size(self._stages[-1].active)
            while size > max(self._fewest, 1):
                size, n_stages = next_size(size), n_stages + 1
        return decisions, n_stages * self._n_folds

    def evidence(self) -> Evidence:
        units, settings = self._units, self._settings
        history = np.reshape(self._history, (len(self._history), len(units)))
        decisions, lifetimes = np.full(len(units), REJECTED), np.full(len(units), len(units) + 1)
        path, warnings = list[Step](), []
        if self._stages:
            order = [unit for stage in self._stages for unit in stage.removed]
            order += self._cheapest_first()
            lifetimes[order] = np.arange(1, len(order) + 1)
            path, chosen = self._path()
            limit = min(filter(None, [settings.n_features, settings.max_features, len(units.kept)]))
            left = np.array(order, int)[np.isin(order, chosen)].tolist()
            decisions[np.setdiff1d(chosen, self._down_to(limit, chosen, left))] = SELECTED
            if self._size(np.flatnonzero(decisions == SELECTED)) > limit:
                warnings.append(f"The best block alone has more than {limit} columns.")
        if not self._finished:
            warnings.append("max_duration cut the elimination short: a smaller set may do as well.")
        return Evidence(
            decisions,
            history,
            np.zeros(len(history)),
            {"p_value": np.full(len(units), np.nan)},
            "decided" if self._finished else "max_duration",
            warnings,
            reasons=np.where(np.isin(np.arange(len(units)), self._copies), "duplicate", ""),
            lifetimes=lifetimes,
            path=path,
        )

    def _path(self) -> tuple[list[Step], Ints]:
        """The sizes that every fold has scored, and the chosen units."""
        stages = [stage for stage in self._stages if len(stage.scores) == self._n_folds]
        if not stages:
            return [], self._stages[0].active
        scores = np.array([stage.scores for stage in stages])
        scores = scores[:, np.isfinite(scores).all(axis=0)]
        if not scores.size:
            raise ValueError(NO_FOLD_SCORED)
        sizes, means = np.array([self._size(stage.active) for stage in stages]), scores.mean(axis=1)
        allowed = sizes <= max(self._settings.max_features or sizes[0], sizes[-1])
        best = int(np.where(allowed, means, -np.inf).argmax())
        errors, tolerance = paired_errors(scores, best), self._settings.tolerance
        good = means >= means[best] - (errors if isinstance(tolerance, str) else tolerance)
        chosen = -1 if self._fewest else np.flatnonzero(good)[-1]
        removed = [stage.removed for stage in stages]
        figures = zip(sizes.tolist(), means.tolist(), errors.tolist(), removed, strict=True)
        return list(map(Step._make, figures)), stages[chosen].active

    def _begin_stage(self, active: Ints, removed: list[int]) -> None:
        copies = self._down_to(self._fewest, active, self._redundancy.copies(active)[::-1])
        self._copies += copies
        self._stages.append(_Stage(np.setdiff1d(active, copies), removed + copies))

    def _cheapest_first(self) -> list[int]:
        """A column on which the folds disagree is not surely cheap, so it counts for more."""
        active = self._stages[-1].active
        by_fold = np.array(self._history[-self._n_folds :])[:, active]
        rises = by_fold.mean(axis=0) + by_fold.std(axis=0) / max(len(by_fold) - 1, 1) ** 0.5
        return list(self._redundancy.cheapest_first(active, rises))

    def _down_to(self, size: int, active: Ints, order: list[int]) -> list[int]:
        """The first units of `order`, without which at most `size` columns are left. Never all.

        A block whose removal would pass `n_features` goes only if nothing else will do.
        """
        left, removed, passed_over = self._size(active), list[int](), list[int]()
        for unit in order:
            if left <= size:
                break
            fits = left - self._widths[unit] >= self._fewest
            (removed if fits else passed_over).append(unit)
            left -= fits * self._widths[unit]
        return (removed + passed_over[: int(left > size)])[: len(active) - 1]

    def _size(self, active: Ints) -> int:
        return int(self._widths[active].sum()) + self._n_kept_constants
