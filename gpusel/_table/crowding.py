"""Cuts a column again where some of a table's rows crowd into few of the whole table's bins."""

import numpy as np

from gpusel._backend.base import MISSING_CODE
from gpusel._backend.fine_cuts import COARSEST_GRID, FINEST_GRID, ONE_VALUE
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import Encoding, bin_cells, bin_table
from gpusel._types import Ints, Mask
from gpusel._warnings import warn
from gpusel._words import counted

# Of the rows that shaped the cuts, no bin of the coarsest grid holds more than this share, unless
# it has just one value. Its values' mid-ranks among the rows lie within 2/16, and the outer halves
# of its first and last value add as much again.
_MAX_SHARE_OF_A_BIN = 4 / COARSEST_GRID

# So many rows give a bin's share to about 0.01.
_COUNTED_ROWS = 2048

# This bounds the memory of the counts, and changes no result.
_BLOCK_COLUMNS = 4096


def with_crowded_columns_cut_again(
    table: BinnedTable, reader: Reader, rows: Ints | None, encoding: Encoding
) -> BinnedTable:
    """Return a view in which each crowded column has the cuts of the table's own rows.

    `reader` has the table's columns, and `rows` are its rows that the table has, or None for all.
    """
    crowded = _crowded_columns(table)
    if not len(crowded):
        return table
    backend = table.backend
    try:
        cut_again = bin_table(reader.only(crowded), encoding, backend, rows=rows, cut_rows=rows)
    except SourceChangedError:
        warn(
            f"These rows fill few of the Table's bins in {counted(len(crowded), 'column')}, such "
            f"as {table.names[crowded[0]]!r}, and its source has changed or gone. A signal there "
            "may be missed: make a new Table of these rows."
        )
        # The stored codes are finer than a learner's, and are cut as if they were values.
        codes = table.select(crowded).stored_codes()
        values = backend.xp.where(codes == MISSING_CODE, np.nan, codes.astype(np.float32))
        cut_again = bin_cells(values, table.kinds[crowded], encoding, backend)
    return table.with_columns_replaced(crowded, cut_again)


def _crowded_columns(table: BinnedTable) -> Ints:
    """Return the columns in which one coarse bin holds too many rows, unless they are all equal.

    A column that seems constant is judged on all rows, as a single other value would make it vary.
    """
    all_rows = np.arange(table.n_rows)
    sample = all_rows
    if table.n_rows > _COUNTED_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(table.n_rows, _COUNTED_ROWS, False))

    is_crowded = np.zeros(table.n_columns, bool)
    for is_judged, rows in ((~table.constant, sample), (table.constant & ~table.empty, all_rows)):
        columns = np.flatnonzero(is_judged)
        for first in range(0, len(columns), _BLOCK_COLUMNS):
            block = columns[first : first + _BLOCK_COLUMNS]
            is_crowded[block] = _is_crowded(table.select(block), rows)
    return np.flatnonzero(is_crowded)


def _is_crowded(table: BinnedTable, rows: Ints) -> Mask:
    """Tell for each column whether these rows crowd into one of its coarse bins."""
    assert table.marks is not None
    stored = table.with_bins(FINEST_GRID, landmarks=True)
    counts = stored.counts(np.arange(table.n_columns), rows)[:, :-1]
    marks = table.marks[:, : counts.shape[1]]

    # For each stored bin, this finds the rows of the coarse bin that holds it.
    starts_a_coarse_bin = marks & COARSEST_GRID != 0
    starts_a_coarse_bin[:, 0] = True
    coarse_bins = starts_a_coarse_bin.cumsum() - 1  # Numbered through all columns.
    coarse_counts = np.bincount(coarse_bins, counts.ravel())[coarse_bins].reshape(counts.shape)

    # The root is over two standard errors of a count, so few rows are not crowded by chance.
    n_present = counts.sum(axis=1, keepdims=True)
    is_too_full = coarse_counts > _MAX_SHARE_OF_A_BIN * n_present + n_present**0.5
    are_all_equal = (marks & ONE_VALUE != 0) & (counts == coarse_counts)
    is_crowded: Mask = (is_too_full & (counts > 0) & ~are_all_equal).any(axis=1)
    return is_crowded
