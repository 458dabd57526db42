"""Turns single values into strict JSON, and back.

docs/reference/stored-files.md gives the format.
"""

import datetime
import math
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands in a loaded selector for a parameter that was code, such as a model."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_json(value: Any) -> Any:
    """Return `value` as data that strict JSON can hold, or raise TypeError.

    A value of a type that JSON lacks becomes an object with one key, which names the type.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):  # `tolist` may give a mere number.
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
        return [to_json(entry) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": [to_json(entry) for entry in value]}
    if isinstance(value, Mapping):
        return {"mapping": [[to_json(key), to_json(entry)] for key, entry in value.items()]}
    if isinstance(value, datetime.datetime):
        return {"timestamp": value.isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if isinstance(value, pd.Period):
        return {"period": [value.start_time.isoformat(), value.freqstr]}
    if isinstance(value, Unsaved):
        return {"unsaved": value.text}
    raise TypeError(f"{value!r} cannot be saved as JSON")


def to_json_or_text(value: Any) -> Any:
    """Return `value` as `to_json` does, or only its text if JSON cannot hold it."""
    try:
        return to_json(value)
    except TypeError:
        return to_json(Unsaved(repr(value)))


_READER_OF_TYPE: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": lambda entries: tuple(from_json(entries)),
    "mapping": lambda pairs: dict(from_json(pairs)),
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "period": lambda start_and_frequency: pd.Period(*start_and_frequency),
    "unsaved": Unsaved,
}


def from_json(saved: Any) -> Any:
    """Return the value that `to_json` was given. Arrays, ranges and sets come back as lists."""
    if isinstance(saved, list):
        return [from_json(entry) for entry in saved]
    if isinstance(saved, dict):
        [(type_name, content)] = saved.items()
        return _READER_OF_TYPE[type_name](content)
    return saved


def name_key(name: Hashable) -> Hashable:
    """Return a key that is equal for all forms in which pandas or a file gives a name back."""
    if isinstance(name, tuple):
        return tuple(name_key(part) for part in name)
    if pd.api.types.is_scalar(name) and pd.isna(name):
        return None
    return pd.Timestamp(name) if isinstance(name, np.datetime64) else name
