"""Turns the arguments of `fit` that go with the rows into a `Target`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._target import RANKING, SURVIVAL, target_kind
from gpusel._target.inference import infer_task
from gpusel._target.per_row import as_frame, as_quantities, read_groups, read_periods, read_weights
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target
from gpusel._types import Floats, Ints


def read_target(
    y: Any,
    sample_weight: Any,
    groups: Any,
    n_rows: int,
    task: str,
    model_task: str | None,
    exposure: Any = None,
    offset: Any = None,
    periods: Any = None,
) -> Target:
    """Check the caller's arguments for a table of `n_rows` rows, and return them as a Target.

    `task` may be "auto". `model_task` is the task that the user's model is for, if there is a
    model. Rows of weight 0 are left out, so their target may be anything.
    """
    frame = _target_frame(y, n_rows)
    if task == "auto" and _is_survival_array(y):
        task = SURVIVAL
    weights = read_weights(sample_weight, n_rows)
    all_groups = read_groups(groups, n_rows)
    all_periods = read_periods(periods, n_rows)
    weighted_rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    raw = _raw_target(frame, weights, all_groups, weighted_rows, is_ranker=model_task == RANKING)
    raw = _with_gaps_filled(raw, may_have_gaps=frame.shape[1] > 1 and task != SURVIVAL)

    kind = target_kind(infer_task(task, model_task, raw.y, has_exposure=exposure is not None))
    if exposure is not None:
        if not kind.takes_exposure:
            raise ValueError(f'exposure belongs to task="count", not to {kind.task}.')
        raw = replace(raw, exposure=_read_exposure(exposure, raw, n_rows))
    if offset is not None:
        raw = replace(raw, offset=_finite_numbers(offset, "offset", raw, n_rows))

    target = replace(kind.read(raw), periods=all_periods and all_periods.take(raw.row_numbers))
    if weighted_rows is not None:
        target = _placed_among_all_rows(target, weighted_rows, all_groups, n_rows)
    return kind.arrange_rows(target)


def _is_survival_array(y: Any) -> bool:
    """Tell whether `y` is a structured array of two fields, as scikit-survival's targets are."""
    return isinstance(y, np.ndarray) and bool(y.dtype.names) and len(y.dtype) == 2


def _target_frame(y: Any, n_rows: int) -> pd.DataFrame:
    """Return `y` as a frame. A scikit-survival array gets its times before its events."""
    if y is None:
        raise ValueError("Selection requires y to be passed, but the target y is None")
    frame = as_frame(y, "y", n_rows).infer_objects()
    if frame.shape[1] == 0:
        raise ValueError("y has no columns")
    if _is_survival_array(y) and frame.dtypes.iloc[0].kind == "b":
        return frame.iloc[:, ::-1]
    return frame


def _raw_target(
    frame: pd.DataFrame,
    weights: Floats | None,
    groups: Ints | None,
    weighted_rows: Ints | None,
    is_ranker: bool,
) -> RawTarget:
    """Return the rows of positive weight, and refuse values that no kind of target can take."""
    rows = slice(None) if weighted_rows is None else weighted_rows
    y = frame.iloc[rows]
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise ValueError("Complex data not supported as a target")

    if weights is not None:
        weights = weights[rows] / weights[rows].mean()
    if groups is not None and weighted_rows is not None:
        groups = pd.factorize(groups[rows])[0]
    row_numbers = np.arange(len(frame)) if weighted_rows is None else weighted_rows
    return RawTarget(y, row_numbers, weights, groups, is_ranker)


def _with_gaps_filled(raw: RawTarget, may_have_gaps: bool) -> RawTarget:
    """Return the target with each gap noted, and filled from a random row of its own column.

    So every kind of target can read the values as usual, and none of them depends on the table.
    """
    y = raw.y
    gaps = y.isna().to_numpy()
    if not gaps.any():
        return raw
    if not may_have_gaps:
        n_missing = np.count_nonzero(gaps.any(axis=1))
        raise ValueError(f"The target is missing (NaN) in {n_missing} of {len(y)} rows: drop them.")

    rng = np.random.default_rng(0)
    columns = []
    for (name, column), is_gap in zip(y.items(), gaps.T, strict=True):
        if is_gap.all():
            raise ValueError(f"The target {name!r} is missing (NaN) in every row: leave it out.")
        sources = np.arange(len(y))
        sources[is_gap] = rng.choice(np.flatnonzero(~is_gap), is_gap.sum())
        columns.append(column.iloc[sources].set_axis(y.index))
    return replace(raw, y=pd.concat(columns, axis=1).infer_objects(), gaps=gaps)


def _read_exposure(exposure: Any, raw: RawTarget, n_rows: int) -> Floats:
    values = _finite_numbers(exposure, "exposure", raw, n_rows)
    if values.shape[1] != 1:
        raise ValueError(f"exposure must have one value per row, not {values.shape[1]}.")
    return values[:, 0]


def _finite_numbers(data: Any, name: str, raw: RawTarget, n_rows: int) -> Floats:
    """Return the argument called `name` as rows x columns, in the rows that `raw` has."""
    frame = as_frame(data, name, n_rows).iloc[raw.row_numbers].infer_objects()
    raw.refuse(frame.isna().any(axis=1).to_numpy(), f"The {name} is missing", frame.iloc[:, 0])
    values = np.column_stack(
        [as_quantities(column, f"{name} must be made") for _, column in frame.items()]
    )
    raw.refuse(np.isinf(values).any(axis=1), f"The {name} is infinite", values[:, 0])
    return values


def _placed_among_all_rows(
    target: Target, weighted_rows: Ints, all_groups: Ints | None, n_rows: int
) -> Target:
    """Return a target that lacks the rows of weight 0, with a record of where its own rows lie."""
    padded_arrays = {}
    for name, values in target.per_row().items():
        padded: Any = np.zeros((n_rows, *values.shape[1:]), values.dtype)
        padded[weighted_rows] = values
        padded_arrays[name] = padded
    with_all_rows = replace(target, **padded_arrays, weights=None, groups=all_groups, periods=None)
    return replace(
        target, source_rows=weighted_rows, weighted_rows=weighted_rows, with_all_rows=with_all_rows
    )
