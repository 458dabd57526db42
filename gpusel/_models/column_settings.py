"""A model's settings that refer to columns, moved to the slots where each trial puts them.

A user gives constraints, weights and categorical columns by the table's names or positions. A
trial shuffles the columns and adds probes, so each setting must follow its column. A shadow
inherits its source's settings, or the comparison would not be fair.
"""

import ast
import re
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from gpusel._plan import UNIFORM, Layout
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Mask

_XGBOOST_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
XGBOOST_SETTINGS = (*_XGBOOST_CONSTRAINTS, "feature_weights", "feature_types")

# Settings take one of three forms. The names are those of XGBoost, LightGBM, CatBoost and
# scikit-learn, with their aliases.

# 1. A number for each column. Beside each name stands the number of a column that is not mentioned.
_NUMBER_SETTINGS = {
    "monotone_constraints": 0,
    "monotone_constraint": 0,
    "monotonic_cst": 0,
    "mc": 0,
    "feature_weights": 1.0,
    "feature_contri": 1.0,
    "feature_penalty": 1.0,
    "max_bin_by_feature": 255,
}

# 2. A set of columns.
_SET_SETTINGS = (
    "cat_features",
    "categorical_feature",
    "categorical_features",
    "categorical_column",
    "ignored_features",
)

# 3. A list of groups of columns.
_GROUP_SETTINGS = ("interaction_constraints", "interaction_cst")

# These are whole numbers that may not exceed the number of columns, as in PCA or SelectKBest.
_COUNT_SETTINGS = ("n_components", "n_features_to_select", "max_features", "k")

# Values of those settings that refer to no particular column.
_GENERAL_VALUES = ("auto", "from_dtype", "pairwise", "no_interactions", "")


def settings_among(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a model's parameters that refer to particular columns."""
    return {
        name: value
        for name, value in params.items()
        if name in (*_NUMBER_SETTINGS, *_SET_SETTINGS, *_GROUP_SETTINGS)
        and value is not None
        and not (isinstance(value, str) and value in _GENERAL_VALUES)
    }


def needs_all_columns(model: Any) -> bool:
    """Tell whether a model might fail on a shortlist of the columns.

    It might if any part of it asks for a certain number of columns, or leaves some out, which
    could be all that are listed.
    """
    params = model.get_params() if hasattr(model, "get_params") else {}
    for full_name, value in params.items():
        name = full_name.rpartition("__")[2]
        counts_columns = name in _COUNT_SETTINGS and isinstance(value, Integral)
        ignores_columns = name == "ignored_features" and value is not None
        drops_columns = isinstance(value, str) and value == "drop"
        if counts_columns or ignores_columns or drops_columns:
            return True
    return False


def position_of(column: Any, names: list[Hashable], setting: str) -> int:
    """Return the position among `names` of a column that `setting` refers to.

    As in the libraries, text is a column's name and a number is its position.
    """
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, str) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"The model's {setting} name column {column!r}, which X does not have.")


class ColumnSettings:
    """The settings among `params` that refer to the columns `names`, for any library.

    They are parsed and checked once, into arrays with an entry for each column of the table.
    """

    def __init__(self, params: Mapping[str, Any], names: list[Hashable]) -> None:
        self._names = names
        self._parsed = {
            setting: self._parse(setting, value)
            for setting, value in settings_among(params).items()
        }

    def for_layout(self, layout: Layout) -> dict[str, Any]:
        """Return each setting as a list that refers to the layout's slots."""
        return {
            setting: _in_slots(setting, parsed, layout) for setting, parsed in self._parsed.items()
        }

    def _parse(self, setting: str, value: Any) -> Any:
        """Return a number for each column, a mask of columns, or a list of such masks."""
        if setting in _NUMBER_SETTINGS:
            return self._parse_numbers(setting, value)
        if setting in _SET_SETTINGS:
            return self._parse_set(setting, value)

        # Groups may be spelt as text, as in "[0,1],[2,3]".
        groups = re.findall(r"\[([^\[\]]*)\]", value) if isinstance(value, str) else value
        return [self._parse_set(setting, group) for group in groups]

    def _parse_numbers(self, setting: str, value: Any) -> NDArray[Any]:
        """Return a number for each column, from a sequence, a mapping by column, or text."""
        n_columns = len(self._names)
        if isinstance(value, str):
            by_column = _numbers_in_text(value)
        elif isinstance(value, Mapping):
            by_column = dict(value)
        elif len(value) > n_columns:
            raise ValueError(_wrong_length(setting, len(value), n_columns))
        else:
            by_column = dict(enumerate(value))

        numbers = np.full(n_columns, _NUMBER_SETTINGS[setting])
        for column, number in by_column.items():
            numbers[position_of(column, self._names, setting)] = number
        return numbers

    def _parse_set(self, setting: str, columns: Any) -> Mask:
        """Return a mask, from a mask, from names or positions, or from text like "name:a,b"."""
        if isinstance(columns, str):
            entries = columns.removeprefix("name:").split(",")
            columns = [_position_or_name(entry.strip()) for entry in entries]

        columns = list(columns)
        if len(columns) == len(self._names) and np.asarray(columns).dtype == bool:
            return np.array(columns)
        positions = [position_of(column, self._names, setting) for column in columns]
        return np.isin(np.arange(len(self._names)), positions)


