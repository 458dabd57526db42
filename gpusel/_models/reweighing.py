"""What dropping a column costs once the others make up for it, with no new fit.

A margin is a sum of parts: each column's SHAP value in the trees, and in the linear start. To
second order, the loss is a quadratic of the parts' weights. A column's weights go to 0, and the
others move so that the margins change least.
"""

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.link import Link
from gpusel._types import Array, Floats, Ints, Mask

MAX_COLUMNS = 64
_MIN_PENALTY, _PENALTY = 1e-4, 0.25  # the second times the parts per row, which fit by chance


class Reweighing:
    """Each column is in one of the `blocks`, and has two parts."""

    def __init__(self, link: Link, blocks: Ints) -> None:
        self._link, self._n_rows = link, 0
        members = blocks[:, None] == np.arange(blocks.max() + 1)
        self._members = np.kron(np.eye(2), members)
        size = len(self._members)
        self._products, self._descent = np.zeros((size, size)), np.zeros(size)

    def add(self, parts: Array, predicted: Array, truth: Array, weights: Array) -> None:
        """Of rows x outputs x parts: first the trees' for each column, and then the linear ones."""
        parts, flat = parts.astype(np.float64), (-1, parts.shape[2])
        self._n_rows += len(parts)
        self._descent += to_host(
            ((truth - predicted) * weights[:, None]).reshape(-1) @ parts.reshape(flat)
        )
        curvatures = self._link.curvatures(predicted)
        if self._link is Link.SOFTMAX:  # a shift of all classes changes nothing
            parts -= (parts * predicted[:, :, None]).sum(axis=1, keepdims=True)
            curvatures = predicted
        roots = array_module(parts).maximum(curvatures * weights[:, None], 0) ** 0.5
        parts = (parts * roots[:, :, None]).reshape(flat)
        self._products += to_host(parts.T @ parts)

    def costs(self, stays: Mask) -> Floats:
        """The blocks go one by one, the cheapest first, and each costs the rise at its turn."""
        products = self._members.T @ self._products @ self._members
        weights = np.diag(products) ** 0.5  # of the parts, scaled to a length of 1
        lengths = np.where(weights > 0, weights, 1)
        products = products / lengths / lengths[:, None]
        descent = self._descent @ self._members / lengths
        penalty = _MIN_PENALTY + _PENALTY * len(weights) / self._n_rows
        inverse = np.linalg.inv(products + penalty * np.eye(len(weights)))
        costs, left = np.zeros(len(stays)), np.flatnonzero(~stays)
        while len(left):
            pairs = np.column_stack([left, left + len(stays)])
            own = np.linalg.inv(inverse[pairs[:, :, None], pairs[:, None]])
            moves = -(weights[pairs][:, None] @ own @ inverse[pairs])[:, 0]
            slopes = moves @ products
            rises = (moves * (slopes / 2 - descent)).sum(axis=1)
            at = rises.argmin()
            costs[left[at]] = rises[at]
            weights, descent = weights + moves[at], descent - slopes[at]
            inverse = inverse - inverse[pairs[at]].T @ own[at] @ inverse[pairs[at]]
            left = np.delete(left, at)
        return costs
