"""Presents a fitted selector: as text, as JSON, as a table and as a report.

This is the only module of the command line that looks inside a selector's result.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gpusel._cli.flags import with_flags
from gpusel._cli.spellings import with_spellings
from gpusel._display.answers import run_line
from gpusel._display.elimination import additions
from gpusel._display.error_rate import no_rate_line
from gpusel._display.summary import listing
from gpusel._findings import DECISION_NAMES
from gpusel._run.result import Comparison, with_frequencies
from gpusel._selectors.base import attributes_of, result_of

_EVALUATION_FIGURES = ("score_all", "score_selected", "difference", "difference_se", "score_kept")
_COLUMNS_OF_NAMES = ["duplicate_of", "twin"]  # in the results table, these hold columns' names


def print_result(selector: Any) -> None:
    """Print the line about the run to standard error, and the columns to standard output."""
    result = result_of(selector)
    print(run_line(result), file=sys.stderr)
    print(listing(result))


class Outputs:
    """Collects what `gpusel select` finds, and gives it in each form that a flag can ask for."""

    def __init__(
        self,
        selector: Any,
        file_name: str,
        spellings: Mapping[Any, dict[bool, str]],
        file_warnings: list[str],
    ) -> None:
        """Take a fitted selector, and record on it its file's name and words for booleans."""
        result = replace(with_spellings(result_of(selector), spellings), file=file_name)
        selector._set_fitted(attributes_of(result))
        fit_warnings = [with_flags(message) for message in result.warnings]
        self._result = replace(result, warnings=file_warnings + fit_warnings)
        self._evaluation: Comparison | None = None
        self._paragraphs: list[str] = []  # they follow the list of columns in the text
        self._json: dict[str, Any] = {
            decision: list(map(str, getattr(selector, f"{decision}_")))
            for decision in DECISION_NAMES
        }
        if len(selector.interactions_):
            self._json["interactions"] = [
                found | {"columns": list(map(str, found["columns"]))}
                for found in selector.interactions_.to_dict("records")
            ]
        verdicts = result.results["over_time"].dropna()
        if len(verdicts):
            self._json["over_time"] = verdicts.rename(str).to_dict()
        if steps := additions(result):
            self._json["additions"] = [
                {
                    "columns": list(map(str, step.columns)),
                    "gain": float(step.gain),
                    "score": float(step.score),
                    "selected": bool(step.is_selected),
                }
                for step in steps
            ]

    def add_evaluation(self, evaluation: Any) -> None:
        """Add what `gpusel.evaluate` returned."""
        self._evaluation = evaluation
        self._json["evaluation"] = _evaluation_as_json(evaluation)
        self._paragraphs.append(evaluation.summary())

    def add_stability(self, stability: Any, n_repeats: int) -> None:
        """Add what `gpusel.stability` returned."""
        self._result = with_frequencies(self._result, stability.frequency)
        self._json["stability"] = stability.index
        self._json["frequency"] = stability.frequency.rename(str).to_dict()
        self._paragraphs.append(f"Stability over {n_repeats} repeats: {stability.index:.2f}")

    def run_line(self) -> str:
        """Return one line about the run itself."""
        return run_line(self._result)

    def no_rate_line(self) -> str:
        """Return the sentence that the result has no error rate, or nothing if it has one."""
        return no_rate_line(self._result)

    def as_text(self) -> str:
        return "\n\n".join([listing(self._result, with_flags), *self._paragraphs])

    def as_json(self) -> str:
        return json.dumps(self._json)

    def as_table(self) -> pd.DataFrame:
        """Return the results table, with every name as text so that any format can hold it."""
        table = self._result.results.rename(index=str).reset_index()
        for name in table.columns.intersection(_COLUMNS_OF_NAMES):
            table[name] = table[name].map(str, na_action="ignore")
        return table

    def write_report(self, path: Path) -> None:
        from gpusel._display.page import write_report  # only a report needs its libraries

        write_report(self._result, path, self._evaluation)


def _evaluation_as_json(evaluation: Comparison) -> dict[str, Any]:
    """Return the evaluation's figures, with None for NaN, which JSON lacks."""
    figures: dict[str, Any] = {"score": evaluation.score_name}
    for name in _EVALUATION_FIGURES:
        value = getattr(evaluation, name)
        figures[name] = None if pd.isna(value) else value
    interval = evaluation.difference_interval
    figures["difference_interval"] = None if pd.isna(interval[0]) else interval
    figures["selected"] = [list(map(str, selected)) for selected in evaluation.folds["selected"]]
    return figures
