"""What the stand-ins share to make one of gpusel's selectors decide as an original does.

Each stand-in builds a selector with gpusel's own improvements switched off, and fits it with a
subclass of the selector's method. That subclass adds what is special to the original. It gives its
rule the same flexibility, zero, for all columns, so that every column meets every shadow.
It leaves several targets in their own units, as the originals do.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusel._methods.base import Method
from gpusel._run.data import FitData
from gpusel._selectors.base import Selector
from gpusel._types import Ints

# The parameters under which gpusel's Boruta is the published one.
CLASSIC_BORUTA_PARAMETERS: dict[str, Any] = {
    "shadow_pool": "active",
    "shadows": "independent",
    "screens": False,
    "null_guard": False,
    "early_rejection": False,
    "early_stopping": False,
    "train_rows": None,
    "explain_rows": None,
}


def fit_with_method(
    selector: Selector, data: FitData, method_class: type[Method], **method_fields: Any
) -> None:
    """Fit the selector with `method_class`, a subclass of its usual method, in that one's place.

    The method takes its fields from the selector's parameters. `method_fields` adds to those, or
    overrides them.
    """
    usual_fields = vars(selector._settings().method)
    method = method_class(**usual_fields | method_fields)
    selector._fit(selector._settings(method=method), data)


def copy_input_names(selector: Selector, stand_in: Any) -> None:
    """Give the stand-in scikit-learn's record of the columns that the selector was fitted on."""
    stand_in.n_features_in_ = selector.n_features_in_
    if hasattr(selector, "feature_names_in_"):
        stand_in.feature_names_in_ = selector.feature_names_in_
    else:
        vars(stand_in).pop("feature_names_in_", None)  # An earlier fit may have left it.


class LabelledSplits:
    """A splitter that stratifies by the caller's own labels in place of the target.

    It has a `random_state` exactly if the splitter inside has one, so that gpusel can seed it.
    """

    def __init__(self, splitter: Any, labels: Any) -> None:
        self.splitter = splitter
        self.labels = np.asarray(labels)
        if hasattr(splitter, "random_state"):
            self.random_state = splitter.random_state

    def split(self, X: Any, _: Any, groups: Any) -> Iterator[tuple[Ints, Ints]]:
        if hasattr(self, "random_state"):
            self.splitter.random_state = self.random_state
        return self.splitter.split(X, self.labels, groups)
