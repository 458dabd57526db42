"""Boruta's rule: count each column's wins over the shadows, and test them after every trial."""

from dataclasses import dataclass

import numpy as np

from gpusel import _stats
from gpusel._plan import REJECTED, SELECTED, TENTATIVE, Outcome, Plan, Verdict, spread
from gpusel._types import Floats, Ints, Mask

CORRECTIONS = ("two-step", "bonferroni", "bonferroni-active", "none")
TESTS = ("binomial", "t")
SHADOW_POOLS = ("all", "active")
_FEWEST_SHADOWS = 5
_FEWEST_T_TRIALS = 5  # a variance from fewer is mostly luck


@dataclass(frozen=True)
class BorutaSettings:
    n_trials: int = 100
    alpha: float = 0.05
    percentile: float = 100
    rough_fix: bool = False
    test: str = "binomial"
    correction: str = "two-step"
    shadow_pool: str = "all"


def passes(p_values: Floats, correction: str, alpha: float, trial: int, n_columns: int) -> Mask:
    """Which of the active columns' p-values are significant after `trial` trials."""
    if correction == "two-step":
        return _stats.benjamini_hochberg(p_values, alpha) & (p_values <= alpha / trial)
    if correction == "bonferroni":
        return p_values <= alpha / n_columns
    return p_values * (len(p_values) if correction == "bonferroni-active" else 1) < alpha


def rough_fix(decisions: Ints, history: Floats, thresholds: Floats) -> Ints:
    """Settle each tentative column by its median importance against the median threshold."""
    settled, undecided = decisions.copy(), decisions == TENTATIVE
    if undecided.any():
        wins = np.median(history[:, undecided], axis=0) > np.median(thresholds)
        settled[undecided] = np.where(wins, SELECTED, REJECTED)
    return settled


class BorutaRule:
    def __init__(self, n_columns: int, settings: BorutaSettings) -> None:
        self._settings = settings
        self._n_columns = n_columns
        self._decisions = np.full(n_columns, TENTATIVE)
        self._decided_at = np.full(n_columns, np.nan)
        self._hits = np.zeros(n_columns, np.int64)
        self._trials = np.zeros(n_columns, np.int64)
        self._history: list[Floats] = []
        self._thresholds: list[float] = []

    def next_plan(self) -> Plan | None:
        if self._stop_reason():
            return None
        active = np.flatnonzero(self._decisions != REJECTED)
        sources = np.arange(self._n_columns) if self._settings.shadow_pool == "all" else active
        sources = np.tile(sources, -(-_FEWEST_SHADOWS // len(sources)))
        return Plan(len(self._history), tuple(active.tolist()), tuple(sources.tolist()))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        settings, active = self._settings, np.array(plan.columns)
        threshold = float(np.percentile(outcome.probes, settings.percentile))
        self._history.append(spread(outcome.real, plan.columns, self._n_columns))
        self._thresholds.append(threshold)
        self._hits[active] += outcome.real > threshold
        self._trials[active] += 1

        trial = len(self._history)
        if settings.test == "t" and trial < _FEWEST_T_TRIALS:
            return
        for decision, p_values in zip((SELECTED, REJECTED), self._tails(active), strict=True):
            passed = passes(p_values, settings.correction, settings.alpha, trial, self._n_columns)
            decided = active[passed & (self._decisions[active] == TENTATIVE)]
            self._decisions[decided], self._decided_at[decided] = decision, trial

    def verdict(self) -> Verdict:
        history = np.reshape(self._history, (len(self._history), self._n_columns))
        thresholds, decisions = np.array(self._thresholds), self._decisions
        above, below = self._tails(np.arange(self._n_columns))
        figures = {
            "p_value": np.minimum(above, below) if self._settings.test == "t" else above,
            "hits": self._hits,
            "trials": self._trials,
            "decided_at": self._decided_at,
        }
        if self._settings.rough_fix:
            decisions = rough_fix(decisions, history, thresholds)
        stop_reason = self._stop_reason() or "max_duration"
        return Verdict(decisions, history, thresholds, figures, stop_reason)

    def _stop_reason(self) -> str | None:
        if not (self._decisions == TENTATIVE).any():
            return "decided"
        return "n_trials" if len(self._history) >= self._settings.n_trials else None

    def _tails(self, columns: Ints) -> tuple[Floats, Floats]:
        """The evidence that each column lies above, and below, the threshold."""
        if self._settings.test == "binomial" or not self._history:
            return _stats.binomial_tails(self._hits[columns], self._trials[columns])
        importances = np.array([trial[columns] for trial in self._history])
        return _stats.paired_t_tails(importances - np.array(self._thresholds)[:, None])
