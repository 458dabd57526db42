"""PowerShap's method (Verhaeghe and others, 2022): beat a random column's mean impact.

Trials run in *batches*, until a t-test would have enough power for every column that passes. Those
batches make up a *round*, which ends in decisions. With `force_convergence`, the selected columns
then leave, and another round looks for those that they masked.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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
from gpusel._methods.power_analysis import (
    effect_sizes,
    percentile_p_values,
    required_trials,
    t_test_power,
)
from gpusel._plan import UNIFORM, Outcome, Plan, Seeds, history_row
from gpusel._stats import ErrorLevel
from gpusel._types import Floats, Ints, Mask
from gpusel._words import counted

# The trials in the first batch of a round with n_trials="auto", as in the published method.
_FIRST_BATCH_TRIALS = 10

# If the model never uses the random column, a column that passes with less than this share of the
# largest impact is left tentative. It is a judgement.
_NEGLIGIBLE_IMPACT_SHARE = 0.01

# gpusel's own learner. Without early stopping, a random target's luckiest columns pass every trial.
# The values are judgements. `benchmarks.trust` measures the result.
_BOOSTING = {
    "n_estimators": 100,
    "learning_rate": 0.2,
    "colsample_bynode": 0.45,
    "early_stopping_rounds": 8,
}

# The method's own columns of `results_`.
_FIGURES = ("impact", "effect_size", "power", "required_trials", "round")


@dataclass(frozen=True)
class PowerShapMethod(RelevanceMethod):
    """The method of `PowerShap`."""

    alpha: float = 0.01
    power: float = 0.99
    n_trials: int | str = "auto"
    max_trials: int | None = 40
    force_convergence: bool = False
    max_rounds: int | None = None

    # The original library's three limits. A shortfall of up to `largest_top_up` trials is made up
    # in one batch. A larger one gets a batch of `batch_size`, and is then measured again. At most
    # `max_extra_batches` follow a round's first batch.
    largest_top_up: int = 10
    batch_size: int = 10
    max_extra_batches: int | None = None

    accepts_imposed_plans = False
    explains_held_out_rows = True
    takes_row_max = True

    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        return PowerShapRule(flexibilities, self, screened)

    def error_level(self) -> ErrorLevel:
        """Return the level of the screens alone, as PowerShap's trials state no error rate."""
        return ErrorLevel(self.alpha, is_fdr=False)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return dict(_BOOSTING)


def round_figures(impacts: Floats, probe: Floats, alpha: float, power: float) -> dict[str, Floats]:
    """Return PowerShap's statistics for the trials of one round, each of shape (n_columns,).

    `impacts` has shape (n_trials, n_columns). `probe` has that shape too, or (n_trials,).
    """
    effect_size = effect_sizes(impacts, probe)
    return {
        "p_value": percentile_p_values(impacts, probe.mean(axis=0)),
        "impact": impacts.mean(axis=0),
        "effect_size": effect_size,
        "power": t_test_power(effect_size, len(probe), alpha),
        "required_trials": required_trials(effect_size, alpha, power),
    }


class Batch(NamedTuple):
    """Trials that all run before the power is measured again."""

    first_trial: int
    size: int

    @property
    def end(self) -> int:
        """The index of the first trial after the batch."""
        return self.first_trial + self.size


