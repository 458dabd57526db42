"""What a run found: all that a selector keeps, and that display needs. It is all on the host."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._findings import FORCED
from gpusel._stats import half_width
from gpusel._trial.scoring import score_name
from gpusel._types import Floats, Mask

Row = Mapping[Any, Any]  # of `Result.ranked`


class Wording(NamedTuple):
    """A method's own sentences."""

    how: str  # it decides, for a reader who does not know it
    reason: Callable[["Result", Row, Floats], str]  # what decided, given the trials' importances
    threshold_name: str
    level_name: str = "alpha"
    if_nothing: str = "ShadowFDR, which finds weaker signals"
    claim: tuple[str, str] = ("carries clear information", "carry clear information")
    importance: str = "How much the model relied on the column, over the trials."
    measure: str = "importance"  # What is shown of a column: "importance", "gain" or "path".


@dataclass(frozen=True)
class Result:
    method: str
    wording: Wording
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
    path: pd.DataFrame | None = None
    target_name: Any = None
    n_rows: int | None = None
    file: str | None = None
    effects: pd.DataFrame | None = None
    output_names: list[str] | None = None
    deciding_p_values: "pd.Series[float] | None" = None  # If set, shown in place of `p_value`.

    @property
    def has_rate(self) -> bool:
        """Whether adjusted p-values decided."""
        adjusted = self.results["adjusted_p_value"]
        return self.path is None and bool(adjusted.notna().any())

    @property
    def score_name(self) -> str:
        return score_name(self.settings.get("scoring"), self.task)

    @property
    def has_screens(self) -> bool:
        return "screen_p_value" in self.results

    @property
    def ranked(self) -> pd.DataFrame:
        """The results, best first, with each column's `position` in the input."""
        results = self.results.assign(position=np.arange(len(self.results)))
        if self.deciding_p_values is not None:
            results["p_value"] = self.deciding_p_values.to_numpy()
        return results.sort_values("rank")


def spare_duplicates(results: pd.DataFrame) -> Mask:
    """Columns that another one stands for: a kept one or a block's, or else the group's best."""
    fixed = results["reason"].isin(FORCED).to_numpy() | results["block"].notna().to_numpy()
    groups = results["duplicate_of"].factorize()[0]
    order = np.lexsort((results["rank"].to_numpy(), ~fixed))
    firsts = order[np.unique(groups[order], return_index=True)[1]]
    return (groups >= 0) & ~fixed & ~np.isin(np.arange(len(results)), firsts)


@dataclass(frozen=True)
class Comparison:
    folds: pd.DataFrame
    score_name: str
    n_columns: int
    held_out_per_trained: float | None = None  # rows, over the folds
    falls_with_time: bool = False

    @property
    def score_kept(self) -> float | None:
        return float(self.folds["score_kept"].mean()) if "score_kept" in self.folds else None

    @property
    def difference_interval(self) -> tuple[float, float]:
        n_folds = int(self.folds["difference"].count())
        reach = float(half_width(self.difference_se, n_folds, self.held_out_per_trained))
        return self.difference - reach, self.difference + reach

    @property
    def score_all(self) -> float:
        return float(self.folds["score_all"].mean())

    @property
    def score_selected(self) -> float:
        return float(self.folds["score_selected"].mean())

    @property
    def difference(self) -> float:
        return float(self.folds["difference"].mean())

    @property
    def difference_se(self) -> float:
        return float(self.folds["difference"].std() / self.folds["difference"].count() ** 0.5)


def column_index(names: list[Hashable]) -> "pd.Index[Any]":
    return pd.Index(names, name="column", tupleize_cols=False)


def with_frequencies(result: Result, frequency: "pd.Series[float]") -> Result:
    """With the share of repeats that selected each column."""
    if not frequency.index.equals(result.results.index):
        raise ValueError("stability is of other columns than the selector was fitted on.")
    return replace(result, results=result.results.assign(frequency=frequency.to_numpy()))
