"""The rule of Kursa and Rudnicki: count each column's wins over the shadows, and test them."""

from dataclasses import dataclass

import numpy as np

from gpusel import _stats
from gpusel._findings import MODEL, REJECTED, SELECTED, TENTATIVE, Evidence, Finding
from gpusel._methods.shadow_pool import ShadowPool
from gpusel._plan import Outcome, Plan, Seeds, spread
from gpusel._types import Floats, Ints, Mask

CORRECTIONS = ("two-step", "bonferroni", "bonferroni-active", "none")
TESTS = ("binomial", "t")
_MIN_T_TRIALS = 5  # a variance from fewer is mostly luck


@dataclass(frozen=True)
class PublishedSettings:
    n_trials: int = 100
    alpha: float = 0.05
    percentile: float = 100
    test: str = "binomial"
    correction: str = "two-step"
    shadow_pool: str = "sampled"


def passes(p_values: Floats, correction: str, alpha: float, trial: int, n_columns: int) -> Mask:
    """Which of the active columns' p-values are significant after `trial` trials."""
    if correction == "two-step":
        return _stats.benjamini_hochberg(p_values, alpha) & (p_values <= alpha / trial)
    if correction == "bonferroni":
        return p_values <= alpha / n_columns
    return p_values * (len(p_values) if correction == "bonferroni-active" else 1) < alpha


class PublishedRule:
    def __init__(self, flexibilities: Ints, settings: PublishedSettings, seeds: Seeds) -> None:
        self.settings, self.n_columns = settings, len(flexibilities)
        self.pool = ShadowPool(settings.shadow_pool, flexibilities, seeds)
        self.votes = np.full(self.n_columns, TENTATIVE)
        self.decided_at = np.full(self.n_columns, np.nan)
        self.hits, self.trials = np.zeros((2, self.n_columns), np.int64)
        self.history: list[Floats] = []
        self.thresholds: list[Floats] = []  # of each column, like the history

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index, active = len(self.history) + ahead, np.flatnonzero(self.votes != REJECTED)
        if index >= self.settings.n_trials or self.stop_reason():
            return None
        return Plan(index, tuple(active.tolist()), self.pool.sources(index, active))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        active = np.array(plan.columns, int)
        threshold = self.pool.thresholds(plan, outcome.probes, self.settings.percentile)
        self.vote(np.setdiff1d(np.arange(self.n_columns), active), REJECTED)  # by an imposed plan
        self.history.append(spread(outcome.real, plan.columns, self.n_columns))
        self.thresholds.append(spread(threshold, plan.columns, self.n_columns))
        self.hits[active] += outcome.real > threshold
        self.trials[active] += 1
        self.judge(active)

    def judge(self, active: Ints) -> None:
        settings, trial = self.settings, len(self.history)
        if settings.test == "binomial" or trial >= _MIN_T_TRIALS:
            for vote, tail in zip((SELECTED, REJECTED), self._tails(active), strict=True):
                passed = passes(tail, settings.correction, settings.alpha, trial, self.n_columns)
                self.vote(active[passed], vote)

    def vote(self, columns: Ints, vote: int) -> None:
        """Votes are final: only tentative columns change."""
        changed = columns[self.votes[columns] == TENTATIVE]
        self.votes[changed], self.decided_at[changed] = vote, len(self.history)

    def stop_reason(self) -> str | None:
        if TENTATIVE not in self.votes:
            return "decided"
        return "n_trials" if len(self.history) >= self.settings.n_trials else None

    def progress(self) -> tuple[Ints, int]:
        return self.votes, self.settings.n_trials

    def evidence(self) -> Evidence:
        history, thresholds = self.past(slice(None))
        above, below = self._tails(np.arange(self.n_columns))
        p_values = np.minimum(above, below) if self.settings.test == "t" else above
        figures = {
            "hits": self.hits,
            "trials": self.trials,
            "decided_at": self.decided_at,
            "threshold": _stats.medians(thresholds),
        }
        highest = np.fmax.reduce(thresholds, axis=1, initial=-np.inf)
        finding = Finding(MODEL, p_values, share=0, votes=self.votes)
        return Evidence(finding, history, highest, figures, self.stop_reason() or "max_duration")

    def past(self, columns: Ints | slice) -> tuple[Floats, Floats]:
        """The columns' importances and thresholds, trials x columns."""
        shape = len(self.history), len(self.votes[columns])
        return (
            np.reshape([trial[columns] for trial in self.history], shape),
            np.reshape([trial[columns] for trial in self.thresholds], shape),
        )

    def _tails(self, columns: Ints) -> tuple[Floats, Floats]:
        """The evidence that each column lies above, and below, the threshold."""
        if self.settings.test == "binomial" or not self.history:
            return _stats.binomial_tails(self.hits[columns], self.trials[columns])
        return _stats.paired_t_tails(np.subtract(*self.past(columns)))
