"""Turns a reader's values into byte codes. This is the one place that cuts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, N_CODES, Backend, Cuts
from gpusel._backend.containers import to_host, widened
from gpusel._backend.fine_cuts import COARSEST_GRID, FINE, FINEST_GRID, GRIDS
from gpusel._readers.base import BLOCK_CELLS, Block, Reader
from gpusel._readers.columns import LEVEL_BINS, Kind
from gpusel._readers.memory import MemoryReader
from gpusel._table.binned import BinnedTable, empty_and_constant
from gpusel._table.cells import Cells
from gpusel._table.keys import KeyFinder
from gpusel._types import Array, Ints

# Cuts come from at most so many rows. Each of 254 bins then gets about 258, which fixes its size
# to about 6%. The value is part of the generator version.
CUT_SAMPLE_ROWS = 2**16

# The tests get the finest grid that leaves each bin so many rows. It is a judgement: smaller bins
# show hardly anything alone, and a test's time on a wide table grows with the number of bins.
_MIN_ROWS_PER_FINE_BIN = 16


class Encoding(NamedTuple):
    """How a learner wants its columns."""

    bins: int | None  # For a column of numbers. None asks for real values.
    missing: float = np.nan  # A number that stands for a missing value.
    level_bins: int = LEVEL_BINS  # For a column of text or categories.
    keeps_originals: bool = False
    landmarks: bool = False  # Beside the even `bins`, it wants the tails and frequent values cut.
    # With real values, a frame's categories may be wanted as some library would read them.
    keeps_declared_order: bool = False
    ordered_as_levels: bool = False

    @property
    def is_view_of_fine_codes(self) -> bool:
        return self.bins in GRIDS


# The stored codes themselves.
FINEST = Encoding(FINEST_GRID, landmarks=True)


def bin_table(
    reader: Reader,
    encoding: Encoding,
    backend: Backend,
    *,
    rows: Ints | None = None,
    cut_rows: Ints | None = None,
    cuts: Cuts | None = None,
    key_sizes: Ints | None = None,
    on_block: Callable[[Block, int], None] | None = None,
) -> BinnedTable:
    """Return the reader's columns as byte codes on the backend's device.

    The fine codes are stored wherever the encoding can be a view of them. If their cuts are found
    here, then so are the table's keys.

    Parameters
    ----------
    rows : optional
        The reader's rows that the table is to have, in its order. By default all.
    cut_rows : optional
        The reader's rows that may shape the cuts. By default all, whatever `rows` is.
    cuts : optional
        Cuts to use, on the host, in place of the table's own.
    key_sizes : optional
        The table's keys, if they are known already.
    on_block : optional
        Is called with each block that is read, and the number of its first row.
    """
    assert encoding.bins is not None
    n_columns = reader.n_columns
    n_rows = reader.n_rows if rows is None else len(rows)
    spans = reader.row_spans(n_rows)
    sample = cut_sample(reader.n_rows if cut_rows is None else len(cut_rows))
    is_sampled = sample is not None

    sampled_rows = np.arange(reader.n_rows) if sample is None else sample
    if cut_rows is not None:
        sampled_rows = cut_rows if sample is None else cut_rows[sample]
    finds_keys = cuts is None and key_sizes is None and encoding.is_view_of_fine_codes
    keys = KeyFinder(n_columns) if finds_keys else None

    # A block that holds all rows gives its own cuts. Otherwise they take a read of their own.
    known_cuts = None
    sample_in_block: Array = slice(None)
    if cuts is not None:
        known_cuts = Cuts(*map(backend.asarray, cuts))
    elif n_columns and (len(spans) > 1 or rows is not None):
        blocks = reader.blocks(sampled_rows if len(sampled_rows) < reader.n_rows else slice(None))
        known_cuts = _cuts_of_blocks(blocks, encoding, is_sampled, backend, keys)
    elif sample is not None:
        sample_in_block = backend.asarray(sample)

    codes = backend.xp.zeros((n_columns, n_rows), np.uint8)
    n_cuts = backend.xp.zeros(n_columns, np.int32)
    kinds = np.zeros(n_columns, np.int32)
    marks = backend.xp.zeros((n_columns, N_CODES), np.uint8)
    for span in spans:
        for block in reader.blocks(span if rows is None else rows[span]):
            values = values_on(backend, block, encoding)
            if known_cuts is None:
                sampled = values[sample_in_block]
                block_cuts = _cuts(sampled, block, encoding, is_sampled, backend, keys)
            else:
                block_cuts = Cuts(*(field[block.span] for field in known_cuts))
            backend.apply_cuts(values, block_cuts, codes, block.positions, span.start)
            if on_block is not None:
                on_block(block, span.start)
            if span.start == 0:
                kinds[block.span] = block.kinds
                n_cuts[block.span] = block_cuts.counts
                marks[block.span] = block_cuts.marks

    unknown = np.zeros(n_columns, bool)
    table = BinnedTable(
        names=[reader.names[position] for position in reader.positions.tolist()],
        kinds=kinds,
        cells=Cells.of(backend, codes),
        n_bins=to_host(n_cuts) + 1,
        empty=unknown,
        constant=unknown,
        marks=to_host(marks),
        key_sizes=key_sizes,
    )
    if keys is not None:
        table = replace(table, key_sizes=keys.key_sizes(table, _places_of(sampled_rows, rows)))
    if encoding.is_view_of_fine_codes:
        table = table.with_bins(encoding.bins, encoding.landmarks)
    return suited_to_its_rows(table)


def suited_to_its_rows(table: BinnedTable) -> BinnedTable:
    """Return the table with the `fine_grid`, and the empty and constant columns, of its rows."""
    suitable = (grid for grid in GRIDS if grid * _MIN_ROWS_PER_FINE_BIN <= table.n_rows)
    fine_grid = max(suitable, default=COARSEST_GRID)
    empty, constant = empty_and_constant(table.cells)
    return replace(table, empty=empty, constant=constant, fine_grid=fine_grid)


def bin_cells(cells: Array, kinds: Ints, encoding: Encoding, backend: Backend) -> BinnedTable:
    """Return the binned table of columns x rows numbers, which stand for columns of these kinds."""
    return bin_table(_CellReader(cells, kinds), encoding, backend)


def with_fine_bins(table: BinnedTable) -> BinnedTable:
    """Return the table in the bins that tests use: the landmarks, and even bins that suit its rows.

    Codes give a view, whatever bins their learner sees. Real values are binned.
    """
    fine = table.fine
    if fine is None and table.n_bins is None:
        fine = bin_cells(table.cells.array(), table.kinds, FINEST, table.backend)
    if fine is not None:
        table = replace(
            table,
            cells=fine.cells,
            marks=fine.marks,
            fine_grid=fine.fine_grid,
            levels_are_encoded=fine.levels_are_encoded,
            key_sizes=fine.key_sizes,
            fine=None,
        )
    return table.with_bins(table.fine_grid, landmarks=True)


def coarsened(table: BinnedTable, max_bins: int) -> BinnedTable:
    """Return the table as codes of at most `max_bins` bins in each column.

    Real values are binned. Codes give a view, in which neighbouring bins are merged.
    """
    backend = table.backend
    if table.n_bins is None:
        values = table.cells.array()
        binned = bin_table(MemoryReader(values.T), Encoding(max_bins), backend)
        return replace(table, cells=binned.cells, n_bins=binned.n_bins, marks=binned.marks)
    if table.n_bins.max() <= max_bins:
        return table

    # The codes are cut as if they were values. Binning each possible code then gives its new one.
    encoding = Encoding(max_bins, MISSING_CODE)
    sample = cut_sample(table.n_rows)
    recoding = np.empty((table.n_columns, N_CODES), np.uint8)
    n_bins = np.empty(table.n_columns, np.int32)
    width = BLOCK_CELLS // max(min(table.n_rows, CUT_SAMPLE_ROWS), N_CODES)
    for first in range(0, table.n_columns, width):
        columns = np.arange(first, min(first + width, table.n_columns))
        blocks = MemoryReader(table.gather(columns, sample).T).blocks()
        cuts = _cuts_of_blocks(blocks, encoding, sample is not None, backend)
        every_code = np.tile(np.arange(N_CODES, dtype=np.uint8), (len(columns), 1))
        binned = bin_table(MemoryReader(every_code.T), encoding, backend, cuts=cuts)
        recoding[columns] = to_host(binned.cells.array())
        assert binned.n_bins is not None
        n_bins[columns] = binned.n_bins
    return replace(table, cells=table.cells.recoded(recoding), n_bins=n_bins)


def cuts_of(sample: Reader, encoding: Encoding, backend: Backend) -> Cuts:
    """Return cuts, on the host, for a table of which `sample` holds some rows."""
    cuts = _cuts_of_blocks(sample.blocks(), encoding, True, backend)
    return Cuts(*map(to_host, cuts))


def values_on(backend: Backend, block: Block, encoding: Encoding) -> Array:
    """Return a block's values on the backend, with the model's marker of missing ones blanked."""
    values = backend.asarray(block.values)
    if np.isnan(encoding.missing):
        return values
    if values.dtype.kind == "i":
        is_marked = values == encoding.missing
        blank = values.dtype.type(MISSING_KEY)
    else:
        is_marked = widened(values) == float(values.dtype.type(encoding.missing))
        blank = values.dtype.type(np.nan)
    is_number = backend.asarray(np.equal(block.kinds, Kind.NUMBER))
    return backend.xp.where(is_marked & is_number, blank, values)


def cut_sample(n_rows: int) -> Ints | None:
    """Return the rows that shape the cuts, or None for all.

    They are random, as evenly spaced ones could keep step with a period. The seed is fixed.
    """
    if n_rows <= CUT_SAMPLE_ROWS:
        return None
    return np.sort(np.random.default_rng(0).choice(n_rows, CUT_SAMPLE_ROWS, replace=False))


def _places_of(sampled_rows: Ints, rows: Ints | None) -> Ints:
    """Return each sampled row's place among `rows`, or -1. None stands for all rows."""
    if rows is None:
        return sampled_rows
    places = np.full(max(rows.max(initial=0), sampled_rows.max()) + 1, -1)
    places[rows] = np.arange(len(rows))
    return places[sampled_rows]


