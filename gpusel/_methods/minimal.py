"""MinimalSet's rule: remove columns step by step, and keep the fewest that score as well."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import optimize

from gpusel._methods.base import Inputs, Method
from gpusel._methods.redundancy import Redundancy
from gpusel._models.training import predictive_boosting
from gpusel._plan import REJECTED, SELECTED, TENTATIVE, Evidence, Outcome, Plan, Rule, Step, spread
from gpusel._table.units import NO_UNIT
from gpusel._trial.folds import FoldTrials
from gpusel._trial.scoring import NO_FOLD_SCORED
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints, Mask

# On a small table, a whole standard error is a loss that users notice.
_MOST_GIVEN_UP = 0.004
_WORTH_FILLING = 0.75
_MOST_NAMED = 3
_SHARES_REMOVED = ((32, 0.5), (16, 0.3), (10, 0.2))  # in a step from above so many columns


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
        return predictive_boosting(n_rows, 6) | {"linear_start": self.importance == "shap"}

    def trials(self, *parts: Any) -> Trials:
        return replace(FoldTrials(*parts), scoring=self.scoring)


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
        self._n_kept = int(units.kept.sum())
        self._widths[units.n_tested :] = 0  # they count among the kept
        self._limit = min(
            filter(None, [settings.n_features, settings.max_features, len(units.kept)])
        )
        self._fewest = self._limit if settings.n_features else 0
        self._failure: str | None = None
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
        if outcome.failure is not None:
            self._end_before_this_stage(outcome.failure)
            return
        stage, units = self._stages[-1], self._units
        planned, rises = units.of_column[units.usable[list(plan.columns)]], np.zeros(len(units))
        if not np.array_equal(np.unique(planned), stage.active):  # by an older release
            before = np.union1d(stage.active, stage.removed).astype(int)
            stage.active, stage.removed = np.unique(planned), np.setdiff1d(before, planned).tolist()
        np.add.at(rises, planned, outcome.real)
        self._history.append(spread(rises[stage.active], tuple(stage.active), len(units)))
        stage.scores.append(outcome.score)
        if len(stage.scores) == self._n_folds:
            size = self._next_size(self._size(stage.active))
            removed = self._down_to(size, stage.active, self._cheapest_first())
            self._finished = not removed
            if removed:
                self._begin_stage(np.setdiff1d(stage.active, removed), removed)

    def progress(self) -> tuple[Ints, int]:
        decisions, n_stages = np.full(len(self._units), REJECTED), len(self._stages)
        if self._stages:
            decisions[self._stages[-1].active] = TENTATIVE
            size = self._size(self._stages[-1].active)
            while size > max(self._fewest, self._n_kept, 1):
                size, n_stages = self._next_size(size), n_stages + 1
        return decisions, n_stages * self._n_folds

    def evidence(self) -> Evidence:
        units = self._units
        history = np.reshape(self._history, (len(self._history), len(units)))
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
        if isinstance(tolerance, str):  # smoothed, so that one lucky size sets no bar
            smooth = optimize.isotonic_regression(means[allowed], increasing=False).x
            good[allowed] &= smooth >= smooth[0] - _MOST_GIVEN_UP * max(abs(smooth[0]), 1)
        chosen = -1 if self._fewest else np.flatnonzero(good)[-1]
        removed = [stage.removed for stage in stages]
        figures = zip(sizes.tolist(), means.tolist(), errors.tolist(), removed, strict=True)
        return list(map(Step._make, figures)), stages[chosen].active

    def _begin_stage(self, active: Ints, removed: list[int]) -> None:
        copies = self._redundancy.copies(active)[::-1]
        spare = self._widths[copies].cumsum() <= self._size(active) - self._fewest
        copies = copies[: spare.sum()]
        self._copies += copies
        self._stages.append(_Stage(np.setdiff1d(active, copies), removed + copies))

    def _end_before_this_stage(self, failure: str) -> None:
        failed = self._stages.pop()
        del self._history[len(self._history) - len(failed.scores) :]
        self._finished, size = True, self._size(failed.active)
        self._failure = (
            f"The path ends at {self._size(self._stages[-1].active)} columns, as the model cannot "
            f"be fitted on {size}: {failure}"
        )

    def _shortfalls(self, size: int) -> Iterator[str]:
        units, wanted, room = self._units, self._fewest, self._limit - self._n_kept
        if self._failure:
            yield self._failure
        for unit in np.flatnonzero(self._widths > room)[: _MOST_NAMED if room else 0]:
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
        by_fold = np.array(self._history[-self._n_folds :])[:, active]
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
