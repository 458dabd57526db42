"""Link functions: how a model's margins, the sums of its SHAP values, become predictions."""

import re
from enum import Enum
from typing import Any

from gpusel._backend.containers import array_module
from gpusel._models.libraries import best_of_search, final_step, library_of, task_of
from gpusel._models.libraries.base import params_of
from gpusel._target import RANKING
from gpusel._target.target import Target
from gpusel._types import Array

# These keep logarithms and exponentials finite, and touch only extreme predictions. Both values
# are judgements. The exponential of 50 is about 5e21, well within the range of a float32.
_MIN_PREDICTION = 1e-6
_MAX_MARGIN = 50


class Link(Enum):
    """The scale of a model's SHAP values. Each member's value describes the loss on that scale.

    The methods take and return arrays of rows x outputs, on any device.
    """

    IDENTITY = "half the squared error"
    LOGIT = "log loss of each output"
    SOFTMAX = "log loss"
    ORDER = "less the covariance with the standings, as a ranker's scores have no scale"
    LOG = "half the Poisson deviance"

    def predictions(self, margins: Array) -> Array:
        """Apply the inverse of the link, to give means, probabilities or rates."""
        if self in (Link.IDENTITY, Link.ORDER):
            return margins

        xp = array_module(margins)
        exponentials = xp.exp(xp.minimum(xp.maximum(margins, -_MAX_MARGIN), _MAX_MARGIN))
        if self is Link.SOFTMAX:
            return exponentials / exponentials.sum(axis=1, keepdims=True)
        if self is Link.LOGIT:
            return exponentials / (1 + exponentials)
        return exponentials

    def margins(self, predicted: Array) -> Array:
        """Apply the link, to give the margins that would predict these values."""
        if self in (Link.IDENTITY, Link.ORDER):
            return predicted

        xp = array_module(predicted)
        denominator = xp.maximum(1 - predicted, _MIN_PREDICTION) if self is Link.LOGIT else 1
        return xp.log(xp.maximum(predicted, _MIN_PREDICTION) / denominator)

    def curvatures(self, predicted: Array) -> Array:
        """Return the second derivative of the loss by each margin: the diagonal of its Hessian."""
        if self in (Link.IDENTITY, Link.ORDER):
            return 0 * predicted + 1  # ones, without another kernel for CuPy to compile
        if self is Link.LOG:
            return predicted
        return predicted * (1 - predicted)


def link_of(model: Any, target: Target) -> Link:
    """Return the scale on which the SHAP values of `model` lie, once it is trained on `target`."""
    model = best_of_search(model)
    last_step = final_step(model)
    if task_of(model) == RANKING:
        return Link.ORDER

    if target.classes:
        if not (library_of(model).has_margins or hasattr(last_step, "decision_function")):
            return Link.IDENTITY  # forests explain their probabilities
        is_multiclass = len(target.classes) == 1 and len(target.classes[0]) > 2
        return Link.SOFTMAX if is_multiclass else Link.LOGIT

    # A regressor names its loss in its class, as PoissonRegressor does, or in a parameter.
    params = params_of(last_step)
    losses = [params.get(name) for name in ("objective", "loss", "loss_function")]
    description = f"{type(last_step).__name__} {losses}".lower()
    return Link.LOG if re.search("poisson|gamma|tweedie", description) else Link.IDENTITY
