"""PowerShap's rule: beat a random column's mean, for as many trials as a t-test's power needs."""

from dataclasses import dataclass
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
from gpusel._plan import UNIFORM, Outcome, Plan, Seeds, spread
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints
from gpusel._words import counted

FIRST_BATCH = 10
_FIGURES = ("impact", "effect_size", "power", "required_trials", "round")
_NEGLIGIBLE_SHARE = 0.01  # of the largest impact


@dataclass(frozen=True)
class PowerShapMethod(RelevanceMethod):
    alpha: float = 0.01
    power: float = 0.99
    n_trials: int | str = "auto"
    max_trials: int | None = 40
    force_convergence: bool = False
    max_rounds: int | None = None
    # The original's three limits.
    largest_top_up: int = 10
    batch_size: int = 10
    max_extra_batches: int | None = None

    accepts_imposed_plans = False
    explains_held_out_rows = takes_row_max = True

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return PowerShapRule(flexibilities, self, screened)

    def error_level(self) -> ErrorLevel:
        """Its trials state no rate, so the level is that of the screens alone."""
        return ErrorLevel(self.alpha, is_share=False)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        # Without early stopping, a random target's luckiest columns pass every trial.
        settings = {"n_estimators": 100, "learning_rate": 0.2, "colsample_bynode": 0.45}
        return settings | {"early_stopping_rounds": 8}


def round_figures(impacts: Floats, probe: Floats, alpha: float, power: float) -> dict[str, Floats]:
    effect_size = _stats.effect_sizes(impacts, probe)
    return {
        "p_value": _stats.percentile_p_values(impacts, probe.mean(axis=0)),
        "impact": impacts.mean(axis=0),
        "effect_size": effect_size,
        "power": _stats.t_test_power(effect_size, len(probe), alpha),
        "required_trials": _stats.required_trials(effect_size, alpha, power),
    }


