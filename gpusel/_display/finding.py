"""What there is to show of a finished run."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"selected": "#0072b2", "tentative": "#e69f00", "rejected": "#999999"}


@dataclass(frozen=True)
class Finding:
    method: str
    yardstick: str
    results: pd.DataFrame
    history: pd.DataFrame
    thresholds: "pd.Series[float]"
    stop_reason: str
    task: str
    device: str
    explainer: str | None
    seconds: float
    warnings: list[str]
    settings: dict[str, Any]

    @property
    def ranked(self) -> pd.DataFrame:
        """The results, best first, with each column's `position` in the input."""
        return self.results.assign(position=range(len(self.results))).sort_values("rank")


def printable(name: object, most: int | None = None) -> str:
    """Control characters in a name must not drive a terminal. A long name keeps both its ends."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\u2026{text[-(most // 2 - 1) :]}"
