"""A model's per-column settings, moved to where each trial puts its columns.

A shadow inherits its source's settings, or it would not be a fair comparison.
"""

import ast
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xgboost

from gpusel._plan import UNIFORM, Layout
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Mask

XGBOOST_SETTINGS = (
    "monotone_constraints",
    "interaction_constraints",
    "feature_weights",
    "feature_types",
)
# A value for each column, with that of a column which is not named.
_VALUES = {
    **dict.fromkeys(("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"), 0),
    **dict.fromkeys(("feature_weights", "feature_contri", "feature_penalty"), 1.0),
    "max_bin_by_feature": 255,
}
LEVELS = ("cat_features", "categorical_feature", "categorical_features", "categorical_column")
_SETS = (*LEVELS, "ignored_features")
_GROUPS = ("interaction_constraints", "interaction_cst")
_NO_COLUMNS = ("auto", "from_dtype", "pairwise", "no_interactions", "")


class ColumnSettings:
    """Of XGBoost."""

    def __init__(self, model: xgboost.XGBModel, table: BinnedTable) -> None:
        self._weights, types = (
            _one_per_column(getattr(model, name), name, len(table.names))
            for name in ("feature_weights", "feature_types")
        )
        declared = (table.kinds == Kind.CATEGORY) & bool(model.enable_categorical)
        self.categorical = declared if types is None else types == "c"
        given = {name: _parsed(getattr(model, name)) for name in XGBOOST_SETTINGS[:2]}
        self._constraints = OtherSettings(given, table.names)

    def for_layout(self, layout: Layout) -> dict[str, Any]:
        """A value, or None, for each of XGBOOST_SETTINGS."""
        settings: dict[str, Any] = dict.fromkeys(XGBOOST_SETTINGS)
        for name, moved in self._constraints.for_layout(layout).items():
            settings[name] = str(moved) if name in _GROUPS else tuple(moved)
        if self._weights is not None:
            settings["feature_weights"] = layout.by_slot(self._weights, self._weights.mean())
        if (categorical := layout.by_slot(self.categorical, False)).any():
            settings["feature_types"] = np.where(categorical, "c", "q").tolist()
        return settings


def _one_per_column(values: Any, setting: str, n_columns: int) -> Any:
    values = [values] * n_columns if isinstance(values, str) else values
    if values is not None and len(values) != n_columns:
        raise ValueError(f"The model has {len(values)} {setting}, but X has {n_columns} columns.")
    return None if values is None else np.asarray(values)


def _parsed(setting: Any) -> Any:
    parsed = ast.literal_eval(setting or "None") if isinstance(setting, str) else setting
    return (
        [parsed] if np.isscalar(parsed) else None if parsed is None or not len(parsed) else parsed
    )


def settings_among(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if name in (*_VALUES, *_SETS, *_GROUPS)
        and value is not None
        and not (isinstance(value, str) and value in _NO_COLUMNS)
    }


class OtherSettings:
    """Of any library."""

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
    # An empty list would lift the constraints, where each column should stand alone.
    return [np.flatnonzero(each | drawn).tolist() for each in groups if each.any()] or [[0]]


def position_of(column: Any, names: list[Hashable], setting: str) -> int:
    """As in the libraries, text is a column's name and a number is its position."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, str) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"The model's {setting} name column {column!r}, which X does not have.")
