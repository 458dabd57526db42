"""Finds what a table holds twice: rows that are copies, as oversampling or a faulty join leaves
them, and columns that say nearly the same.
"""

import numpy as np
import pandas as pd

from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import array_module, own_device, to_host
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader
from gpusel._table.binned import BinnedTable
from gpusel._target.target import design_effect
from gpusel._types import Array, Floats, Ints

_HARMFUL_DESIGN_EFFECT = 1.1
_TIMES_CHANCE = 100
_MAX_DISAGREEMENT = 0.1  # in the target, against that of any two rows
_MATCHED_ROWS = 1024
_EXACT_BITS = 53  # of a float64
NEARLY_THE_SAME = 0.95  # absolute correlation; between byte codes, that of the ranks
_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 2**22
_BLOCK_COLUMNS = 512


def copy_groups(source: Reader, table: BinnedTable) -> Ints | None:
    """Number the rows so that copies share a number; None unless there are enough to matter.

    Few discrete columns repeat by chance. Such rows are told from copies by being about as many as
    chance would make, or by differing in the target.
    """
    if _codes_differ(table):
        return None
    rows, codes = table.rows, MemoryReader(table.cells.T)
    all_pairs = len(rows) * (len(rows) - 1) / 2

    def are_many(keys: Ints) -> bool:
        n_pairs = _pairs(keys)
        return n_pairs > 0 and n_pairs >= _TIMES_CHANCE * all_pairs * _chance_of_a_match(table)

    # Copies have the same codes, and those are at hand.
    if table.n_bins is not None and not are_many(_twinned(codes, None, len(rows))[1]):
        return None
    twinned, keys = _twinned(source, rows.source_rows, len(rows))
    if not are_many(keys):
        return None
    outcomes = pd.util.hash_pandas_object(pd.DataFrame(rows.values), index=False).to_numpy()
    whole = keys + outcomes[twinned]
    disagreement = (1 - _pairs(whole) / _pairs(keys)) / (1 - _pairs(outcomes) / all_pairs)
    if disagreement > _MAX_DISAGREEMENT:
        return None
    numbers = np.arange(len(rows))
    numbers[twinned] = len(rows) + pd.factorize(whole)[0]
    groups = pd.factorize(numbers)[0]
    return groups if design_effect(groups, rows) > _HARMFUL_DESIGN_EFFECT else None


def _codes_differ(table: BinnedTable) -> bool:
    """Whether a few columns' codes already tell all rows apart, as they do in most tables."""
    if table.n_bins is None:
        return False
    backend, finest = table.backend, np.argsort(-table.n_bins, kind="stable")
    bits = np.ceil(np.log2(table.n_bins[finest]))
    rows = backend.xp.arange(len(table.rows), dtype=np.int32)
    keys = backend.xp.zeros(len(rows), float)
    for column, end, width in zip(finest, bits.cumsum(), bits, strict=True):
        if end > _EXACT_BITS or not width:
            break
        digits = np.arange(table.n_bins[column] + 1.0) % 2**width * 2 ** (end - width)
        keys += backend.look_up(table.cells, column[None], rows, digits[None])[0]
    keys.sort()
    return bool(to_host((keys[1:] - keys[:-1]).min()))


def _twinned(source: Reader, rows: Ints | None, n_rows: int) -> tuple[Ints, Ints]:
    """The rows that equal another, and their digests. Most tables have none after one block."""
    twinned: Array = None
    keys: Array = np.uint64(0)
    for block in source.blocks(slice(None) if rows is None else rows):
        with own_device(block.values):
            xp, first, width = array_module(block.values), 0, 2
            twinned = xp.arange(n_rows) if twinned is None else twinned
            while first < len(block.positions) and len(twinned):
                span = slice(first, first + width)
                salts = xp.asarray(block.positions[span], np.uint64)
                keys = scrambled(block.values[:, span][twinned], salts).sum(axis=1) + keys
                repeated = _repeated(keys)
                twinned, keys = twinned[repeated], keys[repeated]
                first, width = span.stop, min(2 * width, 32)
        if not len(twinned):
            break
    return to_host(twinned), to_host(keys)


def _repeated(keys: Array) -> Array:
    xp = array_module(keys)
    order, repeated = xp.argsort(keys), xp.zeros(len(keys), bool)
    same = xp.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    repeated[order[same]] = repeated[order[same + 1]] = True
    return repeated


def _pairs(keys: Array) -> float:
    counts = np.bincount(pd.factorize(keys)[0])
    return float((counts * (counts - 1.0)).sum() / 2)


def _chance_of_a_match(table: BinnedTable) -> float:
    """Of two rows, if the columns were independent."""
    rows = np.random.default_rng(0).integers(len(table.rows), size=(2, _MATCHED_ROWS))
    one, other = (table.gather(np.arange(len(table.cells)), each) for each in rows)
    same = (one == other) | ((one != one) & (other != other))
    return float(np.prod(np.maximum(to_host(same.mean(axis=1)), 1 / _MATCHED_ROWS)))


def correlations(table: BinnedTable, columns: Ints) -> Floats:
    values = _unit_vectors(table, columns, max(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)), True)
    return to_host(values @ values.T)


def _unit_vectors(table: BinnedTable, columns: Ints, most_rows: int, exact: bool = False) -> Array:
    n_rows = len(table.rows)
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, most_rows), replace=False)
    return table.unit_vectors(columns, rows, exact)


def group_leaders(table: BinnedTable, best_first: Ints) -> dict[int, int]:
    """For each member of a group of near-duplicates, the position of the group's best column."""
    if len(best_first) < 2:
        return {}
    values = _unit_vectors(table, best_first, _SAMPLE_ROWS)
    leaders = np.full(len(best_first), -1)
    for start in range(0, len(values), _BLOCK_COLUMNS):
        alike = abs(to_host(values[start : start + _BLOCK_COLUMNS] @ values.T)) >= NEARLY_THE_SAME
        for column, row in enumerate(alike, start):
            members = row & (leaders < 0)
            if leaders[column] < 0 and members.sum() > 1:
                leaders[members] = column
    return {
        int(best_first[at]): int(best_first[leaders[at]]) for at in np.flatnonzero(leaders >= 0)
    }


def twins(table: BinnedTable, columns: Ints, among: Ints, units: Ints) -> dict[int, int]:
    """For those `columns` that have one, the nearest near-duplicate of another unit."""
    if not (len(columns) and len(among)):
        return {}
    others, found = _unit_vectors(table, among, _SAMPLE_ROWS), dict[int, int]()
    for block in np.array_split(columns, -(-len(columns) // _BLOCK_COLUMNS)):
        alike = abs(to_host(_unit_vectors(table, block, _SAMPLE_ROWS) @ others.T))
        alike[units[block, None] == units[among]] = 0
        near = alike.max(axis=1) >= NEARLY_THE_SAME
        found |= zip(block[near].tolist(), among[alike[near].argmax(axis=1)].tolist(), strict=True)
    return found
