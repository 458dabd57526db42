"""The figures in the report's table, and what each means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusel._display.names import printable
from gpusel._display.presentation import presentation_of
from gpusel._display.reasons import SMALLEST_SHOWN_P_VALUE
from gpusel._run.result import Result, Row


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
        text = format(value, self.number_format)
        return text.lstrip("+-") if float(text.rstrip("%")) == 0 else text


def fields_of(result: Result, rows: Sequence[Row]) -> list[Field]:
    """Return the fields for which some of these rows have a figure, in the table's order."""
    fields = [
        _measure_field(result),
        Field("rank", "rank", "1 is the best. Selected columns come first.", ".0f"),
        _correlation_field(result),
        Field(
            key="partial_correlation",
            title="partial correlation",
            meaning=f"With the known columns taken out of both, {_correlation_scale(result)}",
            number_format="+.2f",
        ),
        Field(
            key="frequency",
            title="repeats",
            meaning="The share of repeats, on parts of the rows, that selected it.",
            number_format=".0%",
        ),
        _p_value_field(result),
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
    meaning = f"Roughly, of the column's ranks with the target's, {_correlation_scale(result)}"
    return Field("correlation", "correlation", meaning, "+.2f")


def _correlation_scale(result: Result) -> str:
    """Return how to read a correlation, with what its sign means for this target."""
    above_0 = "the two rise together"
    if result.output_names:
        moves = "falls" if result.describes_first_class else "rises"
        above_0 = f"the {printable(result.output_names[0])} {moves} as the column rises"
    return f"from -1 to 1. Above 0, {above_0}; near 0, a link may still be a curve."
