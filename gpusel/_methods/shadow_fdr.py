"""ShadowFDR's rule: pool all shadows into one null distribution, then Benjamini-Hochberg."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel import _stats
from gpusel._methods.base import RelevanceMethod
from gpusel._methods.shadow_pool import comparisons, topped_up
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
)
from gpusel._types import Floats, Ints, Mask

_FEWEST_AUTO_TRIALS = 10
_SCREENS_SHARE = 0.1  # of the rate


def trials_for_lone_signal(fdr: float, n_columns: int) -> int:
    """The fewest trials whose smallest p-value, 1 / (1 + shadows), passes on its own."""
    return max(1, math.floor(1 / fdr - 1 / max(n_columns, 1) + 1e-9) + 1)


@dataclass(frozen=True)
class ShadowFdrMethod(RelevanceMethod):
    fdr: float = 0.1
    n_trials: int | str = "auto"

    threshold_name = "best shadow"
    shadows_every_column = True

    def rule(self, flexibilities: Ints, seeds: Seeds, screening: Screening | None) -> Rule:
        n_trials = None if isinstance(self.n_trials, str) else self.n_trials
        return ShadowFdrRule(flexibilities, self.fdr, n_trials, screening)

    def screening_budget(self) -> float:
        return _SCREENS_SHARE * self.fdr

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return {"n_estimators": 50, "learning_rate": 0.08, "colsample_bynode": 0.3}


class ShadowFdrRule:
    def __init__(
        self,
        flexibilities: Ints,
        fdr: float,
        n_trials: int | None,
        screening: Screening | None = None,
    ) -> None:
        self._flexibilities, self._fdr = flexibilities, fdr
        self._screening, self._share = screening, 1 - _SCREENS_SHARE * (screening is not None)
        self._needed = trials_for_lone_signal(fdr * self._share, len(flexibilities))
        self._automatic = n_trials is None
        self._n_trials = n_trials or max(self._needed, _FEWEST_AUTO_TRIALS)
        self._probes = (
            topped_up(np.arange(len(flexibilities)), flexibilities) if len(flexibilities) else ()
        )
        self.outcomes: list[Outcome] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self.outcomes) + ahead
        if index >= self._n_trials or not len(self._flexibilities):
            return None
        return Plan(index, tuple(range(len(self._flexibilities))), self._probes)

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def progress(self) -> tuple[Ints, int]:
        return np.full(len(self._flexibilities), TENTATIVE), self._n_trials

    def verdict(self) -> Verdict:
        n_trials = len(self.outcomes)
        history = np.reshape(
            [trial.real for trial in self.outcomes], (n_trials, len(self._flexibilities))
        )
        shadows = np.reshape(
            [trial.probes for trial in self.outcomes], (n_trials, len(self._probes))
        )
        p_values = self._p_values(history, shadows)
        q_values = _stats.q_values(p_values) if len(p_values) else p_values
        q_values = np.minimum(q_values / self._share, 1)
        decisions = np.where(q_values <= self._fdr, SELECTED, REJECTED)
        passing = self._fdr * self._share * max((decisions == SELECTED).sum(), 1)
        thresholds = self._thresholds(shadows, passing / max(len(decisions), 1))
        if self._screening is not None:
            q_values = np.minimum(q_values, self._screening.p_values / _SCREENS_SHARE)
        warnings = []
        if 0 < len(history) < self._needed:
            warnings.append(
                f"{len(history)} trial(s) pool too few shadows for a lone signal to be selected at "
                f"fdr={self._fdr}: that takes {self._needed}."
            )
        finished = "decided" if self._automatic or not len(history) else "n_trials"
        return Verdict(
            decisions,
            history,
            shadows.max(axis=1, initial=-np.inf),
            {"p_value": p_values, "q_value": q_values},
            "max_duration" if self.next_plan() else finished,
            warnings,
            levels={"threshold": thresholds},
        )

    def _p_values(self, history: Floats, shadows: Floats) -> Floats:
        """Rank each column's median among the shadows.

        A mean would not do: where most importances are 0, one lucky trial would lift a noise
        column above nearly every shadow.
        """
        p_values = np.ones(len(self._flexibilities))
        for columns, null, alike in self._nulls(shadows):
            beaten_by = len(null) - np.searchsorted(null, np.median(history[:, columns], axis=0))
            p_values[columns] = (1 + np.minimum(beaten_by / alike, shadows.size)) / (
                1 + shadows.size
            )
        return p_values

    def _thresholds(self, shadows: Floats, p_value: float) -> Floats:
        """What a median must exceed for this p-value; NaN if too few shadows allow none."""
        thresholds = np.full(len(self._flexibilities), np.nan)
        for columns, null, alike in self._nulls(shadows):
            allowed = math.floor((p_value * (1 + shadows.size) - 1) * alike + 1e-9)
            if allowed >= 0:
                thresholds[columns] = null[max(len(null) - 1 - allowed, 0)]
        return thresholds

    def _nulls(self, shadows: Floats) -> Iterator[tuple[Mask, Floats, float]]:
        """Columns of one flexibility, their shadows in order, and the share that are like them.

        Only shadows of about the columns' own flexibility stand a fair chance against them.
        """
        of_shadows = self._flexibilities[list(self._probes)]
        for columns, compared in comparisons(self._flexibilities, of_shadows):
            alike = np.abs(of_shadows - self._flexibilities[columns][0]) <= 1
            yield columns, np.sort(shadows[:, compared], axis=None), float(alike.mean())
