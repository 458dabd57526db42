"""Boruta's rule: count each column's wins over the shadows, and test them after every trial."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpusel import _stats
from gpusel._methods.base import RelevanceMethod
from gpusel._methods.shadow_pool import FEWEST_SAMPLED, ShadowPool
from gpusel._plan import (
    REJECTED,
    SELECTED,
    TENTATIVE,
    Outcome,
    Plan,
    Rule,
    Screening,
    Seeds,
    Verdict,
    spread,
)
from gpusel._types import Floats, Ints, Mask

CORRECTIONS = ("two-step", "bonferroni", "bonferroni-active", "none")
TESTS = ("binomial", "t")
_FEWEST_T_TRIALS = 5  # a variance from fewer is mostly luck
_ROUNDS = 30
_ROW_SHARE = 0.63  # the distinct rows of a bootstrap sample
_GUARD_DEVIATIONS = 2.5
_COLUMN_GUARD_DEVIATIONS = 3
_TRIALS_TO_JUDGE_BY_GUARD = 24  # an interaction may show only once most noise has left

# The shortcuts. A column needs about two hits in three to be confirmed within 100 trials.
_CONFIRMING_RATE = 2 / 3
_MOST_ROWS_WITHOUT_SHORTCUTS = 20_000
_HOPELESS_CHANCE = 0.02
_TRIALS_TO_JUDGE_BY_HITS = 8
_HOPELESS_SHARE_OF_THRESHOLD = 0.5
# With `by_margin`, no column leaves between these trials, so that they can run side by side.
_LOOKS = _FIRST_LOOK, _SECOND_LOOK, _ = 2, 4, _TRIALS_TO_JUDGE_BY_HITS
_CLEAR_RATIO, _CLEAR_DEVIATIONS = 1.5, 8


@dataclass(frozen=True)
class BorutaMethod(RelevanceMethod):
    n_trials: int = 100
    alpha: float = 0.05
    percentile: float = 100
    rough_fix: bool = False
    test: str = "binomial"
    correction: str = "two-step"
    shadows: str = "independent"
    shadow_pool: str = "sampled"
    null_guard: bool = True
    early_rejection: bool | str = False
    early_stopping: bool | str = False
    by_margin: bool = False

    trials_side_by_side = 2

    def rule(self, flexibilities: Ints, seeds: Seeds, screening: Screening | None) -> Rule:
        return BorutaRule(flexibilities, self, seeds, screening)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        # Boosting on uncovers interactions, but also fits noise, and so lifts the best shadow.
        # The more rows per column, the further it can go.
        reach = min(max(0.6 * math.sqrt(n_rows / n_columns), 1), 6)
        sampling = {"colsample_bynode": 0.3, "subsample": _ROW_SHARE}
        return {"n_estimators": _ROUNDS, "learning_rate": reach / _ROUNDS, **sampling}

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        large = n_columns > FEWEST_SAMPLED or n_rows > _MOST_ROWS_WITHOUT_SHORTCUTS
        return {"early_rejection": large, "early_stopping": large}


def passes(p_values: Floats, correction: str, alpha: float, trial: int, n_columns: int) -> Mask:
    """Which of the active columns' p-values are significant after `trial` trials."""
    if correction == "two-step":
        return _stats.benjamini_hochberg(p_values, alpha) & (p_values <= alpha / trial)
    if correction == "bonferroni":
        return p_values <= alpha / n_columns
    return p_values * (len(p_values) if correction == "bonferroni-active" else 1) < alpha


def rough_fix(decisions: Ints, history: Floats, median_thresholds: Floats) -> Ints:
    """Settle each tentative column by its median importance against the median threshold."""
    settled, undecided = decisions.copy(), decisions == TENTATIVE
    if undecided.any():
        wins = np.median(history[:, undecided], axis=0) > median_thresholds[undecided]
        settled[undecided] = np.where(wins, SELECTED, REJECTED)
    return settled


