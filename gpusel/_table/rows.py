"""What is known of each row: its target, weight and group. All of it lives on the host."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._backend.containers import to_host
from gpusel._table.source import pandas_series
from gpusel._types import Floats, Ints
from gpusel._warnings import warn

CLASSIFICATION, REGRESSION = "classification", "regression"
MAX_CLASSES = 1000
_MOST_NUMERIC_CLASSES = 20
_MOST_LABEL_LIKE_VALUES = 100
_FEWEST_COUNTS = 5


@dataclass(frozen=True)
class Rows:
    task: str
    target: NDArray[Any]  # rows x outputs: class numbers, or float64
    classes: tuple[NDArray[Any], ...]  # of each output
    weights: Floats | None  # positive, with mean 1
    groups: Ints | None  # numbered from 0
    kept: Ints | None = None  # which of the caller's rows these are, unless all
    unfiltered: Self | None = None
    scaling: tuple[Any, Any] = (0.0, 1.0)  # the offset and scale that undo a standard target

    def __len__(self) -> int:
        return len(self.target)

    def in_source(self, indices: Any) -> Any:
        """These rows as the caller numbers them."""
        return indices if self.kept is None else self.kept[indices]

    def subset(self, indices: Ints) -> Self:
        weights, groups = self.weights, self.groups
        return replace(
            self,
            target=self.target[indices],
            weights=None if weights is None else weights[indices] / weights[indices].mean(),
            groups=None if groups is None else pd.factorize(groups[indices])[0],
            kept=self.in_source(indices),
            unfiltered=self.unfiltered or self,
        )

    @cached_property
    def strata(self) -> Ints:
        """Each row's rarest class over all outputs; a single stratum for regression."""
        if self.task == REGRESSION:
            return np.zeros(len(self), np.intp)
        numbered = self.target + np.cumsum([0, *map(len, self.classes[:-1])])
        rarest = np.bincount(numbered.ravel())[numbered].argmin(axis=1)
        return np.unique(numbered[np.arange(len(self)), rarest], return_inverse=True)[1]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The target in the caller's own values, rows x outputs."""
        if self.task == REGRESSION:
            return self.target
        columns = [known[codes] for known, codes in zip(self.classes, self.target.T, strict=True)]
        return np.column_stack(columns)

    @cached_property
    def expected(self) -> NDArray[Any]:
        """What a perfect model predicts: the target, or indicators of all classes but of a pair."""
        if self.task == REGRESSION:
            return self.target
        indicators = [
            codes[:, None] == np.arange(1 if len(known) == 2 else 0, len(known))
            for known, codes in zip(self.classes, self.target.T, strict=True)
        ]
        return np.hstack(indicators)


def read_rows(
    y: Any, sample_weight: Any, groups: Any, n_rows: int, task: str, model_task: str | None
) -> Rows:
    if y is None:
        raise ValueError("Selection requires y to be passed, but the target y is None")
    if task != "auto" and model_task not in (None, task):
        raise ValueError(f'task="{task}" contradicts the model, which is for {model_task}')
    frame = _per_row(y, "y", n_rows).infer_objects()
    if frame.shape[1] == 0:
        raise ValueError("y has no columns")
    weights = read_weights(sample_weight, n_rows)
    group_numbers = _read_groups(groups, n_rows)

    kept = None if weights is None or weights.all() else np.flatnonzero(weights)
    if kept is None or weights is None:
        return _described(frame, weights, group_numbers, task, model_task)
    kept_groups = None if group_numbers is None else pd.factorize(group_numbers[kept])[0]
    rows = _described(frame.iloc[kept], weights[kept], kept_groups, task, model_task)
    target = np.zeros((n_rows, frame.shape[1]), rows.target.dtype)
    target[kept] = rows.target
    unfiltered = replace(rows, target=target, weights=None, groups=group_numbers)
    return replace(rows, kept=kept, unfiltered=unfiltered)


def _described(
    y: pd.DataFrame, weights: Floats | None, groups: Ints | None, task: str, model_task: str | None
) -> Rows:
    n_missing = int(y.isna().any(axis=1).sum())
    if n_missing:
        raise ValueError(f"The target is missing (NaN) in {n_missing} of {len(y)} rows: drop them.")
    columns = [y.iloc[:, output] for output in range(y.shape[1])]
    if any(column.dtype.kind == "c" for column in columns):
        raise ValueError("Complex data not supported as a target")
    if task == "auto":
        task = model_task or (CLASSIFICATION if all(map(_holds_classes, columns)) else REGRESSION)
        if task == REGRESSION and any(map(_looks_like_labels, columns)):
            warn(
                "The target's whole numbers look like class labels, but are taken as quantities. "
                'Pass task="classification" or task="regression" to say which they are.'
            )
        if task == CLASSIFICATION and not model_task and any(map(_looks_like_counts, columns)):
            warn(
                "The target's whole numbers look like counts, but each is taken as a class. Pass "
                'task="regression" or task="classification" to say which they are.'
            )
    if weights is not None:
        weights = weights / weights.mean()
    if task == REGRESSION:
        return Rows(
            task, np.column_stack(list(map(_varying_quantities, columns))), (), weights, groups
        )
    codes, classes = zip(*map(_class_numbers, columns), strict=True)
    return Rows(task, np.column_stack(codes), classes, weights, groups)