class PowerShapRule:
    """Runs PowerShap's rounds and batches. A column counts as rejected until a round passes it."""

    def __init__(
        self, flexibilities: Ints, settings: PowerShapMethod, screened: AfterScreens | None = None
    ) -> None:
        n_columns = len(flexibilities)
        self._n_columns = n_columns
        self._flexibilities = flexibilities
        self._settings = settings
        self._after_screens = screened is not None
        self._listed = np.ones(n_columns, bool) if screened is None else screened.listed

        # The trials in each round, or None if the power analysis sets their number.
        self._fixed_trials = None if isinstance(settings.n_trials, str) else settings.n_trials
        automatic_size = min(_FIRST_BATCH_TRIALS, settings.max_trials or _FIRST_BATCH_TRIALS)
        self._first_batch_size = self._fixed_trials or automatic_size

        # Each trial's impacts: of the columns, of the random column, and of each column's shadow.
        self._history: list[Floats] = []
        self._random_impacts: list[float] = []
        self._shadow_history: list[Floats] = []

        # What each column's latest round says of it.
        self._votes = np.full(n_columns, REJECTED)
        self._figures = {name: np.full(n_columns, np.nan) for name in (*_FIGURES, "threshold")}
        self._figures["p_value"] = np.ones(n_columns)

        self._warnings: list[str] = []
        self._stop_reason = None if n_columns else "decided"
        self._round_number = 0
        self.batches: list[Batch] = []
        self._start_round()

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._history) + ahead
        if self._stop_reason or index >= self._trials_in_sight():
            return None
        # A column that fits noise better than a plain one must also beat a shadow of its own.
        columns = self._round_columns
        shadowed = columns[self._flexibilities[columns] > 0]
        return Plan(index, tuple(columns.tolist()), (UNIFORM, *shadowed.tolist()))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._history.append(history_row(outcome.real, plan.columns, self._n_columns))
        self._random_impacts.append(float(outcome.probes[0]))
        self._shadow_history.append(self._shadow_impacts(plan, outcome))
        if len(self._history) < self.batches[-1].end:
            return

        if batch_size := self._next_batch_size():
            self._n_extra_batches += 1
            self.batches.append(Batch(len(self._history), batch_size))
        else:
            self._end_round()

    def progress(self) -> tuple[Ints, int]:
        may_still_pass = self._votes == REJECTED
        return np.where(may_still_pass, TENTATIVE, self._votes), self._trials_in_sight()

    def evidence(self) -> Evidence:
        if not self._stop_reason:
            if self._n_round_trials:
                self._judge_round()
            self._stop_reason = "max_duration"
        return Evidence(
            finding=Finding(MODEL, self._figures["p_value"], share=0, votes=self._votes),
            history=np.reshape(self._history, (len(self._history), self._n_columns)),
            thresholds=np.array(self._random_impacts),
            figures={name: self._figures[name] for name in _FIGURES},
            stop_reason=self._stop_reason,
            warnings=self._warnings,
            bars=lambda _: {"threshold": self._figures["threshold"]},
        )

    @property
    def _n_round_trials(self) -> int:
        """The number of trials in this round so far."""
        return len(self._history) - self._round_start

    def _trials_in_sight(self) -> int:
        """Return the count of trials at this round's limit; without one, at this batch's end."""
        round_limit = self._fixed_trials or self._settings.max_trials or 0
        return max(self._round_start + round_limit, self.batches[-1].end)

    def _start_round(self) -> None:
        self._round_number += 1
        self._round_start = len(self._history)
        self._round_columns = np.flatnonzero((self._votes == REJECTED) & self._listed)
        self._n_extra_batches = 0
        self.batches.append(Batch(self._round_start, self._first_batch_size))

    def _shadow_impacts(self, plan: Plan, outcome: Outcome) -> Floats:
        """Return the shadow's impact that each column must beat in this trial, or NaN for none.

        After screens, it is the best among the shadows of the column's flexibility. The screens
        have found the plain links by then, so the higher threshold costs little.
        """
        sources = plan.probes[1:]  # The first probe is the random column.
        impacts = outcome.probes[1:]
        if self._after_screens:
            flexibilities = self._flexibilities[list(sources)]
            best_impacts = {
                flexibility: impacts[flexibilities == flexibility].max()
                for flexibility in set(flexibilities)
            }
            impacts = np.array([best_impacts[flexibility] for flexibility in flexibilities])
        return history_row(impacts, sources, self._n_columns)

    def _round_impacts(self) -> tuple[Floats, Floats]:
        """Return the impacts of this round's columns, and of the probe that each must beat.

        Both have shape (n_round_trials, n_round_columns). A column's probe is the random column, or
        its own shadow if it has one with a higher mean.
        """
        impacts = np.array(self._history[self._round_start :])[:, self._round_columns]
        shadows = np.array(self._shadow_history[self._round_start :])[:, self._round_columns]
        random_column = np.array(self._random_impacts[self._round_start :])[:, None]
        shadow_is_higher = shadows.mean(axis=0) > random_column.mean()
        return impacts, np.where(shadow_is_higher, shadows, random_column)

    def _required_trials(self) -> float:
        """Return the most trials that any column which passes so far needs for the wanted power."""
        settings = self._settings
        impacts, probe = self._round_impacts()
        passes = percentile_p_values(impacts, probe.mean(axis=0)) < settings.alpha
        effects = effect_sizes(impacts[:, passes], probe[:, passes])
        return float(required_trials(effects, settings.alpha, settings.power).max(initial=0))

    def _next_batch_size(self) -> int:
        """Return how many trials to add to this round, or 0 to end it."""
        settings = self._settings
        if self._fixed_trials or self._n_extra_batches == settings.max_extra_batches:
            return 0

        shortfall = max(self._required_trials() - self._n_round_trials, 0)
        size = settings.batch_size if shortfall > settings.largest_top_up else int(shortfall)
        if settings.max_trials is None:
            return size
        return min(size, settings.max_trials - self._n_round_trials)

    def _end_round(self) -> None:
        """Judge the round, and then start another or record why the run stops."""
        settings = self._settings
        lacks_power = self._required_trials() > self._n_round_trials
        selected_any = self._judge_round()
        may_find_more = selected_any and (self._votes[self._round_columns] == REJECTED).any()
        may_go_on = settings.force_convergence and self._round_number != settings.max_rounds

        if may_find_more and may_go_on:
            self._start_round()
        elif may_find_more and self._round_number > 1:
            self._stop_reason = "max_rounds"
        elif self._fixed_trials:
            self._stop_reason = "n_trials"
        elif lacks_power:
            self._stop_reason = "max_trials"
        else:
            self._stop_reason = "decided"

    def _judge_round(self) -> bool:
        """Record the round's figures, votes and warnings. Return whether it selected any column."""
        settings = self._settings
        columns = self._round_columns
        impacts, probe = self._round_impacts()
        figures = round_figures(impacts, probe, settings.alpha, settings.power)
        for name, values in figures.items():
            self._figures[name][columns] = values
        self._figures["round"][columns] = self._round_number
        self._figures["threshold"][columns] = probe.mean(axis=0)

        passes = figures["p_value"] < settings.alpha
        # Half of all noise passes a single trial, so a round that time cut short settles nothing.
        is_cut_short = self._n_round_trials < self._first_batch_size
        is_doubtful = passes & is_cut_short
        if not probe.any() and passes.any():
            is_doubtful |= passes & _is_negligible(figures["impact"])
            self._warnings.append(
                "The model never used the random column, so any column that it always used passes. "
                f"Those below {_NEGLIGIBLE_IMPACT_SHARE:.0%} of the largest impact are left "
                "tentative. Use a less regularised model."
            )

        is_selected = passes & ~is_doubtful
        self._votes[columns[is_doubtful]] = TENTATIVE
        self._votes[columns[is_selected]] = SELECTED
        self._warn_of_low_power(figures["required_trials"][passes])
        return bool(is_selected.any())

    def _warn_of_low_power(self, required: Floats) -> None:
        """Record a warning if any of the passing columns `required` more trials than it got."""
        n_short = int((required > self._n_round_trials).sum())
        if n_short:
            self._warnings.append(
                f"PowerShap stopped short of the required power {self._settings.power}: after "
                f"{self._n_round_trials} trials, "
                f"{counted(n_short, 'column needs', 'columns need')} up to {required.max():.0f}. "
                "See `power` in the results, and allow more trials."
            )


def _is_negligible(mean_impacts: Floats) -> Mask:
    return mean_impacts < _NEGLIGIBLE_IMPACT_SHARE * mean_impacts.max()
