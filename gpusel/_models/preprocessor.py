"""A pipeline's ColumnTransformer, made anew for each trial's columns and shadows."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from gpusel._models.column_settings import position_of
from gpusel._plan import UNIFORM, Layout
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats

_NAME, _NAMES = "slot{}_", re.compile(r"slot(\d+)_")


class Preprocessor:
    """It gets the caller's own values. A shadow goes through its source's transformer."""

    def __init__(self, given: ColumnTransformer, table: BinnedTable, layout: Layout) -> None:
        self._table, self._sources = table, layout.sources
        self._names = [_NAME.format(slot) for slot in range(len(layout.sources))]
        parts = [(f"part{at}", *part) for at, part in enumerate(self._parts(given))]
        self.transformer = ColumnTransformer(parts, sparse_threshold=0)

    def fit(self, matrix: Array, y: Any) -> Array:
        return np.asarray(self.transformer.fit_transform(self._frame(matrix), y))

    def transform(self, matrix: Array) -> Array:
        return np.asarray(self.transformer.transform(self._frame(matrix)))

    @cached_property
    def owners(self) -> Floats:
        """Outputs x slots: each output is shared among the columns that its name holds."""
        spans = self.transformer.output_indices_
        owners = np.zeros((max(span.stop for span in spans.values()), len(self._names)))
        for name, part, columns in self.transformer.transformers_:
            outputs = range(spans[name].start, spans[name].stop)
            columns = [columns] if isinstance(columns, str) else columns
            for output, text in zip(
                outputs, _output_names(part, columns, len(outputs)), strict=True
            ):
                if not (slots := list(map(int, _NAMES.findall(text)))):
                    raise ValueError(
                        f"The ColumnTransformer's {type(part).__name__} mixes its columns, so the "
                        'model cannot score the table\'s own. Use importance="permutation".'
                    )
                owners[output, slots] = 1 / len(set(slots))
        return owners

    def _parts(self, given: ColumnTransformer) -> Iterator[tuple[Any, Any]]:
        listed = [(part, *self._positions(columns)) for _, part, columns in given.transformers]
        named = {at for _, positions, _ in listed for at in positions}
        others = [at for at in range(len(self._table.names)) if at not in named]
        for part, positions, is_scalar in [
            *listed,
            (given.remainder, others, False),
            ("passthrough", [UNIFORM], False),
        ]:
            slots = np.flatnonzero(np.isin(self._sources, positions))
            names = [self._names[slot] for slot in slots]
            if is_scalar:
                yield from ((part, name) for name in names)
            elif names:
                yield (
                    _with_categories(part, [positions.index(at) for at in self._sources[slots]]),
                    names,
                )

    def _positions(self, columns: Any) -> tuple[list[int], bool]:
        """Of any form that a ColumnTransformer takes, and whether that is a lone column."""
        names, originals = self._table.names, self._table.originals or []
        if callable(columns):
            columns = columns(
                pd.concat([each.values[:1] for each in originals], axis=1, keys=names)
            )
        every = pd.Series(range(len(names)), pd.Index(names, tupleize_cols=False))
        if isinstance(columns, slice):
            by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
            return (every.loc if by_name else every.iloc)[columns].tolist(), False
        listed: list[Any] = [columns] if np.isscalar(columns) else list(columns)
        if np.asarray(listed).dtype == bool:
            return np.flatnonzero(listed).tolist(), False
        listed = [
            each if isinstance(each, str) or each >= 0 else each + len(names) for each in listed
        ]
        return [position_of(each, names, "transformers") for each in listed], np.isscalar(columns)

    def _frame(self, matrix: Array) -> pd.DataFrame:
        originals = self._table.originals or []
        columns = (
            cells if source == UNIFORM else originals[source].behind(cells)
            for source, cells in zip(self._sources, matrix.T, strict=True)
        )
        return pd.DataFrame(dict(zip(self._names, columns, strict=True)))


def _with_categories(part: Any, places: list[int]) -> Any:
    """An encoder may list each of its columns' levels."""
    if isinstance(part, str):
        return part
    lists = {
        name: [value[at] for at in places]
        for name, value in part.get_params().items()
        if name.rpartition("__")[2] == "categories" and not isinstance(value, str)
    }
    return clone(part).set_params(**lists)


def _output_names(part: Any, columns: list[str], count: int) -> list[str]:
    if len(columns) == 1 or not count:
        return columns * count
    try:
        return list(part.get_feature_names_out(columns))
    except AttributeError:  # a function, or a pipeline with one, has no names to give
        return columns if len(columns) == count else [""] * count
