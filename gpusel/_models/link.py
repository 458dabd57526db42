"""How a model's margins become predictions."""

import re
from enum import Enum
from typing import Any

from gpusel._backend.containers import array_module
from gpusel._models.libraries import final_step, library_of, searched, task_of
from gpusel._target import RANKING
from gpusel._target.target import Target
from gpusel._types import Array

_SURE, _LARGEST_MARGIN = 1e-6, 50


class Link(Enum):
    """The scale of a model's SHAP values, which decides the loss."""

    IDENTITY = "half the squared error"
    LOGIT = "log loss of each output"
    SOFTMAX = "log loss"
    ORDER = "less the covariance with the standings, as a ranker's scores have no scale"
    LOG = "half the Poisson deviance"

    def predictions(self, margins: Array) -> Array:
        """Of rows x outputs."""
        if self in (Link.IDENTITY, Link.ORDER):
            return margins
        xp = array_module(margins)
        odds = xp.exp(xp.minimum(xp.maximum(margins, -_LARGEST_MARGIN), _LARGEST_MARGIN))
        if self is Link.SOFTMAX:
            return odds / odds.sum(axis=1, keepdims=True)
        return odds / (1 + odds) if self is Link.LOGIT else odds

    def margins(self, predicted: Array) -> Array:
        if self in (Link.IDENTITY, Link.ORDER):
            return predicted
        xp = array_module(predicted)
        rest = xp.maximum(1 - predicted, _SURE) if self is Link.LOGIT else 1
        return xp.log(xp.maximum(predicted, _SURE) / rest)

    def curvatures(self, predicted: Array) -> Array:
        if self in (Link.IDENTITY, Link.ORDER):
            return 0 * predicted + 1
        return predicted if self is Link.LOG else predicted * (1 - predicted)


def link_of(model: Any, rows: Target) -> Link:
    last = final_step(model := searched(model))
    if task_of(model) == RANKING:
        return Link.ORDER
    if rows.classes:
        if not (library_of(model).has_margins or hasattr(last, "decision_function")):
            return Link.IDENTITY  # forests explain their probabilities
        return Link.SOFTMAX if [len(known) > 2 for known in rows.classes] == [True] else Link.LOGIT
    given = last.get_params() if hasattr(last, "get_params") else {}
    words = [
        type(last).__name__,
        *(given.get(name) for name in ("objective", "loss", "loss_function")),
    ]
    return Link.LOG if re.search("poisson|gamma|tweedie", str(words).lower()) else Link.IDENTITY
