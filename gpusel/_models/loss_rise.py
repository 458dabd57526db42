"""The rise in loss when a column's SHAP value is taken out of each row's prediction."""

import re
from enum import Enum
from typing import Any

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.libraries import final_step, library_of, task_of
from gpusel._models.shap_sums import Explain, in_chunks
from gpusel._table.row_data import RowData
from gpusel._table.targets import RANKING
from gpusel._types import Array, Floats, Ints

_LARGEST_SHIFT = 30  # of a logarithm, within float32


class Link(Enum):
    """The scale of a model's SHAP values, which decides the loss."""

    IDENTITY = "half the squared error"
    LOGIT = "log loss of each output"
    SOFTMAX = "log loss"
    ORDER = "less the covariance with the standings, as a ranker's scores have no scale"
    LOG = "half the Poisson deviance"


def link_of(model: Any, rows: RowData) -> Link:
    last = final_step(model)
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


def loss_rises(
    explain: Explain,
    matrix: Array,
    predicted: Array,
    truth: Array,
    weights: Array,
    link: Link,
    leaders: Ints,
) -> Floats:
    """The columns with one leader are taken out together, and share their rise equally."""
    _, block_of, widths = np.unique(leaders, return_inverse=True, return_counts=True)
    sums = np.zeros(len(leaders))
    for chunk, values in in_chunks(explain, matrix):
        xp = array_module(values)
        p, y, w = (
            xp.asarray(to_host(each[chunk]) if xp is np else each[chunk], np.float32)
            for each in (predicted, truth, weights)
        )
        phi = values[:, -p.shape[1] :].astype(np.float32)  # of a pair of classes, the second
        for block in np.flatnonzero(widths > 1):
            members = xp.asarray(np.flatnonzero(block_of == block))
            phi[:, :, members] = phi[:, :, members].sum(axis=2, keepdims=True)
        rises = _rises(phi, p[:, :, None], y[:, :, None], link)
        sums += to_host((rises * w[:, None]).sum(axis=0, dtype=np.float64))
    return sums / widths[block_of] / float(weights.sum())


def _rises(phi: Array, predicted: Array, truth: Array, link: Link) -> Array:
    xp = array_module(phi)
    if link is Link.ORDER:
        return (phi * truth).sum(axis=1)
    if link is Link.IDENTITY:
        return (phi * (truth - predicted + phi / 2)).sum(axis=1)
    phi = xp.minimum(xp.maximum(phi, -_LARGEST_SHIFT), _LARGEST_SHIFT)
    growth = predicted * xp.expm1(0 - phi)
    if link is Link.SOFTMAX:
        growth = growth.sum(axis=1, keepdims=True)
    if link is not Link.LOG:
        growth = xp.log1p(xp.maximum(growth, 1e-7 - 1))
    return growth.sum(axis=1) + (truth * phi).sum(axis=1)