def _cuts_of_blocks(
    blocks: Iterable[Block],
    encoding: Encoding,
    open_ended: bool,
    backend: Backend,
    keys: KeyFinder | None = None,
) -> Cuts:
    """Return the cuts of all columns of `blocks`."""
    by_block = [
        _cuts(values_on(backend, block, encoding), block, encoding, open_ended, backend, keys)
        for block in blocks
    ]
    return Cuts(*(backend.xp.concatenate(pieces) for pieces in zip(*by_block, strict=True)))


def _cuts(
    sample: Array,
    block: Block,
    encoding: Encoding,
    open_ended: bool,
    backend: Backend,
    keys: KeyFinder | None,
) -> Cuts:
    """Return the cuts of one block's columns, from a rows x columns sample that `keys` sees too."""
    number_bins = FINE if encoding.is_view_of_fine_codes else encoding.bins or 0
    max_bins = np.where(np.equal(block.kinds, Kind.NUMBER), number_bins, encoding.level_bins)
    cuts = backend.find_cuts(sample, max_bins, open_ended)
    if keys is not None:
        keys.add(sample, block, cuts.n_repeated)
    return cuts


class _CellReader(MemoryReader):
    """Reads columns x rows numbers, some of which stand for levels."""

    def __init__(self, cells: Array, kinds: Ints) -> None:
        super().__init__(cells.T)
        self._kinds = [Kind(kind) for kind in kinds.tolist()]

    def _blocks(self, rows: slice | Ints) -> Iterator[Block]:
        for block in super()._blocks(rows):
            yield replace(block, kinds=self._kinds[block.span])
