"""MinimalSet's rule: remove columns step by step, and keep the fewest that score as well."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel._findings import MODEL, REJECTED, SELECTED, TENTATIVE, Evidence, Finding, Rule, Step
from gpusel._methods.base import Inputs, Method
from gpusel._methods.path_size import in_units_of, last_as_good, optimism, paired_errors
from gpusel._methods.race import Fit, Race, Stage, most_fits
from gpusel._methods.redundancy import Redundancy
from gpusel._models.training import path_boosting
from gpusel._plan import Outcome, Plan, spread
from gpusel._table.units import NO_UNIT
from gpusel._trial.folds import FoldTrials
from gpusel._trial.scoring import NO_FOLD_SCORED
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints, Mask

_WORTH_A_RACE, _RACED_SIZES = 0.002, 4  # a loss, at so many sizes from `n_features` up
_WORTH_FILLING = 0.75
_MAX_NAMED = 3
# From above so many columns, a step removes this share, and leaves at least so many.
_STEPS = ((38, 0.5, 32), (18, 0.3, 16), (14, 0.3, 13), (10, 0.3, 10))


@dataclass(frozen=True)
class MinimalMethod(Method):
    n_features: int | None = None
    max_features: int | None = None
    tolerance: float | str = "1se"
    scoring: Any = None
    importance: Any = "shap"

    trials_side_by_side = 5
    checkpoint_format = 2

    def start(self, inputs: Inputs) -> Rule:
        return EliminationRule(inputs, self)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """Another importance would not see the linear part."""
        return path_boosting(n_rows) | {"linear_start": self.importance == "shap"}

    def trials(self, **parts: Any) -> Trials:
        return FoldTrials(**parts, scoring=self.scoring)


def best_that_fit(values: Floats, widths: Ints, room: int, fills: bool) -> Mask:
    """The knapsack problem. If it `fills`, a fuller choice may be worth a little less."""
    best, takes = np.full(room + 1, -np.inf), np.zeros((len(values), room + 1), bool)
    best[0] = 0
    for item, width in enumerate(widths.tolist()):
        if width <= room:
            with_it = best[: room + 1 - width] + max(values[item], 0)
            takes[item, width:] = with_it > best[width:]
            best[width:] = np.maximum(best[width:], with_it)
    room = int(np.flatnonzero(best >= (_WORTH_FILLING if fills else 1) * best.max())[-1])
    taken = np.zeros(len(values), bool)
    for item in range(len(values))[::-1]:
        taken[item] = takes[item, room]
        room -= taken[item] * widths[item]
    return taken


def next_size(size: int) -> int:
    for above, share, fewest in _STEPS:
        if size > above:
            return max(round(size * (1 - share)), fewest)
    return size - 1


class EliminationRule:
    def __init__(self, inputs: Inputs, settings: MinimalMethod) -> None:
        units = self._units = inputs.units
        self._settings, self._n_folds = settings, inputs.n_splits()
        self._n_rows = inputs.table.n_rows
        self._relevant = units.of_column[[] if inputs.relevant is None else inputs.relevant]
        self._redundancy = Redundancy(inputs.table, units)
        self._widths = np.bincount(units.of_column[units.of_column != NO_UNIT])
        self._n_kept = int(units.kept.sum())
        self._widths[units.n_tested :] = 0  # they count among the kept
        self._limit = min(
            filter(None, [settings.n_features, settings.max_features, len(units.kept)])
        )
        self._fewest = self._limit if settings.n_features else 0
        self._failure: str | None = None
        self._copies: list[int] = []
        self._stages: list[Stage] = []
        self._pending = deque[Fit]()
        self._n_fits = self._n_earlier_fits = 0  # in all, and before the last stage
        self._race: Race | None = None
        if len(units):
            self._begin_stage(np.arange(len(units)), [])

    def next_plan(self, ahead: int = 0) -> Plan | None:
        if ahead >= len(self._pending):
            return None
        stage, fold = self._pending[ahead]
        return Plan(self._n_fits + ahead, self._units.columns_of(stage.active), (), fold)

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        if not self._pending:  # imposed plans may go on past the end of the path
            return
        (stage, _), units = self._pending.popleft(), self._units
        self._n_fits += 1
        if outcome.failure is not None and stage is self._stages[-1]:
            self._end_before_this_stage(outcome.failure)
            return
        planned, rises = units.of_column[units.usable[list(plan.columns)]], np.zeros(len(units))
        if plan.imposed:  # it may lack other units than those that this rule removed
            before, stage.is_imposed = np.union1d(stage.active, stage.removed).astype(int), True
            stage.active = np.unique(planned)
            stage.removed = [unit for unit in stage.removed if unit not in stage.active]
            stage.removed += np.setdiff1d(before, [*planned, *stage.removed]).tolist()
        np.add.at(rises, planned, outcome.real)
        stage.rises.append(spread(rises[stage.active], tuple(stage.active), len(units)))
        stage.scores.append(outcome.score)
        if not self._pending:
            self._go_on()

    def progress(self) -> tuple[Ints, int]:
        decisions = np.full(len(self._units), REJECTED)
        if self._stages:
            decisions[self._stages[-1].active] = TENTATIVE
        if not self._pending:
            return decisions, self._n_fits
        sizes = [self._size(self._stages[-1].active)]
        while sizes[-1] > max(self._fewest, self._n_kept, 1):
            sizes.append(self._next_size(sizes[-1]))
        in_races = sum(map(self._is_raced, sizes)) * most_fits(self._n_folds)
        return decisions, self._n_earlier_fits + len(sizes) * self._n_folds + in_races

    def evidence(self) -> Evidence:
        units = self._units
        rows = [rises for stage in self._stages for rises in stage.rises]
        history = np.reshape(rows, (len(rows), len(units)))
        decisions, lifetimes = np.full(len(units), REJECTED), np.full(len(units), len(units) + 1)
        path, warnings = list[Step](), list[str]()
        if self._stages:
            order = [unit for stage in self._stages for unit in stage.removed]
            order += self._cheapest_first()
            lifetimes[order] = np.arange(1, len(order) + 1)
            path, chosen = self._path()
            left = np.array(order, int)[np.isin(order, chosen)].tolist()
            decisions[np.setdiff1d(chosen, self._down_to(self._limit, chosen, left, 0))] = SELECTED
        warnings += self._shortfalls(self._size(np.flatnonzero(decisions == SELECTED)))
        if self._pending:
            warnings.append("max_duration cut the elimination short: a smaller set may do as well.")
        return Evidence(
            Finding(MODEL, np.full(len(units), np.nan), share=0, votes=decisions),
            history,
            np.zeros(len(history)),
            {},
            "max_duration" if self._pending else "decided",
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
        first = int((sizes > max(self._settings.max_features or sizes[0], sizes[-1])).sum())
        errors = paired_errors(scores, first + int(means[first:].argmax()))
        chosen = stages[first + self._enough(stages[first:], means[first:], errors[first:])]
        removed = [stage.removed for stage in stages]
        figures = zip(sizes.tolist(), means.tolist(), errors.tolist(), removed, strict=True)
        return list(map(Step._make, figures)), chosen.active

    def _enough(self, stages: list[Stage], means: Floats, errors: Floats) -> int:
        if self._fewest:
            return len(stages) - 1
        if not isinstance(tolerance := self._settings.tolerance, str):
            return int(np.flatnonzero(means >= means.max() - tolerance)[-1])
        relevant = (np.intersect1d(stage.active, self._relevant) for stage in stages)
        effective_sizes = np.array(list(map(self._redundancy.effective_size, relevant)))
        return last_as_good(means - optimism(means, effective_sizes, self._n_rows), errors)

    def _go_on(self) -> None:
        """With the last stage's race, if it is worth one, and then with the next stage."""
        if self._race and self._is_dear():
            self._pending += self._race.next_fits()
            if self._pending:
                return
            self._stages[-1] = self._race.winner()
        active, order, self._race = self._stages[-1].active, self._cheapest_first(), None
        if removed := self._down_to(self._next_size(self._size(active)), active, order):
            stage = self._begin_stage(np.setdiff1d(active, removed), removed)
            if self._is_raced(self._size(stage.active)):
                left = np.array(order)[np.isin(order, stage.active)]
                as_wide = self._widths[left] == self._widths[removed[-1]]
                self._race = Race(stage, removed[-1], left[as_wide].tolist())

    def _is_dear(self) -> bool:
        """Whether the last step lost much. An imposed step stands."""
        scores = np.array([stage.scores for stage in self._stages[-2:]])
        if self._stages[-1].is_imposed or not (scored := np.isfinite(scores).all(axis=0)).any():
            return False
        before, now = scores[:, scored].mean(axis=1)
        return bool(before - now > in_units_of(before, _WORTH_A_RACE))

    def _is_raced(self, size: int) -> bool:
        wanted = self._settings.n_features
        return wanted is not None and wanted <= size < wanted + _RACED_SIZES

    def _begin_stage(self, active: Ints, removed: list[int]) -> Stage:
        copies = self._redundancy.copies(active)[::-1]
        spare = self._widths[copies].cumsum() <= self._size(active) - self._fewest
        copies = copies[: spare.sum()]
        self._copies += copies
        self._stages.append(stage := Stage(np.setdiff1d(active, copies), removed + copies))
        self._pending += [(stage, fold) for fold in range(self._n_folds)]
        self._n_earlier_fits = self._n_fits
        return stage

    def _end_before_this_stage(self, failure: str) -> None:
        size = self._size(self._stages.pop().active)
        self._pending.clear()
        self._failure = (
            f"The path ends at {self._size(self._stages[-1].active)} columns, as the model cannot "
            f"be fitted on {size}: {failure}"
        )

    def _shortfalls(self, size: int) -> Iterator[str]:
        units, wanted, room = self._units, self._fewest, self._limit - self._n_kept
        if self._failure:
            yield self._failure
        for unit in np.flatnonzero(self._widths > room)[: _MAX_NAMED if room else 0]:
            block = units.blocks[units.usable[units.members[unit][0]]]
            yield f"Block {block!r} has {self._widths[unit]} columns, but there is room for {room}."
        n_candidates = self._size(np.arange(len(units)))
        if size >= wanted:
            return
        if n_candidates >= wanted:
            cause = "no good choice of whole blocks comes closer"
        elif not units.take_part[units.usable].all():
            cause = "no more passed the screen. Pass screen=None to choose among more"
        else:
            cause = "no other column varies"
        yield f"n_features={self._settings.n_features} selects only {size}, as {cause}."

    def _next_size(self, size: int) -> int:
        """Kept columns are no part of a step."""
        return max(next_size(size - self._n_kept) + self._n_kept, self._fewest)

    def _cheapest_first(self) -> list[int]:
        """A column on which the folds disagree is not surely cheap, so it counts for more.

        With blocks, the most valuable set that fits the limit comes last.
        """
        active = self._stages[-1].active
        latest = [rises for stage in self._stages[-2:] for rises in stage.rises]
        by_fold = np.array(latest[-self._n_folds :])[:, active]
        rises = by_fold.mean(axis=0) + by_fold.std(axis=0) / max(len(by_fold) - 1, 1) ** 0.5
        costs = dict(self._redundancy.cheapest_first(active, rises))
        order = np.array(list(costs), int)
        if self._widths.max() > 1 and self._size(active) > self._limit:
            room = self._limit - self._n_kept
            fits = best_that_fit(
                np.array([*costs.values()]), self._widths[order], room, bool(self._fewest)
            )
            order = order[np.argsort(fits, kind="stable")]
        return order.tolist()

    def _down_to(self, size: int, active: Ints, order: list[int], n_spared: int = 1) -> list[int]:
        """The first units of `order`, without which at most `size` columns are left."""
        left = self._size(active) - np.append(0, self._widths[order].cumsum())
        return order[: min(int((left > size).sum()), len(active) - n_spared)]

    def _size(self, active: Ints) -> int:
        return int(self._widths[active].sum()) + self._n_kept
