"""The fast path: XGBoost trained on the table's byte codes.

XGBoost usually begins by sketching each column's quantiles, to find where to cut it into bins.
The codes are bins already, so no trial needs that step.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._log import RunLog
from gpusel._models.column_settings import XGBOOST_SETTINGS, XGBoostColumnSettings
from gpusel._models.learner import BoosterView, Design, best_rounds, training_weights
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._plan import Layout
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# XGBoost's `max_bin`, which leaves a bin for every value of a byte.
XGBOOST_BINS = 256

# For a model that starts from an offset. This is a margin of 0 for a pair of classes, and the same
# margin for each of more classes.
NO_INTERCEPT = {"base_score": 0.5}

# Objectives that predict margins or labels, each with one that trains alike but predicts
# probabilities.
_PROBABILITY_OBJECTIVES = {"binary:logitraw": "binary:logistic", "multi:softmax": "multi:softprob"}

# Parameters that gpusel sets itself, in place of the model's values.
_OVERRIDDEN_PARAMS = (
    *XGBOOST_SETTINGS,
    "random_state",
    "seed",
    "n_jobs",
    "nthread",
    "device",
    "max_bin",
)

# The limits below trade time against time or memory, and change no result.
# All columns are padded to the same number of bins if that multiplies the total by at most this.
# Every node of a tree pays for every bin, also for an empty one.
MAX_BIN_PADDING = 1.25
# Up to this total they are padded in any case, as so few bins cost less than a new matrix of cuts.
_FEW_BINS = 1024
# Held-out rows of up to so many cells go into a plain DMatrix, which is quicker than a binned one
# but takes 8 bytes a cell.
_MAX_PLAIN_CELLS = 2**20

Collective = Callable[[Callable[[], xgboost.Booster]], xgboost.Booster]
"""Calls a function that trains, in a place where XGBoost is connected to the other shards."""


@dataclass(frozen=True)
class FittedBooster:
    """A `Fitted` model that was trained on byte codes, and predicts from them."""

    view: BoosterView
    train: Design
    importance_type: str

    @property
    def model(self) -> xgboost.Booster:
        return self.view.booster

    def own_importances(self) -> Floats:
        """Return what the estimator's `feature_importances_` would be."""
        scores = np.zeros(len(self.train.cells))
        for name, score in self.model.get_score(importance_type=self.importance_type).items():
            scores[slot_of_feature(name)] = score
        return scores / (scores.sum() or 1)

    def predict(self, matrix: Array, start: Array | None = None) -> Array:
        """Return rows x outputs predictions, with the trees added to the margins `start`."""
        predicted = self.model.inplace_predict(matrix, missing=MISSING_CODE, base_margin=start)
        return predicted.reshape(len(matrix), -1)


