"""A digest of the data, by which a checkpoint knows its own. The table stays where it is."""

import hashlib
import json

import numpy as np

from gpusel._backend.containers import array_module, own_device, to_host, widened
from gpusel._table.row_data import RowData
from gpusel._table.source import Source
from gpusel._types import Array, Ints

_CHUNK_CELLS = 2**21


def fingerprint(source: Source, rows: RowData) -> dict[str, str]:
    sums = np.zeros(source.n_columns, np.uint64)
    for span in source.row_spans(source.n_rows):
        for block in source.blocks(span):
            with own_device(block.values):
                numbers = np.arange(span.start, span.stop)
                sums[block.positions] += to_host(column_sums(block.values, numbers))
    weights = np.empty(0) if rows.weights is None else rows.weights.astype("<f4")
    parts = {
        "column names": json.dumps(list(map(str, source.names))).encode(),
        "values in X": sums.astype("<u8").tobytes(),
        "target": b"".join(each.astype("<f8").tobytes() for each in rows.per_row().values()),
        "sample_weight": weights.tobytes() + _whole_numbers(rows.kept),
        "groups": _whole_numbers(rows.groups),
    }
    return {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}


def _whole_numbers(values: Array | None) -> bytes:
    return b"" if values is None else values.astype("<i8").tobytes()


def column_sums(values: Array, row_numbers: Ints) -> Array:
    """Sums, modulo 2**64, of each cell's bits scrambled with its row number."""
    xp, step = array_module(values), max(1, _CHUNK_CELLS // values.shape[1])
    sums = xp.zeros(values.shape[1], np.uint64)
    for first in range(0, len(values), step):
        numbers = xp.asarray(row_numbers[first : first + step], np.uint64)[:, None]
        sums += scrambled(values[first : first + step], numbers).sum(axis=0)
    return sums


def scrambled(cells: Array, salts: Array) -> Array:
    if cells.dtype.kind == "f":
        cells = array_module(cells).where(cells != cells, np.nan, widened(cells))
    bits = cells.view(np.uint64) + salts * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return bits
