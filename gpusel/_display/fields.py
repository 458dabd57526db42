"""The figures in the report's table, and what each means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusel._display.presentation import presentation_of
from gpusel._display.reasons import SMALLEST_SHOWN_P_VALUE
from gpusel._run.result import Result, Row

_CORRELATION_SCALE = (
    "from -1 to 1. Above 0, the two rise together; near 0, a link may still be a curve."
)


class Field(NamedTuple):
    """One kind of figure, which is a column of the report's table."""

    key: str  # in the rows that `reasons.explained` gives
    title: str
    meaning: str
    number_format: str

    def value(self, row: Row) -> float | None:
        """Return the row's figure, or None if it has none."""
        value = float(row[self.key])
        return value if np.isfinite(value) else None

    def text(self, row: Row) -> str:
        """Return the row's figure as its cell shows it."""
        value = self.value(row)
        if value is None:
            return ""
        if self.key == "p" and value < SMALLEST_SHOWN_P_VALUE:
            return f"< {SMALLEST_SHOWN_P_VALUE:g}"
        return format(value, self.number_format)


def fields_of(result: Result, rows: Sequence[Row]) -> list[Field]:
    """Return the fields for which some of these rows have a figure, in the table's order."""
    fields = [
        _measure_field(result),
        Field("rank", "rank", "1 is the best. Selected columns come first.", ".0f"),
        _p_value_field(result),
        _correlation_field(result),
        Field(
            key="partial_correlation",
            title="partial correlation",
            meaning=f"With the known columns taken out of both, {_CORRELATION_SCALE}",
            number_format="+.2f",
        ),
        Field(
            key="frequency",
            title="repeats",
            meaning="The share of repeats, on parts of the rows, that selected it.",
            number_format=".0%",
        ),
    ]
    return [
        field
        for field in fields
        if any(field.key in row and field.value(row) is not None for row in rows)
    ]


def _measure_field(result: Result) -> Field:
    measures = {
        "importance": Field("measured_importance", "importance", result.wording.importance, ".3g"),
        "gain": Field(
            key="gain",
            title="gain",
            meaning=f"The rise in held-out {result.score_name} that the column brings.",
            number_format="+.2g",
        ),
    }
    return measures[presentation_of(result).listed_measure]


def _p_value_field(result: Result) -> Field:
    title = "p-value"
    meaning = "How readily chance alone gives such evidence. Smaller is stronger."
    if result.has_rate:
        level = result.settings[result.wording.level_name]
        title = "adjusted p-value"
        meaning += f" It allows for the number of columns, and passes at {level:g} or less."
    else:
        meaning += " It does not allow for the number of columns, and is no error rate."
    return Field("p", title, meaning, ".2g")


def _correlation_field(result: Result) -> Field:
    meaning = f"Of the column's ranks with the target's, {_CORRELATION_SCALE}"
    if result.output_names and not result.output_names[0].startswith("mean"):
        meaning += f" For the target, higher is a larger {result.output_names[0]}."
    return Field("correlation", "correlation", meaning, "+.2f")