class BorutaRule:
    def __init__(
        self,
        flexibilities: Ints,
        settings: BorutaMethod,
        seeds: Seeds,
        screening: Screening | None = None,
    ) -> None:
        n_columns = len(flexibilities)
        self._pool = ShadowPool(settings.shadow_pool, flexibilities, seeds)
        self._came_close = np.zeros(n_columns, bool)
        self._settings = settings
        self._n_columns = n_columns
        self._decisions = np.full(n_columns, TENTATIVE)
        self._decided_at = np.full(n_columns, np.nan)
        self._hits = np.zeros(n_columns, np.int64)
        self._trials = np.zeros(n_columns, np.int64)
        self._history: list[Floats] = []
        self._thresholds: list[Floats] = []  # of each column, like the history
        self._rejects_by_margin = settings.by_margin and bool(settings.early_rejection)
        self._stops_by_margin = settings.by_margin and bool(settings.early_stopping)
        self._signal_seen = not settings.null_guard
        self._guards_each = settings.null_guard and screening is not None
        self._screened = np.zeros(n_columns, bool) if screening is None else screening.found

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._history) + ahead
        if index >= self._settings.n_trials or self._stop_reason():
            return None
        if self._rejects_by_margin and any(index - ahead < look <= index for look in _LOOKS):
            return None  # a guess past a look seldom holds, and would keep a worker from the next
        active = np.flatnonzero(self._decisions != REJECTED)
        return Plan(index, tuple(active.tolist()), self._pool.sources(index, active))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        settings, active = self._settings, np.array(plan.columns)
        threshold = self._pool.thresholds(plan, outcome.probes, settings.percentile)
        self._history.append(spread(outcome.real, plan.columns, self._n_columns))
        self._thresholds.append(spread(threshold, plan.columns, self._n_columns))
        self._hits[active] += outcome.real > threshold
        self._trials[active] += 1
        self._came_close[active] |= outcome.real > _HOPELESS_SHARE_OF_THRESHOLD * threshold

        trial = len(self._history)
        self._decide(np.flatnonzero(self._screened), SELECTED)
        if settings.test == "binomial" or trial >= _FEWEST_T_TRIALS:
            for decision, tail in zip((SELECTED, REJECTED), self._tails(active), strict=True):
                passed = passes(tail, settings.correction, settings.alpha, trial, self._n_columns)
                chosen = active[passed]
                self._decide(self._guarded(chosen) if decision == SELECTED else chosen, decision)
        wait = _TRIALS_TO_JUDGE_BY_HITS if settings.early_rejection else _TRIALS_TO_JUDGE_BY_GUARD
        if self._guards_each and trial >= wait:
            undecided = np.flatnonzero(self._decisions == TENTATIVE)
            margins, errors = self._margins(undecided)
            self._decide(undecided[margins + errors < _COLUMN_GUARD_DEVIATIONS], REJECTED)
        if settings.early_rejection:
            self._decide(active[self._hopeless(active)], REJECTED)
        if self._stops_by_margin and _SECOND_LOOK <= trial < _TRIALS_TO_JUDGE_BY_HITS:
            undecided = np.flatnonzero(self._decisions == TENTATIVE)
            if self._clearly_above(undecided).all():
                self._decide(undecided, SELECTED)

    def progress(self) -> tuple[Ints, int]:
        return self._decisions, self._settings.n_trials

    def verdict(self) -> Verdict:
        history, thresholds = self._past(np.arange(self._n_columns))
        above, below = self._tails(np.arange(self._n_columns))
        median_thresholds = np.nanmedian(thresholds, axis=0) if len(history) else np.empty(0)
        figures = {
            "p_value": np.minimum(above, below) if self._settings.test == "t" else above,
            "hits": self._hits,
            "trials": self._trials,
            "decided_at": self._decided_at,
            "threshold": median_thresholds,
        }
        levels = {}
        if self._guards_each and len(history):
            level = np.nanmean(thresholds, 0) + _COLUMN_GUARD_DEVIATIONS * np.nanstd(thresholds, 0)
            levels["guard"] = np.where(self._screened, np.nan, level)
        own = np.where(self._screened & (2 * self._hits <= self._trials), REJECTED, self._decisions)
        settled = rough_fix(own, history, median_thresholds)
        decisions = settled if self._settings.rough_fix else own
        stop_reason = self._stop_reason() or "max_duration"
        highest = np.fmax.reduce(thresholds, axis=1, initial=-np.inf)
        return Verdict(
            decisions, history, highest, figures, stop_reason, settled=settled, levels=levels
        )

    def _hopeless(self, columns: Ints) -> Mask:
        hits, trial, far_below = self._hits[columns], len(self._history), ~self._came_close[columns]
        if self._rejects_by_margin and trial < _TRIALS_TO_JUDGE_BY_HITS:
            if self._guards_each:  # so that it would have to end far above the threshold
                return (self._margins(columns)[0] <= 0) & (trial in _LOOKS)
            return far_below if trial == _FIRST_LOOK else (hits == 0) & (trial == _SECOND_LOOK)
        hopeless = _stats.chance_of_rate(hits, trial, _CONFIRMING_RATE) < _HOPELESS_CHANCE
        return hopeless & (2 * hits < trial) & (far_below | (trial >= _TRIALS_TO_JUDGE_BY_HITS))

    def _clearly_above(self, columns: Ints) -> Mask:
        """A model that uses no shadow sets no scale, so then only hits can tell."""
        importances, thresholds = self._past(columns)
        highest = thresholds.max(axis=0)
        apart = (importances.min(axis=0) > _CLEAR_RATIO * highest) & (highest > 0)
        return apart & (self._margins(columns)[0] > _CLEAR_DEVIATIONS)

    def _guarded(self, columns: Ints) -> Ints:
        """Those of the columns with enough hits that may be confirmed.

        The luckiest noise column beats the shadows in most trials of about one table in five, but
        its mean seldom lies far above their thresholds. After screens, every column's must.
        Without them that would cost too many signals, and one such column lets all in.
        """
        columns = columns[self._decisions[columns] == TENTATIVE] if self._guards_each else columns
        if self._signal_seen or not len(columns):
            return columns
        margins, errors = self._margins(columns)
        if self._guards_each:
            return columns[margins - errors > _COLUMN_GUARD_DEVIATIONS]
        self._signal_seen = bool((margins > _GUARD_DEVIATIONS).any())
        return columns if self._signal_seen else columns[:0]

    def _margins(self, columns: Ints) -> tuple[Floats, Floats]:
        """Mean leads over the thresholds, in their standard deviations, with standard errors."""
        importances, thresholds = self._past(columns)
        leads, unit = importances - thresholds, np.maximum(thresholds.std(axis=0), 1e-100)
        margins = leads.mean(axis=0) / unit
        return margins, np.hypot(leads.std(axis=0) / unit, margins / 2**0.5) / len(leads) ** 0.5

    def _past(self, columns: Ints) -> tuple[Floats, Floats]:
        """The columns' importances and thresholds, trials x columns."""
        shape = len(self._history), len(columns)
        return (
            np.reshape([trial[columns] for trial in self._history], shape),
            np.reshape([trial[columns] for trial in self._thresholds], shape),
        )

    def _decide(self, columns: Ints, decision: int) -> None:
        """Decisions are final: only tentative columns change."""
        decided = columns[self._decisions[columns] == TENTATIVE]
        self._decisions[decided], self._decided_at[decided] = decision, len(self._history)

    def _stop_reason(self) -> str | None:
        settings, trial = self._settings, len(self._history)
        undecided = np.flatnonzero(self._decisions == TENTATIVE)
        hits = self._hits[undecided]
        if not len(hits):
            enough = trial >= min(self._trials_for_screened(), settings.n_trials)
            return "decided" if enough or not self._screened.any() else None
        if trial >= settings.n_trials:
            return "n_trials"
        if settings.early_stopping and trial >= _TRIALS_TO_JUDGE_BY_HITS:
            chance = _stats.chance_of_count(
                int(hits.max()), trial, self._needed_hits, settings.n_trials
            )
            if chance < _HOPELESS_CHANCE:
                return "undecidable"
            if self._guards_each:  # a column on the guard's edge would use up every trial
                margins, errors = self._margins(undecided)
                if (margins - errors / 2**0.5 < _COLUMN_GUARD_DEVIATIONS).all():
                    return "undecidable"
        return None

    def _trials_for_screened(self) -> int:
        """A few trials tell which of the screens' columns the model relies on."""
        if not self._stops_by_margin:
            return _TRIALS_TO_JUDGE_BY_HITS
        agree = np.isin(self._hits[self._screened], (0, len(self._history))).all()
        return _FIRST_LOOK if agree else _SECOND_LOOK

    @cached_property
    def _needed_hits(self) -> int:
        """The fewest hits that could confirm a column in the last trial."""
        settings = self._settings
        tails, _ = _stats.binomial_tails(np.arange(settings.n_trials + 2), settings.n_trials)
        divisors = {"two-step": settings.n_trials, "bonferroni": self._n_columns}
        return int(np.argmax(tails <= settings.alpha / divisors.get(settings.correction, 1)))

    def _tails(self, columns: Ints) -> tuple[Floats, Floats]:
        """The evidence that each column lies above, and below, the threshold."""
        if self._settings.test == "binomial" or not self._history:
            return _stats.binomial_tails(self._hits[columns], self._trials[columns])
        return _stats.paired_t_tails(np.subtract(*self._past(columns)))
