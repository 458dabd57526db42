"""A pair's effect: the mean of the target in each cell of a grid of the two columns' values."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.bands import bands_of
from gpusel._describe.outputs import Outputs
from gpusel._types import Ints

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

# These trade a plot's detail against its noise. They are judgements, and change no decision.
_MAX_QUANTILES = 6
_ROWS_PER_CELL = 15  # Fewer rows get fewer bands.
# A cell is blank with under this share of the average cell's rows. That bar stays in this range.
_MIN_SHARE_OF_AVERAGE_CELL = 0.25
_RANGE_OF_MIN_ROWS = (3, 10)

Pair = tuple[int, int]  # Rising positions in the table.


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
    columns: Mapping[int, "pd.Series[Any]"], outputs: Outputs, pairs: dict[Pair, bool]
) -> pd.DataFrame:
    """Return the table of pairs, with a row for each of the `pairs_to_store` that `columns` holds.

    `columns` has values in the rows of `outputs`, by their positions. `means` is a list for each
    band of the first column, with an entry for each band of the second, which is None for a cell
    with too few rows. Of several outputs, a pair gets its most telling.
    """
    # An even number of bands has a cut at the median, where a product changes its sign.
    n_quantiles = 2 * int(math.sqrt(len(outputs.weights) / _ROWS_PER_CELL) / 2)
    n_quantiles = min(max(n_quantiles, 2), _MAX_QUANTILES)
    axes = {
        position: bands_of(values, outputs, n_quantiles) for position, values in columns.items()
    }

    records = []
    for (first, second), acts_together in pairs.items():
        if first not in axes or second not in axes:
            continue
        first_bands, first_of_row = axes[first]
        second_bands, second_of_row = axes[second]
        shape = (len(first_bands), len(second_bands))
        cell_of_row = first_of_row * shape[1] + second_of_row
        output = _most_telling(outputs, cell_of_row, shape, beyond_parts=acts_together)
        labels = [[band.label for band in bands] for bands in (first_bands, second_bands)]
        means = _shown_means(outputs, output, cell_of_row, shape)
        records.append((first, second, outputs.names[output], *labels, means))

    fields = {
        name: pd.Series([record[index] for record in records], dtype=kind)
        for index, (name, kind) in enumerate(FIELDS.items())
    }
    return to_host(pd.DataFrame(fields))


def _shown_means(
    outputs: Outputs, output: int, cell_of_row: Ints, shape: tuple[int, int]
) -> list[Any]:
    """Return an output's means in a grid of cells, as they are stored."""
    means = outputs.means(output, cell_of_row, math.prod(shape))
    n_rows = np.bincount(cell_of_row, minlength=len(means))
    min_rows = np.clip(_MIN_SHARE_OF_AVERAGE_CELL * n_rows.mean(), *_RANGE_OF_MIN_ROWS)
    shown = means.astype(object)
    shown[(n_rows < min_rows) | np.isnan(means)] = None
    return shown.reshape(shape).tolist()


def _most_telling(
    outputs: Outputs, cell_of_row: Ints, shape: tuple[int, int], beyond_parts: bool
) -> int:
    """Return the output whose means differ most between the cells of a grid.

    With `beyond_parts`, what the two columns' separate effects explain of that is left out.
    """
    if len(outputs.names) == 1:
        return 0
    weights, deviations = outputs.deviations(cell_of_row, math.prod(shape))
    roots = np.sqrt(weights)[:, None]
    residuals = roots * deviations
    if beyond_parts:
        first_bands, second_bands = np.unravel_index(np.arange(len(weights)), shape)
        design = roots * np.hstack([np.eye(shape[0])[first_bands], np.eye(shape[1])[second_bands]])
        residuals = residuals - design @ np.linalg.lstsq(design, residuals, rcond=None)[0]
    return int((residuals**2).sum(axis=0).argmax())
