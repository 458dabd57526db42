"""Each value of `importance=`, as one score per column of a design matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gpusel._backend.base import Backend, draw_keys
from gpusel._backend.containers import to_host
from gpusel._log import RunLog
from gpusel._models.estimator import FittedEstimator
from gpusel._models.explainers import shap_sums
from gpusel._models.learner import Design, Fitted, training_weights, with_offset
from gpusel._models.libraries import has_tree_parser
from gpusel._target.target import Target
from gpusel._types import Floats

MEASURES = ("shap", "model", "permutation")
_AUTO_ROWS = 50_000
_AUTO_ROWS_OF_DEEP_TREES = 8_000  # the other libraries set no limit to depth by default
_AUTO_ROWS_WHERE_SLOW = 2_000


def auto_explain_rows(measure: Any, explainer: str, model: Any) -> int:
    if (measure, explainer) == ("shap", "fused") and has_tree_parser(model):
        return _AUTO_ROWS_OF_DEEP_TREES
    return _AUTO_ROWS_WHERE_SLOW if (measure, explainer) == ("shap", "shap") else _AUTO_ROWS


@dataclass(frozen=True)
class Importance:
    measure: str | Callable[..., Any]
    explainer: str
    row_max: bool  # of several outputs, take each row's largest and not their sum

    @property
    def needs_rows(self) -> bool:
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
            assert isinstance(fitted, FittedEstimator)
            if fitted.preprocessor:
                raise ValueError("A function as importance cannot follow a ColumnTransformer.")
            y, weights = design.rows.take(fitted.labels), to_host(design.rows.weights)
            # Copies, since the function may keep or change what later trials reuse.
            weights = None if weights is None else weights.copy()
            scores = self.measure(
                fitted.model, design.cells.T.copy(), y.copy(), sample_weight=weights
            )
        scores = np.asarray(to_host(scores), np.float64)
        if scores.shape != (len(design.cells),):
            raise ValueError(
                f"importance must give one score for each of the {len(design.cells)} columns, "
                f"probes included, but gave shape {scores.shape}."
            )
        if not np.isfinite(scores).all():
            raise ValueError("importance gave a score that is NaN or infinite.")
        return scores


def permutation_importances(
    fitted: Fitted, design: Design, target: Target, backend: Backend, rng: np.random.Generator
) -> Floats:
    """Shuffle each column in place in turn, and put it back."""
    expected = target.expected
    exposure = target.exposure
    cells, xp = design.cells, backend.xp
    truth = backend.asarray(design.rows.take(expected), np.float64)
    given = training_weights(design.rows, None if exposure is None else backend.asarray(exposure))
    weights = 1.0 if given is None else given / given.mean()

    def loss() -> float:
        # A model may give both chances of a pair of classes, or several quantiles of one target.
        predicted = with_offset(fitted.predict(cells.T), target, design.rows, backend)
        paired = expected.dtype == bool and truth.shape[1] == 1
        errors = (predicted[:, -1:] if paired else predicted) - truth
        return float(((errors * errors).sum(axis=1) * weights).mean())

    slots = list(range(len(cells)))
    if fitted.view is not None and not isinstance(fitted.model, Pipeline):
        # A column that no tree uses cannot matter. Behind a pipeline, trees number other columns.
        slots = [int(name[1:]) for name in fitted.view.booster.get_score()]
    base, scores = loss(), np.zeros(len(cells))
    keys, first = draw_keys(rng, len(cells)), np.zeros(1, np.intp)
    saved = xp.empty((1, cells.shape[1]), cells.dtype)
    for slot in slots:
        saved[0] = cells[slot]
        backend.gather_columns(cells, first + slot, saved, first, None, keys[slot : slot + 1])
        scores[slot] = loss() - base
        cells[slot] = saved[0]
    return scores
