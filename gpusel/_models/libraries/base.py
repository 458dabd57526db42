"""What a reader gives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import frame_values, to_host
from gpusel._backend.shap_program import Trees
from gpusel._types import Array


def as_array(X: Any) -> Array:
    if not hasattr(X, "iloc"):
        return X
    return frame_values(
        X, np.result_type(np.float32, *(f"f{max(4, each.itemsize)}" for each in X.dtypes)), np.nan
    )


class Read(NamedTuple):
    """Here a row goes left when its value is at most the threshold, which is a float64."""

    trees: Trees
    in_float32: bool  # the library rounds a value before it compares it
    left_levels: Mapping[int, Any] = {}
    numbers_of: Callable[[Any], Array] = as_array  # a table as the trees see it
    n_mirrors: int = 1  # outputs that differ only in sign


def joined(outputs: Sequence[int], nodes: Sequence[Sequence[Any]]) -> Trees:
    """Each tree's `nodes` are the fields of `Trees` from `left` on."""
    sizes = np.array([len(tree[0]) for tree in nodes])
    dtypes = np.int32, np.int32, np.int32, np.float64, np.uint8, np.float64
    fields = (
        np.concatenate(field).astype(dtype) for dtype, *field in zip(dtypes, *nodes, strict=True)
    )
    return Trees(np.cumsum(sizes) - sizes, np.array(outputs, np.int64), *fields)


def set_bits(words: Any) -> Any:
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))


def with_level_numbers(X: Any, known: Sequence[Any] | None) -> Any:
    """A frame's categories as numbered in training; a level that is not `known` is missing."""
    if not hasattr(X, "iloc") or "category" not in map(str, X.dtypes):
        return X
    X = to_host(X).copy(deep=False)
    positions = np.flatnonzero([isinstance(each, pd.CategoricalDtype) for each in X.dtypes])
    if known and len(known) != len(positions):
        raise ValueError(
            f"X has {len(positions)} category columns, but the model had {len(known)}."
        )
    for at, position in enumerate(positions):
        column = X.iloc[:, position]
        codes = (column.cat.set_categories(known[at]) if known else column).cat.codes
        X.isetitem(position, codes.where(codes >= 0).astype(np.float32))
    return X
