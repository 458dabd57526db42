"""The general path: any estimator in scikit-learn's style, cloned and trained on real values."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from gpusel._backend.containers import array_module, to_host
from gpusel._log import RunLog
from gpusel._models.binned import NO_INTERCEPT, xgboost_labels
from gpusel._models.column_settings import ColumnSettings, XGBoostColumnSettings
from gpusel._models.learner import BoosterView, Design, best_rounds, training_weights
from gpusel._models.libraries import (
    best_of_search,
    copy_of,
    final_step,
    host_step_name,
    library_of,
    prepare_clone,
    preprocessor_of,
    stops_early,
    task_of,
    trained_step,
)
from gpusel._models.libraries.base import Library, params_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.preprocessor import Preprocessor
from gpusel._plan import Layout
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target import RANKING
from gpusel._target.target import Target
from gpusel._types import Array, Floats

# A pipeline's steps are tried on so many rows, to see whether they move columns. It is a
# judgement: more rows take longer, and fewer may all hold the same value of a column.
_ROWS_TO_DETECT_MOVES = 64


@dataclass(frozen=True, kw_only=True)
class FittedEstimator:
    """A `Fitted` clone of an estimator or pipeline, which predicts from real values."""

    model: Any
    view: BoosterView | None
    train: Design
    target: Target
    labels: Any  # The target of every row of the table, as the model knows it.
    # It stands in for a pipeline's first step, which `model` then lacks.
    preprocessor: Preprocessor | None = None
    categorical_slots: Sequence[int] = ()  # Those that a CatBoost model treats as categories.
    takes_host_data: bool  # Some step cannot take a device array.

    def placed(self, matrix: Array) -> Array:
        """Return a matrix on the host if the model needs it there, and otherwise as it is."""
        return to_host(matrix) if self.takes_host_data else matrix

    def model_input(self, matrix: Array) -> Any:
        """Return a rows x slots matrix in the form that `model` takes."""
        matrix = self.placed(matrix)
        if self.preprocessor:
            return self.preprocessor.transform(matrix)
        return _with_integer_levels(matrix, self.categorical_slots)

    def last_step_input(self, matrix: Array) -> Array:
        """Return what a pipeline's earlier steps make of `matrix`. They must keep its columns."""
        matrix = self.model_input(matrix)
        if not isinstance(self.model, Pipeline) or len(self.model) == 1:
            return matrix

        earlier_steps = self.model[:-1]
        transformed = earlier_steps.transform(matrix)
        if transformed.shape != matrix.shape or _moves_columns(earlier_steps, matrix):
            raise ValueError(
                "The pipeline's earlier steps add, drop, move or mix columns, so its last step "
                'cannot score the table\'s own. Use importance="permutation".'
            )
        return transformed

    def coefficients(self) -> Floats:
        """Return the coefficients of a linear model, as outputs x columns."""
        coefficients = to_host(final_step(self.model).coef_)
        if self.view is not None:  # XGBoost stores them column by column, whatever their shape.
            return np.reshape(coefficients, (self.view.booster.num_features(), -1)).T
        if sparse.issparse(coefficients):
            coefficients = coefficients.toarray()
        return np.atleast_2d(coefficients)

    def own_importances(self) -> Floats:
        importances = self._input_importances()
        return importances @ self.preprocessor.owners if self.preprocessor else importances

    def _input_importances(self) -> Floats:
        """Return the importance of each input of the last step.

        That is `feature_importances_`, or a linear model's coefficients per standard deviation.
        """
        last_step = final_step(self.model)
        inputs = self.last_step_input(self.train.cells.T)  # This also refuses moved columns.
        if hasattr(last_step, "coef_"):
            return np.abs(self.coefficients()).sum(axis=0) * np.nanstd(to_host(inputs), axis=0)
        if hasattr(last_step, "feature_importances_"):
            return np.abs(to_host(trained_step(self.model).feature_importances_))
        raise TypeError(
            f"model {type(last_step).__name__} has neither feature_importances_ nor coef_. "
            'Use importance="permutation" or a function.'
        )

    def predict(self, matrix: Array) -> Array:
        xp = array_module(matrix)
        inputs = self.model_input(matrix)

        # Quantities need no rearranging, and nor do the indicators that XGBoost has learnt for
        # several columns of classes.
        if not self.target.classes or (self.view and self.labels.ndim > 1):
            predict = getattr(self.model, "predict_proba", self.model.predict)
            return xp.asarray(predict(inputs)).reshape(len(inputs), -1)

        label_columns = self.labels.reshape(len(self.labels), -1).T
        if len(label_columns) == 1 and hasattr(self.model, "predict_proba"):
            return self._class_probabilities(inputs, xp)
        return xp.asarray(self._class_indicators(inputs, label_columns), np.float64)

    def trained_classes(self) -> Array:
        """Return the numbers of the classes among the training rows. Only these get an output."""
        return np.unique(self.train.rows.take(self.target.values))

    def _class_probabilities(self, inputs: Any, xp: Any) -> Array:
        """Return rows x classes, with 0 for a class that was not trained on.

        Of a pair of classes, only the second is returned.
        """
        n_classes = len(self.target.classes[0])
        probabilities = xp.zeros((len(inputs), n_classes))
        trained_classes = xp.asarray(self.trained_classes())
        probabilities[:, trained_classes] = xp.asarray(self.model.predict_proba(inputs))
        return probabilities[:, 1:] if n_classes == 2 else probabilities

    def _class_indicators(self, inputs: Any, label_columns: Any) -> Array:
        """Return the predicted labels as indicators, laid out like `Target.expected`."""
        predicted_columns = to_host(self.model.predict(inputs)).reshape(len(inputs), -1).T
        indicators = []
        for predicted, labels in zip(predicted_columns, label_columns, strict=True):
            classes = np.unique(labels)
            indicated_classes = classes[1:] if len(classes) == 2 else classes
            indicators.append(predicted[:, None] == indicated_classes)
        return np.hstack(indicators)