class XGBoostColumnSettings:
    """The `XGBOOST_SETTINGS` of a model, in the forms that XGBoost takes."""

    def __init__(self, model: xgboost.XGBModel, table: BinnedTable) -> None:
        n_columns = len(table.names)
        self._weights = _one_per_column(model.feature_weights, "feature_weights", n_columns)

        feature_types = _one_per_column(model.feature_types, "feature_types", n_columns)
        if feature_types is None:
            self._is_categorical = (table.kinds == Kind.CATEGORY) & bool(model.enable_categorical)
        else:
            self._is_categorical = feature_types == "c"

        constraints = {
            name: _constraint_value(getattr(model, name)) for name in _XGBOOST_CONSTRAINTS
        }
        self._constraints = ColumnSettings(constraints, table.names)

    def for_layout(self, layout: Layout) -> dict[str, Any]:
        """Return each of `XGBOOST_SETTINGS` for the layout's slots, or None where it is not set."""
        settings: dict[str, Any] = dict.fromkeys(XGBOOST_SETTINGS)
        for name, constraint in self._constraints.for_layout(layout).items():
            settings[name] = str(constraint) if name in _GROUP_SETTINGS else tuple(constraint)

        if self._weights is not None:
            settings["feature_weights"] = layout.by_slot(self._weights, self._weights.mean())

        is_categorical = layout.by_slot(self._is_categorical, False)
        if is_categorical.any():
            settings["feature_types"] = np.where(is_categorical, "c", "q").tolist()
        return settings


def _in_slots(setting: str, parsed: Any, layout: Layout) -> list[Any]:
    """Return a parsed setting as a number for each slot, as some slots, or as groups of slots."""
    if setting in _NUMBER_SETTINGS:
        return layout.by_slot(parsed, _NUMBER_SETTINGS[setting]).tolist()
    if setting in _SET_SETTINGS:
        return np.flatnonzero(layout.by_slot(parsed, False)).tolist()

    is_uniform = layout.sources == UNIFORM  # Such a probe has no source, and joins every group.
    groups = []
    for members in parsed:
        in_group = layout.by_slot(members, False)
        if in_group.any():
            groups.append(np.flatnonzero(in_group | is_uniform).tolist())
    # With no group left, each column should stand alone. An empty list would lift the constraints.
    return groups or [[0]]


def _numbers_in_text(text: str) -> dict[int | str, float]:
    """Return the number for each column in text such as "(1,0,-1)" or "age:1,3:-1"."""
    by_column = {}
    for position, entry in enumerate(text.strip("()[]").split(",")):
        name, _, number = entry.strip().rpartition(":")
        column = _position_or_name(name) if name else position
        by_column[column] = float(number)
    return by_column


def _position_or_name(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _one_per_column(values: Any, setting: str, n_columns: int) -> Any:
    """Return a setting as an array with an entry for each column. One string stands for all."""
    if values is None:
        return None
    if isinstance(values, str):
        values = [values] * n_columns
    if len(values) != n_columns:
        raise ValueError(_wrong_length(setting, len(values), n_columns))
    return np.asarray(values)


def _constraint_value(constraint: Any) -> Any:
    """Return an XGBoost constraint, which may be text, as a collection. None means it is empty."""
    if isinstance(constraint, str):
        constraint = ast.literal_eval(constraint or "None")
    if np.isscalar(constraint):  # The text "(1)" is a number to Python.
        return [constraint]
    if constraint is None or not len(constraint):
        return None
    return constraint


def _wrong_length(setting: str, n_values: int, n_columns: int) -> str:
    return f"The model has {n_values} {setting}, but X has {n_columns} columns."
