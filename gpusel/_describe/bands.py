"""The few bands of a column's own values in which its effect is shown, with their labels.

A label says exactly which rows a band holds, so that a reader can check any mean that is quoted.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_KEY
from gpusel._describe.outputs import Outputs
from gpusel._readers.columns import Kind, read_column
from gpusel._types import Array, Floats, Ints

# What a band holds. The first three have an order.
NUMBERS = "numbers"
TIMES = "times"
RANKS = "ranks"  # Anything else with an order, such as ordered categories.
LEVEL = "level"
OTHER_LEVELS = "others"
MISSING = "missing"
ORDERED = (NUMBERS, TIMES, RANKS)

# These trade a plot's detail against its noise. They are judgements, and change no decision.
MAX_BANDS = 10
_ROWS_PER_BAND = 25  # Fewer rows get fewer bands.
_MIN_ROWS_OF_OWN_BAND = 10  # Each number gets a band to itself only if all have this many rows,
_FEW_NUMBERS = 3  # or if there are no more numbers than this.
_SHARE_MOVED_BY_ROUNDING = 0.2  # To reach a round value, a cut may pass so much of a band's rows.
_MAX_LEVELS_COMPARED = 1000  # It bounds memory. The commonest are taken.

_CONTENTS_ON_A_NUMBER_LINE = ("integer", "floating", "mixed-integer-float", "decimal")
_FIRST_NUMBER = re.compile(r"(?:^-)?\d+(?:\.\d+)?")
_FLOAT_DIGITS = 17


class Band(NamedTuple):
    """Some rows of a column."""

    label: str
    kind: str
    place: float = np.nan  # The mean of numbers, or of times in days since 1970.


def bands_of(
    values: "pd.Series[Any]", outputs: Outputs, max_quantiles: int = MAX_BANDS
) -> tuple[list[Band], Ints]:
    """Return the bands of a column's values in the rows of `outputs`, and the band of each row.

    Ordered values that are too many to stand alone get at most `max_quantiles` bands.
    """
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        values = values.dt.tz_localize(None)
    keys, kind = read_column(values, values.name)
    is_missing = keys == MISSING_KEY if keys.dtype.kind == "i" else np.isnan(keys)
    if is_missing.all():
        return [Band("(missing)", MISSING)], np.zeros(len(keys), int)

    if kind == Kind.NUMBER:
        present = np.flatnonzero(~is_missing)
        bands, band_of_present = _ordered_bands(
            values.iloc[present], keys[present], outputs.weights[present], max_quantiles
        )
        band_of_row = np.full(len(keys), len(bands))
        band_of_row[present] = band_of_present
    else:
        bands, band_of_row = _level_bands(values, np.nan_to_num(keys, nan=-1).astype(int), outputs)
    if is_missing.any():
        bands.append(Band("(missing)", MISSING))
    return bands, band_of_row


# Numbers, times and other values with an order


def _ordered_bands(
    values: "pd.Series[Any]", keys: Array, weights: Floats, max_quantiles: int
) -> tuple[list[Band], Ints]:
    """Cut values of which none is missing. `keys` are numbers that sort as they do."""
    kind = RANKS
    places = np.full(len(keys), np.nan)
    if pd.api.types.infer_dtype(values) in _CONTENTS_ON_A_NUMBER_LINE:
        kind = NUMBERS
        places = values.to_numpy(float)
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind == "M":
        kind = TIMES
        keys = values.to_numpy()
        places = keys.astype("M8[ms]").astype(float) / 86_400_000

    ordered = np.sort(keys)
    starts = _band_starts(ordered, max_quantiles)
    cuts = ordered[starts]
    # Between whole numbers or levels, a band's own first and last values make the plainest label.
    has_round_cuts = kind == TIMES or (kind == NUMBERS and (np.floor(keys) != keys).any())
    if has_round_cuts:
        cuts = _round_cuts(ordered, starts)
    band_of_row = cuts.searchsorted(keys, side="right")

    edges = np.array([0, *ordered.searchsorted(cuts), len(ordered)])
    lowest = ordered[edges[:-1]]
    highest = ordered[edges[1:] - 1]
    n_digits = _digits_that_tell_apart(lowest)

    def text_of(key: Any) -> str:
        return _value_text(values.iloc[(keys == key).argmax()], n_digits)

    labels = []
    for band, (low, high) in enumerate(zip(lowest, highest, strict=True)):
        if low == high:
            labels.append(text_of(low))
        elif has_round_cuts:
            labels.append(_label_between_cuts(band, cuts))
        else:
            labels.append(f"{text_of(low)} to {text_of(high)}")

    means = _finite_means(places, weights, band_of_row)
    bands = [Band(label, kind, mean) for label, mean in zip(labels, means.tolist(), strict=True)]
    return bands, band_of_row


def _band_starts(ordered: Array, max_quantiles: int) -> Ints:
    """Return where each band but the first starts among sorted values. Equal ones stay together."""
    value_starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    sizes = np.diff(value_starts, prepend=0, append=len(ordered))
    are_common = sizes.min() >= _MIN_ROWS_OF_OWN_BAND
    if len(sizes) <= _FEW_NUMBERS or (are_common and len(sizes) <= MAX_BANDS + 1):
        return value_starts

    n_bands = np.clip(len(ordered) // _ROWS_PER_BAND, 2, max_quantiles)
    band_of_value = (2 * sizes.cumsum() - sizes) * n_bands // (2 * len(ordered))
    return value_starts[np.diff(band_of_value) > 0]


def _round_cuts(ordered: Array, starts: Ints) -> Array:
    """Return a round value near the start of each band. A band of a single value gains no row."""
    edges = np.array([0, *starts, len(ordered)])
    is_single = ordered[edges[:-1]] == ordered[edges[1:] - 1]
    sizes = np.diff(edges) * ~is_single
    slacks = (_SHARE_MOVED_BY_ROUNDING * np.minimum(sizes[:-1], sizes[1:])).astype(int)

    cuts = []
    for start, slack in zip(starts, slacks, strict=True):
        candidates = _rounded(ordered[start])
        below = ordered[start - 1 - slack]
        above = ordered[start + slack]
        cuts.append(next((cut for cut in candidates if below < cut <= above), ordered[start]))
    return np.unique(np.array(cuts, ordered.dtype))


def _rounded(value: Any) -> Iterator[Any]:
    """Yield a number or a time rounded in ever finer steps, each in the value's own type."""
    if isinstance(value, np.datetime64):
        yield from (value.astype(f"M8[{unit}]").astype(value.dtype) for unit in "YMDhms")
        return
    yield value.dtype.type(0)
    if not value or not np.isfinite(value):
        return

    leading = math.floor(math.log10(abs(value)))
    for exponent in range(leading, leading - _FLOAT_DIGITS, -1):
        nearest = round(float(value), -exponent)
        other = round(nearest + math.copysign(10.0**exponent, value - nearest), -exponent)
        with np.errstate(over="ignore"):
            both = np.array([nearest, other], value.dtype)
        yield from both