class PowerShapRule:
    def __init__(
        self, flexibilities: Ints, settings: PowerShapMethod, screened: AfterScreens | None = None
    ) -> None:
        n_columns = len(flexibilities)
        self._after_screens = screened is not None
        self._listed = screened.listed if screened else np.ones(n_columns, bool)
        self._flexibilities = flexibilities
        self._settings = settings
        self._n_trials = 0 if isinstance(settings.n_trials, str) else settings.n_trials
        self._decisions = np.full(n_columns, REJECTED)
        self._figures = {
            name: np.full(n_columns, np.nan) for name in ("p_value", *_FIGURES, "threshold")
        }
        self._figures["p_value"][:] = 1
        self._history: list[Floats] = []
        self._probe: list[float] = []
        self._own_shadows: list[Floats] = []
        self._warnings: list[str] = []
        self._stop_reason = None if n_columns else "decided"
        self._round = 0
        self.batches: list[tuple[int, int]] = []  # each one's first trial, and its size
        self._start_round()

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._history) + ahead
        if self._stop_reason or index >= self.progress()[1]:
            return None
        structured = self._columns[self._flexibilities[self._columns] > 0].tolist()
        return Plan(index, tuple(self._columns.tolist()), (UNIFORM, *structured))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._history.append(spread(outcome.real, plan.columns, len(self._decisions)))
        self._probe.append(float(outcome.probes[0]))
        shadows, kinds = outcome.probes[1:], self._flexibilities[list(plan.probes[1:])]
        if self._after_screens:  # they have found the plain links, so a higher bar costs little
            best = {kind: shadows[kinds == kind].max() for kind in set(kinds)}
            shadows = np.array([best[kind] for kind in kinds])
        self._own_shadows.append(spread(shadows, plan.probes[1:], len(self._decisions)))
        if len(self._history) < sum(self.batches[-1]):
            return
        if more := self._next_batch_size():
            self._extra_batches += 1
            self.batches.append((len(self._history), more))
        else:
            self._end_round()

    def progress(self) -> tuple[Ints, int]:
        most = self._round_start + (self._n_trials or self._settings.max_trials or 0)
        in_this_round = self._decisions == REJECTED
        return np.where(in_this_round, TENTATIVE, self._decisions), max(most, sum(self.batches[-1]))

    def evidence(self) -> Evidence:
        if not self._stop_reason:
            if self._done:
                self._judge_round()
            self._stop_reason = "max_duration"
        history = np.reshape(self._history, (len(self._history), len(self._decisions)))
        return Evidence(
            Finding(MODEL, self._figures["p_value"], share=0, votes=self._decisions),
            history,
            np.array(self._probe),
            {name: self._figures[name] for name in _FIGURES},
            self._stop_reason,
            self._warnings,
            bars=lambda _: {"threshold": self._figures["threshold"]},
        )

    @property
    def _done(self) -> int:
        """The trials of this round so far."""
        return len(self._history) - self._round_start

    def _start_round(self) -> None:
        settings = self._settings
        self._round += 1
        self._round_start, self._extra_batches = len(self._history), 0
        self._columns = np.flatnonzero((self._decisions == REJECTED) & self._listed)
        self._first_batch = self._n_trials or min(FIRST_BATCH, settings.max_trials or FIRST_BATCH)
        self.batches.append((self._round_start, self._first_batch))

    def _round_so_far(self) -> tuple[Floats, Floats]:
        """The impacts of this round's columns, and of the probe that each is compared with.

        A grouped or drifting column gets its shadow, where that is above the random column.
        """
        impacts = np.array(self._history[self._round_start :])[:, self._columns]
        shadows = np.array(self._own_shadows[self._round_start :])[:, self._columns]
        probe = np.array(self._probe[self._round_start :])[:, None]
        return impacts, np.where(shadows.mean(axis=0) > probe.mean(), shadows, probe)

    def _required_trials(self) -> float:
        """The most that any column which passes now needs."""
        settings, (impacts, probe) = self._settings, self._round_so_far()
        passing = _stats.percentile_p_values(impacts, probe.mean(axis=0)) < settings.alpha
        effects = _stats.effect_sizes(impacts[:, passing], probe[:, passing])
        return float(_stats.required_trials(effects, settings.alpha, settings.power).max(initial=0))

    def _next_batch_size(self) -> int:
        settings = self._settings
        if self._n_trials or self._extra_batches == settings.max_extra_batches:
            return 0
        shortfall = max(self._required_trials() - self._done, 0)
        size = settings.batch_size if shortfall > settings.largest_top_up else int(shortfall)
        return size if settings.max_trials is None else min(size, settings.max_trials - self._done)

    def _end_round(self) -> None:
        settings = self._settings
        short_of_power = self._required_trials() > self._done
        found = self._judge_round() and (self._decisions[self._columns] == REJECTED).any()
        if found and settings.force_convergence and self._round != settings.max_rounds:
            self._start_round()
        elif found and self._round > 1:
            self._stop_reason = "max_rounds"
        elif self._n_trials:
            self._stop_reason = "n_trials"
        else:
            self._stop_reason = "max_trials" if short_of_power else "decided"

    def _judge_round(self) -> bool:
        """Record the round's figures and decisions, and tell whether it selected anything."""
        settings, (impacts, probe) = self._settings, self._round_so_far()
        figures = round_figures(impacts, probe, settings.alpha, settings.power)
        more = {"round": self._round, "threshold": probe.mean(axis=0)}
        for name, values in (figures | more).items():
            self._figures[name][self._columns] = values
        passing = figures["p_value"] < settings.alpha
        # Half of all noise passes a single trial, so a round that time cut short settles nothing.
        doubtful = passing & (self._done < self._first_batch)
        if not probe.any() and passing.any():
            doubtful |= passing & (figures["impact"] < _NEGLIGIBLE_SHARE * figures["impact"].max())
            self._warnings.append(
                "The model never used the random column, so any column that it always used passes. "
                f"Those below {_NEGLIGIBLE_SHARE:.0%} of the largest impact are left tentative. "
                "Use a less regularised model."
            )
        selected = passing & ~doubtful
        self._decisions[self._columns[doubtful]] = TENTATIVE
        self._decisions[self._columns[selected]] = SELECTED

        required = figures["required_trials"][passing]
        if (required > self._done).any():
            short = int((required > self._done).sum())
            self._warnings.append(
                f"PowerShap stopped short of the required power {settings.power}: after "
                f"{self._done} trials, {counted(short, 'column needs', 'columns need')} "
                f"up to {required.max():.0f}. See `power` in the results, and allow more trials."
            )
        return bool(selected.any())
