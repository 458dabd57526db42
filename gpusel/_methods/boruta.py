"""Boruta as gpusel runs it: one sequential rule on each column's margin over its shadows.

A column stays while its mean importance is above a bar. At the first look the bar is low, and after
`n` times as many trials it has risen all but `1 / n` of the way to what would select the column.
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
from gpusel._methods.published_boruta import PublishedRule, PublishedSettings
from gpusel._methods.shadow_pool import MIN_SAMPLED, PooledShadows
from gpusel._plan import Outcome, Plan, Seeds
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints
from gpusel._warnings import warn

_ROUNDS = 30
_ROW_SHARE = 0.63  # the distinct rows of a bootstrap sample
_MAX_ROWS_WITHOUT_SHORTCUTS = 20_000
_TRIALS_SHARE = 0.2  # of `alpha`, after screens
_LOOKS = 2, 4, 8  # no column leaves between these trials, so that they can run side by side
_GUARD_DEVIATIONS = 2.5
_HOPELESS_CHANCE = 0.02
_OF_THE_TEST_ON_HITS = ("percentile", "test", "correction", "null_guard")


@dataclass(frozen=True)
class BorutaMethod(RelevanceMethod, PublishedSettings):
    shadows: str = "independent"
    rough_fix: bool = False
    null_guard: bool = True
    early_rejection: bool | str = False
    early_stopping: bool | str = False
    by_margin: bool = False

    trials_side_by_side = 2
    trials_share = _TRIALS_SHARE

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        if screened is None:
            return BorutaRule(flexibilities, self, seeds)
        if unused := [
            n for n in _OF_THE_TEST_ON_HITS if getattr(self, n) != getattr(BorutaMethod, n)
        ]:
            warn(
                f"With screens, alpha alone sets what is selected, and {' and '.join(unused)} will "
                "not. Pass screens=False for the test on hits."
            )
        return RuleAfterScreens(flexibilities, self, seeds, screened)

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.alpha, is_share=False)

    def trial_limit(self) -> int:
        return self.n_trials

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        # Boosting on uncovers interactions, but also fits noise, and so lifts the best shadow.
        # The more rows per column, the further it can go.
        reach = min(max(0.6 * math.sqrt(n_rows / n_columns), 1), 6)
        sampling = {"colsample_bynode": 0.3, "subsample": _ROW_SHARE}
        return {"n_estimators": _ROUNDS, "learning_rate": reach / _ROUNDS, **sampling}

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        large = n_columns > MIN_SAMPLED or n_rows > _MAX_ROWS_WITHOUT_SHORTCUTS
        return {"early_rejection": large, "early_stopping": large}


class _MarginRule(PublishedRule):
    settings: BorutaMethod

    def next_plan(self, ahead: int = 0) -> Plan | None:
        done = len(self.history)
        if any(done < look <= done + ahead for look in _LOOKS if self._first_look <= look):
            return None  # a guess past a look seldom holds, and would keep a worker from the next
        return super().next_plan(ahead)

    @property
    def _first_look(self) -> int:
        return _LOOKS[0 if self.settings.by_margin and self.settings.early_rejection else -1]

    def _reject_below(self, columns: Ints, start: Floats, goal: Floats) -> None:
        trial = len(self.history)
        if trial >= self._first_look and (trial in _LOOKS or trial > _LOOKS[-1]):
            risen = 1 - self._first_look / trial
            bars = (
                start + risen * np.maximum(np.nan_to_num(goal, nan=np.inf) - start, 0)
                if risen
                else start
            )
            self.vote(columns[self.past(columns)[0].mean(axis=0) <= bars], REJECTED)


class BorutaRule(_MarginRule):
    """Without screens, the published test decides; the margin only cuts it short."""

    _signal_seen = False

    def judge(self, active: Ints) -> None:
        super().judge(active)
        settings, trial = self.settings, len(self.history)
        undecided = np.flatnonzero(self.votes == TENTATIVE)
        importances, thresholds = self.past(undecided)
        goal = thresholds.mean(axis=0)
        if settings.early_rejection:
            self._reject_below(undecided, goal / 2, goal)
        if settings.early_stopping and settings.by_margin and trial == _LOOKS[1]:
            # A model that uses no shadow sets no scale, so then only hits can tell.
            clear = (importances > 2 * thresholds).all(axis=0) & (goal > 0)
            if (clear | (self.votes[undecided] == REJECTED)).all():
                self.vote(undecided[clear], SELECTED)

    def vote(self, columns: Ints, vote: int) -> None:
        """The luckiest noise column beats the shadows in most trials of one table in five, but its
        mean seldom lies far above their thresholds. One column that does lets all in.
        """
        if vote == SELECTED and self.settings.null_guard and not self._signal_seen:
            importances, thresholds = self.past(columns)
            leads = (importances - thresholds).mean(axis=0)
            self._signal_seen = bool((leads > _GUARD_DEVIATIONS * thresholds.std(axis=0)).any())
            columns = columns if self._signal_seen else columns[:0]
        super().vote(columns, vote)

    def stop_reason(self) -> str | None:
        settings, trial = self.settings, len(self.history)
        if (reason := super().stop_reason()) or not settings.early_stopping or trial < _LOOKS[-1]:
            return reason
        tails, _ = _stats.binomial_tails(np.arange(settings.n_trials + 2), settings.n_trials)
        divisors = {"two-step": settings.n_trials, "bonferroni": self.n_columns}
        needed = int(np.argmax(tails <= settings.alpha / divisors.get(settings.correction, 1)))
        best = int(self.hits[self.votes == TENTATIVE].max())
        chance = _stats.chance_of_count(best, trial, needed, settings.n_trials)
        return "undecidable" if chance < _HOPELESS_CHANCE else None


class RuleAfterScreens(_MarginRule):
    """The trials give p-values. A column's vote only says whether it needs more of them."""

    def __init__(
        self, flexibilities: Ints, settings: BorutaMethod, seeds: Seeds, screened: AfterScreens
    ) -> None:
        super().__init__(flexibilities, settings, seeds)
        # The p-value that would select each unit. Those that the screens select need none.
        self._needed = np.where(screened.selected, 1, screened.cutoff * _TRIALS_SHARE)
        self._shadows = PooledShadows(flexibilities)
        self.votes[~screened.listed] = REJECTED
        self.pool = replace(self.pool, shortlisted=not screened.listed.all())

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._shadows.add(plan, outcome)
        super().observe(plan, outcome)

    def judge(self, active: Ints) -> None:
        enough = self._shadows.p_values(self.past(slice(None))[0]) <= self._needed
        lapsed = (self.votes == SELECTED) & ~enough
        self.votes[lapsed], self.decided_at[lapsed] = TENTATIVE, np.nan
        self.vote(np.flatnonzero(enough), SELECTED)
        undecided = np.flatnonzero(self.votes == TENTATIVE)
        goal = self._shadows.importances_for(float(self._needed.min()))[undecided]
        self._reject_below(undecided, self.past(undecided)[1].mean(axis=0), goal)

    def stop_reason(self) -> str | None:
        settings, trial, reason = self.settings, len(self.history), super().stop_reason()
        # A few trials tell which of the screens' columns the model relies on.
        fewest = self._first_look if settings.early_stopping else _LOOKS[-1]
        if (
            reason == "decided"
            and SELECTED in self.votes
            and trial < min(fewest, settings.n_trials)
        ):
            return None
        return reason or (
            "undecidable" if settings.early_stopping and trial >= _LOOKS[-1] else None
        )

    def evidence(self) -> Evidence:
        def bars(p_value: float) -> dict[str, Floats]:
            guards = self._shadows.importances_for(p_value)
            return {"guard": np.where(self._needed < 1, guards, np.nan)}

        found = super().evidence()
        p_values = self._shadows.p_values(found.history)
        is_relied_on = 2 * self.hits > self.trials
        finding = Finding(MODEL, p_values, _TRIALS_SHARE, self.votes, credited=is_relied_on)
        return replace(found, finding=finding, bars=bars)
