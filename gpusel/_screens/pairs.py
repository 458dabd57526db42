"""Tests the products of all pairs of columns against a response.

Two matrix products find each column's best partner. Where that looks telling, the pair's sum is
judged anew, both with the response shuffled and with the column shuffled, and must stand out twice.
"""

import numpy as np
from scipy import special

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._screens.histograms import ColumnTests, Response, bin_ranks, histograms_of
from gpusel._screens.tails import TINY, Distribution
from gpusel._types import Array, Floats, Ints

MOST_COLUMNS = 8192
_MOST_COLUMNS_WITH_CURVES = 1024
_MOST_CELLS = 2**23  # of the shapes; the work is this times their number
_BLOCK_CELLS = 2**20
_MOST_OUTPUTS = 4


def pair_p_values(
    tests: ColumnTests, tested: Ints, spans: Floats, response: Response, below: Floats
) -> Floats:
    """Of the `tested` usable columns, allowing for all partners; 1 unless it is `below` that.

    `spans` rows of a tested column count as one, as they would at worst.
    """
    backend, usable, rows = tests.backend, tests.table.usable, tests.rows.indices
    xp, by_bin = backend.xp, _shapes_by_bin(tests.sizes(usable)[0][0])
    rows = xp.arange(len(tests.table.rows), dtype=np.int32) if rows is None else rows
    step = -(-len(rows) * len(by_bin) * len(usable) // _MOST_CELLS)
    at = xp.arange(len(usable))[:, None], tests.codes(usable, xp.ascontiguousarray(rows[::step]))
    shapes = xp.concatenate([backend.asarray(each, np.float32)[at] for each in by_bin])
    terms = xp.ascontiguousarray(response.terms[:_MOST_OUTPUTS, ::step])

    found, *best = _best_partners(shapes, terms, tested, len(usable), backend)
    n_tried = len(by_bin) ** 2 * (len(usable) - 1) * len(terms)
    telling = np.flatnonzero(n_tried * special.chdtrc(1, found / spans) < below)
    p_values, step = np.ones(len(tested)), max(1, _BLOCK_CELLS // shapes.shape[1])
    for first in range(0, len(telling), step):
        block = telling[first : first + step]
        own, partners, outputs = (each[block] for each in best)
        parts = (shapes[backend.asarray(own)], shapes[backend.asarray(partners)])
        distributions = [response.distributions[output] for output in outputs]
        exact = _shuffled_both_ways(*parts, terms[backend.asarray(outputs)], distributions, backend)
        least = np.minimum(found[block], exact)
        p_values[block] = n_tried * special.chdtrc(1, least / spans[block])
    return p_values


def _best_partners(
    shapes: Array, terms: Array, tested: Ints, n_columns: int, backend: Backend
) -> tuple[Floats, Ints, Ints, Ints]:
    """Each tested column's largest statistic, with its own shape, its partner's and the output."""
    xp, (n_shapes, n_rows) = backend.xp, shapes.shape
    kinds = n_columns * np.arange(n_shapes // n_columns)
    squares, own = shapes * shapes, (tested + kinds[:, None]).ravel()
    largest, partners = np.zeros((len(terms), len(own))), np.zeros((len(terms), len(own)), int)
    step = max(1, _BLOCK_CELLS // min(n_shapes, 2 * n_rows))
    for first in range(0, len(own), step):
        span = slice(first, first + step)
        block = backend.asarray(own[span])
        itself = xp.arange(len(block))[:, None], (block % n_columns)[:, None] + xp.asarray(kinds)
        for output in range(len(terms)):
            products = shapes[block] * terms[output]
            sums, spread = products @ shapes.T, (products * products) @ squares.T
            # The terms' own squares also hold where their spread follows a column.
            found = sums * sums / xp.maximum((2 * n_rows + spread) / 3, spread)
            found[itself] = 0
            largest[output, span] = to_host(found.max(axis=1))
            partners[output, span] = to_host(found.argmax(axis=1))
    largest, partners = (each.reshape(-1, len(tested)) for each in (largest, partners))
    best = largest.argmax(axis=0), np.arange(len(tested))
    outputs, own_kinds = np.divmod(best[0], len(kinds))
    return largest[best], tested + kinds[own_kinds], partners[best], outputs


def _shuffled_both_ways(
    own: Array, partners: Array, terms: Array, distributions: list[Distribution], backend: Backend
) -> Floats:
    """The first holds if both columns are noise, and the second if the partner is none."""
    sums = to_host((own * partners * terms).sum(axis=1, dtype=np.float64))[:, None]
    of_pair, of_rest, of_own = (
        np.stack(histograms_of(each, backend), axis=1)
        for each in (own * partners, partners * terms, own)
    )
    found = [
        min(
            distribution.statistics(sums[at], *of_pair[at, :, None])[0],
            Distribution(*of_own[at]).statistics(sums[at], *of_rest[at, :, None])[0],
        )
        for at, distribution in enumerate(distributions)
    ]
    return np.array(found)


def _shapes_by_bin(weights: Floats) -> list[Floats]:
    """Each column's standardised rank and, in a table that is not too wide, a U-shape of it."""
    shares = weights / weights.sum(axis=1, keepdims=True)

    def mean(by_bin: Floats) -> Floats:
        return (shares * by_bin).sum(axis=1, keepdims=True)

    def standardised(by_bin: Floats) -> Floats:
        return (by_bin - mean(by_bin)) / (mean((by_bin - mean(by_bin)) ** 2) + TINY) ** 0.5

    line = standardised(bin_ranks(weights))
    if len(weights) > _MOST_COLUMNS_WITH_CURVES:
        return [line]
    return [line, standardised(line**2 - mean(line**3) * line)]
