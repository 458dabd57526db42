"""Finds rows that are copies of others, as oversampling or a faulty join leaves them."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from gpusel._backend.checksums import scrambled
from gpusel._backend.containers import array_module, on_device_of, to_host
from gpusel._readers.base import Block, Reader
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target, design_effect
from gpusel._types import Array, Ints

_HARMFUL_DESIGN_EFFECT = 1.1
_TIMES_CHANCE = 100
_MAX_DISAGREEMENT = 0.1  # in the target, against that of any two rows
_MATCHED_ROWS = 1024
_BLOCK_COLUMNS = 16
_EXACT_BITS = 53  # of a float64


def copy_groups(reader: Reader, table: BinnedTable, target: Target) -> Ints | None:
    """Number the rows so that copies share a number; None unless there are enough to matter.

    Few discrete columns repeat by chance. Such rows are told from copies by being about as many as
    chance would make, or by differing in the target.
    """
    if _codes_differ(table):
        return None
    all_pairs = len(target) * (len(target) - 1) / 2

    def are_many(keys: Ints) -> bool:
        n_pairs = _pairs(keys)
        return n_pairs > 0 and n_pairs >= _TIMES_CHANCE * all_pairs * _chance_of_a_match(table)

    # Copies have the same codes, and those are at hand.
    if table.n_bins is not None and not are_many(_twinned(_blocks_of_codes(table), len(target))[1]):
        return None
    twinned, keys = _twinned(reader.blocks(target.in_source(slice(None))), len(target))
    if not are_many(keys):
        return None
    outcomes = pd.util.hash_pandas_object(pd.DataFrame(target.values), index=False).to_numpy()
    whole = keys + outcomes[twinned]
    disagreement = (1 - _pairs(whole) / _pairs(keys)) / (1 - _pairs(outcomes) / all_pairs)
    if disagreement > _MAX_DISAGREEMENT:
        return None
    numbers = np.arange(len(target))
    numbers[twinned] = len(target) + pd.factorize(whole)[0]
    groups = pd.factorize(numbers)[0]
    return groups if design_effect(groups, target) > _HARMFUL_DESIGN_EFFECT else None


def _codes_differ(table: BinnedTable) -> bool:
    """Whether a few columns' codes already tell all rows apart, as they do in most tables."""
    if table.n_bins is None:
        return False
    backend, finest = table.backend, np.argsort(-table.n_bins, kind="stable")
    bits = np.ceil(np.log2(table.n_bins[finest]))
    rows = backend.xp.arange(table.n_rows, dtype=np.int32)
    keys = backend.xp.zeros(len(rows), float)
    for column, end, width in zip(finest, bits.cumsum(), bits, strict=True):
        if end > _EXACT_BITS or not width:
            break
        digits = np.arange(table.n_bins[column] + 1.0) % 2**width * 2 ** (end - width)
        keys += table.cells.look_up(column[None], rows, digits[None])[0]
    keys.sort()
    return bool(to_host((keys[1:] - keys[:-1]).min()))


def _blocks_of_codes(table: BinnedTable) -> Iterator[Block]:
    for first in range(0, table.n_columns, _BLOCK_COLUMNS):
        columns = np.arange(first, min(first + _BLOCK_COLUMNS, table.n_columns))
        yield Block(columns, table.gather(columns).T.astype(np.float32), [])


def _twinned(blocks: Iterable[Block], n_rows: int) -> tuple[Ints, Ints]:
    """The rows that equal another, and their digests. Most tables have none after one block."""
    twinned: Array = None
    keys: Array = np.uint64(0)
    for block in blocks:
        with on_device_of(block.values):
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
    rows = np.random.default_rng(0).integers(table.n_rows, size=(2, _MATCHED_ROWS))
    one, other = (table.gather(np.arange(table.n_columns), each) for each in rows)
    same = (one == other) | ((one != one) & (other != other))
    return float(np.prod(np.maximum(to_host(same.mean(axis=1)), 1 / _MATCHED_ROWS)))
