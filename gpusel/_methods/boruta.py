"""Boruta as gpusel runs it: the published rule, and a rising bar that ends trials sooner.

A column stays in the trials while its mean importance is above a bar. The bar is checked at certain
trials, which are called *looks*, as in a group sequential test. At the first look it is low. After
`n` times as many trials, it has risen all but `1 / n` of the way to what would select the column.
docs/methods/selection.md lists these departures from the published rule.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpusel import _stats
from gpusel._findings import (
    MODEL,
    REJECTED,
    SELECTED,
    TENTATIVE,
    AfterScreens,
    Evidence,
    Finding,
    Rule,
)
from gpusel._methods.base import RelevanceMethod
from gpusel._methods.null_distribution import PooledShadows
from gpusel._methods.published_boruta import PublishedRule, PublishedSettings
from gpusel._methods.shadow_pool import MIN_SAMPLED_SHADOWS
from gpusel._plan import Outcome, Plan, Seeds
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints

# gpusel's own learner. The learning rates of all rounds add up to a factor times
# sqrt(rows / columns), within two bounds. The share of rows is that of the distinct rows in a
# bootstrap sample, 1 - 1/e. The rest are judgements; `benchmarks.quality` measures the result.
_BOOSTING_ROUNDS = 30
_TOTAL_RATE_FACTOR = 0.6
_MIN_TOTAL_RATE = 1
_MAX_TOTAL_RATE = 6
_COLUMN_SHARE_PER_NODE = 0.3
_ROW_SHARE_PER_TREE = 0.63

# Past this many rows, "auto" turns on early rejection and early stopping. It is a budget of time.
_MAX_ROWS_WITHOUT_SHORTCUTS = 20_000

# The trials' share of `alpha` where screens run. It is a judgement of how much only trees can find.
# `benchmarks.promises` measures the error rate of the whole.
_TRIALS_SHARE = 0.1

# The bar is checked after the first two of these trials, and after every trial from the third on.
# No column leaves in between, so those trials can run side by side. The values are judgements,
# which trade time against the columns that only trees find.
_EARLIEST_LOOK = 2
_SECOND_LOOK = 4
_FIRST_REGULAR_LOOK = 8
_LOOKS = (_EARLIEST_LOOK, _SECOND_LOOK, _FIRST_REGULAR_LOOK)

# The shortcuts without screens, all judgements of the same trade. The bar starts at a share of the
# mean threshold. A column is clear if it is always above a multiple of its threshold. A run is
# hopeless once no tentative column has a certain chance of being selected.
_STARTING_BAR_SHARE = 0.5
_CLEAR_THRESHOLD_MULTIPLE = 2
_HOPELESS_CHANCE = 0.02

# The lead over its thresholds that the null guard asks of one column, in their standard deviations.
# Asking only for the highest of eight thresholds let one random target in nine through.
_NULL_GUARD_DEVIATIONS = 2.5

# These options belong to the test on hits, which decides only without screens. Setting one chooses
# that test, and "auto" is the value that `BorutaMethod` declares.
_HIT_TEST_OPTIONS = ("percentile", "test", "correction", "null_guard")


@dataclass(frozen=True)
class BorutaMethod(RelevanceMethod, PublishedSettings):
    """The method of `Boruta` and `BorutaShap`, which differ only in their importances."""

    shadows: str = "independent"
    rough_fix: bool = False
    null_guard: bool = True
    early_rejection: bool | str = False
    early_stopping: bool | str = False
    by_margin: bool = False
    shadows_active: bool = False  # No parameter. After screens, it is `ShadowPool.with_active`.

    trials_side_by_side = 2
    trials_share = _TRIALS_SHARE

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        if screened is None:
            return RuleWithoutScreens(flexibilities, self, seeds)
        return RuleAfterScreens(flexibilities, self, seeds, screened)

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.alpha, is_fdr=False)

    def trial_limit(self) -> int:
        return self.n_trials

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        # Boosting further uncovers interactions, but it also fits noise, and so lifts the best
        # shadow. The more rows there are per column, the further it can go.
        total_rate = _TOTAL_RATE_FACTOR * math.sqrt(n_rows / n_columns)
        total_rate = min(max(total_rate, _MIN_TOTAL_RATE), _MAX_TOTAL_RATE)
        return {
            "n_estimators": _BOOSTING_ROUNDS,
            "learning_rate": total_rate / _BOOSTING_ROUNDS,
            "colsample_bynode": _COLUMN_SHARE_PER_NODE,
            "subsample": _ROW_SHARE_PER_TREE,
        }

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        is_large = n_columns > MIN_SAMPLED_SHADOWS or n_rows > _MAX_ROWS_WITHOUT_SHORTCUTS
        of_hit_test = {name: getattr(BorutaMethod, name) for name in _HIT_TEST_OPTIONS}
        return of_hit_test | {"early_rejection": is_large, "early_stopping": is_large}

    def options_against_screens(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _HIT_TEST_OPTIONS}
        return {name: value for name, value in options.items() if value != "auto"}


class _RisingBarRule(PublishedRule):
    """Adds the looks and the rising bar to the published rule."""

    settings: BorutaMethod

    def next_plan(self, ahead: int = 0) -> Plan | None:
        # A guess at a trial past a look seldom holds, and would keep a worker from the next trial.
        n_done = len(self.history)
        for look in _LOOKS:
            if look >= self._first_look and n_done < look <= n_done + ahead:
                return None
        return super().next_plan(ahead)

    @property
    def _first_look(self) -> int:
        """The number of trials after which the bar is first checked."""
        if self.settings.by_margin and self.settings.early_rejection:
            return _EARLIEST_LOOK
        return _FIRST_REGULAR_LOOK

    def _reject_below_bar(self, columns: Ints, start: Floats, goal: Floats) -> None:
        """At a look, reject those of `columns` whose mean importance is not above their bar.

        Each column's bar rises from `start` towards `goal`, which both have the shape of `columns`.
        A goal of NaN means that no importance would select the column, and counts as infinite.
        """
        n_done = len(self.history)
        is_look = n_done in _LOOKS or n_done > _FIRST_REGULAR_LOOK
        if n_done < self._first_look or not is_look:
            return

        bars = start
        if n_done > self._first_look:
            share_risen = 1 - self._first_look / n_done
            bars = start + share_risen * np.maximum(np.nan_to_num(goal, nan=np.inf) - start, 0)
        importances, _ = self.importances_and_thresholds(columns)
        self.vote(columns[importances.mean(axis=0) <= bars], REJECTED)


class RuleWithoutScreens(_RisingBarRule):
    """The published test on hits decides. The bar and the other shortcuts only cut it short."""

    _signal_seen = False  # Whether any column has passed the null guard.

    def judge(self, active: Ints) -> None:
        super().judge(active)

        settings = self.settings
        undecided = np.flatnonzero(self.votes == TENTATIVE)
        importances, thresholds = self.importances_and_thresholds(undecided)
        mean_thresholds = thresholds.mean(axis=0)
        if settings.early_rejection:
            start = _STARTING_BAR_SHARE * mean_thresholds
            self._reject_below_bar(undecided, start=start, goal=mean_thresholds)

        # The run may end at the second look, if every column that is left is far above the shadows.
        if settings.early_stopping and settings.by_margin and len(self.history) == _SECOND_LOOK:
            is_clear = (importances > _CLEAR_THRESHOLD_MULTIPLE * thresholds).all(axis=0)
            # A model that uses no shadow sets no scale, so then only hits can tell.
            is_clear &= mean_thresholds > 0
            if (is_clear | (self.votes[undecided] == REJECTED)).all():
                self.vote(undecided[is_clear], SELECTED)

    def vote(self, columns: Ints, vote: int) -> None:
        """Cast the vote, except that the null guard selects nothing before it has seen a signal.

        In one table of five, the luckiest noise column beats the shadows in most trials. But its
        mean seldom lies far above their thresholds. Once one column's does, the guard is lifted for
        all columns.
        """
        if vote == SELECTED and self.settings.null_guard and not self._signal_seen:
            importances, thresholds = self.importances_and_thresholds(columns)
            mean_leads = (importances - thresholds).mean(axis=0)
            needed_leads = _NULL_GUARD_DEVIATIONS * thresholds.std(axis=0)
            self._signal_seen = bool((mean_leads > needed_leads).any())
            if not self._signal_seen:
                return
        super().vote(columns, vote)

    def stop_reason(self) -> str | None:
        if reason := super().stop_reason():
            return reason
        may_stop_early = self.settings.early_stopping and len(self.history) >= _FIRST_REGULAR_LOOK
        if may_stop_early and self._best_chance_of_selection() < _HOPELESS_CHANCE:
            return "undecidable"
        return None

    def _best_chance_of_selection(self) -> float:
        """Return the chance that the best tentative column has enough hits after the last trial."""
        settings = self.settings
        max_trials = settings.n_trials
        divisors = {"two-step": max_trials, "bonferroni": self.n_columns}
        level = settings.alpha / divisors.get(settings.correction, 1)

        # The counts go on to one that cannot be reached, whose tail of 0 passes any level.
        upper_tails, _ = _stats.binomial_tails(np.arange(max_trials + 2), max_trials)
        needed_hits = int(np.argmax(upper_tails <= level))
        best_hits = int(self.hits[self.votes == TENTATIVE].max())
        return _stats.chance_of_reaching(
            needed_hits, hits=best_hits, n_trials=len(self.history), max_trials=max_trials
        )


class RuleAfterScreens(_RisingBarRule):
    """Gives p-values from the pooled shadows, which `decide` combines with those of the screens.

    A vote only says whether a column needs more trials. So SELECTED is not final here: it lapses if
    the column's p-value rises again.
    """

    def __init__(
        self, flexibilities: Ints, settings: BorutaMethod, seeds: Seeds, screened: AfterScreens
    ) -> None:
        super().__init__(flexibilities, settings, seeds)
        # The p-value that would select each column. Any will do for those that the screens select.
        self._needed_p_values = np.where(screened.selected, 1, screened.cutoff * _TRIALS_SHARE)
        self._shadows = PooledShadows(flexibilities)
        self.votes[~screened.listed] = REJECTED
        self.pool = replace(
            self.pool, shortlisted=not screened.listed.all(), with_active=settings.shadows_active
        )

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._shadows.add(plan, outcome)
        super().observe(plan, outcome)

    def judge(self, active: Ints) -> None:
        history, _ = self.importances_and_thresholds()
        passes = self._shadows.p_values(history) <= self._needed_p_values
        has_lapsed = (self.votes == SELECTED) & ~passes
        self.votes[has_lapsed] = TENTATIVE
        self.decided_at[has_lapsed] = np.nan
        self.vote(np.flatnonzero(passes), SELECTED)

        undecided = np.flatnonzero(self.votes == TENTATIVE)
        _, thresholds = self.importances_and_thresholds(undecided)
        needed_importances = self._shadows.importances_for(float(self._needed_p_values.min()))
        self._reject_below_bar(
            undecided, start=thresholds.mean(axis=0), goal=needed_importances[undecided]
        )

    def stop_reason(self) -> str | None:
        settings = self.settings
        n_done = len(self.history)
        reason = super().stop_reason()

        # Even if all is decided, a few trials tell which selected columns the model relies on.
        min_trials = self._first_look if settings.early_stopping else _FIRST_REGULAR_LOOK
        min_trials = min(min_trials, settings.n_trials)
        if reason == "decided" and SELECTED in self.votes and n_done < min_trials:
            return None

        if reason is None and settings.early_stopping and n_done >= _FIRST_REGULAR_LOOK:
            return "undecidable"
        return reason

    def evidence(self) -> Evidence:
        evidence = super().evidence()
        p_values = self._shadows.p_values(evidence.history)
        hits_in_most_trials = 2 * self.hits > self.trials
        finding = Finding(
            MODEL, p_values, share=_TRIALS_SHARE, votes=self.votes, credited=hits_in_most_trials
        )
        return replace(evidence, finding=finding, bars=self._guards)

    def _guards(self, p_value: float) -> dict[str, Floats]:
        """Return the importance that gives each column `p_value`; NaN if the screens select it."""
        importances = self._shadows.importances_for(p_value)
        return {"guard": np.where(self._needed_p_values < 1, importances, np.nan)}
