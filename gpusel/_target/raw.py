"""The target as the caller gave it, before a kind of target has read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpusel._types import Floats, Ints, Mask
from gpusel._words import counted


@dataclass(frozen=True)
class RawTarget:
    """The caller's own values in the rows whose weight is positive.

    Attributes
    ----------
    y : DataFrame
        The target, with the caller's index.
    row_numbers : array
        The position of each row in the caller's table.
    weights : array or None
        The rows' weights, scaled to a mean of 1.
    groups : array or None
        Each row's group, numbered from 0.
    is_ranker : bool
        Whether the user's model is a ranker, which starts from an offset by itself.
    exposure : array or None
        One finite number for each row.
    offset : array or None
        Finite numbers, rows x as many columns as the caller gave.
    gaps : boolean array or None
        Where one of several target columns had no value. `y` holds a random other row's there.
    """

    y: pd.DataFrame
    row_numbers: Ints
    weights: Floats | None
    groups: Ints | None
    is_ranker: bool
    exposure: Floats | None = None
    offset: Floats | None = None
    gaps: Mask | None = None

    def refuse(self, is_faulty: Any, fault: str, values: Any, remedy: str = "") -> None:
        """Raise ValueError if any row is faulty, naming the first and its entry of `values`."""
        if not is_faulty.any():
            return
        first = int(is_faulty.argmax())
        row_number = self.row_numbers[first]
        label = self.y.index[first]
        label_note = "" if label == row_number else f"; the table labels it {label}"
        # `tolist` gives a plain Python value, which prints without its NumPy type.
        value = np.asarray(values)[first : first + 1].tolist()[0]
        raise ValueError(
            f"{fault} in {counted(is_faulty.sum(), 'row')}, first in row {row_number} "
            f"(counting from 0{label_note}), which has {value!r}.{remedy}"
        )

    def one_column(self, task: str) -> "pd.Series[Any]":
        """Return the target's only column, for a task that cannot take several."""
        if self.y.shape[1] != 1:
            raise ValueError(f'task="{task}" takes one target column, not {self.y.shape[1]}.')
        return self.y.iloc[:, 0]

    def offset_for(self, n_outputs: int) -> Floats | None:
        """Return the offset, if there is one, after checking that it has `n_outputs` columns."""
        if self.offset is not None and self.offset.shape[1] != n_outputs:
            raise ValueError(
                f"offset must have {counted(n_outputs, 'column')} here, not {self.offset.shape[1]}."
            )
        return self.offset
