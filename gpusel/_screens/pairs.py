"""Tests the products of all pairs of columns against a response, by two matrix products."""

import numpy as np
from scipy import special

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._screens.histograms import TINY, Response, bin_ranks, variance_of_sum
from gpusel._types import Array, Floats, Ints

MOST_COLUMNS = 8192
_MOST_COLUMNS_WITH_CURVES = 1024
_MOST_CELLS = 2**23  # of the shapes; the work is this times their number
_BLOCK_CELLS = 2**20
_MOST_OUTPUTS = 4


def row_step(n_rows: int, n_columns: int) -> int:
    """Pairs are tested on every so many rows."""
    n_shapes = n_columns * (1 + (n_columns <= _MOST_COLUMNS_WITH_CURVES))
    return -(-n_rows * n_shapes // _MOST_CELLS)


def pair_p_values(
    codes: Array, tested: Ints, spans: Floats, response: Response, n_slots: int, backend: Backend
) -> Floats:
    """For each tested column, that of its best partner, allowing for all that it was tried with.

    `spans` rows of a tested column count as one, as they would at worst.
    """
    xp, (n_columns, n_rows) = backend.xp, codes.shape
    shapes = _shapes(codes, response, n_slots, backend)
    n_kinds, outputs = len(shapes) // n_columns, response.terms[:, :_MOST_OUTPUTS]
    squares, own = shapes * shapes, (tested + n_columns * np.arange(n_kinds)[:, None]).ravel()
    best, step = np.zeros(len(own)), max(1, _BLOCK_CELLS // min(len(shapes), 2 * n_rows))
    for first in range(0, len(own), step):
        block = backend.asarray(own[first : first + step])
        for output in range(outputs.shape[1]):
            terms = shapes[block] * outputs[:, output]
            sums = terms @ shapes.T
            found = sums * sums / variance_of_sum(n_rows, (terms * terms) @ squares.T, True)
            for kind in range(n_kinds):
                found[xp.arange(len(block)), block % n_columns + kind * n_columns] = 0
            span = slice(first, first + step)
            best[span] = np.maximum(best[span], to_host(found.max(axis=1)))
    n_tried = n_kinds**2 * (n_columns - 1) * outputs.shape[1]
    return n_tried * special.chdtrc(1, best.reshape(n_kinds, -1).max(axis=0) / spans)


def _shapes(codes: Array, response: Response, n_slots: int, backend: Backend) -> Array:
    """Each column's standardised rank and, in a table that is not too wide, a U-shape of it."""
    xp = backend.xp
    weights = backend.bin_sums(codes, response.summed, n_slots)[:, :, 1]
    shares = weights / weights.sum(axis=1, keepdims=True)

    def mean(by_bin: Array) -> Array:
        return (shares * by_bin).sum(axis=1, keepdims=True)

    def standardised(by_bin: Array) -> Array:
        return (by_bin - mean(by_bin)) / (mean((by_bin - mean(by_bin)) ** 2) + TINY) ** 0.5

    kinds = [line := standardised(bin_ranks(weights))]
    if len(codes) <= _MOST_COLUMNS_WITH_CURVES:
        kinds.append(standardised(line**2 - mean(line**3) * line))
    at = xp.arange(len(codes))[:, None], xp.minimum(codes, np.uint8(n_slots - 1))
    return xp.concatenate([by_bin.astype(np.float32)[at] for by_bin in kinds])
