"""The figures in the report's table, and what each means."""

from typing import Any, NamedTuple

import numpy as np

from gpusel._run.result import Result

_WAY = "from -1 to 1. Above 0, the two rise together; near 0, a link may still be a curve."


class Field(NamedTuple):
    title: str
    meaning: str
    values: list[float | None]
    form: str

    def text(self, at: int) -> str:
        value = self.values[at]
        if value is not None and self.title.endswith("p-value") and value < 1e-15:
            return "< 1e-15"
        return "" if value is None else format(value, self.form)


def fields_of(result: Result, rows: list[dict[Any, Any]]) -> list[Field]:
    """Those that some column has."""
    has_gains, score = "gain" in result.results, result.score_name
    p_value = "p-value", "How readily chance alone gives such evidence. Smaller is stronger."
    if result.has_rate:
        limit = result.settings[result.wording.level_name]
        p_value = (
            "adjusted p-value",
            f"{p_value[1]} It allows for the number of columns, and passes at {limit:g} or less.",
        )
    names = result.output_names
    towards = (
        f" For the target, higher is a larger {names[0]}."
        if names and not names[0].startswith("mean")
        else ""
    )
    listed = {
        "importance": ("importance", result.wording.importance, ".3g"),
        "gain": ("gain", f"The rise in held-out {score} that the column brings.", "+.2g"),
        "rank": ("rank", "1 is the best. Selected columns come first.", ".0f"),
        "p": (*p_value, ".2g"),
        "correlation": (
            "correlation",
            f"Of the column's ranks with the target's, {_WAY}{towards}",
            "+.2f",
        ),
        "partial_correlation": (
            "partial correlation",
            f"With the known columns taken out of both, {_WAY}",
            "+.2f",
        ),
        "frequency": (
            "repeats",
            "The share of repeats, on parts of the rows, that selected it.",
            ".0%",
        ),
    }
    took_part, fields = result.history.notna().any().to_numpy(), []
    for key, (title, meaning, form) in listed.items():
        values = np.array([row.get(key, np.nan) for row in rows], float)
        if key == "importance":
            values[has_gains | ~took_part[[row["position"] for row in rows]]] = np.nan
        if np.isfinite(values).any():
            fields.append(
                Field(
                    title,
                    meaning,
                    [each if np.isfinite(each) else None for each in values.tolist()],
                    form,
                )
            )
    return fields
