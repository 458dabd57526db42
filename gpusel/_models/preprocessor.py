"""A pipeline's ColumnTransformer, made anew for the columns and probes of each trial."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from gpusel._models.column_settings import position_of
from gpusel._plan import UNIFORM, Layout
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats

# Transformers build their outputs' names from their inputs' names. So each slot gets a name that
# can be found again within a longer one.
_SLOT_NAME = "slot{}_"
_SLOT_NAME_PATTERN = re.compile(r"slot(\d+)_")


class _Part(NamedTuple):
    """One transformer of a ColumnTransformer, with the table's columns that it takes."""

    transformer: Any  # Or "drop" or "passthrough".
    positions: list[int]
    takes_series: bool = False  # It was given a lone column and not a list, as a vectorizer is.


class Preprocessor:
    """Applies the user's ColumnTransformer to a trial's design matrix.

    The transformers get the caller's own values, such as text, and not the numbers that stand for
    them in the matrix. A shadow goes through the same transformer as its source.
    """

    def __init__(self, template: ColumnTransformer, table: BinnedTable, layout: Layout) -> None:
        self._table = table
        self._sources = layout.sources
        self._slot_names = [_SLOT_NAME.format(slot) for slot in range(len(layout.sources))]
        transformers = [
            (f"part{number}", transformer, columns)
            for number, (transformer, columns) in enumerate(self._transformers_by_slot(template))
        ]
        self._transformer = ColumnTransformer(transformers, sparse_threshold=0)

    def fit_transform(self, matrix: Array, y: Any) -> Array:
        return np.asarray(self._transformer.fit_transform(self._original_values(matrix), y))

    def transform(self, matrix: Array) -> Array:
        return np.asarray(self._transformer.transform(self._original_values(matrix)))

    @cached_property
    def owners(self) -> Floats:
        """Outputs x slots: the share of each output's importance that goes to each slot.

        An output is shared equally among the slots that its name mentions.
        """
        output_slices = self._transformer.output_indices_
        n_outputs = max(outputs.stop for outputs in output_slices.values())
        shares = np.zeros((n_outputs, len(self._slot_names)))

        for part_name, transformer, columns in self._transformer.transformers_:
            outputs = range(output_slices[part_name].start, output_slices[part_name].stop)
            input_names = [columns] if isinstance(columns, str) else columns
            output_names = _output_names(transformer, input_names, len(outputs))
            for output, output_name in zip(outputs, output_names, strict=True):
                slots = [int(slot) for slot in _SLOT_NAME_PATTERN.findall(output_name)]
                if not slots:
                    raise ValueError(
                        f"The ColumnTransformer's {type(transformer).__name__} mixes its columns, "
                        'so the model cannot score the table\'s own. Use importance="permutation".'
                    )
                shares[output, slots] = 1 / len(set(slots))
        return shares

    def _transformers_by_slot(
        self, template: ColumnTransformer
    ) -> Iterator[tuple[Any, str | list[str]]]:
        """Yield each transformer that the trial needs, with the names of the slots it takes."""
        for part in self._parts(template):
            slots = np.flatnonzero(np.isin(self._sources, part.positions))
            slot_names = [self._slot_names[slot] for slot in slots]
            if part.takes_series:  # The column and each of its shadows need a transformer apiece.
                for slot_name in slot_names:
                    yield part.transformer, slot_name
            elif slot_names:
                input_order = [part.positions.index(source) for source in self._sources[slots]]
                yield _with_categories_in_order(part.transformer, input_order), slot_names

    def _parts(self, template: ColumnTransformer) -> list[_Part]:
        """Return the template's parts, then its remainder, then a part for the uniform probes."""
        parts = []
        for _, transformer, selection in template.transformers:
            columns = selection(self._first_row()) if callable(selection) else selection
            takes_series = np.isscalar(columns) and not isinstance(columns, bool | np.bool_)
            parts.append(_Part(transformer, self._positions(columns), takes_series))

        taken = {position for part in parts for position in part.positions}
        remainder = [column for column in range(len(self._table.names)) if column not in taken]
        return [*parts, _Part(template.remainder, remainder), _Part("passthrough", [UNIFORM])]

    def _positions(self, columns: Any) -> list[int]:
        """Return the positions of columns given as a slice, a mask, or names and positions."""
        names = self._table.names
        if isinstance(columns, slice):
            positions = pd.Series(range(len(names)), pd.Index(names, tupleize_cols=False))
            is_by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
            return (positions.loc if is_by_name else positions.iloc)[columns].tolist()

        listed: list[Any] = [columns] if np.isscalar(columns) else list(columns)
        if np.asarray(listed).dtype == bool:
            return np.flatnonzero(listed).tolist()

        # A negative position counts from the end.
        listed = [
            column if isinstance(column, str) or column >= 0 else column + len(names)
            for column in listed
        ]
        return [position_of(column, names, "transformers") for column in listed]

    def _first_row(self) -> pd.DataFrame:
        """Return a row of the caller's table, which shows a selector the names and dtypes."""
        first_values = [column.values[:1] for column in self._table.originals or []]
        return pd.concat(first_values, axis=1, keys=self._table.names)

    def _original_values(self, matrix: Array) -> pd.DataFrame:
        """Return a frame of the caller's own values behind a rows x slots matrix."""
        originals = self._table.originals or []
        columns = {}
        for name, source, cells in zip(self._slot_names, self._sources, matrix.T, strict=True):
            columns[name] = cells if source == UNIFORM else originals[source].behind(cells)
        return pd.DataFrame(columns)


def _with_categories_in_order(transformer: Any, input_order: list[int]) -> Any:
    """Return a clone of `transformer` whose inputs are its former ones at `input_order`.

    An encoder's `categories` may list the levels of each input, and those lists must follow them.
    """
    if isinstance(transformer, str):
        return transformer
    categories = {
        name: [value[position] for position in input_order]
        for name, value in transformer.get_params().items()
        if name.rpartition("__")[2] == "categories" and not isinstance(value, str)
    }
    return clone(transformer).set_params(**categories)


def _output_names(transformer: Any, input_names: list[str], n_outputs: int) -> list[str]:
    """Return a name for each output of a fitted transformer, or "" where none can be told."""
    if len(input_names) == 1 or not n_outputs:
        return input_names * n_outputs
    try:
        return list(transformer.get_feature_names_out(input_names))
    except AttributeError:  # A function, or a pipeline that holds one, has no names to give.
        return input_names if len(input_names) == n_outputs else [""] * n_outputs
