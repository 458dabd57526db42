"""Classification."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import CLASSIFICATION
from gpusel._target.held_out import HeldOut
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats, Ints

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20
_INTERCEPT_STEPS = 20
_SURE = 1e-7


class Classes(TargetKind):
    task, score_name, objective = CLASSIFICATION, "AUC", "binary:logistic"
    suits_spread_rows = True

    def read(self, given: RawTarget) -> Target:
        codes, classes = zip(
            *(_class_numbers(column) for _, column in given.y.items()), strict=True
        )
        rows = Target(self.task, np.column_stack(codes), classes, given.weights, given.groups)
        if given.offset is None:
            return rows
        if len(classes) > 1:
            raise ValueError("offset cannot be honoured for several columns of classes.")
        # A model that starts from an offset has no intercept, so the offset takes it.
        offset = given.offset_for(rows.expected.shape[1])
        assert offset is not None
        for _ in range(_INTERCEPT_STEPS):
            both = self.residuals(replace(rows, offset=offset), np.zeros((len(rows), 1)))
            descent, curvature = (np.average(each, 0, given.weights) for each in both)
            offset = offset + np.clip(descent / curvature, -1, 1) / min(len(descent), 2)
        return replace(rows, offset=offset)

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        truth, weights = held_out.expected, held_out.weights
        return [_auc(predicted[:, at], truth[:, at], weights) for at in range(truth.shape[1])]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        return held_out.expected, predicted

    def residuals(self, rows: Target, margin: Floats) -> tuple[Floats, Floats]:
        return self.prediction_residuals(
            rows, _chances(margin if rows.offset is None else margin + rows.offset)
        )

    def prediction_residuals(self, rows: Target, predicted: Floats) -> tuple[Floats, Floats]:
        return rows.expected - predicted, np.maximum(predicted * (1 - predicted), _SURE)

    def shifted(self, predicted: Array, offset: Array) -> Array:
        xp = array_module(predicted)
        chances = xp.minimum(xp.maximum(predicted[:, -offset.shape[1] :], _SURE), 1 - _SURE)
        return _chances(
            offset + xp.log(chances / (1 - chances) if offset.shape[1] == 1 else chances)
        )


def _chances(margin: Array) -> Array:
    xp = array_module(margin)
    if margin.shape[1] == 1:
        return 1 / (1 + xp.exp(xp.minimum(0 - margin, 500)))
    odds = xp.exp(margin - margin.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def whole_values(column: "pd.Series[Any]") -> NDArray[Any] | None:
    """The distinct values, if all are whole numbers."""
    if column.dtype.kind not in "iuf":
        return None
    values = np.asarray(column.unique())
    return values if np.isfinite(values).all() and (values == np.round(values)).all() else None


def _class_numbers(column: "pd.Series[Any]") -> tuple[Ints, NDArray[Any]]:
    codes, levels = column.factorize(sort=True)
    classes = np.array(
        levels.tolist(), object if levels.inferred_type.startswith("mixed") else None
    )
    if len(classes) == 1:
        raise ValueError(
            f"The target has only one class, {levels.tolist()[0]!r}: nothing to tell apart."
        )
    fractions = column.dtype.kind == "f" and whole_values(column) is None
    if len(classes) > (MAX_NUMERIC_CLASSES if fractions else MAX_CLASSES):
        raise ValueError(
            f"The target has {len(classes)} distinct values, too many for classes (at most "
            f"{MAX_CLASSES} labels or {MAX_NUMERIC_CLASSES} fractional numbers). For a "
            'continuous quantity, use task="regression" and a regressor.'
        )
    return codes.astype(np.int32), classes


def _auc(predicted: Array, positive: Array, weights: Array) -> float | None:
    xp = array_module(predicted)
    order = xp.argsort(predicted)
    rising, ones, zeros = (
        predicted[order],
        (weights * positive)[order],
        (weights * ~positive)[order],
    )
    below = running_totals(zeros)
    beaten = sum(below[xp.searchsorted(rising, rising, side=side)] for side in ("left", "right"))
    pairs = float(ones.sum() * below[-1])
    return float((ones * beaten).sum()) / 2 / pairs if pairs else None