def _label_between_cuts(band: int, cuts: Array) -> str:
    are_times = cuts.dtype.kind == "M"
    if band == 0:
        return f"{'before' if are_times else 'below'} {_value_text(cuts[0])}"
    if band == len(cuts):
        return f"{_value_text(cuts[-1])} or {'later' if are_times else 'more'}"
    return f"{_value_text(cuts[band - 1])} to <{_value_text(cuts[band])}"


def _finite_means(places: Floats, weights: Floats, band_of_row: Ints) -> Floats:
    """Return the weighted mean of each band's finite `places`, or NaN if it has none."""
    is_finite = np.isfinite(places)
    weights = weights * is_finite / weights.sum()  # With a sum of 1, the totals cannot overflow.
    totals = np.bincount(band_of_row, weights * np.where(is_finite, places, 0))
    with np.errstate(invalid="ignore"):
        return totals / np.bincount(band_of_row, weights)


def _digits_that_tell_apart(keys: Array) -> int:
    """Return how many significant digits, from 4, give each of these distinct keys its own text."""
    n_digits = 4
    while keys.dtype.kind == "f" and len({f"{key:.{n_digits}g}" for key in keys}) < len(keys):
        n_digits += 1
    return n_digits


def _value_text(value: Any, n_digits: int | None = None) -> str:
    """Return a date without its midnight, or a number without needless digits.

    A fraction is rounded to `n_digits` significant ones, if those are given.
    """
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if not isinstance(value, float | np.floating):
        return str(value).removesuffix(" 00:00:00")
    if n_digits and not float(value).is_integer():
        value = float(f"{value:.{n_digits}g}")
    if value == 0 or 1e-6 <= abs(value) < 1e16:
        return np.format_float_positional(value + 0, trim="-")  # The 0 turns -0.0 into 0.0.
    return str(value)


