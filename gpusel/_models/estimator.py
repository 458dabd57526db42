"""Any scikit-learn style estimator, cloned and trained on real values."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from gpusel._backend.containers import array_module, to_host
from gpusel._log import RunLog
from gpusel._models.binned import NO_INTERCEPT, xgboost_labels
from gpusel._models.column_settings import ColumnSettings, OtherSettings
from gpusel._models.learner import BoosterView, Design, best_rounds, training_weights
from gpusel._models.libraries import (
    best_of_search,
    copy_of,
    final_step,
    library_of,
    prepare_clone,
    preprocessor_of,
    stops_early,
    task_of,
)
from gpusel._models.libraries.base import Library
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.preprocessor import Preprocessor
from gpusel._plan import Layout
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target import RANKING
from gpusel._target.target import Target
from gpusel._types import Array, Floats

_PROBED_ROWS = 64


@dataclass(frozen=True)
class FittedEstimator:
    model: Any
    view: BoosterView | None
    train: Design
    rows: Target
    labels: Any  # of every row, as the model knows them
    preprocessor: Preprocessor | None = (
        None  # stands in for a pipeline's first step, which `model` then lacks
    )
    whole_slots: Sequence[int] = ()  # CatBoost takes levels only as whole numbers

    def model_input(self, matrix: Array) -> Any:
        return (
            self.preprocessor.transform(matrix)
            if self.preprocessor
            else _with_whole(matrix, self.whole_slots)
        )

    def last_step_input(self, matrix: Array) -> Array:
        """What a pipeline's earlier steps make of `matrix`; they must keep its columns."""
        matrix = self.model_input(matrix)
        if not isinstance(self.model, Pipeline) or len(self.model) == 1:
            return matrix
        earlier = self.model[:-1]
        transformed = earlier.transform(matrix)
        names = [f"x{slot}" for slot in range(matrix.shape[1])]
        named = all(hasattr(step, "get_feature_names_out") for step in earlier)
        if transformed.shape != matrix.shape or (
            list(earlier.get_feature_names_out(names)) != names
            if named
            else _moves_columns(earlier, matrix[:_PROBED_ROWS])
        ):
            raise ValueError(
                "The pipeline's earlier steps add, drop, move or mix columns, so its last step "
                'cannot score the table\'s own. Use importance="permutation".'
            )
        return transformed

    def coefficients(self) -> Floats:
        """Of a linear model: outputs x columns."""
        given = to_host(final_step(self.model).coef_)
        if self.view is not None:  # XGBoost stores them column by column, whatever their shape
            return np.reshape(given, (self.view.booster.num_features(), -1)).T
        return np.atleast_2d(given.toarray() if sparse.issparse(given) else given)

    def own_importances(self) -> Floats:
        return (
            self._by_input() @ self.preprocessor.owners if self.preprocessor else self._by_input()
        )

    def _by_input(self) -> Floats:
        """`feature_importances_`, or a linear model's coefficients per standard deviation."""
        model = final_step(self.model)
        inputs = self.last_step_input(self.train.cells.T)
        if hasattr(model, "coef_"):
            return np.abs(self.coefficients()).sum(axis=0) * np.nanstd(to_host(inputs), axis=0)
        if hasattr(model, "feature_importances_"):
            return np.abs(to_host(model.feature_importances_))
        raise TypeError(
            f"model {type(model).__name__} has neither feature_importances_ nor coef_. "
            'Use importance="permutation" or a function.'
        )

    def predict(self, matrix: Array) -> Array:
        xp, matrix = array_module(matrix), self.model_input(matrix)
        if not self.rows.classes or (self.view and self.labels.ndim > 1):
            method = getattr(self.model, "predict_proba", self.model.predict)
            return xp.asarray(method(matrix)).reshape(len(matrix), -1)
        columns = self.labels.reshape(len(self.labels), -1).T
        if len(columns) == 1 and hasattr(self.model, "predict_proba"):
            # A class that the training rows lack has no column of its own.
            seen = np.unique(self.train.rows.take(self.rows.values))
            n_classes = len(self.rows.classes[0])
            chances = xp.zeros((len(matrix), n_classes))
            chances[:, xp.asarray(seen)] = xp.asarray(self.model.predict_proba(matrix))
            return chances[:, 1:] if n_classes == 2 else chances
        guesses = to_host(self.model.predict(matrix)).reshape(len(matrix), -1).T
        indicators = [
            guess[:, None] == (known[1:] if len(known) == 2 else known)
            for guess, known in zip(guesses, map(np.unique, columns), strict=True)
        ]
        return xp.asarray(np.hstack(indicators), np.float64)


