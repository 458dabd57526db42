"""What a library must say about its models, and the form in which a reader gives their trees."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from gpusel._backend.containers import frame_values, to_host
from gpusel._backend.shap_program import Trees
from gpusel._types import Array, Ints

# As XGBoost, CatBoost and LightGBM spell them.
SQUARED_ERROR = re.compile(
    "reg:(squarederror|linear)|RMSE|regression(_l2)?|l2(_root)?|r?mse|(root_)?mean_squared_error"
)
SURVIVAL_LOSS = re.compile("survival:|Cox|SurvivalAft")


class LabelLimits(NamedTuple):
    """A ranker that takes only whole numbers from 0."""

    highest: float
    remedy: str  # a setting of the model


def as_array(X: Any) -> Array:
    if not hasattr(X, "iloc"):
        return X
    is_narrow = all(each.itemsize <= (4 if each.kind == "f" else 2) for each in X.dtypes)
    return frame_values(X, np.float32 if is_narrow else np.float64, np.nan)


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


class Library:
    """Any estimator in scikit-learn's style. Each library says where it departs from that.

    Methods get a pipeline's last step.
    """

    package: ClassVar = ""
    needs_gpu: ClassVar = False
    label_kinds: ClassVar = "iuUb"  # of the caller's own labels, those that it takes
    offset_keyword: ClassVar[str | None] = None
    has_margins: ClassVar = False  # its SHAP values are log odds, and not probabilities
    cuml_explains: ClassVar = False

    def copy(self, model: Any) -> Any:
        return clone(model, safe=False)

    def poisson_settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """What makes a model with these parameters learn rates."""
        return {}

    def stops_early(self, model: Any) -> bool:
        """Whether it needs held-out rows passed to its `fit`."""
        return False

    def trial_settings(self, model: Any, seed: int, n_threads: int | None) -> dict[str, Any]:
        takes_threads = "n_jobs" in model.get_params() and "linear_model" not in model.__module__
        return {"n_jobs": n_threads} if n_threads and takes_threads else {}

    def label_limits(self, given: dict[str, Any]) -> LabelLimits | None:
        """Of a ranker with these parameters."""
        return None

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """For a ranker's `fit`. The rows of a query are neighbours."""
        return {"group": np.unique(queries, return_counts=True)[1]}

    def watch_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], about: dict[str, Any]
    ) -> dict[str, Any]:
        """The held-out rows, with what `fit` would be told `about` them, for early stopping."""
        return {"eval_set": [(X, y)]} | {f"eval_{name}": [each] for name, each in about.items()}

    def can_read(self, model: Any) -> bool:
        return False

    def read(self, model: Any) -> Read | None:
        """None for trees that the fused kernel cannot take."""
        return None

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        """Their number, and their names unless the library made those up."""
        check_is_fitted(model)
        return model.n_features_in_, getattr(model, "feature_names_in_", None)

    def default_explainer(self, model: Any) -> str:
        return "fused" if self.can_read(model) else "shap"

    def check_has_shap(self, model: Any) -> None:
        """Refuse, before any training, what the library would refuse after it."""

    def shap_values(self, model: Any) -> Callable[[Array], Array]:
        """Without the fused kernel: rows x columns, or rows x columns x outputs."""
        import shap

        try:
            trees = shap.TreeExplainer(model)
        except ValueError as error:
            raise TypeError(
                f"shap cannot explain model {type(model).__name__} ({error}). Use "
                'importance="model", importance="permutation" or a function.'
            ) from error
        return lambda chunk: trees.shap_values(to_host(chunk), check_additivity=False)


class Boosting(Library):
    """What XGBoost, LightGBM and CatBoost share."""

    label_kinds, has_margins = "iuU", True
    poisson: ClassVar[str]
    early_stopping: ClassVar[tuple[str, ...]] = ("early_stopping_rounds", "early_stopping_round")

    def poisson_settings(self, given: dict[str, Any], name: str = "objective") -> dict[str, Any]:
        """It takes the place of a default, squared error or a survival objective."""
        loss = str(given.get(name))
        if not (loss == "None" or SQUARED_ERROR.fullmatch(loss) or SURVIVAL_LOSS.match(loss)):
            return {}
        is_for_survival = re.search("cox|aft|interval", str(given.get("eval_metric")).lower())
        return {name: self.poisson} | ({"eval_metric": None} if is_for_survival else {})

    def stops_early(self, model: Any) -> bool:
        return any(map(model.get_params().get, self.early_stopping))

    def can_read(self, model: Any) -> bool:
        return True


def is_forest(model: Any) -> bool:
    """cuML's or scikit-learn's."""
    names = {kind.__name__ for kind in type(model).__mro__}
    return not names.isdisjoint({"RandomForestClassifier", "RandomForestRegressor"})


def leaves_verbosity_open(model: Any) -> bool:
    names = {"verbose", "verbosity", "silent", "logging_level", "verbose_eval"}
    return names.isdisjoint(model.get_params())