class EstimatorLearner:
    """A `Learner` that calls `fit` on a fresh clone of the model in each trial.

    Each clone gets a seed of its own, unless the learner `keeps_seeds`.
    """

    def __init__(
        self,
        model: Any,
        table: BinnedTable,
        target: Target,
        n_jobs: int | None,
        keeps_seeds: bool = False,
    ) -> None:
        self.model = model
        self._keeps_seeds = keeps_seeds
        self._table = table
        self._target = target
        self._n_jobs = n_jobs
        self._library = library_of(model)
        self._takes_host_data = host_step_name(model) is not None
        self._fit_keywords: dict[str, Any] = {}

        last_step = final_step(model)
        self._xgboost_settings: XGBoostColumnSettings | None = None
        if self._library is XGBOOST:
            self._xgboost_settings = XGBoostColumnSettings(last_step, table)
            self._column_settings = ColumnSettings({}, table.names)
        else:
            self._column_settings = ColumnSettings(params_of(last_step), table.names)

        self._is_ranker = task_of(model) == RANKING
        self._labels = _labels_for(self._library, target, self._is_ranker)
        _check_can_learn(last_step, self._library, target)

    def with_fit_keywords(self, keywords: dict[str, Any]) -> Self:
        """Return a learner that also passes these keywords to the model's `fit`."""
        learner = copy.copy(self)
        learner._fit_keywords = keywords
        return learner

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> FittedEstimator:
        with log.stage("train"):
            model = self._clone_for(layout, seed)
            keyword_settings = ColumnSettings(self._fit_keywords, self._table.names)
            column_keywords = keyword_settings.for_layout(layout)
            column_settings = self._column_settings.for_layout(layout) | column_keywords
            categorical_slots = column_settings.get("cat_features", ())

            preprocessor = None
            if column_transformer := preprocessor_of(model):
                preprocessor = Preprocessor(column_transformer, self._table, layout)
                model = model[1:]

            labels = self._trial_labels(train)
            keywords = self._row_keywords(train.rows)
            if held_out is not None and stops_early(model):
                keywords |= self._stopping_keywords(model, held_out, labels, categorical_slots)
            keywords = _addressed_to_last_step(model, keywords)
            for name, value in self._fit_keywords.items():
                keywords[name] = column_keywords.get(name, self._for_rows(value, train.rows))

            matrix = to_host(train.cells.T) if self._takes_host_data else train.cells.T
            X = _with_integer_levels(matrix, categorical_slots)
            y = train.rows.take(labels)
            model.fit(preprocessor.fit_transform(X, y) if preprocessor else X, y, **keywords)

        model = best_of_search(model)
        return FittedEstimator(
            model=model,
            view=self._booster_view(final_step(model)),
            train=train,
            target=self._target,
            labels=labels,
            preprocessor=preprocessor,
            categorical_slots=categorical_slots,
            takes_host_data=self._takes_host_data,
        )

    def _clone_for(self, layout: Layout, seed: int) -> Any:
        """Return an unfitted clone, with a trial's seed and with its settings moved to `layout`."""
        backend = self._table.backend
        model = copy_of(self.model)
        n_threads = None if self._n_jobs is None else backend.n_threads
        prepare_clone(model, seed, n_threads, self._keeps_seeds)

        if settings := self._column_settings.for_layout(layout):
            final_step(model).set_params(**settings)

        # Behind a ColumnTransformer, XGBoost's columns are not the layout's slots.
        if self._xgboost_settings is not None and not preprocessor_of(model):
            settings = self._xgboost_settings.for_layout(layout)
            settings["device"] = backend.name
            settings["missing"] = np.nan
            settings["enable_categorical"] = settings["feature_types"] is not None
            if self._target.offset is not None:
                settings |= NO_INTERCEPT
            final_step(model).set_params(**settings)
        return model

    def _trial_labels(self, train: Design) -> Any:
        """Return every row's label for one trial.

        XGBoost wants the classes that it is trained on numbered without gaps. All other classes
        then share the next number.
        """
        if self._library is not XGBOOST or len(self._target.classes) != 1:
            return self._labels
        trained = np.unique(train.rows.take(self._labels))
        is_trained = np.isin(self._labels, trained)
        return np.where(is_trained, np.searchsorted(trained, self._labels), len(trained))

    def _row_keywords(self, rows: RowSet) -> dict[str, Any]:
        """Return the weights, offsets and queries of `rows`, as arguments of the model's `fit`."""
        target = self._target
        keywords = {}
        if _takes_weights(final_step(self.model)):
            rows_on_host = replace(rows, weights=to_host(rows.weights))
            keywords["sample_weight"] = training_weights(rows_on_host, target.exposure)
        if target.offset is not None:
            keywords[str(self._library.offset_keyword)] = rows.take(target.offset).squeeze()
        if self._is_ranker:
            keywords |= self._library.query_keywords(rows.take(target.groups), rows.weights)
        return {name: value for name, value in keywords.items() if value is not None}

    def _stopping_keywords(
        self, model: Any, held_out: Design, labels: Any, categorical_slots: Sequence[int]
    ) -> dict[str, Any]:
        """Return the arguments that let the model's `fit` stop early on the held-out rows."""
        if isinstance(model, Pipeline):
            raise ValueError("A model that stops early cannot be the last step of a pipeline.")
        X = _with_integer_levels(held_out.cells.T, categorical_slots)
        y = held_out.rows.take(labels)
        row_keywords = self._row_keywords(held_out.rows)
        return self._library.early_stopping_keywords(model, X, y, categorical_slots, row_keywords)

    def _for_rows(self, argument: Any, rows: RowSet) -> Any:
        """Return a user's argument to `fit`, cut down to `rows` if it has an entry for each row."""
        target = self._target
        n_callers_rows = len(target.with_all_rows or target)
        if getattr(argument, "shape", ())[:1] != (n_callers_rows,):
            return argument
        values = np.asarray(to_host(argument))
        return rows.take(values if target.source_rows is None else values[target.source_rows])

    def _booster_view(self, fitted_step: Any) -> BoosterView | None:
        """Return the booster of an XGBoost model, after checking that it ran on the device."""
        if library_of(fitted_step) is not XGBOOST:
            return None
        booster = fitted_step.get_booster()
        self._table.backend.check_ran_here(booster)
        return BoosterView(best_rounds(booster), np.nan, fitted_step.feature_types)


