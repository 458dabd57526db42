"""The target as the caller gave it, before a kind of target has read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpusel._types import Floats, Ints
from gpusel._words import counted


@dataclass(frozen=True)
class RawTarget:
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
            f"{fault} in {counted(faulty.sum(), 'row')}, first in row {number} "
            f"(counting from 0{labelled}), "
            f"which has {np.asarray(values)[at : at + 1].tolist()[0]!r}.{remedy}"
        )

    def one_column(self, task: str) -> "pd.Series[Any]":
        if self.y.shape[1] != 1:
            raise ValueError(f'task="{task}" takes one target column, not {self.y.shape[1]}.')
        return self.y.iloc[:, 0]

    def offset_for(self, n_outputs: int) -> Floats | None:
        if self.offset is not None and self.offset.shape[1] != n_outputs:
            raise ValueError(
                f"offset must have {counted(n_outputs, 'column')} here, not {self.offset.shape[1]}."
            )
        return self.offset
