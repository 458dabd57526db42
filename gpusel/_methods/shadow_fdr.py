"""ShadowFDR's method: pool all shadows into a null distribution, for Benjamini-Hochberg."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel._findings import MODEL, TENTATIVE, AfterScreens, Evidence, Finding, Rule
from gpusel._methods.base import RelevanceMethod
from gpusel._methods.null_distribution import PooledShadows
from gpusel._methods.shadow_pool import topped_up
from gpusel._plan import Outcome, Plan, Seeds, history_row
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints
from gpusel._words import counted

# The usual trials of n_trials="auto", the trials' share of the rate where screens run, and the
# settings of gpusel's own learner. All are judgements, which trade time against power.
# `benchmarks.trust` and `benchmarks.promises` measure the false discovery rate that results.
_AUTO_TRIALS = 10
_TRIALS_SHARE = 0.1
_BOOSTING = {"n_estimators": 50, "learning_rate": 0.08, "colsample_bynode": 0.3}

# After screens, "auto" ends sooner once it has pooled this many shadows. It is a budget of time,
# and a hundred times the shadows that their tail is fitted to. It takes two trials at least, so
# that one lucky trial cannot select a column.
_ENOUGH_SHADOWS = 3000
_MIN_AUTO_TRIALS = 2

# On a short table with more columns than rows, each node costs a histogram of every column, and the
# deep ones fit noise. On 18 tables of 200 x 300 without screens, these settings took a fifth of the
# time of `_BOOSTING`, and selected 98 signals and 8 noise columns against its 96 and 8.
_MAX_SHORT_ROWS = 1000
_SHORT_AND_WIDE_BOOSTING = _BOOSTING | {"n_estimators": 30, "learning_rate": 0.13, "max_depth": 3}

_ROUNDING_SLACK = 1e-9  # Keeps a whole number from being rounded down to the one below.


def trials_for_lone_signal(fdr: float, n_columns: int) -> int:
    """Return the fewest trials in which counting shadows can select a single signal.

    The smallest p-value is `1 / (1 + n_trials * n_columns)`. On its own, it passes
    Benjamini-Hochberg if it is below `fdr / n_columns`.
    """
    break_even = 1 / fdr - 1 / max(n_columns, 1)
    return max(1, math.floor(break_even + _ROUNDING_SLACK) + 1)


def _trials_after_screens(n_listed: int) -> int:
    """Return what n_trials="auto" means if each trial holds this many columns and their shadows."""
    enough_trials = math.ceil(_ENOUGH_SHADOWS / max(n_listed, 1))
    return min(max(enough_trials, _MIN_AUTO_TRIALS), _AUTO_TRIALS)


@dataclass(frozen=True)
class ShadowFdrMethod(RelevanceMethod):
    """The method of `ShadowFDR`."""

    fdr: float = 0.1
    n_trials: int | str = "auto"

    shadows_every_column = True
    trials_share = _TRIALS_SHARE

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return ShadowFdrRule(flexibilities, self.fdr, self.trial_limit(), screened)

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.fdr, is_fdr=True)

    def trial_limit(self) -> int | None:
        return None if isinstance(self.n_trials, str) else self.n_trials

    def adjusted_figures(self, adjusted_p_values: Floats) -> dict[str, Floats]:
        return {"q_value": adjusted_p_values}

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        is_short_and_wide = n_rows < min(n_columns, _MAX_SHORT_ROWS)
        return dict(_SHORT_AND_WIDE_BOOSTING if is_short_and_wide else _BOOSTING)


class ShadowFdrRule:
    """Runs a fixed number of trials in which every column has a shadow, and gives p-values.

    After screens, the p-values follow a power law past the highest shadow. Without screens, they
    only count shadows, so a small p-value takes many trials. If `n_trials` is None, the rule runs
    enough for a lone signal, and after screens it runs fewer on a long list of columns.
    """

    def __init__(
        self,
        flexibilities: Ints,
        fdr: float,
        n_trials: int | None,
        screened: AfterScreens | None = None,
    ) -> None:
        self._n_columns = len(flexibilities)
        self._fdr = fdr
        if screened is None:
            columns = np.arange(self._n_columns)
            self._trials_needed = trials_for_lone_signal(fdr, self._n_columns)
            auto_trials = max(self._trials_needed, _AUTO_TRIALS)
            self._share: float = 1
        else:
            columns = np.flatnonzero(screened.listed)
            self._trials_needed = 1
            auto_trials = _trials_after_screens(len(columns))
            self._share = _TRIALS_SHARE

        self._is_automatic = n_trials is None
        self._n_trials = n_trials or auto_trials
        self._columns = tuple(columns.tolist())
        self._probes = topped_up(columns, flexibilities) if len(columns) else ()

        self._shadows = PooledShadows(flexibilities, follows_tail=screened is not None)
        self._history: list[Floats] = []
        self._highest_shadows: list[float] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._history) + ahead
        if index >= self._n_trials or not self._n_columns:
            return None
        return Plan(index, self._columns, self._probes)

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._history.append(history_row(outcome.real, plan.columns, self._n_columns))
        self._highest_shadows.append(float(outcome.probes.max()))
        self._shadows.add(plan, outcome)

    def progress(self) -> tuple[Ints, int]:
        return np.full(self._n_columns, TENTATIVE), self._n_trials

    def evidence(self) -> Evidence:
        history = np.reshape(self._history, (len(self._history), self._n_columns))
        return Evidence(
            finding=Finding(MODEL, self._shadows.p_values(history), share=self._share),
            history=history,
            thresholds=np.array(self._highest_shadows),
            figures={},
            stop_reason=self._stop_reason(),
            warnings=self._warnings(),
            bars=lambda p_value: {"threshold": self._shadows.importances_for(p_value)},
        )

    def _stop_reason(self) -> str:
        if self.next_plan() is not None:
            return "max_duration"
        return "decided" if self._is_automatic or not self._history else "n_trials"

    def _warnings(self) -> list[str]:
        n_done = len(self._history)
        if not 0 < n_done < self._trials_needed:
            return []
        return [
            f"{counted(n_done, 'trial pools', 'trials pool')} too few shadows for a lone signal to "
            f"be selected at fdr={self._fdr}: that takes {self._trials_needed}."
        ]
