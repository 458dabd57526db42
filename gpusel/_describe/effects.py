"""The target by each selected column's own values, for a reader."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.sample import Sample
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.columns import Kind, read_column
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

MISSING, OTHER_LEVELS = "(missing)", "(others)"
MAX_COLUMNS = 100
FIELDS = {
    "position": int,
    "output": int,
    "label": object,
    "value": float,
    "mean": float,
    "se": float,
}
_MIN_ROWS = 10  # of a number that gets a bin to itself
_MAX_BINS, _ROWS_PER_BIN, _MAX_OUTPUTS = 10, 25, 6
_READ_ROWS, _EXAMPLES = 2048, 15


def effects_of(
    source: Reader, data: Target, sample: Sample, columns: Ints, kinds: Ints, spans: Floats
) -> pd.DataFrame:
    """A row for each column, output and bin. `value` is missing for a bin that is no number.

    `spans` rows of a column count as one, as they would at worst.
    """
    outcomes = sample.rows.take(data.expected[:, :_MAX_OUTPUTS]).T.astype(float)
    centres = np.median(outcomes, axis=1, keepdims=True)
    scales = np.abs(outcomes - centres).max(axis=1, keepdims=True) + 1e-300
    outcomes, weights = (outcomes - centres) / scales, sample.rows.weights
    exposure = 1 + 0 * weights if data.exposure is None else sample.rows.take(data.exposure)
    squares = weights * exposure**2
    terms = [
        1 / weights,
        exposure,
        exposure * outcomes,
        squares,
        squares * outcomes,
        squares * outcomes**2,
    ]
    starts, records = np.cumsum([len(np.atleast_2d(each)) for each in terms])[:-1], list[Any]()
    columns = columns[:MAX_COLUMNS]
    by_slot: Any = sample.sums(columns, np.vstack(terms)).swapaxes(0, 1) if len(columns) else []
    for position, sums in zip(columns.tolist(), by_slot, strict=True):
        bins, middles = _bins(sums[0].round(), kinds[position] == Kind.NUMBER)
        with suppress(SourceChangedError):  # a Table outlives its source
            labels, values = _named(source, data, sample, position, middles, kinds[position])
            is_member = bins[:, None] == np.arange(len(middles))
            counts, totals, first, *second = np.split(sums @ is_member, starts)
            means = first / totals
            spreads = (second[2] - 2 * means * second[1] + means**2 * second[0]).clip(0)
            usual = spreads.sum(axis=1, keepdims=True) * second[0] / second[0].sum()
            errors = ((spreads + usual / counts) * spans[position]) ** 0.5 / totals
            for output, own in enumerate(
                zip(means * scales + centres, errors * scales, strict=True)
            ):
                records += [
                    (position, output, *each) for each in zip(labels, values, *own, strict=True)
                ]
    return to_host(pd.DataFrame(records, columns=list(FIELDS)).astype(FIELDS))


def _bins(counts: Floats, has_order: bool) -> tuple[Ints, list[int | str]]:
    """Each slot's bin; and each bin's middle slot, or else its label."""
    slots, bins = np.flatnonzero(counts[:-1]), np.full(len(counts), -1)
    sizes, others = counts[slots], list[str]()
    can_stand_alone = not has_order or len(slots) <= 3 or sizes.min() >= _MIN_ROWS
    if len(slots) <= _MAX_BINS + 1 and can_stand_alone:
        bins[slots] = range(len(slots))
    elif has_order:
        n_bins = np.clip(sizes.sum() // _ROWS_PER_BIN, 2, _MAX_BINS)
        ends = sizes.cumsum()
        bins[slots] = np.unique((ends - sizes / 2) * n_bins // ends[-1], return_inverse=True)[1]
        totals = np.bincount(bins[slots], sizes)
        slots = slots[ends.searchsorted(totals.cumsum() - totals / 2)]
    else:
        bins[slots], others = _MAX_BINS, [OTHER_LEVELS]
        slots = np.sort(slots[np.argsort(-sizes, kind="stable")[:_MAX_BINS]])
        bins[slots] = range(_MAX_BINS)
    bins[-1] = len(slots) + len(others)
    return bins, [*slots.tolist(), *others, *[MISSING] * bool(counts[-1])]


def _named(
    source: Reader, data: Target, sample: Sample, column: int, middles: list[Any], kind: int
) -> tuple[list[str], list[float]]:
    """Each middle slot's value as text and as a number, from a few of its rows."""
    codes, slots = np.empty(0, int), [each for each in middles if not isinstance(each, str)]
    while not np.isin(slots, codes).all():
        codes = np.append(codes, sample.codes(column, slice(len(codes), len(codes) + _READ_ROWS)))
    rows = [sample.rows.indices[np.flatnonzero(codes == slot)[:_EXAMPLES]] for slot in slots]
    series = source.some_values(column, data.in_source(np.concatenate(rows)))
    numbers, originals = read_column(series, column)[0], series.tolist()
    labels, values = middles.copy(), [np.nan] * len(middles)
    for at, own in enumerate(
        np.split(np.arange(len(series)), np.cumsum(list(map(len, rows)))[:-1])
    ):
        middle = originals[own[np.argsort(numbers[own])[len(own) // 2]]]
        labels[at] = _label(middle) + " etc" * bool(kind != Kind.NUMBER and np.ptp(numbers[own]))
        if kind == Kind.NUMBER and series.dtype.kind in "iuf" and np.isfinite(middle):
            values[at] = float(middle)
    return labels, values


def _label(value: Any) -> str:
    if not isinstance(value, float):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def output_names(data: Target, name: Any) -> list[str]:
    """What each output's mean is. Several targets have a list as their `name`."""
    n_targets = data.values.shape[1]
    is_named = isinstance(name, list) and len(name) == n_targets
    names = name if is_named else [f"target {at + 1}" for at in range(n_targets)]
    names = names if n_targets > 1 else [name if isinstance(name, str) else None]
    if not data.classes:
        usual = data.kind.mean_name
        return [f"mean {each}" if usual == "mean" and each else usual for each in names][
            :_MAX_OUTPUTS
        ]
    return [
        f"share of {owner} = {each}" if owner else f"share of class {each}"
        for owner, known in zip(names, data.classes, strict=True)
        for each in known[int(len(known) == 2) :].tolist()
    ][:_MAX_OUTPUTS]