def _whole_values(column: "pd.Series[Any]") -> NDArray[Any] | None:
    """The distinct values, if all are whole numbers."""
    if column.dtype.kind not in "iuf":
        return None
    values = np.asarray(column.unique())
    return values if np.isfinite(values).all() and (values == np.round(values)).all() else None


def _holds_classes(column: "pd.Series[Any]") -> bool:
    if column.dtype.kind not in "iufmM":
        held = pd.api.types.infer_dtype(column)  # "integer" is one past 64 bits
        return column.nunique() <= _MOST_NUMERIC_CLASSES if held == "integer" else held != "decimal"
    values = _whole_values(column)
    return values is not None and len(values) <= _MOST_NUMERIC_CLASSES


def _looks_like_labels(column: "pd.Series[Any]") -> bool:
    values = _whole_values(column)
    if values is None or len(values) > min(_MOST_LABEL_LIKE_VALUES, len(column) // 5):
        return False
    counted_off = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    return bool(counted_off or len(values) <= _MOST_NUMERIC_CLASSES)


def _looks_like_counts(column: "pd.Series[Any]") -> bool:
    """Several values, of which the largest is rare and the frequencies fall towards it."""
    values = _whole_values(column)
    if values is None or len(values) < _FEWEST_COUNTS or values.min() < 0:
        return False
    sizes = column.value_counts().sort_index().to_numpy()
    return bool(5 * sizes[-1] < sizes.max() and 2 * sizes[-2] < sizes.max())


def quantities(column: "pd.Series[Any]") -> Floats:
    if column.dtype.kind in "mM":
        zone = getattr(column.dtype, "tz", None)
        since = column - pd.Timestamp(0, tz=zone) if column.dtype.kind == "M" else column
        column = since.dt.total_seconds()
    try:
        return column.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Regression needs a target of numbers: {error}") from error


def _varying_quantities(column: "pd.Series[Any]") -> Floats:
    values = quantities(column)
    if n_infinite := int(np.isinf(values).sum()):
        raise ValueError(f"The target is infinite in {n_infinite} of {len(values)} rows.")
    if values.min() == values.max():
        raise ValueError(f"The target is {values[0]} in every row, so no column can explain it.")
    return values


def _class_numbers(column: "pd.Series[Any]") -> tuple[Ints, NDArray[Any]]:
    codes, levels = column.factorize(sort=True)
    classes = np.array(
        levels.tolist(), object if levels.inferred_type.startswith("mixed") else None
    )
    if len(classes) == 1:
        raise ValueError(
            f"The target has only one class, {levels.tolist()[0]!r}: nothing to tell apart."
        )
    fractions = column.dtype.kind == "f" and _whole_values(column) is None
    if len(classes) > (_MOST_NUMERIC_CLASSES if fractions else MAX_CLASSES):
        raise ValueError(
            f"The target has {len(classes)} distinct values, too many for classes (at most "
            f"{MAX_CLASSES} labels or {_MOST_NUMERIC_CLASSES} fractional numbers). For a "
            'continuous quantity, use task="regression" and a regressor.'
        )
    return codes.astype(np.int32), classes


def read_weights(sample_weight: Any, n_rows: int, may_all_be_zero: bool = False) -> Floats | None:
    if sample_weight is None:
        return None
    column = _one_column(sample_weight, "sample_weight", n_rows)
    try:
        weights = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    for fault, rows in (("missing or infinite", ~np.isfinite(weights)), ("negative", weights < 0)):
        if rows.any():
            raise ValueError(f"sample_weight is {fault} in {rows.sum()} of {n_rows} rows.")
    if not weights.any() and not may_all_be_zero:
        raise ValueError("sample_weight is zero in every row.")
    return weights


def _read_groups(groups: Any, n_rows: int) -> Ints | None:
    if groups is None:
        return None
    numbers, levels = _one_column(groups, "groups", n_rows).factorize()
    if n_missing := int((numbers < 0).sum()):
        raise ValueError(f"groups is missing in {n_missing} of {n_rows} rows.")
    if len(levels) < 2:
        raise ValueError("groups puts every row in the same group.")
    return numbers


def _one_column(data: Any, name: str, n_rows: int) -> "pd.Series[Any]":
    frame = _per_row(data, name, n_rows)
    if frame.shape[1] != 1:
        raise ValueError(f"{name} must have one value per row, but has {frame.shape[1]} columns.")
    return frame.iloc[:, 0]


def _per_row(data: Any, name: str, n_rows: int) -> pd.DataFrame:
    data = to_host(data)
    if not isinstance(data, pd.DataFrame | pd.Series | pd.Index | pd.Categorical):
        data = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(data, nw.Series):
            data = pandas_series(data)
        elif isinstance(data, nw.DataFrame):
            data = data.to_pandas()
        else:
            data = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
            if data.ndim not in (1, 2):
                raise ValueError(f"{name} must have one entry per row, but has shape {data.shape}.")
    if len(data) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(data)}: their lengths differ.")
    return to_host(pd.DataFrame(data))
