"""Finds rows that are copies of others, as oversampling or a faulty join leaves them.

Copies are not independent evidence, so a fit treats each set of them as a group.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import array_module, on_device_of, to_host
from gpusel._readers.base import Block, Reader
from gpusel._table.binned import BinnedTable
from gpusel._target.scores import MIN_DESIGN_EFFECT, design_effect, max_design_effect
from gpusel._target.target import Target
from gpusel._types import Array, Ints

# Equal rows count as copies only if they pass both of these limits, and do harm. Each is a
# judgement: a laxer one would group rows that match by chance, and a stricter one would let copies
# pass for independent rows.
_MIN_PAIRS_OVER_CHANCE = 100  # Pairs of equal rows, against what independent columns would give.
_MAX_RELATIVE_DISAGREEMENT = 0.1  # How often their targets differ, against any two rows' targets.

# The random pairs of rows from which the chance of a match is estimated. The number is a judgement
# between precision and time.
_SAMPLED_PAIRS = 1024

# These set how many columns are read and hashed at a time, and change no result.
_COLUMNS_PER_BLOCK = 16
_FIRST_COLUMNS_HASHED = 2
_MAX_COLUMNS_HASHED = 32

_EXACT_FLOAT64_BITS = 53


def copy_groups(reader: Reader, table: BinnedTable, target: Target) -> Ints | None:
    """Return a number for each row, which copies share, or None if they are too few to matter.

    In a table of a few discrete columns, rows also repeat by chance. Such rows are told from copies
    by being about as many as chance would make, or by differing in the target.
    """
    n_rows = len(target)
    # Copies have the same codes. Those are at hand, so most tables need no read of their values.
    if table.n_bins is not None:
        if not _may_be_copies(_max_equal_pairs(table), table, target):
            return None
        _, code_hashes = _repeated_rows(_blocks_of_codes(table), n_rows)
        if not _may_be_copies(_n_equal_pairs(code_hashes), table, target):
            return None

    repeated, row_hashes = _repeated_rows(
        reader.blocks(target.source_positions(slice(None))), n_rows
    )
    if not _may_be_copies(_n_equal_pairs(row_hashes), table, target):
        return None

    target_hashes = pd.util.hash_pandas_object(pd.DataFrame(target.values), index=False).to_numpy()
    joint_hashes = row_hashes + target_hashes[repeated]
    equal_rows_disagree = 1 - _n_equal_pairs(joint_hashes) / _n_equal_pairs(row_hashes)
    any_rows_disagree = 1 - _n_equal_pairs(target_hashes) / _n_pairs(n_rows)
    if equal_rows_disagree / any_rows_disagree > _MAX_RELATIVE_DISAGREEMENT:
        return None

    # Each set of copies gets one label past the row numbers, and every other row keeps its number.
    labels = np.arange(n_rows)
    labels[repeated] = n_rows + pd.factorize(joint_hashes)[0]
    groups = pd.factorize(labels)[0]
    return groups if design_effect(groups, target) > MIN_DESIGN_EFFECT else None


def _max_equal_pairs(table: BinnedTable) -> float:
    """Return a bound on the pairs of equal rows, from the codes of a few columns. Mostly it is 0.

    The columns with the most bins are packed side by side into the bits of one float64 for each
    row. A missing value may get the same bits as the first bin, which only adds pairs.
    """
    assert table.n_bins is not None
    xp = table.backend.xp
    finest_first = np.argsort(-table.n_bins, kind="stable")
    bits_per_column = np.ceil(np.log2(table.n_bins[finest_first]))
    rows = xp.arange(table.n_rows, dtype=np.int32)

    keys = xp.zeros(len(rows), float)
    first_bit = 0
    for column, n_bits in zip(finest_first, bits_per_column, strict=True):
        if n_bits == 0 or first_bit + n_bits > _EXACT_FLOAT64_BITS:
            break
        # There is one entry for each bin, and a last one for missing values.
        shifted_codes = np.arange(table.n_bins[column] + 1.0) % 2**n_bits * 2**first_bit
        keys += table.cells.look_up(column[None], rows, shifted_codes[None])[0]
        first_bit += n_bits

    keys.sort()
    smallest_gap = (keys[1:] - keys[:-1]).min()
    if to_host(smallest_gap):
        return 0
    n_equal_before = rows - xp.searchsorted(keys, keys)
    return float(n_equal_before.sum())


def _blocks_of_codes(table: BinnedTable) -> Iterator[Block]:
    """Yield the table's codes as a reader would yield values."""
    for first in range(0, table.n_columns, _COLUMNS_PER_BLOCK):
        columns = np.arange(first, min(first + _COLUMNS_PER_BLOCK, table.n_columns))
        yield Block(columns, table.gather(columns).T.astype(np.float32), kinds=[])


