"""gpusel's selectors as the originals decide: without its own improvements, and with every column
compared with every shadow.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusel._run.data import FitData
from gpusel._selectors.base import Selector
from gpusel._selectors.boruta import BorutaShap
from gpusel._types import Ints

CLASSIC: dict[str, Any] = {
    "shadow_pool": "active",
    "shadows": "independent",
    "screens": False,
    "null_guard": False,
    "early_rejection": False,
    "early_stopping": False,
    "train_rows": None,
    "explain_rows": None,
}


class ClassicBoruta(BorutaShap):
    """Stored selectors name this class."""


def fit_with(
    selector: Selector,
    kind: Any,
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    **more: Any,
) -> None:
    """Fit by `kind`, a subclass of the selector's own method with `more` fields."""
    method = kind(**vars(selector._settings().method) | more)
    selector._fit(selector._settings(method=method), FitData(X, y, weights, groups))


def copy_input_names(selector: Any, stand_in: Any) -> None:
    vars(stand_in).pop("feature_names_in_", None)
    for name in {"n_features_in_", "feature_names_in_"} & vars(selector).keys():
        setattr(stand_in, name, getattr(selector, name))


class LabelledSplits:
    """Gives a splitter the caller's own stratification labels in place of the target."""

    def __init__(self, splitter: Any, labels: Any) -> None:
        self.splitter, self.labels = splitter, np.asarray(labels)
        if hasattr(splitter, "random_state"):
            self.random_state = splitter.random_state

    def split(self, X: Any, _: Any, groups: Any) -> Iterator[tuple[Ints, Ints]]:
        if hasattr(self, "random_state"):
            self.splitter.random_state = self.random_state
        return self.splitter.split(X, self.labels, groups)
