"""`Library`: what gpusel must know about the models of one library, to train and explain them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from gpusel._backend.containers import to_host
from gpusel._models.libraries.parsed_trees import ParsedTrees
from gpusel._types import Array, Ints

# The names of these losses, as XGBoost, CatBoost and LightGBM spell them.
SQUARED_ERROR = re.compile(
    "reg:(squarederror|linear)|RMSE|regression(_l2)?|l2(_root)?|r?mse|(root_)?mean_squared_error"
)
SURVIVAL_LOSS = re.compile("survival:|Cox|SurvivalAft")

# cuML keeps a split's levels in words of 32 bits, up to the highest that any split names, and reads
# past them for a higher level. The trees do not tell whether there is one, so all categories count.
SPLITS_ON_CATEGORIES = "splits on categories"


class LabelLimits(NamedTuple):
    """The limit of a ranker whose relevance labels must be whole numbers from 0."""

    highest: float
    remedy: str  # the setting of the model that would allow higher labels


class CategorySettings(NamedTuple):
    """What tells a model which of the table's columns are categories."""

    params: dict[str, Any]
    fit_keywords: dict[str, Any]


class Library:
    """The behaviour of any estimator in scikit-learn's style.

    Each library has a subclass that says where it departs from that. For a pipeline, the `model`
    that these methods take is its last step.
    """

    package: ClassVar = ""  # the package that holds the library's classes
    needs_gpu: ClassVar = False
    uses_gpu_by_itself: ClassVar = False  # whether it trains there, wherever its data comes from
    takes_device_arrays: ClassVar = False
    label_kinds: ClassVar = "iuUb"  # the dtype kinds in which it takes the caller's own labels
    offset_keyword: ClassVar[str | None] = None  # the argument of `fit` that takes an offset
    has_margins: ClassVar = False  # whether its SHAP values are log odds, and not probabilities
    cuml_explains: ClassVar = False  # whether cuML's TreeExplainer takes all of its tree models
    # How it reads a frame's categories: numbered in their declared order or else sorted, and with
    # ordered ones as levels or else as numbers.
    keeps_declared_order: ClassVar = False
    takes_ordered_as_levels: ClassVar = False

    def copy(self, model: Any) -> Any:
        """Return an unfitted model with the same parameters."""
        return clone(model, safe=False)

    def poisson_settings(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the changes that make a model with these parameters learn rates."""
        return {}

    def category_settings(self, model: Any, n_levels: Ints) -> CategorySettings:
        """Return what makes the model take columns as categories, unless its owner has named some.

        `n_levels` has an entry for each column, which is 0 for one of numbers.
        """
        return CategorySettings({}, {})

    def stops_early(self, model: Any) -> bool:
        """Return whether the model needs held-out rows passed to its `fit`."""
        return False

    def trial_settings(self, model: Any, seed: int | None, n_threads: int | None) -> dict[str, Any]:
        """Return the parameters to set on a trial's clone: its threads, seed and verbosity.

        A `random_state` needs no mention, as `prepare_clone` sets it for every library. A
        `seed` of None leaves the model's own.
        """
        takes_threads = "n_jobs" in model.get_params() and "linear_model" not in model.__module__
        return {"n_jobs": n_threads} if n_threads and takes_threads else {}

    def label_limits(self, params: dict[str, Any]) -> LabelLimits | None:
        """Return the limit on the labels of a ranker with these parameters, if it has one."""
        return None

    def query_keywords(self, queries: Ints, weights: Array | None) -> dict[str, Any]:
        """Return the arguments that tell a ranker's `fit` each row's query.

        The rows of a query must be neighbours.
        """
        _, query_sizes = np.unique(queries, return_counts=True)
        return {"group": query_sizes}

    def early_stopping_keywords(
        self, model: Any, X: Any, y: Any, levels: Sequence[int], row_keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the arguments that give `fit` the held-out rows `X` and `y`, for early stopping.

        `levels` are the positions of the categorical columns. `row_keywords` are the arguments,
        such as `sample_weight`, that `fit` would take if these rows were for training.
        """
        keywords = {"eval_set": [(X, y)]}
        for name, value in row_keywords.items():
            keywords[f"eval_{name}"] = [value]
        return keywords

    def without_proxy(self, model: Any) -> Any:
        """Return the estimator that holds what the model has learnt."""
        return model

    def can_parse(self, model: Any) -> bool:
        """Return whether `parse_trees` knows this kind of model. It need not be fitted yet."""
        return False

    def parse_trees(self, model: Any) -> ParsedTrees | None:
        """Return a fitted model's trees, or None if the fused kernel cannot take them."""
        return None

    def trained_columns(self, model: Any) -> tuple[int, Any]:
        """Return the number of columns that a model was trained on, and their names.

        The names are None if there were none, or if the library made them up.
        """
        check_is_fitted(model)
        return model.n_features_in_, getattr(model, "feature_names_in_", None)

    def default_explainer(self, model: Any) -> str:
        """Return the explainer that "auto" stands for."""
        return "fused" if self.can_parse(model) else "shap"

    def check_has_shap(self, model: Any) -> None:
        """Refuse, before any training, a model that the library could not explain after it."""

    def misread_by_cuml(self, model: Any) -> str | None:
        """Return, in words for a message, what cuML would explain wrongly in a fitted model."""
        return None

    def shap_values(self, model: Any) -> Callable[[Array], Array]:
        """Return a function that gives the SHAP values of some rows, without the fused kernel.

        Its result is rows x columns, or rows x columns x outputs.
        """
        import shap

        try:
            explainer = shap.TreeExplainer(model)
        except ValueError as error:
            raise TypeError(
                f"shap cannot explain model {type(model).__name__} ({error}). Use "
                'importance="model", importance="permutation" or a function.'
            ) from error
        return lambda chunk: explainer.shap_values(to_host(chunk), check_additivity=False)


class Boosting(Library):
    """What XGBoost, LightGBM and CatBoost share."""

    label_kinds = "iuU"
    has_margins = True
    poisson_loss: ClassVar[str]  # the library's name for it
    early_stopping_params: ClassVar[tuple[str, ...]] = (
        "early_stopping_rounds",
        "early_stopping_round",
    )

    def loss_param(self, params: dict[str, Any]) -> str:
        """Return the name of the parameter that sets the loss."""
        return "objective"

    def poisson_settings(self, params: dict[str, Any]) -> dict[str, Any]:
        """Put the Poisson loss in place of the default, squared error or a survival loss.

        Any other loss stays. A metric for survival goes with its loss.
        """
        loss_param = self.loss_param(params)
        loss = str(params.get(loss_param))
        if not (loss == "None" or SQUARED_ERROR.fullmatch(loss) or SURVIVAL_LOSS.match(loss)):
            return {}

        settings: dict[str, Any] = {loss_param: self.poisson_loss}
        if re.search("cox|aft|interval", str(params.get("eval_metric")).lower()):
            settings["eval_metric"] = None
        return settings

    def stops_early(self, model: Any) -> bool:
        params = model.get_params()
        return any(params.get(name) for name in self.early_stopping_params)

    def can_parse(self, model: Any) -> bool:
        return True


def class_names(model: Any) -> set[str]:
    """Return the names of a model's class and its bases, which identify it without an import."""
    return {base.__name__ for base in type(model).__mro__}


def params_of(model: Any) -> dict[str, Any]:
    """Return a model's parameters, or none if it has no `get_params`."""
    return model.get_params() if hasattr(model, "get_params") else {}


def is_forest(model: Any) -> bool:
    """Return whether `model` is a random forest, of cuML or of scikit-learn."""
    return not class_names(model).isdisjoint({"RandomForestClassifier", "RandomForestRegressor"})


def sets_verbosity(model: Any) -> bool:
    """Return whether the user gave a LightGBM or CatBoost model a setting for what it prints."""
    names = {"verbose", "verbosity", "silent", "logging_level", "verbose_eval"}
    return not names.isdisjoint(model.get_params())
