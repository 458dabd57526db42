"""The Boruta rule as published by Kursa and Rudnicki (2010).

In each trial, a column scores a *hit* if its importance is above its *threshold*, which is a
percentile of the shadows' importances. The hits are tested against a fair coin after every trial.
Columns that are not rejected are *active*, and stay in the model.
"""

from dataclasses import dataclass

import numpy as np

from gpusel import _stats
from gpusel._findings import MODEL, REJECTED, SELECTED, TENTATIVE, Evidence, Finding
from gpusel._methods.shadow_pool import ShadowPool
from gpusel._plan import Outcome, Plan, Seeds, history_row
from gpusel._types import Floats, Ints, Mask

CORRECTIONS = ("two-step", "bonferroni", "bonferroni-active", "none")
TESTS = ("binomial", "t")

# The t-test starts at this trial. It is a judgement that a variance from fewer is mostly luck.
_MIN_T_TEST_TRIALS = 5


@dataclass(frozen=True)
class PublishedSettings:
    """Those parameters of the Boruta selectors that the published rule reads."""

    n_trials: int = 100
    alpha: float = 0.05
    percentile: float = 100
    test: str = "binomial"
    correction: str = "two-step"
    shadow_pool: str = "sampled"


def is_significant(
    p_values: Floats, correction: str, *, alpha: float, n_trials: int, n_columns: int
) -> Mask:
    """Return which of the active columns' p-values are significant after `n_trials` trials.

    `p_values` and the result have shape (n_active,), whereas `n_columns` counts the rejected
    columns too. Each correction is that of another implementation, down to whether a tie passes:
    "two-step" is BorutaPy's, "bonferroni" is R Boruta's, and "bonferroni-active" is BorutaShap's.
    """
    if correction == "two-step":
        return _stats.benjamini_hochberg(p_values, alpha) & (p_values <= alpha / n_trials)
    if correction == "bonferroni":
        return p_values <= alpha / n_columns
    if correction == "bonferroni-active":
        return p_values * len(p_values) < alpha
    return p_values < alpha


class PublishedRule:
    """Counts each column's hits, and votes on it once they are significantly many or few.

    Attributes
    ----------
    votes : array of shape (n_columns,)
        SELECTED, TENTATIVE or REJECTED.
    decided_at : array of shape (n_columns,)
        The number of trials after which each vote was cast, or NaN while it is tentative.
    hits, trials : arrays of shape (n_columns,)
        How many hits each column has scored, and how many trials it was in.
    history, thresholds : lists of arrays of shape (n_columns,)
        Each trial's importances and thresholds, with NaN for the columns that were not in it.
    """

    def __init__(self, flexibilities: Ints, settings: PublishedSettings, seeds: Seeds) -> None:
        self.settings = settings
        self.n_columns = len(flexibilities)
        self.pool = ShadowPool(settings.shadow_pool, flexibilities, seeds)
        self.votes = np.full(self.n_columns, TENTATIVE)
        self.decided_at = np.full(self.n_columns, np.nan)
        self.hits = np.zeros(self.n_columns, np.int64)
        self.trials = np.zeros(self.n_columns, np.int64)
        self.history: list[Floats] = []
        self.thresholds: list[Floats] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self.history) + ahead
        if index >= self.settings.n_trials or self.stop_reason():
            return None
        active = np.flatnonzero(self.votes != REJECTED)
        return Plan(index, tuple(active.tolist()), self.pool.sources(index, active))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        active = np.array(plan.columns, int)
        thresholds = self.pool.thresholds(plan, outcome.probes, self.settings.percentile)

        # An imposed plan may leave out columns that this rule has not rejected yet.
        self.vote(np.setdiff1d(np.arange(self.n_columns), active), REJECTED)

        self.history.append(history_row(outcome.real, plan.columns, self.n_columns))
        self.thresholds.append(history_row(thresholds, plan.columns, self.n_columns))
        self.hits[active] += outcome.real > thresholds
        self.trials[active] += 1
        self.judge(active)

    def judge(self, active: Ints) -> None:
        """Test the `active` columns, which were in the latest trial, and vote on the clear ones."""
        settings = self.settings
        n_done = len(self.history)
        if settings.test != "binomial" and n_done < _MIN_T_TEST_TRIALS:
            return

        above, below = self._tail_p_values(active)
        for vote, p_values in ((SELECTED, above), (REJECTED, below)):
            significant = is_significant(
                p_values,
                settings.correction,
                alpha=settings.alpha,
                n_trials=n_done,
                n_columns=self.n_columns,
            )
            self.vote(active[significant], vote)

    def vote(self, columns: Ints, vote: int) -> None:
        """Cast a vote on those of `columns` that are tentative. Other votes are final."""
        changed = columns[self.votes[columns] == TENTATIVE]
        self.votes[changed] = vote
        self.decided_at[changed] = len(self.history)

    def stop_reason(self) -> str | None:
        """Return why the rule needs no more trials, or None if it does."""
        if TENTATIVE not in self.votes:
            return "decided"
        if len(self.history) >= self.settings.n_trials:
            return "n_trials"
        return None

    def progress(self) -> tuple[Ints, int]:
        return self.votes, self.settings.n_trials

    def evidence(self) -> Evidence:
        history, thresholds = self.importances_and_thresholds()
        above, below = self._tail_p_values(np.arange(self.n_columns))
        p_values = np.minimum(above, below) if self.settings.test == "t" else above
        return Evidence(
            finding=Finding(MODEL, p_values, share=0, votes=self.votes),
            history=history,
            thresholds=np.fmax.reduce(thresholds, axis=1, initial=-np.inf),
            figures={
                "hits": self.hits,
                "trials": self.trials,
                "decided_at": self.decided_at,
                "threshold": _stats.medians(thresholds),
            },
            stop_reason=self.stop_reason() or "max_duration",
        )

    def importances_and_thresholds(self, columns: Ints | None = None) -> tuple[Floats, Floats]:
        """Return the past of these columns, or of all, as two arrays of trials x columns."""
        selection = slice(None) if columns is None else columns
        shape = (len(self.history), len(self.votes[selection]))
        importances = np.reshape([row[selection] for row in self.history], shape)
        thresholds = np.reshape([row[selection] for row in self.thresholds], shape)
        return importances, thresholds

    def _tail_p_values(self, columns: Ints) -> tuple[Floats, Floats]:
        """Return the p-values for each column's lying above its thresholds, and for below them."""
        if self.settings.test == "binomial" or not self.history:
            return _stats.binomial_tails(self.hits[columns], self.trials[columns])
        importances, thresholds = self.importances_and_thresholds(columns)
        return _stats.paired_t_tails(importances - thresholds)
