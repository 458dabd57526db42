"""The fast path: XGBoost trained on byte codes, with no sketch in any trial."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._log import RunLog
from gpusel._models.column_settings import XGBOOST_SETTINGS, ColumnSettings
from gpusel._models.learner import BoosterView, Design, best_rounds, training_weights
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._plan import Layout
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# The same training, with probabilities as predictions.
_WITH_PROBABILITIES = {"binary:logitraw": "binary:logistic", "multi:softmax": "multi:softprob"}
_SET_PER_TRIAL = (
    *XGBOOST_SETTINGS,
    "random_state",
    "seed",
    "n_jobs",
    "nthread",
    "device",
    "max_bin",
)
_XGBOOST_BINS = 256
NO_INTERCEPT = {"base_score": 0.5}  # a margin of 0 for a pair of classes, and alike for more
MAX_PADDING = 1.25  # every node pays for every bin, also an empty one
_FEW_BINS = 1024  # in all: they cost less than another matrix
_MAX_PLAIN_CELLS = 2**20  # of watched rows: a plain matrix is quicker, but takes 8 bytes a cell

Collective = Callable[[Callable[[], xgboost.Booster]], xgboost.Booster]
"""Runs a training where XGBoost is connected to the other shards."""


@dataclass(frozen=True)
class FittedBooster:
    view: BoosterView
    train: Design
    importance_type: str

    @property
    def model(self) -> xgboost.Booster:
        return self.view.booster

    def own_importances(self) -> Floats:
        """What the estimator's `feature_importances_` would be."""
        scores = np.zeros(len(self.train.cells))
        for name, score in self.model.get_score(importance_type=self.importance_type).items():
            scores[int(name[1:])] = score
        return scores / (scores.sum() or 1)

    def predict(self, matrix: Array, start: Array | None = None) -> Array:
        found = self.model.inplace_predict(matrix, missing=MISSING_CODE, base_margin=start)
        return found.reshape(len(matrix), -1)


