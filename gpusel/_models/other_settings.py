"""The per-column settings of LightGBM, CatBoost and scikit-learn, moved in each trial."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gpusel._plan import UNIFORM
from gpusel._probes.design import Layout
from gpusel._types import Mask

# A value for each column, with that of a column which is not named.
_VALUES = {
    **dict.fromkeys(("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"), 0),
    **dict.fromkeys(("feature_weights", "feature_contri", "feature_penalty"), 1.0),
    "max_bin_by_feature": 255,
}
LEVELS = ("cat_features", "categorical_feature", "categorical_features", "categorical_column")
_SETS = (*LEVELS, "ignored_features")
_GROUPS = ("interaction_constraints", "interaction_cst")
NAMES = (*_VALUES, *_SETS, *_GROUPS)
_NO_COLUMNS = ("auto", "from_dtype", "pairwise", "no_interactions", "")


def settings_among(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if name in NAMES
        and value is not None
        and not (isinstance(value, str) and value in _NO_COLUMNS)
    }


class OtherSettings:
    """A shadow inherits its source's settings, or it would not be a fair comparison."""

    def __init__(self, given: Mapping[str, Any], names: list[Hashable]) -> None:
        self._names = names
        self._read = {name: self._one(name, value) for name, value in settings_among(given).items()}

    def for_layout(self, layout: Layout) -> dict[str, Any]:
        return {name: _moved(name, value, layout) for name, value in self._read.items()}

    def _one(self, setting: str, value: Any) -> Any:
        if setting in _GROUPS:
            listed = re.findall(r"\[([^\[\]]*)\]", value) if isinstance(value, str) else value
            return [self._mask(setting, group) for group in listed]
        if setting in _SETS:
            return self._mask(setting, value)
        if isinstance(value, str):  # "(1,0,-1)", or "age:1,3:-1"
            entries = [each.strip().rpartition(":") for each in value.strip("()[]").split(",")]
            value = {
                _typed(name) if name else at: float(number)
                for at, (name, _, number) in enumerate(entries)
            }
        values = np.full(len(self._names), _VALUES[setting])
        if not isinstance(value, Mapping) and len(value) > len(values):
            raise ValueError(
                f"The model has {len(value)} {setting}, but X has {len(values)} columns."
            )
        for column, number in value.items() if isinstance(value, Mapping) else enumerate(value):
            values[position_of(column, self._names, setting)] = number
        return values

    def _mask(self, setting: str, columns: Any) -> Mask:
        if isinstance(columns, str):
            columns = [_typed(each.strip()) for each in columns.removeprefix("name:").split(",")]
        columns = list(columns)
        if len(columns) == len(self._names) and np.asarray(columns).dtype == bool:
            return np.array(columns)
        positions = [position_of(column, self._names, setting) for column in columns]
        return np.isin(np.arange(len(self._names)), positions)


def _typed(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _moved(setting: str, value: Any, layout: Layout) -> Any:
    if setting in _VALUES:
        return layout.by_slot(value, _VALUES[setting]).tolist()
    if setting in _SETS:
        return np.flatnonzero(layout.by_slot(value, False)).tolist()
    groups = (layout.by_slot(members, False) for members in value)
    drawn = layout.sources == UNIFORM
    return [np.flatnonzero(each | drawn).tolist() for each in groups if each.any()] or [[0]]


def position_of(column: Any, names: list[Hashable], setting: str) -> int:
    """As in the libraries, text is a column's name and a number is its position."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, str) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"The model's {setting} name column {column!r}, which X does not have.")
