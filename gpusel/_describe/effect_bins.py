"""The few bins in which a column's effect is shown, and their labels in the column's own values.

A slot is one of the fine bins of a histogram of the `Sample`. A bin here joins one or more slots.
"""

from typing import Any, NamedTuple

import numpy as np

from gpusel._describe.sample import Sample
from gpusel._readers.base import Reader
from gpusel._readers.columns import read_column
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

MISSING = "(missing)"
OTHER_LEVELS = "(others)"

# These trade a plot's detail against its noise. They are judgements, and change no decision.
_MAX_BINS = 10
_ROWS_PER_BIN = 25  # Fewer rows get fewer bins.
_MIN_ROWS_OF_OWN_BIN = 10  # Each number gets a bin to itself only if all have this many rows,
_FEW_NUMBERS = 3  # or if there are no more numbers than this.
_EXAMPLES_PER_BIN = 15  # A bin is labelled with the median of this many of its values.

_ROWS_PER_SEARCH = 2048  # The examples are looked for in so many rows at a time.


class Bins(NamedTuple):
    """One column's bins: first those that a value stands for, and then those with a fixed label."""

    of_slot: Ints  # The bin of each slot. That of an empty slot is out of range.
    middle_slots: list[int]  # For each of the first bins, the slot that holds its middle row.
    fixed_labels: list[str]  # OTHER_LEVELS and MISSING, as far as they have rows.

    @property
    def n_bins(self) -> int:
        return len(self.middle_slots) + len(self.fixed_labels)


def join_slots(counts: Floats, is_number: bool, max_quantiles: int = _MAX_BINS) -> Bins:
    """Return a column's bins, given the number of rows in each slot. The last slot is for NaN.

    Numbers that are too many to stand alone get at most `max_quantiles` bins.
    """
    slots = np.flatnonzero(counts[:-1])
    sizes = counts[slots]
    bin_of_slot = np.full(len(counts), -1)
    fixed_labels = []

    can_stand_alone = (
        not is_number or len(slots) <= _FEW_NUMBERS or sizes.min() >= _MIN_ROWS_OF_OWN_BIN
    )
    if can_stand_alone and len(slots) <= _MAX_BINS + 1:  # OTHER_LEVELS never stands for just one.
        middle_slots = slots
        bin_of_slot[slots] = range(len(slots))
    elif is_number:
        bin_of_slot[slots], middles = _quantile_bins(sizes, max_quantiles)
        middle_slots = slots[middles]
    else:
        commonest = np.argsort(-sizes, kind="stable")[:_MAX_BINS]
        middle_slots = np.sort(slots[commonest])
        bin_of_slot[slots] = _MAX_BINS
        bin_of_slot[middle_slots] = range(_MAX_BINS)
        fixed_labels.append(OTHER_LEVELS)

    bin_of_slot[-1] = len(middle_slots) + len(fixed_labels)
    if counts[-1]:
        fixed_labels.append(MISSING)
    return Bins(bin_of_slot, middle_slots.tolist(), fixed_labels)


def _quantile_bins(sizes: Floats, max_bins: int) -> tuple[Ints, Ints]:
    """Join ordered slots of these sizes into bins of about equal size.

    Return the bin of each slot, and for each bin the index of the slot that holds its middle row.
    """
    n_bins = np.clip(sizes.sum() // _ROWS_PER_BIN, 2, max_bins)
    slot_ends = sizes.cumsum()
    quantile_of_slot = (slot_ends - sizes / 2) * n_bins // slot_ends[-1]
    bin_of_slot = np.unique(quantile_of_slot, return_inverse=True)[1]  # A large slot skips some.

    bin_sizes = np.bincount(bin_of_slot, sizes)
    middle_rows = bin_sizes.cumsum() - bin_sizes / 2
    return bin_of_slot, slot_ends.searchsorted(middle_rows)


def label_bins(
    bins: Bins, reader: Reader, target: Target, sample: Sample, column: int, is_number: bool
) -> tuple[list[str], list[float]]:
    """Return a typical value of each bin, as text and as a number, which is NaN if it is none.

    The binned table holds only codes, so a few rows of each bin are read from the source.
    """
    rows_by_bin = _example_rows(sample, column, bins.middle_slots)
    examples = reader.some_values(column, target.source_positions(np.concatenate(rows_by_bin)))
    sort_keys = read_column(examples, column)[0]
    originals = examples.tolist()
    has_numeric_values = is_number and examples.dtype.kind in "iuf"

    labels = []
    values = []
    start = 0
    for rows in rows_by_bin:
        keys = sort_keys[start : start + len(rows)]
        median = originals[start + np.argsort(keys)[len(rows) // 2]]
        start += len(rows)

        has_several_levels = not is_number and np.ptp(keys) != 0
        labels.append(f"{_value_text(median)} etc" if has_several_levels else _value_text(median))
        values.append(float(median) if has_numeric_values and np.isfinite(median) else np.nan)
    return labels + bins.fixed_labels, values + [np.nan] * len(bins.fixed_labels)


def _example_rows(sample: Sample, column: int, slots: list[int]) -> list[Ints]:
    """Return the first few sampled rows of each slot, searching only until each slot has one."""
    slot_of_row = np.empty(0, int)
    while not np.isin(slots, slot_of_row).all():
        next_rows = slice(len(slot_of_row), len(slot_of_row) + _ROWS_PER_SEARCH)
        slot_of_row = np.append(slot_of_row, sample.slots(column, next_rows))
    return [
        sample.rows.indices[np.flatnonzero(slot_of_row == slot)[:_EXAMPLES_PER_BIN]]
        for slot in slots
    ]


def _value_text(value: Any) -> str:
    """Return a short text: a date without its midnight, or a number without needless digits."""
    if not isinstance(value, float):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