def _repeated_rows(blocks: Iterable[Block], n_rows: int) -> tuple[Ints, Ints]:
    """Return the rows that equal another row in all blocks, and their hashes, on the host.

    Columns are hashed a few at a time, and a row is dropped as soon as its hash is unique. In most
    tables, no row is left after the first block.
    """
    candidates: Array = None
    hashes: Array = np.uint64(0)
    for block in blocks:
        with on_device_of(block.values):
            xp = array_module(block.values)
            if candidates is None:
                candidates = xp.arange(n_rows)
            first = 0
            width = _FIRST_COLUMNS_HASHED
            while first < len(block.positions) and len(candidates):
                columns = slice(first, first + width)
                salts = xp.asarray(block.positions[columns], np.uint64)
                hashes = scrambled(block.values[:, columns][candidates], salts).sum(axis=1) + hashes
                is_repeated = _is_repeated(hashes)
                candidates = candidates[is_repeated]
                hashes = hashes[is_repeated]
                first += width
                width = min(2 * width, _MAX_COLUMNS_HASHED)
        if not len(candidates):
            break
    return to_host(candidates), to_host(hashes)


def _is_repeated(hashes: Array) -> Array:
    """Return a mask of the hashes that occur more than once."""
    xp = array_module(hashes)
    order = xp.argsort(hashes)
    equal_to_next = xp.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
    is_repeated = xp.zeros(len(hashes), bool)
    is_repeated[order[equal_to_next]] = True
    is_repeated[order[equal_to_next + 1]] = True
    return is_repeated


def _may_be_copies(n_equal: float, table: BinnedTable, target: Target) -> bool:
    """Tell whether so many pairs of equal rows could matter, and are far more than by chance."""
    if n_equal == 0 or max_design_effect(n_equal, target) <= MIN_DESIGN_EFFECT:
        return False
    return n_equal >= _MIN_PAIRS_OVER_CHANCE * _n_pairs(len(target)) * _chance_of_a_match(table)


def _n_pairs(n_rows: int) -> float:
    return n_rows * (n_rows - 1) / 2


def _n_equal_pairs(hashes: Ints) -> float:
    counts = np.bincount(pd.factorize(hashes)[0])
    return float((counts * (counts - 1.0)).sum() / 2)


def _chance_of_a_match(table: BinnedTable) -> float:
    """Return the chance that two rows agree in every column, if the columns were independent."""
    first_rows, second_rows = np.random.default_rng(0).integers(
        table.n_rows, size=(2, _SAMPLED_PAIRS)
    )
    columns = np.arange(table.n_columns)
    first = table.gather(columns, first_rows)
    second = table.gather(columns, second_rows)
    are_both_nan = (first != first) & (second != second)
    chance_by_column = to_host(((first == second) | are_both_nan).mean(axis=1))
    # A column that matched in no sampled pair counts as if it had matched in one.
    return float(np.prod(np.maximum(chance_by_column, 1 / _SAMPLED_PAIRS)))
