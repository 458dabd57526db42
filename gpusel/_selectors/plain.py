"""Names, numbers and settings as strict JSON, and back. docs/saving.md gives the forms."""

import datetime
import math
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands for a setting that is code, such as a model."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_json(value: Any) -> Any:
    """Raises TypeError for what has no form."""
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
