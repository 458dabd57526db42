"""What a kind of target must say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from gpusel._table.rows import RowData
from gpusel._types import Array, Floats, Ints


@dataclass(frozen=True)
class Given:
    """The rows of positive weight, as the caller gave them."""

    y: pd.DataFrame
    numbers: Ints  # of these rows in the caller's table
    weights: Floats | None
    groups: Ints | None
    exposure: Floats | None
    offset: Floats | None
    is_ranker: bool

    def refuse(self, faulty: Any, fault: str, values: Any, remedy: str = "") -> None:
        if not faulty.any():
            return
        at = int(faulty.argmax())
        number, label = self.numbers[at], self.y.index[at]
        labelled = "" if label == number else f"; the table labels it {label}"
        raise ValueError(
            f"{fault} in {faulty.sum()} row(s), first in row {number} (counting from 0{labelled}), "
            f"which has {np.asarray(values)[at : at + 1].tolist()[0]!r}.{remedy}"
        )

    def one_column(self, task: str) -> "pd.Series[Any]":
        if self.y.shape[1] != 1:
            raise ValueError(f'task="{task}" takes one target column, not {self.y.shape[1]}.')
        return self.y.iloc[:, 0]

    def offset_for(self, n_outputs: int) -> Floats | None:
        if self.offset is not None and self.offset.shape[1] != n_outputs:
            raise ValueError(
                f"offset must have {n_outputs} column(s) here, not {self.offset.shape[1]}."
            )
        return self.offset


class HeldOut(NamedTuple):
    """The rows that are scored, all on one device. See `RowData`."""

    expected: Array
    weights: Array
    observed: Array | None
    exposure: Array | None
    removed: Array | None
    groups: Array | None
    scaling: tuple[Any, Any]


class Target(ABC):
    """Splits and samples are stratified by the classes or events of the rows that it reads."""

    task: ClassVar[str]
    score_name: ClassVar[str]
    objective: ClassVar[str]  # XGBoost computes each on the GPU
    takes_exposure: ClassVar = False
    suits_spread_rows: ClassVar = False  # a row's target needs no other row

    @abstractmethod
    def read(self, given: Given) -> RowData: ...

    @abstractmethod
    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        """For each output; None where the rows leave it undefined."""

    @abstractmethod
    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """The truth and the predictions, as a scorer takes them."""

    def arranged(self, rows: RowData) -> RowData:
        """The rows that selection uses, in its order."""
        return rows

    def is_plain(self, rows: RowData) -> bool:
        """Whether the target's ranks or classes alone say what a column must explain."""
        return rows.exposure is None and rows.offset is None

    def residuals(self, rows: RowData, margin: Floats) -> tuple[Floats, Floats]:
        """The loss's descent and curvature at a prediction on the link scale."""
        return rows.target - margin, np.ones_like(margin)

    def nuisance(self, rows: RowData) -> Floats | None:
        """Rows x k: what shapes the target's record without being signal."""
        return rows.offset

    def nuisance_span(self, rows: RowData) -> float:
        """How many rows count as one in it."""
        return 1

    def standardised(self, rows: RowData, like: RowData, clips: bool) -> RowData:
        """For gpusel's own learner, on the scale of the rows `like`."""
        return rows

    def shifted(self, predicted: Array, offset: Array) -> Array:
        return predicted + offset
