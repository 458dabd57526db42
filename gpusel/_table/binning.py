"""Turns a reader's values into byte codes. This is the one place that cuts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, N_CODES, Backend, Cuts
from gpusel._backend.containers import to_host, widened
from gpusel._readers.base import BLOCK_CELLS, Block, Reader
from gpusel._readers.columns import LEVEL_BINS, Kind
from gpusel._readers.memory import MemoryReader
from gpusel._table.binned import BinnedTable, empty_and_constant
from gpusel._table.cells import Cells
from gpusel._types import Array, Ints

# Cuts come from at most so many rows. Each of 254 bins then gets about 258, which fixes its size
# to about 6%. The value is part of the generator version.
CUT_SAMPLE_ROWS = 2**16


class Encoding(NamedTuple):
    """How a learner wants its columns."""

    bins: int | None  # For a column of numbers. None asks for real values.
    missing: float = np.nan  # A number that stands for a missing value.
    level_bins: int = LEVEL_BINS  # For a column of text or categories.
    keeps_originals: bool = False


def bin_table(
    reader: Reader,
    encoding: Encoding,
    backend: Backend,
    *,
    rows: Ints | None = None,
    cut_rows: Ints | None = None,
    cuts: Cuts | None = None,
    coarser_bins: Sequence[int] = (),
    on_block: Callable[[Block, int], None] | None = None,
) -> BinnedTable:
    """Return the reader's columns as byte codes on the backend's device.

    Parameters
    ----------
    rows : optional
        The reader's rows that the table is to have, in its order. By default all.
    cut_rows : optional
        The reader's rows that may shape the cuts. By default all, whatever `rows` is.
    cuts : optional
        Cuts to use, on the host, in place of the table's own.
    coarser_bins
        Further numbers of bins that the table is to offer through `with_bins`. Each must divide
        that of the encoding, so that its cuts are among the finer ones.
    on_block : optional
        Is called with each block that is read, and the number of its first row.
    """
    assert encoding.bins is not None
    encodings = [encoding, *(encoding._replace(bins=bins) for bins in coarser_bins)]
    n_columns = reader.n_columns
    n_rows = reader.n_rows if rows is None else len(rows)
    spans = reader.row_spans(n_rows)
    sample = _cut_sample(reader.n_rows if cut_rows is None else len(cut_rows))
    is_sampled = sample is not None

    # A block that holds all rows gives its own cuts. Otherwise they take a read of their own.
    known_cuts = None
    sample_in_block: Array = slice(None)
    if cuts is not None:
        known_cuts = [Cuts(*map(backend.asarray, cuts))]
    elif n_columns and (len(spans) > 1 or rows is not None):
        sampled = slice(None) if sample is None else sample
        blocks = reader.blocks(sampled if cut_rows is None else cut_rows[sampled])
        known_cuts = _cuts_of_blocks(blocks, encodings, is_sampled, backend)
    elif sample is not None:
        sample_in_block = backend.asarray(sample)

    codes = backend.xp.zeros((n_columns, n_rows), np.uint8)
    n_cuts = backend.xp.zeros(n_columns, np.int32)
    kinds = np.zeros(n_columns, np.int32)
    coarser = {bins: np.zeros((n_columns, encoding.bins), np.uint8) for bins in coarser_bins}
    for span in spans:
        for block in reader.blocks(span if rows is None else rows[span]):
            values = values_on(backend, block, encoding)
            if known_cuts is None:
                block_cuts = _cuts(values[sample_in_block], block, encodings, is_sampled, backend)
            else:
                block_cuts = [Cuts(edges[block.span], n[block.span]) for edges, n in known_cuts]
            fine_cuts, *coarser_cuts = block_cuts
            backend.apply_cuts(values, fine_cuts, codes, block.positions, span.start)
            if on_block is not None:
                on_block(block, span.start)
            if span.start == 0:
                kinds[block.span] = block.kinds
                n_cuts[block.span] = fine_cuts.counts
                for coarse, coarse_cuts in zip(coarser.values(), coarser_cuts, strict=True):
                    _write_coarse_bins(coarse[block.span], fine_cuts, coarse_cuts)

    cells = Cells.of(backend, codes)
    names = [reader.names[position] for position in reader.positions.tolist()]
    empty, constant = empty_and_constant(cells)
    return BinnedTable(names, kinds, cells, to_host(n_cuts) + 1, empty, constant, coarser)


def coarsened(table: BinnedTable, max_bins: int) -> BinnedTable:
    """Return the table as codes of at most `max_bins` bins in each column.

    Real values are binned. Codes give a view, in which neighbouring bins are merged.
    """
    backend = table.backend
    if table.n_bins is None:
        values = table.cells.array()
        binned = bin_table(MemoryReader(values.T), Encoding(max_bins), backend)
        return replace(table, cells=binned.cells, n_bins=binned.n_bins)
    if table.n_bins.max() <= max_bins:
        return table

    # The codes are cut as if they were values. Binning each possible code then gives its new one.
    encoding = Encoding(max_bins, MISSING_CODE)
    sample = _cut_sample(table.n_rows)
    recoding = np.empty((table.n_columns, N_CODES), np.uint8)
    n_bins = np.empty(table.n_columns, np.int32)
    width = BLOCK_CELLS // max(min(table.n_rows, CUT_SAMPLE_ROWS), N_CODES)
    for first in range(0, table.n_columns, width):
        columns = np.arange(first, min(first + width, table.n_columns))
        blocks = MemoryReader(table.gather(columns, sample).T).blocks()
        (cuts,) = _cuts_of_blocks(blocks, [encoding], sample is not None, backend)
        every_code = np.tile(np.arange(N_CODES, dtype=np.uint8), (len(columns), 1))
        binned = bin_table(MemoryReader(every_code.T), encoding, backend, cuts=cuts)
        recoding[columns] = to_host(binned.cells.array())
        n_bins[columns] = to_host(cuts.counts) + 1
    return replace(table, cells=table.cells.recoded(recoding), n_bins=n_bins, coarser={})


def cuts_of(sample: Reader, encoding: Encoding, backend: Backend) -> Cuts:
    """Return cuts, on the host, for a table of which `sample` holds some rows."""
    (cuts,) = _cuts_of_blocks(sample.blocks(), [encoding], True, backend)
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


def _cuts_of_blocks(
    blocks: Iterable[Block], encodings: Sequence[Encoding], open_ended: bool, backend: Backend
) -> list[Cuts]:
    """Return the cuts of all columns of `blocks`, for each encoding."""
    by_block = [
        _cuts(values_on(backend, block, encodings[0]), block, encodings, open_ended, backend)
        for block in blocks
    ]
    joined = []
    for pieces in zip(*by_block, strict=True):
        edges = backend.xp.concatenate([piece.edges for piece in pieces])
        counts = backend.xp.concatenate([piece.counts for piece in pieces])
        joined.append(Cuts(edges, counts))
    return joined


def _cuts(
    sample: Array, block: Block, encodings: Sequence[Encoding], open_ended: bool, backend: Backend
) -> list[Cuts]:
    """Return the cuts of one block's columns for each encoding, from a rows x columns sample."""
    is_number = np.equal(block.kinds, Kind.NUMBER)
    max_bins = (np.where(is_number, each.bins or 0, each.level_bins) for each in encodings)
    return [backend.find_cuts(sample, bins, open_ended) for bins in max_bins]


def _write_coarse_bins(coarse_bins: Ints, fine: Cuts, coarse: Cuts) -> None:
    """Fill columns x fine bins. A fine bin lies in the coarse one that holds its lower edge.

    The entries past a column's last fine bin get its last coarse one.
    """
    fine_edges, fine_counts = map(to_host, fine)
    coarse_edges, coarse_counts = map(to_host, coarse)
    for column, bins in enumerate(coarse_bins):
        lower_edges = fine_edges[column, : fine_counts[column]]
        edges = coarse_edges[column, : coarse_counts[column]]
        bins[1:] = len(edges)
        bins[1 : len(lower_edges) + 1] = edges.searchsorted(lower_edges, "right")


def _cut_sample(n_rows: int) -> Ints | None:
    """Return the rows that shape the cuts, or None for all.

    They are random, as evenly spaced ones could keep step with a period. The seed is fixed.
    """
    if n_rows <= CUT_SAMPLE_ROWS:
        return None
    return np.sort(np.random.default_rng(0).choice(n_rows, CUT_SAMPLE_ROWS, replace=False))
