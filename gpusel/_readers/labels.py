"""Refuses an argument that has X's index labels in another order.

Rows are paired by position. With such an argument the caller may mean that, or the labels, and
nothing in the data tells which.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._types import Ints


class LabelComparison(NamedTuple):
    """How two indexes differ in a stretch of rows. The comparisons of several stretches add up."""

    differs_somewhere: bool
    # The sum of the first index's hashes less that of the second's. Their order has no say in it.
    hash_difference: int


def labels_of(data: Any) -> Any:
    """Return the index of a pandas or cuDF frame or series, and None for anything else."""
    return data.index if hasattr(data, "iloc") else None


def compare_labels(labels: Any, others: Any) -> LabelComparison | None:
    """Compare two indexes. Return None if one is None, or if their shapes differ."""
    if labels is None or others is None or len(labels) != len(others):
        return None
    labels = to_host(labels)
    others = to_host(others)
    if labels.nlevels != others.nlevels:
        return None
    if labels.equals(others):
        return LabelComparison(differs_somewhere=False, hash_difference=0)

    # Levels are found by their names first, and those may be numbers.
    labels = labels.set_names([None] * labels.nlevels)
    others = others.set_names([None] * others.nlevels)

    # Joined, both have one type, so that equal labels get equal hashes.
    by_level = {
        level: _hashes(labels.get_level_values(level).append(others.get_level_values(level)))
        for level in range(labels.nlevels)
    }
    hashes = pd.util.hash_pandas_object(pd.DataFrame(by_level), index=False).to_numpy(np.uint64)
    differences = hashes[: len(labels)] - hashes[len(labels) :]
    return LabelComparison(bool(differences.any()), int(differences.sum()))


def _hashes(labels: "pd.Index[Any]") -> Ints:
    """Return a uint64 for each label. Objects are hashed as text, as pandas fails on some."""
    if labels.dtype.kind != "O":
        return pd.util.hash_pandas_object(labels).to_numpy()
    codes, distinct = labels.factorize(use_na_sentinel=False)
    return pd.util.hash_array(np.array([str(label) for label in distinct], object))[codes]


def refuse_reordered(
    name: str, comparisons: Iterable[LabelComparison | None], whose: str = "X", note: str = ""
) -> None:
    """Raise ValueError if the argument called `name` has the labels of `whose` in another order.

    `comparisons` are those of all stretches of rows. `note` ends the message.
    """
    compared = [comparison for comparison in comparisons if comparison is not None]
    has_the_same_labels = sum(each.hash_difference for each in compared) % 2**64 == 0
    if has_the_same_labels and any(each.differs_somewhere for each in compared):
        raise ValueError(
            f"{name} has the index labels of {whose} in another order, so its rows could be paired "
            f"by label or by position. To pair them by label, pass {name}.loc[{whose}.index], "
            "which needs a label of its own for each row. To pair them by position, as after only "
            f"one of the indexes was reset, pass {name}.to_numpy(). {note}".strip()
        )
