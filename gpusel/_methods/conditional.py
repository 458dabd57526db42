"""The method of `ConditionalFDR`.

Its conditional tests take the place of the screens, and alone decide. Its trials only measure how
much the score gains from each selected unit.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpusel._findings import REJECTED, SELECTED, AfterScreens, Evidence, Finding, Rule, Screened
from gpusel._methods.base import Inputs, Method
from gpusel._models.own_learner import predictive_boosting
from gpusel._plan import Outcome, Plan
from gpusel._screens.conditional import ConditionalTests, tested_rows
from gpusel._screens.covariance import TEST_SHARES
from gpusel._screens.interactions.search import SearchOptions
from gpusel._screens.shortlist import listed
from gpusel._screens.stages import screen
from gpusel._screens.state import Elsewhere
from gpusel._stats import ErrorLevel, standard_error
from gpusel._table.duplicates import twins
from gpusel._table.units import Units
from gpusel._trial.cross_fit import CrossFit
from gpusel._trial.folds import ScoreTrials
from gpusel._trial.trials import Trials
from gpusel._types import Floats, Ints, Mask

OTHERS = "others"
"""The value of `given` that tests each column given all the rest."""

# The size of the model of the known columns. A larger one leaves smaller residuals, and takes
# longer. The values are judgements, which `benchmarks/conditional.py` guards.
_MAX_MODELLED_CANDIDATES = 128
_MAX_TRAIN_ROWS = 2**15
_TREE_DEPTH = 4

# A budget of time for the refits that measure the gains. It changes the gains, but no decision.
_MAX_REFIT_CELLS = 2**21  # in all the refits of one fold together
_MIN_REFIT_ROWS = 2**12  # in each refit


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
        return predictive_boosting(n_rows, _TREE_DEPTH)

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
            screened = _nothing_tested(n_columns=len(table.usable))
        figures = {**screened.figures, "twin": _twin_names(inputs, known_columns)}
        return screened._replace(figures=figures)

    def train_rows_after_screens(self, screened: Screened, selected: Mask) -> int:
        """Return the rows of each refit, so that a fold's refits share one budget of cells."""
        n_refits = 1 + int(selected.sum())
        columns_per_refit = 1 + len(screened.modelled)
        affordable = _MAX_REFIT_CELLS // (n_refits * columns_per_refit)
        return min(max(affordable, _MIN_REFIT_ROWS), _MAX_TRAIN_ROWS)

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
        rows = tested_rows(inputs.target, n_known, inputs.seeds, inputs.table.backend)
        tests = ConditionalTests(
            inputs.table,
            inputs.target,
            inputs.structure,
            inputs.units,
            cross_fit=CrossFit(inputs.map_trials, inputs.n_splits(), rows.indices),
            weights=rows.weights,
            modelled=modelled,
            given_others=self.given_others,
            time_ordered=inputs.time_ordered,
        )
        return tests.run(self.fdr)


def _related_units(inputs: Inputs) -> list[int]:
    """Return the units that a screen ties to the target. A model of the rest would learn noise."""
    options = SearchOptions(lists_sets=False)
    screened = screen(inputs.table, inputs.target, inputs.structure, inputs.seeds, options)
    p_values = inputs.units.to_units(screened.p_values, min)
    best = np.argsort(p_values, kind="stable")[:_MAX_MODELLED_CANDIDATES]
    return sorted(best[listed(p_values)[best]].tolist())


def _nothing_tested(n_columns: int) -> Screened:
    """Return the results of the tests for a table without any candidate."""
    return Screened(
        findings=[Finding(name, np.ones(n_columns), share) for name, share in TEST_SHARES.items()],
        figures={"partial_correlation": np.full(n_columns, np.nan)},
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
    """Measures by how much each selected unit raises the held-out score.

    The trials come in rounds of one for each fold. The first round scores the modelled units, as a
    baseline. Each later one adds a selected unit to them, or takes it away if it is among them.

    Stored trials may be of other units than the tests select today. They count as they are.
    """

    def __init__(self, inputs: Inputs) -> None:
        assert inputs.screened is not None
        self._units = inputs.units
        self._n_folds = inputs.n_splits()
        self._selected = np.flatnonzero(inputs.screened.selected).tolist()
        self._modelled = set(inputs.screened.modelled)
        self._unit_of_round = list(self._selected)  # For the rounds after the baseline.
        self._scores: list[Any] = []

    @property
    def _n_trials(self) -> int:
        return (1 + len(self._unit_of_round)) * self._n_folds if self._unit_of_round else 0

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
        is_selected = np.isin(np.arange(self._units.n_tested), self._selected)
        return np.where(is_selected, SELECTED, REJECTED), self._n_trials

    def evidence(self) -> Evidence:
        """Return the gains that are measured so far. A row of the history holds one fold's."""
        scores = self._finished_rounds()
        measured = self._unit_of_round[: len(scores) - 1] if scores.size else []

        n_history_rows = scores.shape[1] if measured else 0
        history = np.full((n_history_rows, len(self._units)), np.nan)
        mean_gains = np.full(self._units.n_tested, np.nan)
        standard_errors = np.full(self._units.n_tested, np.nan)
        for round_number, unit in enumerate(measured, start=1):
            sign = -1 if unit in self._modelled else 1  # a modelled unit was taken away
            fold_gains = (scores[round_number] - scores[0]) * sign
            history[:, unit] = fold_gains
            mean_gains[unit] = fold_gains.mean()
            standard_errors[unit] = standard_error(fold_gains)

        if self.next_plan() is None:
            stop_reason = "decided"
            warnings = []
        else:
            stop_reason = "max_duration"
            warnings = ["max_duration left some gains unmeasured. The selection stands."]
        return Evidence(
            finding=None,
            history=history,
            thresholds=np.zeros(len(history)),
            figures={"gain": mean_gains, "gain_se": standard_errors},
            stop_reason=stop_reason,
            warnings=warnings,
        )

    def _finished_rounds(self) -> Floats:
        """Return the scores as finished rounds x folds, without any fold that lacks a score."""
        n_rounds = len(self._scores) // self._n_folds
        scores = np.reshape(self._scores[: n_rounds * self._n_folds], (n_rounds, self._n_folds))
        return scores[:, np.isfinite(scores).all(axis=0)]