class EstimatorLearner:
    def __init__(self, model: Any, table: BinnedTable, target: Target, n_jobs: int | None) -> None:
        self.model, self._table, self._n_jobs = model, table, n_jobs
        self._target = target
        self._library = library_of(model)
        last = final_step(model)
        self._columns = ColumnSettings(last, table) if self._library is XGBOOST else None
        given = last.get_params() if hasattr(last, "get_params") and not self._columns else {}
        self._others = OtherSettings(given, table.names)
        self._fit_keywords: dict[str, Any] = {}
        self._ranks, rows, name = task_of(model) == RANKING, target, type(last).__name__
        self._labels = (
            xgboost_labels(rows, True) if self._ranks else _labels_for(self._library, rows)
        )
        if rows.weights is not None and not _takes_weights(last):
            raise TypeError(f"sample_weight was given, but {name}.fit takes none.")
        if rows.exposure is not None and np.ptp(rows.exposure) and not _takes_weights(last):
            raise TypeError(f"A {rows.task} target needs sample_weight, but {name}.fit takes none.")
        if rows.offset is not None and self._library.offset_keyword is None:
            raise TypeError(
                f"{name} cannot start from an offset: use XGBoost, LightGBM or CatBoost."
            )

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> FittedEstimator:
        backend = self._table.backend
        with log.stage("train"):
            model = copy_of(self.model)
            last = final_step(model)
            self._configure(model, layout, seed)
            moved = OtherSettings(self._fit_keywords, self._table.names).for_layout(layout)
            levels = (self._others.for_layout(layout) | moved).get("cat_features", ())
            preprocessor = preprocessor_of(model) and Preprocessor(
                preprocessor_of(model), self._table, layout
            )
            model = model[1:] if preprocessor else model
            labels, options = self._trial_labels(train), self._about_rows(train.rows)
            if held_out is not None and stops_early(model):
                options |= self._watch(model, held_out, labels, levels)
            if last is not model:
                options = {
                    f"{model.steps[-1][0]}__{name}": value for name, value in options.items()
                }
            for name, value in self._fit_keywords.items():
                options[name] = moved.get(name, self._for_rows(value, train))
            X, y = _with_whole(train.cells.T, levels), train.rows.take(labels)
            model.fit(preprocessor.fit(X, y) if preprocessor else X, y, **options)
        view, model = None, best_of_search(model)
        if library_of(last := final_step(model)) is XGBOOST:
            backend.check_ran_here(last.get_booster())
            view = BoosterView(best_rounds(last.get_booster()), np.nan, last.feature_types)
        return FittedEstimator(model, view, train, self._target, labels, preprocessor, levels)

    def with_fit_keywords(self, keywords: dict[str, Any]) -> "EstimatorLearner":
        learner = copy.copy(self)
        learner._fit_keywords = keywords
        return learner

    def _about_rows(self, rows: RowSet) -> dict[str, Any]:
        """What the model's `fit` takes beside X and y."""
        library, known = self._library, self._target
        weights = training_weights(replace(rows, weights=to_host(rows.weights)), known.exposure)
        options = {"sample_weight": weights if _takes_weights(final_step(self.model)) else None}
        if known.offset is not None:
            options[str(library.offset_keyword)] = rows.take(known.offset).squeeze()
        if self._ranks:
            options |= library.query_keywords(rows.take(known.groups), rows.weights)
        return {name: value for name, value in options.items() if value is not None}

    def _for_rows(self, keyword: Any, train: Design) -> Any:
        """A keyword with one entry for each of the caller's rows is split with them."""
        rows = self._target
        if getattr(keyword, "shape", ())[:1] != (len(rows.unfiltered or rows),):
            return keyword
        values = np.asarray(to_host(keyword))
        return train.rows.take(values if rows.source_rows is None else values[rows.source_rows])

    def _configure(self, model: Any, layout: Layout, seed: int) -> None:
        backend = self._table.backend
        prepare_clone(model, seed, None if self._n_jobs is None else backend.n_threads)
        if moved := self._others.for_layout(layout):
            final_step(model).set_params(**moved)
        if self._columns is not None and not preprocessor_of(model):
            settings = self._columns.for_layout(layout)
            final_step(model).set_params(
                **settings,
                device=backend.name,
                missing=np.nan,
                enable_categorical=settings["feature_types"] is not None,
                **({} if self._target.offset is None else NO_INTERCEPT),
            )

    def _trial_labels(self, train: Design) -> Any:
        """XGBoost wants the classes that it sees numbered without gaps."""
        if self._library is not XGBOOST or len(self._target.classes) != 1:
            return self._labels
        seen = np.unique(train.rows.take(self._labels))
        return np.where(np.isin(self._labels, seen), np.searchsorted(seen, self._labels), len(seen))

    def _watch(
        self, model: Any, held_out: Design, labels: Any, levels: Sequence[int]
    ) -> dict[str, Any]:
        if isinstance(model, Pipeline):
            raise ValueError("A model that stops early cannot be the last step of a pipeline.")
        X, y = _with_whole(held_out.cells.T, levels), held_out.rows.take(labels)
        return self._library.early_stopping_keywords(
            model, X, y, levels, self._about_rows(held_out.rows)
        )


def _with_whole(matrix: Array, slots: Sequence[int]) -> Any:
    """Numbers that are levels become their own bits, which any set of rows agrees on."""
    if not slots:
        return matrix
    frame = pd.DataFrame(matrix)
    for slot in slots:
        frame[slot] = np.nan_to_num(matrix[:, slot].astype(float), nan=np.inf).view(np.int64)
    return frame


def _moves_columns(steps: Pipeline, matrix: Array) -> bool:
    """Change the columns whose number has a bit set, and see where the change comes out."""
    before = np.nan_to_num(np.asarray(steps.transform(matrix)))
    for bit in range(matrix.shape[1].bit_length()):
        chosen = np.arange(matrix.shape[1]) >> bit & 1 == 1
        after = steps.transform(np.where(chosen, matrix[::-1], matrix))
        changed = (np.nan_to_num(np.asarray(after)) != before).any(axis=0)
        if changed[~chosen].any() and not changed[chosen & (before != before[::-1]).any(0)].all():
            return True
    return False


def _labels_for(library: Library, rows: Target) -> Any:
    """The caller's own labels where the model takes them, so that a `class_weight` still fits."""
    if library is XGBOOST:
        return xgboost_labels(rows)
    labels = rows.labels if rows.labels.dtype.kind in library.label_kinds else rows.values
    return labels[:, 0] if labels.shape[1] == 1 else labels


def _takes_weights(model: Any) -> bool:
    parameters = inspect.signature(model.fit).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
