"""The method of `ConditionalFDR`.

Its conditional tests take the place of the screens, and also measure each promising unit's gain. A
unit must pass the tests, and gain more than the error of that. Only a user's model has trials,
which measure the gains again by refits.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpusel._findings import (
    REJECTED,
    SELECTED,
    AfterScreens,
    Evidence,
    Finding,
    Gains,
    Rule,
    Screened,
)
from gpusel._methods.base import Inputs, Method
from gpusel._models.own_learner import predictive_boosting
from gpusel._plan import Outcome, Plan
from gpusel._screens.conditional import ConditionalTests
from gpusel._screens.conditional_rows import draw_rows
from gpusel._screens.covariance import TEST_SHARES
from gpusel._screens.interactions.search import SearchOptions
from gpusel._screens.shortlist import listed
from gpusel._screens.stages import screen
from gpusel._screens.state import Elsewhere
from gpusel._stats import ErrorLevel, standard_error
from gpusel._table.duplicates import twins
from gpusel._table.units import Units
from gpusel._trial.cross_fit import CrossFit, Jobs
from gpusel._trial.folds import ScoreTrials
from gpusel._trial.scoring import NO_FOLD_SCORED
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints

OTHERS = "others"
"""The value of `given` that tests each column given all the rest."""

# The size of the model of the known columns. A larger one leaves smaller residuals, and takes
# longer. The values are judgements, which `benchmarks/conditional.py` guards.
_MAX_MODELLED_CANDIDATES = 128
_MIN_MODELLED_CANDIDATES = 32
_MAX_MODELLED_CELLS = 2**21  # candidates x rows, between those two limits
_MAX_TRAIN_ROWS = 2**15
_TREE_DEPTH = 4
# Many rows bear deeper trees and longer steps, which fit better in fewer rounds.
_MIN_TALL_ROWS = 10_000
_TALL_BOOSTING = {"max_depth": 6, "learning_rate": 0.4, "n_estimators": 25, "colsample_bynode": 1}


@dataclass(frozen=True)
class ConditionalMethod(Method):
    """Selects the columns that add information to the `given` ones, at a false discovery rate."""

    given: Any = OTHERS
    fdr: float = 0.1
    scoring: Any = None

    trials_side_by_side = 5
    checkpoint_format = 2
    scores_the_model = True
    tests_need_numbers = True
    screens_add_up = False
    fixed: ClassVar = {
        "screens": True,
        "shortlist": False,
        "importance": "model",
        "explainer": "auto",
    }

    @property
    def given_others(self) -> bool:
        """Whether each column is tested given all the rest."""
        return isinstance(self.given, str) and self.given == OTHERS

    def given_columns(self) -> Any:
        return None if self.given_others else self.given

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.fdr, is_fdr=True)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        settings = predictive_boosting(n_rows, _TREE_DEPTH)
        return settings | _TALL_BOOSTING if n_rows >= _MIN_TALL_ROWS else settings

    def train_rows(self) -> int:
        return _MAX_TRAIN_ROWS

    def screen(self, inputs: Inputs, elsewhere: Elsewhere | None = None) -> Screened:
        """Run the conditional tests, and name the known column that each candidate repeats."""
        table = inputs.table
        units = inputs.units
        kept_units = list(range(units.n_tested, len(units)))
        if self.given_others:
            known_columns = table.usable
        else:
            known_columns = table.usable[list(units.columns_of(kept_units))]

        if units.n_tested:
            screened = self._run_tests(inputs, kept_units, n_known=len(known_columns))
        else:
            screened = _nothing_tested(n_columns=len(table.usable), n_folds=inputs.n_splits())
        figures = {**screened.figures, "twin": _twin_names(inputs, known_columns)}
        return screened._replace(figures=figures)

    def n_columns_in_trials(self, units: Units, screened: AfterScreens | None) -> int:
        n_candidates = min(units.n_tested, _MAX_MODELLED_CANDIDATES) if self.given_others else 1
        return int(units.kept.sum()) + n_candidates

    def start(self, inputs: Inputs) -> Rule:
        return GainRule(inputs)

    def trials(self, **parts: Any) -> Trials:
        return ScoreTrials(**parts, scoring=self.scoring)

    def _run_tests(self, inputs: Inputs, kept_units: list[int], n_known: int) -> Screened:
        """Choose the model's units and the tested rows, and test every candidate."""
        modelled = _related_units(inputs) + kept_units if self.given_others else kept_units
        rows = draw_rows(inputs.target, n_known, inputs.seeds, inputs.table.backend)
        jobs = Jobs(inputs.map_trials, inputs.search.deadline, inputs.search.progress)
        tests = ConditionalTests(
            inputs.table,
            inputs.target,
            inputs.structure,
            inputs.units,
            cross_fit=CrossFit(jobs, inputs.n_splits(), rows.indices),
            drawn=rows,
            modelled=modelled,
            given_others=self.given_others,
            time_ordered=inputs.time_ordered,
            scoring=self.scoring,
        )
        return tests.run(self.fdr)


