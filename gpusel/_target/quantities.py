"""Regression: quantities in one column or several, learnt by squared error."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module
from gpusel._target import REGRESSION
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import as_quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats

# An outlier lies beyond the central range of the values by several times that range's width. The
# range leaves out a share at each end. It is a share of the distinct values, not of the rows, so
# that a target of mostly zeros keeps its other values. Both numbers are judgements: smaller
# reaches would clip the true tail of a skewed target, and larger ones let one wild row rule a fit.
_TAIL_SHARE = 0.01
_OUTLIER_REACH_IN_WIDTHS = 3


class Quantities(TargetKind):
    """A target of real numbers. An offset is in the target's units, and is subtracted from it."""

    task = REGRESSION
    score_name = "R2"
    objective = "reg:squarederror"
    suits_spread_rows = True

    def read(self, raw: RawTarget) -> Target:
        values = np.column_stack([_varying_quantities(column) for _, column in raw.y.items()])
        offset = raw.offset_for(values.shape[1])
        if offset is not None:
            values = values - offset
            if (np.ptp(values, axis=0) == 0).any():
                raise ValueError("The offset equals the target, so nothing is left to explain.")
        return Target(
            self.task, values, classes=(), weights=raw.weights, groups=raw.groups, removed=offset
        )

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        truth = held_out.expected
        if held_out.removed is not None:  # R2 does not depend on the units, but on an offset.
            truth, predicted = self.in_callers_terms(predicted, held_out)
        return [
            _r2(predicted[:, output], truth[:, output], held_out.weights)
            for output in range(truth.shape[1])
        ]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """Return both in the target's own units, with the offset put back."""
        centre, scale = map(array_module(predicted).asarray, held_out.scaling)
        if held_out.removed is not None:
            centre = centre + held_out.removed
        return held_out.expected * scale + centre, predicted * scale + centre

    def standardised(self, target: Target, like: Target, clips: bool) -> Target:
        """Return the target less the median of `like`, over the standard deviation of `like`.

        Units matter to XGBoost, which works in float32 and has absolute limits on a split's gain.
        """
        low, high = range_without_outliers(like.values) if clips else (-np.inf, np.inf)
        values = np.clip(target.values, low, high)
        reference = np.clip(like.values, low, high)

        centre = np.median(reference, axis=0)
        # Dividing by the largest distance first keeps the squares of huge values finite.
        extent = np.abs(reference - centre).max(axis=0)
        deviation = ((reference - centre) / extent).std(axis=0)
        standard_values = (values - centre) / extent / deviation
        return replace(target, values=standard_values, scaling=(centre, extent * deviation))


def _varying_quantities(column: "pd.Series[Any]") -> Floats:
    """Return a column as float64, and refuse one that is constant or has infinite values."""
    values = as_quantities(column)
    n_infinite = int(np.isinf(values).sum())
    if n_infinite:
        raise ValueError(f"The target is infinite in {n_infinite} of {len(values)} rows.")
    if values.min() == values.max():
        raise ValueError(f"The target is {values[0]} in every row, so no column can explain it.")
    return values


def _r2(predicted: Array, truth: Array, weights: Array) -> float | None:
    """Return the weighted coefficient of determination, or None if the truth is constant."""
    if truth.min() == truth.max():
        return None
    mean = (weights * truth).sum() / weights.sum()
    residual_sum_of_squares = (weights * (truth - predicted) ** 2).sum()
    total_sum_of_squares = (weights * (truth - mean) ** 2).sum()
    return 1 - float(residual_sum_of_squares / total_sum_of_squares)


def range_without_outliers(values: Floats) -> tuple[Floats, Floats]:
    """Return each output's lowest and highest value that is no outlier, from rows x outputs."""
    lowest = []
    highest = []
    for output in values.T:
        distinct = np.unique(output)
        n_in_tail = math.ceil(_TAIL_SHARE * len(distinct))
        if len(distinct) > 4 * n_in_tail:  # Over half of the values must lie between the tails.
            low = distinct[n_in_tail]
            high = distinct[-1 - n_in_tail]
            reach = _OUTLIER_REACH_IN_WIDTHS * (high - low)
            distinct = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
        lowest.append(distinct[0])
        highest.append(distinct[-1])
    return np.array(lowest), np.array(highest)
