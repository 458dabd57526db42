"""The form in which a library hands over a model's trees, and the helpers that its parser needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpusel._backend.containers import frame_values, to_host
from gpusel._backend.trees import Trees
from gpusel._types import Array, Ints


def as_array(X: Any) -> Array:
    """Return a frame of numbers as a float array on the same device, and anything else as it is.

    The array is float32 if that holds every column's type exactly, and otherwise float64.
    """
    if not hasattr(X, "iloc"):
        return X
    fits_float32 = all(dtype.itemsize <= (4 if dtype.kind == "f" else 2) for dtype in X.dtypes)
    return frame_values(X, np.float32 if fits_float32 else np.float64, np.nan)


def with_level_numbers(X: Any, training_levels: Sequence[Any] | None) -> Any:
    """Return `X` with each category column replaced by the numbers that its levels had in training.

    `training_levels` lists the levels of each category column, and any other level becomes
    missing. Without that list, the frame's own numbering is used.
    """
    if not hasattr(X, "iloc") or "category" not in map(str, X.dtypes):
        return X

    X = to_host(X).copy(deep=False)
    positions = np.flatnonzero([isinstance(dtype, pd.CategoricalDtype) for dtype in X.dtypes])
    if training_levels and len(training_levels) != len(positions):
        raise ValueError(
            f"X has {len(positions)} category columns, but the model had {len(training_levels)}."
        )

    for index, position in enumerate(positions):
        column = X.iloc[:, position]
        if training_levels:
            column = column.cat.set_categories(training_levels[index])
        codes = column.cat.codes
        X.isetitem(position, codes.where(codes >= 0).astype(np.float32))
    return X


class ParsedTrees(NamedTuple):
    """A model's trees, with what it takes to send a row through them as their library does.

    The thresholds are float64, and a row goes left when its value is *at most* the threshold.
    `float32_trees` converts that to the rule of the fused kernels.
    """

    trees: Trees
    rounds_to_float32: bool  # whether the library rounds a value before it compares it
    left_levels: Mapping[int, Any] = {}  # for each categorical node, the levels that go left
    to_numbers: Callable[[Any], Array] = as_array  # turns a table into the numbers that trees see
    # The outputs that each parsed one stands for. Of two classes' probabilities only one is
    # parsed, as their SHAP values differ only in sign.
    n_mirrors: int = 1


class TreeNodes(NamedTuple):
    """The nodes of one tree, with its root first. The fields mean what they do in `Trees`."""

    left: Any
    right: Any
    feature: Any
    threshold: Any
    missing_goes_left: Any
    cover: Any


def join_trees(trees: Sequence[TreeNodes], outputs: Sequence[int]) -> Trees:
    """Put the trees end to end. `outputs` gives the class or target column of each."""
    sizes = np.array([len(tree.left) for tree in trees])
    return Trees(
        roots=np.cumsum(sizes) - sizes,
        outputs=np.array(outputs, np.int64),
        left=np.concatenate([tree.left for tree in trees]).astype(np.int32),
        right=np.concatenate([tree.right for tree in trees]).astype(np.int32),
        feature=np.concatenate([tree.feature for tree in trees]).astype(np.int32),
        threshold=np.concatenate([tree.threshold for tree in trees]).astype(np.float64),
        missing_goes_left=np.concatenate([tree.missing_goes_left for tree in trees]).astype("u1"),
        cover=np.concatenate([tree.cover for tree in trees]).astype(np.float64),
    )


def bitset_members(words: ArrayLike) -> Ints:
    """Return the positions of the bits that are set, in a bitset of 32-bit words."""
    as_bytes = np.array(words, "<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(as_bytes, bitorder="little"))
