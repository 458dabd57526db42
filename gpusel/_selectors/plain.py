"""Values in forms that outlive gpusel and pandas: strict JSON (docs/saving.md), and plain state
for a pickle.
"""

import datetime
import math
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host

_KIND = "gpusel.pandas"


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands for a setting that is code, such as a model."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_json(value: Any) -> Any:
    """Raises TypeError for what has no form."""
    if isinstance(value, np.datetime64 | np.timedelta64):  # `tolist` may give a mere number
        value = pd.Series([value]).iloc[0]
    if value is pd.NA:
        return None
    if isinstance(value, np.ndarray | pd.Index | pd.Series | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range | Set):
        return list(map(to_json, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(to_json, value))}
    if isinstance(value, Mapping):
        return {"mapping": [list(map(to_json, pair)) for pair in value.items()]}
    if isinstance(value, datetime.date):
        return {"timestamp" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, Unsaved):
        return {"unsaved": value.text}
    raise TypeError(f"{value!r} cannot be saved as JSON")


_READERS: dict[str, Any] = {
    "float": float,
    "tuple": lambda entries: tuple(from_json(entries)),
    "mapping": lambda pairs: dict(from_json(pairs)),
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "unsaved": Unsaved,
}


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_json, value))
    if isinstance(value, dict):
        ((form, content),) = value.items()
        return _READERS[form](content)
    return value


def packed(value: Any) -> Any:
    if isinstance(value, pd.Series):
        return {_KIND: "series", "name": value.name, "index": packed(value.index), **_column(value)}
    if isinstance(value, pd.DataFrame):
        is_matrix = set(value.dtypes) == {np.dtype(float)}
        values = value.to_numpy() if is_matrix else [_column(each) for _, each in value.items()]
        axes = {"index": packed(value.index), "columns": packed(value.columns)}
        return {_KIND: "matrix" if is_matrix else "frame", "values": values, **axes}
    if isinstance(value, pd.Index):
        return {_KIND: "index", "name": value.name, **_column(value)}
    return value


def unpacked(value: Any) -> Any:
    kind = value.get(_KIND) if isinstance(value, dict) else None
    if kind is None:
        return value
    if kind == "index":
        dtype = object if value["is_object"] else None
        return to_host(pd.Index(value["values"], dtype, name=value["name"], tupleize_cols=False))
    index = unpacked(value["index"])
    if kind == "series":
        return to_host(_series(value).set_axis(index).rename(value["name"]))
    values = value["values"] if kind == "matrix" else dict(enumerate(map(_series, value["values"])))
    frame = pd.DataFrame(values).set_axis(index).set_axis(unpacked(value["columns"]), axis=1)
    return to_host(frame)


def _column(values: Any) -> dict[str, Any]:
    is_number = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    listed = values.to_numpy() if is_number else values.tolist()
    return {"is_object": bool(values.dtype == object), "values": listed}


def _series(column: dict[str, Any]) -> "pd.Series[Any]":
    return pd.Series(column["values"], dtype=object if column["is_object"] else None)


def name_key(name: Hashable) -> Hashable:
    """The same for a column's name in whatever form pandas or a saved file gives it back."""
    if isinstance(name, tuple):
        return tuple(map(name_key, name))
    if pd.api.types.is_scalar(name) and pd.isna(name):
        return None
    return pd.Timestamp(name) if isinstance(name, np.datetime64) else name
