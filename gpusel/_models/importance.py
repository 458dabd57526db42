"""The measures that `importance=` names. Each gives a score to every slot of a design matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gpusel._backend.base import Backend, draw_keys
from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._models.binned import slot_of_feature
from gpusel._models.estimator import FittedEstimator
from gpusel._models.explainers import shap_sums
from gpusel._models.learner import Design, Fitted, training_weights, with_offset
from gpusel._models.libraries import has_tree_parser
from gpusel._target.target import Target
from gpusel._types import Floats

MEASURES = ("shap", "model", "permutation")

# The most rows that a trial explains under explain_rows="auto". An importance is a mean over rows,
# so more rows make it less noisy, and take longer. The values are judgements, and are lower where
# a row costs more.
_AUTO_EXPLAIN_ROWS = 50_000
_AUTO_EXPLAIN_ROWS_OF_DEEP_TREES = 8_000  # Libraries other than XGBoost may not limit the depth.
_AUTO_EXPLAIN_ROWS_BY_SHAP_LIBRARY = 2_000


def auto_explain_rows(measure: Any, explainer: str, model: Any) -> int:
    """Return the number of rows that explain_rows="auto" stands for."""
    if measure == "shap" and explainer == "fused" and has_tree_parser(model):
        return _AUTO_EXPLAIN_ROWS_OF_DEEP_TREES
    if measure == "shap" and explainer == "shap":
        return _AUTO_EXPLAIN_ROWS_BY_SHAP_LIBRARY
    return _AUTO_EXPLAIN_ROWS


@dataclass(frozen=True)
class Importance:
    """How a fitted model is turned into a score for each slot."""

    measure: str | Callable[..., Any]  # One of `MEASURES`, or the user's function.
    explainer: str  # What computes SHAP values.
    row_max: bool  # With several outputs, take each row's largest SHAP value and not their sum.

    @property
    def needs_rows(self) -> bool:
        """Whether the measure looks at some rows, and not at the model alone."""
        return self.measure != "model"

    def score(
        self,
        fitted: Fitted,
        design: Design,
        target: Target,
        backend: Backend,
        rng: np.random.Generator,
        log: RunLog,
    ) -> Floats:
        """Return the importance of each slot on the rows of `design`, as an array on the host."""
        if self.measure == "shap":
            sums, explainer = shap_sums(self.explainer, fitted, design, self.row_max, backend)
            scores = sums.mean
            log.explainers.add(explainer)
        elif self.measure == "model":
            scores = fitted.own_importances()
        elif self.measure == "permutation":
            scores = permutation_importances(fitted, design, target, backend, rng)
        else:
            assert callable(self.measure)
            scores = _call_users_function(self.measure, fitted, design)
        return _checked_scores(scores, n_slots=len(design.cells))


def _call_users_function(function: Callable[..., Any], fitted: Fitted, design: Design) -> Any:
    """Call it on copies, since it may keep or change arrays that later trials reuse."""
    assert isinstance(fitted, FittedEstimator)
    if fitted.preprocessor:
        raise ValueError("A function as importance cannot follow a ColumnTransformer.")
    X = fitted.placed(design.cells.T).copy()
    y = design.rows.take(fitted.labels).copy()
    weights = None if design.rows.weights is None else to_host(design.rows.weights).copy()
    return function(fitted.model, X, y, sample_weight=weights)


def _checked_scores(scores: Any, n_slots: int) -> Floats:
    """Return the scores on the host, unless they are not one finite number for each slot."""
    scores = np.asarray(to_host(scores), np.float64)
    if scores.shape != (n_slots,):
        raise ValueError(
            f"importance must give one score for each of the {n_slots} columns, "
            f"probes included, but gave shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise ValueError("importance gave a score that is NaN or infinite.")
    return scores


def permutation_importances(
    fitted: Fitted, design: Design, target: Target, backend: Backend, rng: np.random.Generator
) -> Floats:
    """Return for each slot how much the weighted mean squared error rises when it is shuffled.

    For classes, that error is the Brier score. Each slot is shuffled in place and then put back.
    """
    cells = design.cells
    n_slots, n_rows = cells.shape
    truth = backend.asarray(design.rows.take(target.expected), np.float64)
    is_binary = target.expected.dtype == bool and truth.shape[1] == 1
    row_weights = training_weights(
        design.rows, None if target.exposure is None else backend.asarray(target.exposure)
    )
    weights = 1.0 if row_weights is None else row_weights / row_weights.mean()

    def loss() -> float:
        predicted = with_offset(fitted.predict(cells.T), target, design.rows, backend)
        # A model may give the probabilities of both classes, of which the second counts. It may
        # also give several quantiles of one target, which are all compared with it.
        errors = (predicted[:, -1:] if is_binary else predicted) - truth
        return float(((errors * errors).sum(axis=1) * weights).mean())

    unshuffled_loss = loss()
    scores = np.zeros(n_slots)
    keys = draw_keys(rng, n_slots)  # Each one fixes a permutation.
    saved = backend.xp.empty((1, n_rows), cells.dtype)
    saved_slot = np.zeros(1, np.intp)
    for slot in _slots_that_may_matter(fitted, n_slots):
        saved[0] = cells[slot]
        shuffled_slot = np.array([slot], np.intp)
        backend.gather_columns(cells, shuffled_slot, saved, saved_slot, None, keys[slot : slot + 1])
        scores[slot] = loss() - unshuffled_loss
        cells[slot] = saved[0]
    return scores


def _slots_that_may_matter(fitted: Fitted, n_slots: int) -> list[int]:
    """Return the slots that an XGBoost model's trees use, or all slots for any other model."""
    # Behind a pipeline's earlier steps, the trees' columns need not be the slots.
    if fitted.view is None or isinstance(fitted.model, Pipeline):
        return list(range(n_slots))
    return [slot_of_feature(name) for name in fitted.view.booster.get_score()]
