"""A digest of the data, by which a checkpoint knows its own. The table stays where it is."""

import hashlib
import json

import numpy as np

from gpusel._readers.base import Reader
from gpusel._target.target import Target
from gpusel._types import Array


def fingerprint(source: Reader, rows: Target) -> dict[str, str]:
    weights = np.empty(0) if rows.weights is None else rows.weights.astype("<f4")
    parts = {
        "column names": json.dumps(list(map(str, source.names))).encode(),
        "values in X": source.checksums().astype("<u8").tobytes(),
        "target": b"".join(each.astype("<f8").tobytes() for each in rows.per_row().values()),
        "sample_weight": weights.tobytes() + _whole_numbers(rows.source_rows),
        "groups": _whole_numbers(rows.groups),
    }
    return {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}


def _whole_numbers(values: Array | None) -> bytes:
    return b"" if values is None else values.astype("<i8").tobytes()
