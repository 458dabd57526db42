"""ConditionalFDR: its tests decide, and its trials measure what each selected unit gains."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpusel._findings import REJECTED, SELECTED, AfterScreens, Evidence, Finding, Rule, Screened
from gpusel._methods.base import Inputs, Method
from gpusel._models.training import predictive_boosting
from gpusel._plan import Outcome, Plan
from gpusel._screens.conditional import ConditionalTests, tested_rows
from gpusel._screens.covariance import SHARES
from gpusel._screens.stages import listed, screen
from gpusel._stats import ErrorLevel, standard_error
from gpusel._table.duplicates import twins
from gpusel._table.units import Units
from gpusel._trial.cross_fit import CrossFit
from gpusel._trial.folds import ScoreTrials
from gpusel._trial.trials import Trials
from gpusel._types import Ints, Mask

OTHERS = "others"
_MAX_MODELLED = 128
_TRAIN_ROWS = 2**15
_REFIT_CELLS, _MIN_REFIT_ROWS = 2**21, 2**12  # in a fold's refits together, and in each


@dataclass(frozen=True)
class ConditionalMethod(Method):
    given: Any = OTHERS
    fdr: float = 0.1
    scoring: Any = None

    trials_side_by_side = 5
    checkpoint_format = 2
    accepts_imposed_plans = False
    tests_need_numbers = True
    fixed: ClassVar = {
        "screens": True,
        "shortlist": False,
        "importance": "model",
        "explainer": "auto",
    }

    @property
    def of_others(self) -> bool:
        return isinstance(self.given, str) and self.given == OTHERS

    def given_columns(self) -> Any:
        return None if self.of_others else self.given

    def error_level(self) -> ErrorLevel:
        return ErrorLevel(self.fdr, is_share=True)

    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        return predictive_boosting(n_rows, 4)

    def train_rows(self) -> int:
        return _TRAIN_ROWS

    def screen(self, inputs: Inputs) -> Screened:
        table, units = inputs.table, inputs.units
        modelled = list(range(units.n_tested, len(units)))
        known = table.usable if self.of_others else table.usable[list(units.columns_of(modelled))]
        if units.n_tested:
            modelled = self._related(inputs) + modelled if self.of_others else modelled
            rows = tested_rows(inputs.target, len(known), inputs.seeds, table.backend)
            fits = CrossFit(inputs.map_trials, inputs.n_splits(), rows.indices)
            parts = fits, rows.weights, modelled, self.of_others, inputs.time_ordered
            found = ConditionalTests(table, inputs.target, inputs.structure, units, *parts).run(
                self.fdr
            )
        else:
            ones = np.ones(len(table.usable))
            found = Screened(
                [Finding(name, ones) for name in SHARES],
                False,
                {"partial_correlation": np.nan * ones},
            )
        names = np.full(len(table.names), None)
        tested = table.usable[list(units.columns_of(range(units.n_tested)))]
        for column, twin in twins(table, tested, known, units.of_column).items():
            names[column] = table.names[twin]
        return found._replace(figures={**found.figures, "twin": names[table.usable]})

    def rows_after_screens(self, screened: Screened, selected: Mask) -> int:
        n_columns = (1 + int(selected.sum())) * (1 + len(screened.modelled))
        return min(max(_REFIT_CELLS // n_columns, _MIN_REFIT_ROWS), _TRAIN_ROWS)

    def n_columns_in_trials(self, units: Units, screened: AfterScreens | None) -> int:
        return int(units.kept.sum()) + (min(units.n_tested, _MAX_MODELLED) if self.of_others else 1)

    def start(self, inputs: Inputs) -> Rule:
        return GainRule(inputs)

    def trials(self, **parts: Any) -> Trials:
        return ScoreTrials(**parts, scoring=self.scoring)

    @staticmethod
    def _related(inputs: Inputs) -> list[int]:
        """The units with some link to the target. A model of the others would only learn noise."""
        found = screen(inputs.table, inputs.target, inputs.structure, inputs.seeds)
        p_values = inputs.units.reduced(found.best_p_values, min)
        best = np.argsort(p_values, kind="stable")[:_MAX_MODELLED]
        return sorted(best[listed(p_values)[best]].tolist())


class GainRule:
    """Scores the modelled units, and then those with each selected unit added, or taken away."""

    def __init__(self, inputs: Inputs) -> None:
        assert inputs.screened is not None
        self._units, self._n_folds = inputs.units, inputs.n_splits()
        self._selected = np.flatnonzero(inputs.screened.selected).tolist()
        self._modelled, self._scores = set(inputs.screened.modelled), list[Any]()
        self._n_trials = (len(self._selected) + bool(self._selected)) * self._n_folds

    def next_plan(self, ahead: int = 0) -> Plan | None:
        if (index := len(self._scores) + ahead) >= self._n_trials:
            return None
        changed = self._selected[: index // self._n_folds][-1:]
        return Plan(index, self._units.columns_of(sorted(self._modelled ^ set(changed))), ())

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        self._scores.append(outcome.score)

    def progress(self) -> tuple[Ints, int]:
        is_selected = np.isin(np.arange(self._units.n_tested), self._selected)
        return np.where(is_selected, SELECTED, REJECTED), self._n_trials

    def evidence(self) -> Evidence:
        """A row of the history holds one fold's gains."""
        n_whole, n_tested = len(self._scores) // self._n_folds, self._units.n_tested
        scores = np.reshape(self._scores[: n_whole * self._n_folds], (n_whole, self._n_folds))
        scores = scores[:, np.isfinite(scores).all(axis=0)]
        measured = self._selected[: max(n_whole - 1, 0)] if scores.size else []
        history = np.full((scores.shape[1] * bool(measured), len(self._units)), np.nan)
        gain, error = np.full((2, n_tested), np.nan)
        for unit, own in zip(measured, scores[1:], strict=False):
            gains = history[:, unit] = (own - scores[0]) * (-1 if unit in self._modelled else 1)
            gain[unit], error[unit] = gains.mean(), standard_error(gains)
        is_done = self.next_plan() is None
        return Evidence(
            None,
            history,
            np.zeros(len(history)),
            {"gain": gain, "gain_se": error},
            "decided" if is_done else "max_duration",
            [] if is_done else ["max_duration left some gains unmeasured. The selection stands."],
        )
