"""What a run found: all that a selector keeps, and that display needs. It is all on the host."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Result:
    method: str
    threshold_name: str
    settings: dict[str, Any]
    names: list[Hashable]
    results: pd.DataFrame
    history: pd.DataFrame
    threshold_history: "pd.Series[float]"
    stop_reason: str
    task: str
    device: str
    n_workers: int
    explainer: str | None
    seed: int
    timings: dict[str, float]
    duration: float
    warnings: list[str]
    duplicates_once_settled: "pd.Series[Any] | None" = None

    @property
    def ranked(self) -> pd.DataFrame:
        """The results, best first, with each column's `position` in the input."""
        return self.results.assign(position=range(len(self.results))).sort_values("rank")