class BinnedLearner:
    """A `Learner` that trains on byte codes what an XGBoost estimator's own `fit` would train.

    `uniform_bins` is the number of bins of a probe that is drawn from a uniform distribution.
    """

    def __init__(
        self, model: xgboost.XGBModel, table: BinnedTable, target: Target, uniform_bins: int
    ) -> None:
        assert table.n_bins is not None
        self.model = model
        self.collective: Collective | None = None  # Set where the rows are spread over shards.

        self._backend = table.backend
        self._n_bins = table.n_bins
        self._uniform_bins = uniform_bins
        self._column_settings = XGBoostColumnSettings(model, table)

        self._target = target
        self._is_ranker = isinstance(model, xgboost.XGBRanker)
        self._labels = self._on_device(xgboost_labels(target, self._is_ranker))
        self._exposure = self._on_device(target.exposure)
        self._offset = self._on_device(target.offset)

        self._params = _native_params(model, target) | {
            "device": table.backend.name,
            "nthread": table.backend.n_threads,
            "max_bin": XGBOOST_BINS,
        }

        # The latest matrix of cuts, and what it was made from.
        self._cuts: xgboost.QuantileDMatrix | None = None
        self._cuts_key: tuple[bytes, list[str] | None] | None = None

    def fit(
        self, layout: Layout, train: Design, held_out: Design | None, seed: int, log: RunLog
    ) -> FittedBooster:
        model = self.model
        settings = self._column_settings.for_layout(layout)
        feature_types = settings.pop("feature_types")
        feature_weights = settings.pop("feature_weights")
        constraints = {name: value for name, value in settings.items() if value is not None}
        watched = held_out if model.early_stopping_rounds or model.callbacks else None

        # This stays outside the collective, whose members would merge their cuts.
        with log.stage("matrix"):
            cuts = self._cuts_for(layout.by_slot(self._n_bins, self._uniform_bins), feature_types)

        def boost() -> xgboost.Booster:
            with log.stage("matrix"):
                matrix = self._matrix(train, _binned_like(cuts), feature_types, feature_weights)
                evals = []
                if watched is not None:
                    # The two kinds make different calls to a collective, so no shard may choose.
                    is_plain = self.collective is None and watched.cells.size <= _MAX_PLAIN_CELLS
                    make_matrix = xgboost.DMatrix if is_plain else _binned_like(matrix)
                    evals = [(self._matrix(watched, make_matrix, feature_types), "validation_0")]

            # Without the context, a model's `verbosity` would stay in XGBoost's global settings.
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
        view = BoosterView(best_rounds(booster), MISSING_CODE, feature_types)
        return FittedBooster(view, train, model.importance_type or "gain")

    def _on_device(self, values: Any) -> Array | None:
        return None if values is None else self._backend.asarray(values, np.float32)

    def _matrix(
        self,
        design: Design,
        make_matrix: Callable[..., xgboost.DMatrix],
        feature_types: list[str] | None,
        feature_weights: Floats | None = None,
    ) -> xgboost.DMatrix:
        """Return a design as XGBoost takes it, with its rows' labels, weights and margins."""
        rows = design.rows
        weights = training_weights(rows, self._exposure)
        query_sizes = None
        if self._is_ranker:
            query_keywords = XGBOOST.query_keywords(rows.take(self._target.groups), rows.weights)
            query_sizes = query_keywords["group"]
            weights = query_keywords["sample_weight"]
        if weights is None and self.collective is not None:
            # Another shard may have weights, and all must take the same path through XGBoost.
            weights = self._backend.xp.ones(design.cells.shape[1], np.float32)

        margins = []
        if design.start is not None:
            margins.append(design.start)
        if self._offset is not None:
            margins.append(rows.take(self._offset))

        return make_matrix(
            design.cells.T,
            rows.take(self._labels),
            weight=weights,
            group=query_sizes,
            base_margin=sum(margins) if margins else None,
            missing=MISSING_CODE,
            feature_weights=feature_weights,
            **self._matrix_options(feature_types),
        )

    def _cuts_for(self, n_bins: Ints, feature_types: list[str] | None) -> xgboost.QuantileDMatrix:
        """Return a tiny matrix whose cuts are the codes themselves, given each slot's `n_bins`.

        XGBoost takes ready-made cuts only from such a reference matrix. Each of its columns counts
        from 0 up to the slot's highest code. A numeric column counts one further, because a spare
        bin above its codes lets "missing or not" be a split.
        """
        highest = n_bins
        if feature_types is not None:
            highest = n_bins - (np.array(feature_types) == "c")

        # Empty bins change no tree. So where a few more make all columns alike, one matrix serves
        # every order of the columns.
        max_padded_bins = max(MAX_BIN_PADDING * highest.sum(), _FEW_BINS)
        if feature_types is None and highest.max() * len(highest) <= max_padded_bins:
            highest = np.full_like(highest, highest.max())

        key = (highest.tobytes(), feature_types)
        if self._cuts is None or self._cuts_key != key:
            codes = np.minimum(np.arange(highest.max() + 1)[:, None], highest).astype(np.float32)
            options = self._matrix_options(feature_types)
            self._cuts = xgboost.QuantileDMatrix(codes, max_bin=XGBOOST_BINS, **options)
            self._cuts_key = key
        return self._cuts

    def _matrix_options(self, feature_types: list[str] | None) -> dict[str, Any]:
        """Return the options that the matrix of cuts and the matrices of data share."""
        return {
            "nthread": self._backend.n_threads,
            "feature_types": feature_types,
            "enable_categorical": feature_types is not None,
        }


def _binned_like(reference: xgboost.DMatrix) -> Callable[..., xgboost.QuantileDMatrix]:
    """Return a constructor of binned matrices that take their cuts from `reference`."""
    return partial(xgboost.QuantileDMatrix, ref=reference, max_bin=XGBOOST_BINS)


def slot_of_feature(name: str) -> int:
    """Return the position behind one of the names "f0", "f1", ... that XGBoost makes up."""
    return int(name[1:])


def xgboost_labels(target: Target, is_ranker: bool = False) -> Any:
    """Return the target in the form that XGBoost learns.

    One target column gives a vector of class numbers or quantities, and a ranker gets the observed
    relevance. Several columns give a matrix of quantities, or of indicators of their classes.
    """
    if is_ranker and target.observed is not None:
        return target.observed[:, 0]
    if target.values.shape[1] == 1:
        return target.values[:, 0]
    return target.expected.astype(np.int8) if target.classes else target.values


def _native_params(model: xgboost.XGBModel, target: Target) -> dict[str, Any]:
    """Return the parameters that the estimator's own `fit` would hand to `xgboost.train`."""
    params = {
        name: value
        for name, value in model.get_xgb_params().items()
        if value is not None and name not in _OVERRIDDEN_PARAMS
    }

    objective = params.get("objective", "reg:squarederror")
    params["objective"] = _PROBABILITY_OBJECTIVES.get(objective, objective)
    if len(target.classes) == 1:
        n_classes = len(target.classes[0])
        if n_classes > 2 or objective.startswith("multi:"):
            params |= {"objective": "multi:softprob", "num_class": n_classes}

    if target.offset is not None:
        params |= NO_INTERCEPT
    return params
