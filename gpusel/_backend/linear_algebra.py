"""Linear algebra that the screens and the models share.

A set of vectors is a matrix with one vector to a row, such as terms x rows of the table. Only its
Gram matrix, which holds the inner products, is decomposed. That is small, so it is done on the
host in float64.
"""

import numpy as np

from gpusel._types import Floats, Ints


def gram_schmidt(
    gram: Floats, *, min_share: float, min_square: float = 0.0, last_first: bool = False
) -> tuple[Floats, Ints]:
    """Return the combinations of some vectors that are orthonormal, by Gram-Schmidt.

    `gram` holds the vectors' inner products, as vectors x vectors. Each vector in turn has those
    before it regressed out, starting from the first, or from the last if `last_first`. A vector
    is dropped unless its residual's squared length is above `min_share` of its own, plus
    `min_square`.

    The result is the coefficients, as kept vectors x vectors, and the indices of the kept vectors,
    both in the order of their turns. The rows of ``coefficients @ vectors`` are orthonormal.
    """
    identity = np.eye(len(gram))
    coefficients = np.empty((0, len(gram)))
    kept = []

    turns = range(len(gram))
    for index in reversed(turns) if last_first else turns:
        residual = identity[index] - coefficients.T @ coefficients @ gram[index]
        squared_length = residual @ gram @ residual
        if squared_length > min_share * gram[index, index] + min_square:
            coefficients = np.vstack([coefficients, residual / squared_length**0.5])
            kept.append(index)
    return coefficients, np.array(kept, int)
