"""What a run found: all that a selector keeps, and that display needs. It is all on the host."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._plan import KEEP, MODEL
from gpusel._trial.folds import score_name
from gpusel._types import Floats, Mask

Row = Mapping[Any, Any]  # of `Result.ranked`


class Wording(NamedTuple):
    """A method's own sentences."""

    how: str  # it decides, for a reader who does not know it
    reason: Callable[["Result", Row, Floats], str]  # what the trials say, given the importances
    label: Callable[[Row], str]  # the same in a few characters
    threshold_name: str
    level_name: str = "alpha"
    if_nothing: str = "ShadowFDR, which finds weaker signals"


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

    @property
    def score_name(self) -> str:
        return score_name(self.settings.get("scoring"), self.task)

    @property
    def has_screens(self) -> bool:
        return "screen_p_value" in self.results

    @property
    def ranked(self) -> pd.DataFrame:
        """The results, best first, with each column's `position` in the input."""
        more = {"position": np.arange(len(self.results)), "found_by": found_by_of(self.results)}
        return self.results.assign(**more).sort_values("rank")


def found_by_of(results: pd.DataFrame) -> "pd.Series[str]":
    """`found_by`, also for the results of release 0.1.0, which had only the model."""
    if "found_by" in results:
        return results["found_by"]
    return results["decision"].map(lambda decision: MODEL if decision == "selected" else "")


def spare_duplicates(results: pd.DataFrame) -> Mask:
    """Columns that another one stands for: a kept one or a block's, or else the group's best."""
    fixed = (results["reason"] == KEEP).to_numpy()
    if "block" in results:
        fixed = fixed | results["block"].notna().to_numpy()
    groups = results["duplicate_of"].factorize()[0]
    order = np.lexsort((results["rank"].to_numpy(), ~fixed))
    firsts = order[np.unique(groups[order], return_index=True)[1]]
    return (groups >= 0) & ~fixed & ~np.isin(np.arange(len(results)), firsts)


@dataclass(frozen=True)
class Comparison:
    folds: pd.DataFrame
    score_name: str
    n_columns: int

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