def _labels_for(library: Library, target: Target, is_ranker: bool) -> Any:
    """Return the target as a model of `library` gets it.

    These are the caller's own labels if it takes them, so that a `class_weight` still fits.
    """
    if is_ranker or library is XGBOOST:
        return xgboost_labels(target, is_ranker)
    labels = target.labels if target.labels.dtype.kind in library.label_kinds else target.values
    return labels[:, 0] if labels.shape[1] == 1 else labels


def _check_can_learn(last_step: Any, library: Library, target: Target) -> None:
    """Refuse a model that would have to ignore the target's weights, exposure or offset."""
    name = type(last_step).__name__
    if target.weights is not None and not _takes_weights(last_step):
        raise TypeError(f"sample_weight was given, but {name}.fit takes none.")
    exposure_varies = target.exposure is not None and np.ptp(target.exposure)
    if exposure_varies and not _takes_weights(last_step):
        raise TypeError(f"A {target.task} target needs sample_weight, but {name}.fit takes none.")
    if target.offset is not None and library.offset_keyword is None:
        raise TypeError(f"{name} cannot start from an offset: use XGBoost, LightGBM or CatBoost.")


def _takes_weights(model: Any) -> bool:
    """Return whether the model's `fit` takes `sample_weight`, by name or among any keywords."""
    return any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in inspect.signature(model.fit).parameters.values()
    )