# Levels without an order


def _level_bands(
    values: "pd.Series[Any]", level_of_row: Ints, outputs: Outputs
) -> tuple[list[Band], Ints]:
    """Give the most telling levels a band each, and the others one together.

    Levels are numbered in sorted order. A missing one is -1, and its rows get the very last band.
    """
    sizes = np.bincount(level_of_row[level_of_row >= 0])
    levels = np.argsort(-sizes, kind="stable")[:_MAX_LEVELS_COMPARED]
    if len(sizes) > MAX_BANDS + 1:  # The others are never just one.
        levels = levels[: max((sizes[levels] >= _MIN_ROWS_OF_OWN_BAND).sum(), MAX_BANDS)]

    def band_of_row_for(own_levels: Ints) -> Ints:
        band_of_level = np.full(len(sizes) + 1, len(own_levels))
        band_of_level[own_levels] = np.arange(len(own_levels))
        band_of_level[-1] += len(own_levels) < len(sizes)
        return band_of_level[level_of_row]

    weights, deviations = outputs.deviations(band_of_row_for(levels), len(levels) + 2)
    explained = (weights[:, None] * deviations**2)[: len(levels)]
    kept = np.argsort(levels)
    if len(sizes) > MAX_BANDS + 1:
        kept = np.argsort(-explained.sum(axis=1), kind="stable")[:MAX_BANDS]
    levels = levels[kept]

    examples = [values.iloc[(level_of_row == level).argmax()] for level in levels]
    means = deviations[kept, explained.sum(axis=0).argmax()]
    order = sorted(range(len(levels)), key=_sort_key_of_levels(examples, means, values.dtype))

    bands = [Band(_value_text(examples[index]), LEVEL) for index in order]
    if len(levels) < len(sizes):
        bands.append(Band("(others)", OTHER_LEVELS))
    return bands, band_of_row_for(levels[order])


def _sort_key_of_levels(levels: list[Any], means: Floats, dtype: Any) -> Callable[[int], Any]:
    """Return what orders the levels in a plot, given the index of one.

    An order that the caller declared comes first, and then that of numbers, as in "5-9 years".
    Text such as "low" and "high" has no order to be read from it, so it goes by the target's mean.
    """
    if isinstance(dtype, pd.CategoricalDtype) and not dtype.categories.is_monotonic_increasing:
        return lambda index: dtype.categories.get_loc(levels[index])
    texts = list(map(str, levels))
    numbers = [float(found[0]) for found in map(_FIRST_NUMBER.search, texts) if found]
    if len(numbers) == len(texts):
        return lambda index: (numbers[index], not texts[index].startswith("<"), texts[index])
    if len(levels) <= 2:
        return lambda index: texts[index]
    return lambda index: means[index]
