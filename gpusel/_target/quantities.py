"""Regression."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module
from gpusel._target import REGRESSION
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats

_TAIL_SHARE = 0.01  # of the distinct values, so that a mostly zero target keeps its others
_WIDTHS_BEYOND = 3


class Quantities(TargetKind):
    task, score_name, objective = REGRESSION, "R2", "reg:squarederror"
    suits_spread_rows = True

    def read(self, given: RawTarget) -> Target:
        target = np.column_stack([_varying_quantities(column) for _, column in given.y.items()])
        if (offset := given.offset_for(target.shape[1])) is not None:
            target = target - offset
            if (np.ptp(target, axis=0) == 0).any():
                raise ValueError("The offset equals the target, so nothing is left to explain.")
        return Target(self.task, target, (), given.weights, given.groups, removed=offset)

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        truth = held_out.expected
        if held_out.removed is not None:
            truth, predicted = self.in_callers_terms(predicted, held_out)
        return [
            _r2(predicted[:, at], truth[:, at], held_out.weights) for at in range(truth.shape[1])
        ]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        centre, scale = map(array_module(predicted).asarray, held_out.scaling)
        centre = centre if held_out.removed is None else centre + held_out.removed
        return held_out.expected * scale + centre, predicted * scale + centre

    def standardised(self, rows: Target, like: Target, clips: bool) -> Target:
        """XGBoost works in float32 and has absolute limits on gain, so units matter."""
        limits = range_without_outliers(like.values) if clips else (-np.inf, np.inf)
        target, usual = np.clip(rows.values, *limits), np.clip(like.values, *limits)
        centre = np.median(usual, axis=0)
        extent = np.abs(usual - centre).max(axis=0)
        deviation = ((usual - centre) / extent).std(axis=0)
        standard = (target - centre) / extent / deviation
        return replace(rows, values=standard, scaling=(centre, extent * deviation))


def _varying_quantities(column: "pd.Series[Any]") -> Floats:
    values = quantities(column)
    if n_infinite := int(np.isinf(values).sum()):
        raise ValueError(f"The target is infinite in {n_infinite} of {len(values)} rows.")
    if values.min() == values.max():
        raise ValueError(f"The target is {values[0]} in every row, so no column can explain it.")
    return values


def _r2(predicted: Array, truth: Array, weights: Array) -> float | None:
    if truth.min() == truth.max():
        return None
    spread = truth - (weights * truth).sum() / weights.sum()
    return 1 - float((weights * (truth - predicted) ** 2).sum() / (weights * spread**2).sum())


def range_without_outliers(target: Floats) -> tuple[Floats, Floats]:
    """Each output's lowest and highest value that is no outlier."""
    ranges = []
    for output in target.T:
        values = np.unique(output)
        tail = int(np.ceil(_TAIL_SHARE * len(values)))
        if len(values) > 4 * tail:
            low, high = values[tail], values[-1 - tail]
            reach = _WIDTHS_BEYOND * (high - low)
            values = values[(values >= low - reach) & (values <= high + reach)]
        ranges.append(values[[0, -1]])
    return tuple(np.array(ranges).T)