def _related_units(inputs: Inputs) -> list[int]:
    """Return the units that a screen ties to the target. A model of the rest would learn noise."""
    options = SearchOptions(lists_sets=False, progress=inputs.search.progress)
    screened = screen(inputs.table, inputs.target, inputs.structure, inputs.seeds, options)
    p_values = inputs.units.to_units(screened.p_values, min)
    affordable = max(_MAX_MODELLED_CELLS // inputs.table.n_rows, _MIN_MODELLED_CANDIDATES)
    best = np.argsort(p_values, kind="stable")[: min(affordable, _MAX_MODELLED_CANDIDATES)]
    return sorted(best[listed(p_values)[best]].tolist())


def _nothing_tested(n_columns: int, n_folds: int) -> Screened:
    """Return the results of the tests for a table without any candidate."""
    return Screened(
        findings=[Finding(name, np.ones(n_columns), share) for name, share in TEST_SHARES.items()],
        figures={"partial_correlation": np.full(n_columns, np.nan)},
        gains=Gains(np.empty((n_folds, 0)), np.empty(0)),
    )


def _twin_names(inputs: Inputs, known_columns: Ints) -> NDArray[Any]:
    """Return, for each usable column, the name of a known column that it nearly equals, or None."""
    table = inputs.table
    units = inputs.units
    candidates = table.usable[list(units.columns_of(range(units.n_tested)))]
    names = np.full(len(table.names), None)
    for column, twin in twins(table, candidates, known_columns, units.of_column).items():
        names[column] = table.names[twin]
    return names[table.usable]


class GainRule:
    """Requires a sure gain of each unit that the tests pass, and refits a user's model for it.

    The trials come in rounds of one for each fold. The first round scores the modelled units, as a
    baseline. Each later one adds a unit to them, or takes it away if it is among them. Their gains
    take the place of those that came with the tests.

    Stored trials may be of other units than the tests pass today. They count as they are.
    """

    def __init__(self, inputs: Inputs) -> None:
        assert inputs.screened is not None
        assert inputs.screened.gains is not None
        self._units = inputs.units
        self._n_folds = inputs.n_splits()
        self._passed = inputs.screened.selected
        self._gains = inputs.screened.gains
        self._refits = inputs.has_users_model and not self._gains.were_cut_short
        self._modelled = set(inputs.screened.modelled)
        self._unit_of_round = np.flatnonzero(self._passed).tolist()  # After the baseline's.
        self._scores: list[Any] = []

    @property
    def _n_trials(self) -> int:
        has_trials = self._refits and self._unit_of_round
        return (1 + len(self._unit_of_round)) * self._n_folds if has_trials else 0

    def next_plan(self, ahead: int = 0) -> Plan | None:
        index = len(self._scores) + ahead
        if index >= self._n_trials:
            return None

        units = self._modelled
        round_number = index // self._n_folds
        if round_number > 0:
            units = units ^ {self._unit_of_round[round_number - 1]}
        return Plan(index, self._units.columns_of(sorted(units)), probes=())

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        round_number, fold = divmod(len(self._scores), self._n_folds)
        self._scores.append(outcome.score)
        if fold:
            return

        units = set(self._units.of_column[self._units.usable[list(plan.columns)]].tolist())
        if not round_number:
            self._modelled = units
            return
        (unit,) = units ^ self._modelled
        self._unit_of_round = [other for other in self._unit_of_round if other != unit]
        self._unit_of_round.insert(round_number - 1, unit)

    def progress(self) -> tuple[Ints, int]:
        return np.where(self._passed, SELECTED, REJECTED), self._n_trials

    def evidence(self) -> Evidence:
        """Return the gains that are measured so far. A row of the history holds one fold's."""
        by_fold, errors = self._fold_gains()
        is_measured = np.isfinite(by_fold).any(axis=0)
        by_fold = by_fold[np.isfinite(by_fold[:, is_measured]).all(axis=1) & is_measured.any()]
        gains = by_fold.mean(axis=0) if len(by_fold) else np.full(len(errors), np.nan)
        n_kept = len(self._units) - self._units.n_tested

        warnings = []
        if self._gains.were_cut_short:
            warnings.append("max_duration left some columns untested. They are tentative.")
        elif self.next_plan() is not None:
            warnings.append("max_duration left some gains unmeasured by refits of the model.")
        was_stopped = bool(warnings)
        if self._passed.any() and not len(by_fold):
            warnings.append(NO_FOLD_SCORED)
        return Evidence(
            finding=None,
            requirement=Finding("gain", np.where(gains > errors, 0.0, 1.0), is_required=True),
            history=np.pad(by_fold, ((0, 0), (0, n_kept)), constant_values=np.nan),
            thresholds=np.zeros(len(by_fold)),
            figures={"gain": gains, "gain_se": np.where(np.isnan(gains), np.nan, errors)},
            stop_reason="max_duration" if was_stopped else "decided",
            warnings=warnings,
        )

    def _fold_gains(self) -> tuple[Floats, Floats]:
        """Return the gains as folds x units, and their errors: of refits where there are any."""
        by_fold = np.where(self._passed, self._gains.by_fold, np.nan)
        errors = self._gains.errors.copy()
        n_folds = self._n_folds
        starts = range(n_folds, len(self._scores), n_folds)
        for start, unit in zip(starts, self._unit_of_round, strict=False):
            scores = np.array(self._scores[start : start + n_folds], float)
            sign = -1 if unit in self._modelled else 1  # a modelled unit was taken away
            gains = (scores - self._scores[: len(scores)]) * sign
            by_fold[: len(gains), unit] = gains
            if np.isfinite(gains).sum() > 1:
                errors[unit] = standard_error(gains[np.isfinite(gains)])
        return by_fold, errors
