"""Digests of the data, by which a checkpoint recognises the data that it was made with."""

import hashlib
import json

from gpusel._readers.base import Reader
from gpusel._target.target import Target
from gpusel._types import Array


def fingerprint(reader: Reader, target: Target) -> dict[str, str]:
    """Return a SHA-256 digest of each part of the data, under the name that an error gives it.

    The values of X enter through the reader's checksums, so the table stays on its device. Every
    number has a fixed width and byte order, so the digests are the same on any machine.
    """
    target_values = [_as_bytes(values, "<f8") for values in target.per_row().values()]
    contents = {
        "column names": json.dumps([str(name) for name in reader.names]).encode(),
        "values in X": _as_bytes(reader.checksums(), "<u8"),
        "target": b"".join(target_values),
        "sample_weight": _as_bytes(target.weights, "<f4") + _as_bytes(target.source_rows, "<i8"),
        "groups": _as_bytes(target.groups, "<i8"),
    }
    if target.periods is not None:
        contents["periods"] = _as_bytes(target.periods.of_row, "<i8")
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _as_bytes(values: Array | None, dtype: str) -> bytes:
    return b"" if values is None else values.astype(dtype).tobytes()
