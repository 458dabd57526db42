"""What dropping a column costs once the other columns make up for it, without a new fit.

A margin is a sum of parts: each column's SHAP value in the trees, and that in the linear start.
Give each part a coefficient, which is 1 in the fitted model. To second order, the loss is a
quadratic function of the coefficients. To drop a column, its two coefficients go to 0, and the
others move so that the margins change least. This is the update of Optimal Brain Surgeon pruning.
"""

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.link import Link
from gpusel._types import Array, Floats, Ints, Mask

# The constants are judgements, which `benchmarks/minimal.py` guards.

# The Hessian costs the square of the columns for each row, so more than these are not reweighed.
MAX_REWEIGHED_COLUMNS = 64

# The ridge penalty on the moves, for parts of length 1. It grows with the parts per row, as many
# parts make up for one another by chance.
_MIN_PENALTY = 1e-4
_PENALTY_PER_PART_PER_ROW = 0.25


class Reweighing:
    """The gradient and Hessian of the loss by the parts' coefficients, summed over chunks of rows.

    `block_of_column` numbers each column's block from 0. A block's columns are dropped together.
    """

    def __init__(self, link: Link, block_of_column: Ints) -> None:
        self._link = link
        self._n_rows = 0

        # This matrix of 0 and 1 adds up the columns' parts to give the blocks' parts.
        is_member = block_of_column[:, None] == np.arange(block_of_column.max() + 1)
        self._membership = np.kron(np.eye(2), is_member)

        n_parts = len(self._membership)
        self._hessian = np.zeros((n_parts, n_parts))
        self._negative_gradient = np.zeros(n_parts)

    def add(self, parts: Array, predicted: Array, truth: Array, weights: Array) -> None:
        """Add a chunk of rows to the sums.

        `parts` are rows x outputs x parts: first each column's part in the trees, and then each
        one's in the linear start. `predicted` and `truth` are rows x outputs, and `weights` has
        one value per row.
        """
        xp = array_module(parts)
        n_rows, _, n_parts = parts.shape
        parts = parts.astype(np.float64)
        self._n_rows += n_rows

        weighted_residuals = ((truth - predicted) * weights[:, None]).reshape(-1)
        self._negative_gradient += to_host(weighted_residuals @ parts.reshape(-1, n_parts))

        curvatures = self._link.curvatures(predicted)
        if self._link is Link.SOFTMAX:
            # A shift of all classes changes nothing. Once it is taken out, the Hessian by the
            # margins acts as a diagonal matrix of the probabilities.
            parts -= (parts * predicted[:, :, None]).sum(axis=1, keepdims=True)
            curvatures = predicted
        root_weights = xp.maximum(curvatures * weights[:, None], 0) ** 0.5
        parts = (parts * root_weights[:, :, None]).reshape(-1, n_parts)
        self._hessian += to_host(parts.T @ parts)

    def costs(self, stays: Mask) -> Floats:
        """Return the rise in the summed loss that each block costs, or 0 for a block that `stays`.

        The blocks are dropped one by one, the cheapest first. Each costs the rise at its turn.
        """
        n_blocks = len(stays)
        coefficients, negative_gradient, hessian = self._standardised_blocks()
        n_parts = len(coefficients)
        penalty = _MIN_PENALTY + _PENALTY_PER_PART_PER_ROW * n_parts / self._n_rows
        inverse = np.linalg.inv(hessian + penalty * np.eye(n_parts))

        costs = np.zeros(n_blocks)
        remaining = np.flatnonzero(~stays)
        while len(remaining):
            # For each remaining block: its two parts, and the move that takes them both to 0.
            pairs = np.column_stack([remaining, remaining + n_blocks])
            schur_complements = np.linalg.inv(inverse[pairs[:, :, None], pairs[:, None]])
            moves = -(coefficients[pairs][:, None] @ schur_complements @ inverse[pairs])[:, 0]
            gradient_changes = moves @ hessian
            rises = (moves * (gradient_changes / 2 - negative_gradient)).sum(axis=1)

            # Make the cheapest move, and take its parts out of the inverse, so they stay at 0.
            cheapest = rises.argmin()
            pair = pairs[cheapest]
            costs[remaining[cheapest]] = rises[cheapest]
            coefficients = coefficients + moves[cheapest]
            negative_gradient = negative_gradient - gradient_changes[cheapest]
            inverse = inverse - inverse[pair].T @ schur_complements[cheapest] @ inverse[pair]
            remaining = np.delete(remaining, cheapest)
        return costs

    def _standardised_blocks(self) -> tuple[Floats, Floats, Floats]:
        """Return the coefficients, negative gradient and Hessian of the blocks' parts.

        Each part is scaled to a length of 1, so that one penalty suits all. Its coefficient in the
        fitted model is then its former length.
        """
        hessian = self._membership.T @ self._hessian @ self._membership
        lengths = np.diag(hessian) ** 0.5
        scales = np.where(lengths > 0, lengths, 1)
        negative_gradient = self._negative_gradient @ self._membership / scales
        return lengths, negative_gradient, hessian / scales / scales[:, None]
