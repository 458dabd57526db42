"""XGBoost's per-column settings, moved to where each trial puts its columns.

A shadow inherits its source's settings, or it would not be a fair comparison.
"""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from gpusel._models.other_settings import position_of
from gpusel._plan import UNIFORM
from gpusel._probes.design import Layout
from gpusel._table.columns import Kind
from gpusel._table.table import Table
from gpusel._types import Ints

NAMES = ("monotone_constraints", "interaction_constraints", "feature_weights", "feature_types")


class ColumnSettings:
    def __init__(self, model: xgboost.XGBModel, table: Table) -> None:
        self._names = table.names
        self._monotone = self._read_monotone(_parsed(model.monotone_constraints))
        self._groups = [
            [position_of(column, self._names, "interaction_constraints") for column in group]
            for group in _parsed(model.interaction_constraints) or []
        ]
        self._weights = self._one_per_column(model.feature_weights, "feature_weights")
        types = self._one_per_column(model.feature_types, "feature_types")
        if types is not None:
            self.categorical = types == "c"
        else:
            self.categorical = (table.kinds == Kind.CATEGORY) & bool(model.enable_categorical)

    def for_layout(self, layout: Layout) -> dict[str, Any]:
        """A value, or None, for each of NAMES."""
        settings: dict[str, Any] = dict.fromkeys(NAMES)
        if self._monotone is not None:
            settings["monotone_constraints"] = tuple(layout.by_slot(self._monotone, 0).tolist())
        if self._groups:
            slots = (np.isin(layout.sources, [*group, UNIFORM]) for group in self._groups)
            groups = [np.flatnonzero(members).tolist() for members in slots if members.any()]
            # An empty list would lift the constraints, where each column should stand alone.
            settings["interaction_constraints"] = str(groups or [[0]])
        if self._weights is not None:
            settings["feature_weights"] = layout.by_slot(self._weights, self._weights.mean())
        categorical = layout.by_slot(self.categorical, False)
        if categorical.any():
            settings["feature_types"] = np.where(categorical, "c", "q").tolist()
        return settings

    def _read_monotone(self, constraints: Any) -> Ints | None:
        if constraints is None:
            return None
        directions = np.zeros(len(self._names), int)
        if not isinstance(constraints, Mapping):
            constraints = dict(enumerate(np.atleast_1d(constraints).tolist()))
        for column, direction in constraints.items():
            directions[position_of(column, self._names, "monotone_constraints")] = direction
        return directions

    def _one_per_column(self, values: Any, setting: str) -> Any:
        if values is None:
            return None
        if isinstance(values, str):
            values = [values] * len(self._names)
        if len(values) != len(self._names):
            raise ValueError(
                f"The model has {len(values)} {setting}, but X has {len(self._names)} columns."
            )
        return np.asarray(values)


def _parsed(setting: Any) -> Any:
    return ast.literal_eval(setting or "None") if isinstance(setting, str) else setting
