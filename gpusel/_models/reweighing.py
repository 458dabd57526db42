"""What dropping a column costs once the other columns make up for it, without a new fit.

A margin is a sum of parts: each column's SHAP value in the trees, and that in the linear start.
Give each part a coefficient, which is 1 in the fitted model. To second order, the loss is a
quadratic function of the coefficients. To drop a column, its two coefficients go to 0, and the
others move so that the margins change least. This is the update of Optimal Brain Surgeon pruning.
"""

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._backend.host import compiled, inner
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
        coefficients, negative_gradient, hessian = self._standardised_blocks()
        n_parts = len(coefficients)
        penalty = _MIN_PENALTY + _PENALTY_PER_PART_PER_ROW * n_parts / self._n_rows
        inverse = np.linalg.inv(hessian + penalty * np.eye(n_parts))

        costs = np.zeros(len(stays))
        _drop_in_turn(inverse, inverse @ hessian, coefficients, negative_gradient, ~stays, costs)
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


@compiled()
def _drop_in_turn(
    moves: Floats,
    gradient_changes: Floats,
    coefficients: Floats,
    negative_gradient: Floats,
    remains: Mask,
    costs: Floats,
) -> None:
    """Drop the cheapest block until none `remains`, and write each one's rise in loss to `costs`.

    Row i of `moves`, which starts as the inverse Hessian, is the direction in which all
    coefficients move when that of part i is forced to. Row i of `gradient_changes` is what that
    move does to the gradient. All arguments are changed.
    """
    n_blocks = len(remains)
    while True:
        cheapest = -1
        for block in range(n_blocks):
            if remains[block]:
                costs[block] = _rise(
                    moves, gradient_changes, coefficients, negative_gradient, block
                )
                if cheapest < 0 or costs[block] < costs[cheapest]:
                    cheapest = block
        if cheapest < 0:
            return
        remains[cheapest] = False
        for part in (cheapest, cheapest + n_blocks):
            _drop_part(moves, gradient_changes, coefficients, negative_gradient, part)


@inner
def _rise(
    moves: Floats,
    gradient_changes: Floats,
    coefficients: Floats,
    negative_gradient: Floats,
    block: int,
) -> float:
    """Return the rise in loss from the move that takes both parts of a block to 0."""
    tree = block
    line = block + len(moves) // 2

    # Cramer's rule gives the step along each of the two parts' moves.
    shared = moves[tree, line]
    determinant = moves[tree, tree] * moves[line, line] - shared * shared
    tree_step = (shared * coefficients[line] - moves[line, line] * coefficients[tree]) / determinant
    line_step = (shared * coefficients[tree] - moves[tree, tree] * coefficients[line]) / determinant

    rise = 0.0
    for part in range(len(moves)):
        move = tree_step * moves[tree, part] + line_step * moves[line, part]
        change = tree_step * gradient_changes[tree, part] + line_step * gradient_changes[line, part]
        rise += move * (change / 2 - negative_gradient[part])
    return rise


@inner
def _drop_part(
    moves: Floats,
    gradient_changes: Floats,
    coefficients: Floats,
    negative_gradient: Floats,
    dropped: int,
) -> None:
    """Take one part's coefficient to 0, and change the other parts' moves so that it stays so."""
    n_parts = len(moves)
    step = -coefficients[dropped] / moves[dropped, dropped]
    for part in range(n_parts):
        coefficients[part] += step * moves[dropped, part]
        negative_gradient[part] -= step * gradient_changes[dropped, part]

    for other in range(n_parts):
        if other != dropped:
            factor = moves[other, dropped] / moves[dropped, dropped]
            for part in range(n_parts):
                moves[other, part] -= factor * moves[dropped, part]
                gradient_changes[other, part] -= factor * gradient_changes[dropped, part]
