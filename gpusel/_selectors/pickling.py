"""Turns pandas objects into lists and arrays, and back, for a selector's pickled state.

Such a state outlives changes to pandas, and skops can hold it.
"""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._selectors.plain import from_json, to_json

# The key that marks a dictionary as a packed pandas object, and tells of which kind.
_KIND = "gpusel.pandas"


def pack(value: Any) -> Any:
    """Return a pandas object as a dictionary of plain data, and any other value as it is."""
    if isinstance(value, pd.Index):
        return {_KIND: "index", "name": value.name, **_pack_values(value)}
    if isinstance(value, pd.Series):
        index = pack(value.index)
        return {_KIND: "series", "name": value.name, "index": index, **_pack_values(value)}
    if isinstance(value, pd.DataFrame):
        axes = {"index": pack(value.index), "columns": pack(value.columns)}
        if set(value.dtypes) == {np.dtype(float)}:
            return {_KIND: "matrix", "values": value.to_numpy(), **axes}
        columns = [_pack_values(column) for _, column in value.items()]
        return {_KIND: "frame", "values": columns, **axes}
    if isinstance(value, list) and value and all(map(_is_plain_time, value)):
        return {_KIND: "times", "values": to_json(value)}
    return value


def _is_plain_time(value: Any) -> bool:
    """Tell whether the value is a time of pandas' that JSON gives back whole."""
    return isinstance(value, pd.Period) or (isinstance(value, pd.Timestamp) and value.tz is None)


def unpack(packed: Any) -> Any:
    """Return the value that `pack` was given."""
    if not isinstance(packed, dict) or _KIND not in packed:
        return packed

    kind = packed[_KIND]
    if kind == "times":
        return from_json(packed["values"])
    if kind == "index":
        dtype = object if packed["is_object"] else None
        return to_host(pd.Index(packed["values"], dtype, name=packed["name"], tupleize_cols=False))

    index = unpack(packed["index"])
    if kind == "series":
        return to_host(_unpack_values(packed).set_axis(index).rename(packed["name"]))

    if kind == "matrix":
        frame = pd.DataFrame(packed["values"])
    else:
        frame = pd.DataFrame(dict(enumerate(map(_unpack_values, packed["values"]))))
    return to_host(frame.set_axis(index).set_axis(unpack(packed["columns"]), axis=1))


def _pack_values(values: Any) -> dict[str, Any]:
    """Return the values of an index or a series: an array if they are numbers, or else a list."""
    are_numbers = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    return {
        "is_object": bool(values.dtype == object),
        "values": values.to_numpy() if are_numbers else values.tolist(),
    }


def _unpack_values(packed: dict[str, Any]) -> "pd.Series[Any]":
    return pd.Series(packed["values"], dtype=object if packed["is_object"] else None)
