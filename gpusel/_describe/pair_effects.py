"""A pair's effect: the mean of the target in each cell of a grid of the two columns' values."""

import math
from collections.abc import Iterable
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.effect_bins import join_slots, label_bins
from gpusel._describe.sample import Sample
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.columns import Kind
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# The columns of the table of pairs, with their types.
FIELDS = {
    "first": int,
    "second": int,
    "output_name": object,
    "first_labels": object,
    "second_labels": object,
    "means": object,
}

# These bound the time of a fit and the size of a stored result, and change no decision.
MAX_PAIRS_OF_SETS = 30
MAX_BEST_COLUMNS = 4
_MAX_OUTPUTS_COMPARED = 20

# These trade a plot's detail against its noise. They are judgements, and change no decision.
_MAX_QUANTILES = 6
_ROWS_PER_CELL = 15  # Fewer rows get fewer bins.
# A cell is blank with under this share of the average cell's rows. That bar stays in this range.
_MIN_SHARE_OF_AVERAGE_CELL = 0.25
_RANGE_OF_MIN_ROWS = (3, 10)

Pair = tuple[int, int]  # Rising positions in the table.


class _Axis(NamedTuple):
    """One column's bins."""

    labels: list[str]
    of_slot: Ints  # The bin of each slot.


def pairs_to_store(sets: Iterable[tuple[int, ...]], best_first: Ints) -> dict[Pair, bool]:
    """Return the pairs within the first `sets` and among the best columns, and which are which.

    A pair maps to True if it is within a set. Sets of two come before the parts of larger ones.
    """
    within_sets = chain.from_iterable(combinations(each, 2) for each in sorted(sets, key=len))
    pairs = dict.fromkeys(list(dict.fromkeys(within_sets))[:MAX_PAIRS_OF_SETS], True)
    for pair in combinations(sorted(best_first[:MAX_BEST_COLUMNS].tolist()), 2):
        pairs.setdefault(pair, False)
    return pairs


def pair_table(
    reader: Reader,
    target: Target,
    sample: Sample,
    pairs: dict[Pair, bool],
    kinds: Ints,
    output_names: list[str],
) -> pd.DataFrame:
    """Return the table of pairs, with a row for each of the `pairs_to_store`.

    `means` is a list for each bin of the first column, with an entry for each bin of the second,
    which is None for a cell with too few rows. Of several outputs, a pair gets its most telling.
    """
    axes = _axes(reader, target, sample, np.unique(np.array(list(pairs), int)), kinds)
    labelled = [pair for pair in pairs if set(pair) <= axes.keys()]

    records = []
    if labelled:
        grids = _Grids(target, sample, labelled, axes)
        for index, (first, second) in enumerate(labelled):
            labels = (axes[first].labels, axes[second].labels)
            shape = (len(labels[0]), len(labels[1]))
            output, means = grids.means(index, shape, acts_together=pairs[first, second])
            records.append((first, second, output_names[output], *labels, means))
    columns = {
        name: pd.Series([record[index] for record in records], dtype=kind)
        for index, (name, kind) in enumerate(FIELDS.items())
    }
    return to_host(pd.DataFrame(columns))


def _axes(
    reader: Reader, target: Target, sample: Sample, columns: Ints, kinds: Ints
) -> dict[int, _Axis]:
    """Return the bins of each of these columns whose values can still be read."""
    if not len(columns):
        return {}
    # An even number of bins has a cut at the median, where a product changes its sign.
    n_quantiles = 2 * int(math.sqrt(len(sample.rows.indices) / _ROWS_PER_CELL) / 2)
    n_quantiles = min(max(n_quantiles, 2), _MAX_QUANTILES)
    row_counts = sample.sums(columns, 1 / sample.rows.weights[None])[0].round()

    axes = {}
    for column, counts in zip(columns.tolist(), row_counts, strict=True):
        is_number = kinds[column] == Kind.NUMBER
        bins = join_slots(counts, is_number, n_quantiles)
        try:
            labels, _ = label_bins(bins, reader, target, sample, column, is_number)
        except SourceChangedError:  # A Table outlives its source.
            continue
        axes[column] = _Axis(labels, bins.of_slot.clip(0, len(labels) - 1))
    return axes


class _Grids:
    """The sums by cell from which the means of some pairs follow.

    A row counts in a mean by its weight times its exposure.
    """

    def __init__(
        self, target: Target, sample: Sample, pairs: list[Pair], axes: dict[int, _Axis]
    ) -> None:
        weights = sample.rows.weights
        if target.exposure is None:
            exposure = np.ones_like(weights)
        else:
            exposure = sample.rows.take(target.exposure)

        # In standard units, the outputs can be compared, and their sums in float32 lose no digits.
        outputs = target.expected_in(sample.rows.indices)[:, :_MAX_OUTPUTS_COMPARED].astype(float)
        self._centres = np.average(outputs, axis=0, weights=weights * exposure)
        largest = np.abs(outputs - self._centres).max(axis=0) + 1e-300  # Squares could overflow.
        outputs = (outputs - self._centres) / largest
        deviations = np.average(outputs**2, axis=0, weights=weights * exposure) ** 0.5 + 1e-30
        self._scales = largest * deviations

        # `Sample.joint_sums` multiplies each term by the weights.
        if target.gaps is not None:
            exposure = exposure * sample.output_weights(_MAX_OUTPUTS_COMPARED)
        terms = np.vstack([1 / weights, exposure, exposure * (outputs / deviations).T])
        bin_of_slot = np.array([[axes[column].of_slot for column in pair] for pair in pairs])
        n_bins = max(len(axis.labels) for axis in axes.values())
        self._sums = sample.joint_sums(np.array(pairs), bin_of_slot, n_bins, terms)

    def means(
        self, index: int, shape: tuple[int, int], acts_together: bool
    ) -> tuple[int, list[Any]]:
        """Return the number of a pair's most telling output, and its means as they are stored."""
        sums = self._sums[index, :, : shape[0], : shape[1]].reshape(-1, math.prod(shape))
        n_rows = sums[0].round()
        # One vector of weights stands for all outputs, unless they have gaps.
        weights, totals = np.split(sums[1:], [-len(self._scales)])
        means = totals / np.where(weights > 0, weights, 1)

        output = 0
        if len(means) > 1:
            output = int(
                _sums_of_squares(means, weights.mean(axis=0), shape, acts_together).argmax()
            )
        shown = (means[output] * self._scales[output] + self._centres[output]).astype(object)
        min_rows = np.clip(_MIN_SHARE_OF_AVERAGE_CELL * n_rows.mean(), *_RANGE_OF_MIN_ROWS)
        shown[n_rows < min_rows] = None
        return output, shown.reshape(shape).tolist()


def _sums_of_squares(
    means: Floats, weights: Floats, shape: tuple[int, int], beyond_parts: bool
) -> Floats:
    """Return how much each output's `means`, which are outputs x cells, differ between the cells.

    With `beyond_parts`, what the two columns' separate effects explain of that is left out.
    """
    roots = np.sqrt(weights)[:, None]
    residuals = roots * means.T
    if beyond_parts:
        first_bins, second_bins = np.unravel_index(np.arange(len(weights)), shape)
        design = roots * np.hstack([np.eye(shape[0])[first_bins], np.eye(shape[1])[second_bins]])
        residuals = residuals - design @ np.linalg.lstsq(design, residuals, rcond=None)[0]
    return np.asarray((residuals**2).sum(axis=0))