def _addressed_to_last_step(model: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return arguments of `fit` under the names by which a pipeline hands them to its last step."""
    if final_step(model) is model:
        return keywords
    step_name = model.steps[-1][0]
    return {f"{step_name}__{name}": value for name, value in keywords.items()}


def _with_integer_levels(matrix: Array, categorical_slots: Sequence[int]) -> Any:
    """Return `matrix` with integers in the categorical slots, as CatBoost demands.

    Each level's integer is the bit pattern of its number, so it is the same in any set of rows.
    """
    if not categorical_slots:
        return matrix
    frame = pd.DataFrame(matrix)
    for slot in categorical_slots:
        frame[slot] = np.nan_to_num(matrix[:, slot].astype(float), nan=np.inf).view(np.int64)
    return frame


def _moves_columns(steps: Pipeline, matrix: Array) -> bool:
    """Return whether fitted steps, which keep the shape of `matrix`, move or mix its columns."""
    names = [f"x{slot}" for slot in range(matrix.shape[1])]
    try:
        return list(steps.get_feature_names_out(names)) != names
    except AttributeError:  # A step, which may lie in an inner pipeline, has no names to give.
        return _changes_come_out_elsewhere(steps, to_host(matrix[:_ROWS_TO_DETECT_MOVES]))


def _changes_come_out_elsewhere(steps: Pipeline, matrix: Array) -> bool:
    """Alter some input columns, and return whether other outputs change in place of theirs.

    Each round reverses the rows of the columns whose position has a certain bit set. Any two
    positions differ in some bit, so a few rounds tell all columns apart.
    """
    n_columns = matrix.shape[1]
    before = np.nan_to_num(np.asarray(to_host(steps.transform(matrix))))
    shows_reversal = (before != before[::-1]).any(axis=0)
    for bit in range(n_columns.bit_length()):
        is_reversed = ((np.arange(n_columns) >> bit) & 1) == 1
        after = to_host(steps.transform(np.where(is_reversed, matrix[::-1], matrix)))
        has_changed = (np.nan_to_num(np.asarray(after)) != before).any(axis=0)
        if has_changed[~is_reversed].any() and not has_changed[is_reversed & shows_reversal].all():
            return True
    return False