class BinnedLearner:
    def __init__(
        self, model: xgboost.XGBModel, table: BinnedTable, target: Target, uniform_bins: int
    ) -> None:
        assert table.n_bins is not None
        self.model, self._backend = model, table.backend
        self._n_bins, self._uniform_bins = table.n_bins, uniform_bins
        self._columns = ColumnSettings(model, table)
        self._target = target
        self._ranks = isinstance(model, xgboost.XGBRanker)
        self._labels, self._exposure, self._offset = (
            None if each is None else table.backend.asarray(each, np.float32)
            for each in (xgboost_labels(target, self._ranks), target.exposure, target.offset)
        )
        self._params = _native_params(model, target) | {
            "device": table.backend.name,
            "nthread": table.backend.n_threads,
            "max_bin": _XGBOOST_BINS,
        }
        self._reference: tuple[Any, xgboost.QuantileDMatrix] | None = None
        self.collective: Collective | None = None

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> FittedBooster:
        model, settings = self.model, self._columns.for_layout(layout)
        types, weights = settings.pop("feature_types"), settings.pop("feature_weights")
        watched = held_out if model.early_stopping_rounds or model.callbacks else None
        constraints = {name: value for name, value in settings.items() if value is not None}
        with log.stage("matrix"):  # outside the collective, whose members would merge their cuts
            cuts = self._cuts_for(layout.by_slot(self._n_bins, self._uniform_bins), types)

        def boost() -> xgboost.Booster:
            with log.stage("matrix"):
                matrix, evals = self._matrix(train, _binned_like(cuts), types, weights), []
                if watched:
                    is_small = watched.cells.size <= _MAX_PLAIN_CELLS
                    make = xgboost.DMatrix if is_small else _binned_like(matrix)
                    evals = [(self._matrix(watched, make, types), "validation_0")]
            with log.stage("train"), xgboost.config_context():
                return xgboost.train(
                    self._params | constraints | {"seed": seed},
                    matrix,
                    model.get_num_boosting_rounds(),
                    evals=evals,
                    early_stopping_rounds=model.early_stopping_rounds,
                    callbacks=copy.deepcopy(model.callbacks),
                    verbose_eval=False,
                )

        booster = self.collective(boost) if self.collective else boost()
        self._backend.check_ran_here(booster)
        view = BoosterView(best_rounds(booster), MISSING_CODE, types)
        return FittedBooster(view, train, model.importance_type or "gain")

    def _matrix(
        self,
        design: Design,
        make: Callable[..., xgboost.DMatrix],
        types: list[str] | None,
        feature_weights: Floats | None = None,
    ) -> xgboost.DMatrix:
        rows, sizes = design.rows, None
        weights = training_weights(rows, self._exposure)
        if self._ranks:
            queries = rows.take(self._target.groups)
            sizes, weights = XGBOOST.query_keywords(queries, rows.weights).values()
        if weights is None and self.collective is not None:
            # All shards must take one path in XGBoost.
            weights = self._backend.xp.ones(design.cells.shape[1], np.float32)
        starts = [design.start, None if self._offset is None else rows.take(self._offset)]
        starts = [each for each in starts if each is not None]
        return make(
            design.cells.T,
            design.rows.take(self._labels),
            weight=weights,
            group=sizes,
            base_margin=sum(starts) if starts else None,
            missing=MISSING_CODE,
            feature_weights=feature_weights,
            **self._shared_options(types),
        )

    def _cuts_for(self, bins: Ints, types: list[str] | None) -> xgboost.QuantileDMatrix:
        """A tiny matrix whose cuts are the codes themselves: XGBoost takes cuts no other way.

        A numeric column gets a spare bin above its codes, which lets "missing or not" be a split.
        Empty bins change no tree, so where a few more make all columns alike, one matrix serves
        every order of them.
        """
        largest = bins if types is None else bins - (np.array(types) == "c")
        most = max(MAX_PADDING * largest.sum(), _FEW_BINS)
        if types is None and largest.max() * len(largest) <= most:
            largest = np.full_like(largest, largest.max())
        key = largest.tobytes(), types
        if self._reference is None or self._reference[0] != key:
            counts = np.minimum(np.arange(largest.max() + 1)[:, None], largest).astype(np.float32)
            self._reference = key, _binned_like(None)(counts, **self._shared_options(types))
        return self._reference[1]

    def _shared_options(self, types: list[str] | None) -> dict[str, Any]:
        return {
            "nthread": self._backend.n_threads,
            "feature_types": types,
            "enable_categorical": types is not None,
        }


def _binned_like(reference: xgboost.DMatrix | None) -> Callable[..., xgboost.QuantileDMatrix]:
    return partial(xgboost.QuantileDMatrix, ref=reference, max_bin=_XGBOOST_BINS)


def xgboost_labels(rows: Target, ranks: bool = False) -> Any:
    """One column of class numbers or quantities; indicators for several columns of classes."""
    if ranks and rows.observed is not None:
        return rows.observed[:, 0]
    if rows.values.shape[1] == 1:
        return rows.values[:, 0]
    return rows.expected.astype(np.int8) if rows.classes else rows.values


def _native_params(model: xgboost.XGBModel, rows: Target) -> dict[str, Any]:
    """What the estimator's own `fit` would hand to `xgboost.train`."""
    params = {
        name: value
        for name, value in model.get_xgb_params().items()
        if value is not None and name not in _SET_PER_TRIAL
    }
    objective = params.get("objective", "reg:squarederror")
    params["objective"] = _WITH_PROBABILITIES.get(objective, objective)
    if len(rows.classes) == 1 and (len(rows.classes[0]) > 2 or objective.startswith("multi:")):
        params |= {"objective": "multi:softprob", "num_class": len(rows.classes[0])}
    return params | ({} if rows.offset is None else NO_INTERCEPT)
