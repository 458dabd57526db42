"""ShadowFDR's rule: pool all shadows into one null distribution, for Benjamini-Hochberg."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusel._findings import MODEL, TENTATIVE, AfterScreens, Evidence, Finding, Rule
from gpusel._methods.base import RelevanceMethod
from gpusel._methods.shadow_pool import PooledShadows, topped_up
from gpusel._plan import Outcome, Plan, Seeds, spread
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints
from gpusel._words import counted

_MIN_AUTO_TRIALS = 10
_TRIALS_SHARE = 0.5  # of the rate, after screens


def trials_for_lone_signal(fdr: float, n_columns: int) -> int:
    """The fewest trials whose smallest p-value, 1 / (1 + shadows), passes on its own."""
    return max(1, math.floor(1 / fdr - 1 / max(n_columns, 1) + 1e-9) + 1)


@dataclass(frozen=True)
class ShadowFdrMethod(RelevanceMethod):
    fdr: float = 0.1
    n_trials: int | str = "auto"

    shadows_every_column = True
    trials_share = _TRIALS_SHARE

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return ShadowFdrRule(flexibilities, self.fdr, self.trial_limit(), screened)

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.fdr, is_share=True)

    def trial_limit(self) -> int | None:
        return None if isinstance(self.n_trials, str) else self.n_trials

    def adjusted_figures(self, adjusted_p_values: Floats) -> dict[str, Floats]:
        return {"q_value": adjusted_p_values}

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return {"n_estimators": 50, "learning_rate": 0.08, "colsample_bynode": 0.3}


class ShadowFdrRule:
    """After screens, p-values follow the shadows' tail; without, they only count shadows."""

    def __init__(
        self,
        flexibilities: Ints,
        fdr: float,
        n_trials: int | None,
        screened: AfterScreens | None = None,
    ) -> None:
        self._n_columns, self._fdr, after_screens = len(flexibilities), fdr, screened is not None
        held = np.flatnonzero(screened.listed) if screened else np.arange(self._n_columns)
        self._fewest = 1 if after_screens else trials_for_lone_signal(fdr, self._n_columns)
        self._share = _TRIALS_SHARE if after_screens else 1
        self._automatic = n_trials is None
        self._n_trials = n_trials or max(self._fewest, _MIN_AUTO_TRIALS)
        self._held, self._probes = (
            tuple(held.tolist()),
            topped_up(held, flexibilities) if len(held) else (),
        )
        self._shadows = PooledShadows(flexibilities, after_screens)
        self._history, self._highest = list[Floats](), list[float]()

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._history) + ahead
        if index >= self._n_trials or not self._n_columns:
            return None
        return Plan(index, self._held, self._probes)

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._history.append(spread(outcome.real, plan.columns, self._n_columns))
        self._highest.append(float(outcome.probes.max()))
        self._shadows.add(plan, outcome)

    def progress(self) -> tuple[Ints, int]:
        return np.full(self._n_columns, TENTATIVE), self._n_trials

    def evidence(self) -> Evidence:
        n_trials, warnings = len(self._history), []
        history = np.reshape(self._history, (n_trials, self._n_columns))
        p_values = self._shadows.p_values(history)
        if 0 < n_trials < self._fewest:
            warnings.append(
                f"{counted(n_trials, 'trial pools', 'trials pool')} too few shadows "
                "for a lone signal to be selected at "
                f"fdr={self._fdr}: that takes {self._fewest}."
            )
        finished = "decided" if self._automatic or not n_trials else "n_trials"
        return Evidence(
            Finding(MODEL, p_values, self._share),
            history,
            np.array(self._highest),
            {},
            "max_duration" if self.next_plan() else finished,
            warnings,
            lambda p_value: {"threshold": self._shadows.importances_for(p_value)},
        )
