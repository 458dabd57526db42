"""Regression: quantities in one column or several, learnt by squared error."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module
from gpusel._target import REGRESSION
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import as_quantities, evenly_spaced
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats

# An outlier lies beyond the central range of the values by several times that range's width. The
# range leaves out a share at each end. It is a share of the distinct values, not of the rows, so
# that a target of mostly zeros keeps its other values. Both numbers are judgements: smaller
# reaches would clip the true tail of a skewed target, and larger ones let one wild row rule a fit.
_TAIL_SHARE = 0.01
OUTLIER_REACH_IN_WIDTHS = 3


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
        if raw.gaps is not None:
            values = np.where(raw.gaps, values.mean(axis=0, where=~raw.gaps), values)
        return Target(
            self.task,
            values,
            classes=(),
            weights=raw.weights,
            groups=raw.groups,
            removed=offset,
            gaps=raw.gaps,
            mean_names=tuple(_mean_name(dtype, offset is not None) for dtype in raw.y.dtypes),
        )

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        truth = held_out.expected
        if held_out.removed is not None:  # R2 does not depend on the units, but on an offset.
            truth, predicted = self.in_callers_terms(predicted, held_out)
        return [
            _r2(predicted[:, output], truth[:, output], held_out.weights_of(output))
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
        low, high = like.usual_range if clips else (-np.inf, np.inf)
        # The steps work in place, as a new array of many rows costs more than the arithmetic.
        reference = np.clip(like.values, low, high)
        centre = np.array([_median(output) for output in reference.T])
        reference -= centre
        # Dividing by the largest distance first keeps the squares of huge values finite.
        extent = np.maximum(reference.max(axis=0), -reference.min(axis=0))
        reference /= extent
        deviation = reference.std(axis=0)

        values = reference
        if target is not like:
            values = (np.clip(target.values, low, high) - centre) / extent
        values /= deviation
        return replace(target, values=values, scaling=(centre, extent * deviation))

    def usual_range(self, target: Target) -> tuple[Floats, Floats]:
        return range_without_outliers(target.values)


def on_one_scale(target: Target, like: Target) -> Target:
    """Return the target with each output stretched to the largest standard deviation in `like`.

    The widest output keeps its units, and all keep their zeros and signs. So a Poisson loss still
    applies, and a penalty or a Huber threshold means for each output what it did for the widest.
    """
    if target.values.shape[1] == 1:
        return target
    # Dividing by the largest size first keeps the squares of huge values finite.
    extent = np.abs(like.values).max(axis=0)
    deviation = extent * (like.values / extent).std(axis=0)
    scale = deviation / deviation.max()
    return replace(target, values=target.values / scale, scaling=(np.zeros_like(scale), scale))


def _median(values: Floats) -> float:
    """Return what `np.median` does. That selects several ranks at once, which is far slower."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    if len(values) % 2:
        return parted[middle]
    return (parted[:middle].max() + parted[middle]) / 2


def _mean_name(dtype: Any, has_offset: bool) -> str:
    """Return what the mean of a column of this type is called, once it has been read as numbers."""
    unit = {"M": " in seconds since 1970", "m": " in seconds"}.get(dtype.kind, "")
    return "mean {}" + unit + (" less the offset" if has_offset else "")


def _varying_quantities(column: "pd.Series[Any]") -> Floats:
    """Return a column as float64, and refuse one that is constant or has infinite values."""
    values = as_quantities(column)
    lowest = values.min()
    highest = values.max()
    if np.isinf(lowest) or np.isinf(highest):
        n_infinite = np.isinf(values).sum()
        raise ValueError(f"The target is infinite in {n_infinite} of {len(values)} rows.")
    if lowest == highest:
        raise ValueError(f"The target is {values[0]} in every row, so no column can explain it.")
    return values


def _r2(predicted: Array, truth: Array, weights: Array) -> float | None:
    """Return the weighted coefficient of determination, or None if the truth is constant."""
    counted = truth if weights.min() > 0 else truth[weights > 0]
    if not len(counted) or counted.min() == counted.max():
        return None
    mean = (weights * truth).sum() / weights.sum()
    residual_sum_of_squares = (weights * (truth - predicted) ** 2).sum()
    total_sum_of_squares = (weights * (truth - mean) ** 2).sum()
    return 1 - float(residual_sum_of_squares / total_sum_of_squares)


def range_without_outliers(values: Floats) -> tuple[Floats, Floats]:
    """Return each output's lowest and highest value that is no outlier, from rows x outputs."""
    ranges = [_range_if_no_outliers(output) or _range_by_sorting(output) for output in values.T]
    lowest, highest = np.transpose(ranges)
    return lowest, highest


def _range_by_sorting(values: Floats) -> tuple[float, float]:
    distinct = np.unique(values)
    n_in_tail = math.ceil(_TAIL_SHARE * len(distinct))
    if len(distinct) <= 4 * n_in_tail:  # Over half of the values must lie between the tails.
        return distinct[0], distinct[-1]
    low_fence, high_fence = _fences(distinct[n_in_tail], distinct[-1 - n_in_tail])
    first = distinct.searchsorted(low_fence, side="left")
    last = distinct.searchsorted(high_fence, side="right") - 1
    return distinct[first], distinct[last]


def _range_if_no_outliers(values: Floats) -> tuple[float, float] | None:
    """Return the lowest and highest value, if the tails alone prove that neither is an outlier.

    The distinct values are no more than the rows. So leaving out that share of the rows' number
    gives a range within the central one, and what is near that range is near the central one too.
    """
    sample = values[evenly_spaced(len(values))]
    low_cut, high_cut = np.quantile(sample, [2 * _TAIL_SHARE, 1 - 2 * _TAIL_SHARE], method="lower")
    low_tail = np.unique(values[values < low_cut])
    high_tail = np.unique(values[values > high_cut])
    n_in_tail = math.ceil(_TAIL_SHARE * len(values))
    if min(len(low_tail), len(high_tail)) <= n_in_tail:
        return None
    low_fence, high_fence = _fences(low_tail[n_in_tail], high_tail[-1 - n_in_tail])
    if low_tail[0] < low_fence or high_tail[-1] > high_fence:
        return None
    return low_tail[0], high_tail[-1]


def _fences(low: float, high: float) -> tuple[float, float]:
    """Return the limits past which a value is an outlier, given the ends of the central range."""
    reach = OUTLIER_REACH_IN_WIDTHS * (high - low)
    return low - reach, high + reach
