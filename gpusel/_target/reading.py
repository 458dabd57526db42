"""Settles the kind of target, and has it read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._target import CLASSIFICATION, COUNT, RANKING, REGRESSION, SURVIVAL, target_kind
from gpusel._target.classes import MAX_NUMERIC_CLASSES, whole_values
from gpusel._target.per_row import as_frame, quantities, read_groups, read_weights
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target
from gpusel._types import Floats
from gpusel._warnings import warn

_MAX_LABEL_LIKE_VALUES = 100
_MIN_COUNTS = 5


def read_target(
    y: Any,
    sample_weight: Any,
    groups: Any,
    n_rows: int,
    task: str,
    model_task: str | None,
    exposure: Any = None,
    offset: Any = None,
) -> Target:
    if y is None:
        raise ValueError("Selection requires y to be passed, but the target y is None")
    frame = as_frame(y, "y", n_rows).infer_objects()
    if frame.shape[1] == 0:
        raise ValueError("y has no columns")
    if is_survival_array(y):
        frame = frame.iloc[:, ::-1] if frame.dtypes.iloc[0].kind == "b" else frame
        task = SURVIVAL if task == "auto" else task
    weights, all_groups = read_weights(sample_weight, n_rows), read_groups(groups, n_rows)
    kept = None if weights is None or weights.all() else np.flatnonzero(weights)
    at = slice(None) if kept is None else kept
    given = RawTarget(
        frame.iloc[at],
        np.arange(n_rows)[at],
        None if weights is None else weights[at] / weights[at].mean(),
        all_groups if kept is None or all_groups is None else pd.factorize(all_groups[at])[0],
        None,
        None,
        model_task == RANKING,
    )
    if n_missing := int(given.y.isna().any(axis=1).sum()):
        raise ValueError(
            f"The target is missing (NaN) in {n_missing} of {len(given.y)} rows: drop them."
        )
    if any(kind.kind == "c" for kind in frame.dtypes):
        raise ValueError("Complex data not supported as a target")
    kind = target_kind(_task(task, model_task, given.y, exposure is not None))
    if exposure is not None and not kind.takes_exposure:
        raise ValueError(f'exposure belongs to task="count", not to {kind.task}.')
    exposure = _numbers(exposure, "exposure", given, n_rows)
    if exposure is not None and exposure.shape[1] != 1:
        raise ValueError(f"exposure must have one value per row, not {exposure.shape[1]}.")
    offset = _numbers(offset, "offset", given, n_rows)
    exposure = None if exposure is None else exposure[:, 0]
    rows = kind.read(replace(given, exposure=exposure, offset=offset))
    if kept is not None:
        whole = {name: _widened(each, kept, n_rows) for name, each in rows.per_row().items()}
        unfiltered = replace(rows, **whole, weights=None, groups=all_groups)
        rows = replace(rows, source_rows=kept, weighted_rows=kept, unfiltered=unfiltered)
    return kind.arranged(rows)


def is_survival_array(y: Any) -> bool:
    """scikit-survival's: a field of events, and one of times."""
    fields = isinstance(y, np.ndarray) and y.dtype.names
    return bool(fields) and len(y.dtype) == 2


def _widened(values: Any, kept: Any, n_rows: int) -> Any:
    whole = np.zeros((n_rows, *values.shape[1:]), values.dtype)
    whole[kept] = values
    return whole


def _numbers(data: Any, name: str, given: RawTarget, n_rows: int) -> Floats | None:
    if data is None:
        return None
    frame = as_frame(data, name, n_rows).iloc[given.numbers].infer_objects()
    given.refuse(frame.isna().any(axis=1).to_numpy(), f"The {name} is missing", frame.iloc[:, 0])
    values = np.column_stack(
        [quantities(each, f"{name} must be made") for _, each in frame.items()]
    )
    given.refuse(np.isinf(values).any(axis=1), f"The {name} is infinite", values[:, 0])
    return values


def _task(task: str, model_task: str | None, y: pd.DataFrame, has_exposure: bool) -> str:
    task = COUNT if task == "auto" and has_exposure and model_task in (None, REGRESSION) else task
    if task != "auto":
        is_any_regressor = model_task == REGRESSION and task != CLASSIFICATION
        if model_task not in (None, task) and not is_any_regressor:
            raise ValueError(f'task="{task}" contradicts the model, which is for {model_task}')
        return task
    columns = [column for _, column in y.items()]
    task = model_task or (CLASSIFICATION if all(map(_holds_classes, columns)) else REGRESSION)
    if task == REGRESSION and _looks_like_survival(columns):
        warn(
            "The target looks like times and events, but is taken as two quantities, so a column "
            'that drives only the censoring will be selected. Pass task="survival" (time, then '
            'event) or task="regression" to say which it is.'
        )
    elif task == REGRESSION and any(map(_looks_like_labels, columns)):
        warn(
            "The target's whole numbers look like class labels, but are taken as quantities. "
            'Pass task="classification" or task="regression" to say which they are.'
        )
    if task == CLASSIFICATION and not model_task and any(map(_looks_like_counts, columns)):
        warn(
            "The target's whole numbers look like counts, but each is taken as a class. Pass "
            'task="count", task="regression" or task="classification" to say which they are.'
        )
    return task


def _looks_like_survival(columns: list["pd.Series[Any]"]) -> bool:
    others = [column for column in columns if not column.isin([0, 1]).all()]
    is_one_quantity = len(columns) == 2 and len(others) == 1 and others[0].dtype.kind in "iufm"
    return is_one_quantity and bool((quantities(others[0]) >= 0).all())


def _holds_classes(column: "pd.Series[Any]") -> bool:
    if column.dtype.kind not in "iufmM":
        held = pd.api.types.infer_dtype(column)  # "integer" is one past 64 bits
        return column.nunique() <= MAX_NUMERIC_CLASSES if held == "integer" else held != "decimal"
    values = whole_values(column)
    return values is not None and len(values) <= MAX_NUMERIC_CLASSES


def _looks_like_labels(column: "pd.Series[Any]") -> bool:
    values = whole_values(column)
    if values is None or len(values) > min(_MAX_LABEL_LIKE_VALUES, len(column) // 5):
        return False
    counted_off = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    return bool(counted_off or len(values) <= MAX_NUMERIC_CLASSES)


def _looks_like_counts(column: "pd.Series[Any]") -> bool:
    """Several values, of which the largest is rare and the frequencies fall towards it."""
    values = whole_values(column)
    if values is None or len(values) < _MIN_COUNTS or values.min() < 0:
        return False
    sizes = column.value_counts().sort_index().to_numpy()
    return bool(5 * sizes[-1] < sizes.max() and 2 * sizes[-2] < sizes.max())
