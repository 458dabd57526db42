"""Finds rows that are copies of others, as oversampling or a faulty join leaves them."""

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, own_device, to_host
from gpusel._table.dependence import design_effect
from gpusel._table.fingerprint import scrambled
from gpusel._table.rows import RowData
from gpusel._table.source import Source
from gpusel._table.table import Table
from gpusel._types import Array, Ints

_HARMFUL_DESIGN_EFFECT = 1.1
_TIMES_CHANCE = 100
_MOST_DISAGREEMENT = 0.1  # in the target, against that of any two rows
_SAMPLE_ROWS = 1024


def copy_groups(source: Source, table: Table) -> Ints | None:
    """Number the rows so that copies share a number; None unless there are enough to matter.

    Few discrete columns repeat by chance. Such rows are told from copies by being about as many as
    chance would make, or by differing in the target.
    """
    rows = table.rows
    twinned, keys = _twinned(source, rows)
    if not len(twinned):
        return None
    outcomes = pd.util.hash_pandas_object(pd.DataFrame(rows.target), index=False).to_numpy()
    whole = keys + outcomes[twinned]
    n_pairs, all_pairs = _pairs(keys), len(rows) * (len(rows) - 1) / 2
    disagreement = (1 - _pairs(whole) / n_pairs) / (1 - _pairs(outcomes) / all_pairs)
    by_chance = all_pairs * _chance_of_a_match(table)
    if disagreement > _MOST_DISAGREEMENT or n_pairs < _TIMES_CHANCE * by_chance:
        return None
    numbers = np.arange(len(rows))
    numbers[twinned] = len(rows) + pd.factorize(whole)[0]
    groups = pd.factorize(numbers)[0]
    return groups if design_effect(rows, groups) > _HARMFUL_DESIGN_EFFECT else None


def _twinned(source: Source, rows: RowData) -> tuple[Ints, Ints]:
    """The rows that equal another, and their digests. Most tables have none after one block."""
    twinned: Array = None
    keys: Array = np.uint64(0)
    for block in source.blocks(slice(None) if rows.kept is None else rows.kept):
        with own_device(block.values):
            xp, first, width = array_module(block.values), 0, 2
            twinned = xp.arange(len(rows)) if twinned is None else twinned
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


def _chance_of_a_match(table: Table) -> float:
    """Of two rows, if the columns were independent."""
    rows = np.random.default_rng(0).integers(len(table.rows), size=(2, _SAMPLE_ROWS))
    one, other = (table.cells[:, table.backend.asarray(each)] for each in rows)
    same = (one == other) | ((one != one) & (other != other))
    return float(np.prod(np.maximum(to_host(same.mean(axis=1)), 1 / _SAMPLE_ROWS)))
