"""What columns are tested against: scores that are centred, weighted and made orthonormal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import (
    TINY,
    Distribution,
    Distributions,
    distributions_of,
    linear_statistic,
)
from gpusel._types import Array, Floats

Scores = Callable[[RowBlock], Array]
"""Gives a block's scores, as float32 outputs x rows. Nobody changes those in place."""

# An output is dropped if the others leave no more than this share of its variance unexplained. It
# is a judgement, well above the rounding of float32.
_MIN_UNEXPLAINED_SHARE = 1e-4

# `Backend.signed_roots` rounds to this many levels on each side of 0, so that they fit in a byte.
LEVELS_PER_SIGN = 127


@dataclass(frozen=True, eq=False)
class Terms:
    """Gives a block's scores less their `means`, weighted, and mixed by the `coefficients`."""

    scores: Scores
    means: Floats  # Outputs x 1.
    coefficients: Floats | None = None  # New outputs x outputs. None leaves them as they are.

    @property
    def n_outputs(self) -> int:
        return len(self.means if self.coefficients is None else self.coefficients)

    def __call__(self, block: RowBlock) -> Array:
        backend = block.table.backend
        centred = block.value_of(self.scores) - backend.asarray(self.means, np.float32)
        terms = block.weighted(centred)
        if self.coefficients is None:
            return terms
        coefficients = backend.asarray(self.coefficients, np.float32)
        # With one output, a matrix product would be several times slower.
        return coefficients * terms if len(terms) == 1 else coefficients @ terms


class Response(NamedTuple):
    """Uncorrelated outputs, each of mean 0 and variance 1, already multiplied by the weights."""

    terms: Terms
    distributions: Distributions  # Of each output's terms.


class ValueHistograms(NamedTuple):
    """The distributions of some vectors' values. Both arrays are vectors x levels."""

    levels: Floats
    counts: Floats

    @classmethod
    def pooled(cls, by_block: Iterable[tuple[Floats, Floats]]) -> "ValueHistograms":
        """Return the distributions over all blocks. Each block keeps its own levels."""
        return cls(*map(np.hstack, zip(*by_block, strict=True)))

    def statistic(self, vector: int, drawn: Distribution, total: float) -> float:
        """Return the statistic of a `total` of one vector's values, each times a random draw."""
        scores = np.ascontiguousarray(self.levels[vector], float)
        counts = np.ascontiguousarray(self.counts[vector], float)
        return linear_statistic(drawn, total, scores, counts)


def response_of(rows: Rows, scores: Scores) -> Response:
    """Return the response made from the `scores` of these rows.

    They are made orthonormal by Gram-Schmidt. That starts from the last output, so that the rarest
    class is least mixed with others. Outputs that are constant or follow from others are dropped,
    so none may be left.
    """
    means = weighted_means(rows, scores)
    gram_matrix, n_rows = rows.add_up(partial(_gram_matrix, Terms(scores, means)))
    coefficients, _ = gram_schmidt(
        gram_matrix / n_rows, min_share=_MIN_UNEXPLAINED_SHARE, min_square=TINY, last_first=True
    )
    terms = Terms(scores, means, coefficients)
    histograms = ValueHistograms(np.empty((0, 0)), np.empty((0, 0)))
    if len(coefficients):
        histograms = ValueHistograms.pooled(rows.add_up(partial(_histograms_of_terms, terms)))
    return Response(terms, distributions_of(*histograms))


def weighted_means(rows: Rows, scores: Scores) -> Floats:
    """Return the weighted mean of each output of the `scores`, as outputs x 1."""
    sums, weight = rows.add_up(partial(_weighted_sums, scores))
    return sums / weight


def value_histograms(values: Array, backend: Backend) -> ValueHistograms:
    """Return a histogram of each vector in `values`, which is vectors x rows on the device.

    The levels are evenly spaced in the signed square root, so they are densest near 0. They are
    then moved and scaled to give each histogram the mean and variance of its vector.
    """
    n_rows = values.shape[1]
    squares = values * values
    largest = to_host(squares.max(axis=1)) ** 0.5 + TINY
    codes = backend.signed_roots(values, largest)

    roots = np.arange(-LEVELS_PER_SIGN, LEVELS_PER_SIGN + 1.0)
    ones = backend.xp.ones((1, n_rows), np.float32)
    counts = backend.bin_sums(codes, np.arange(len(codes)), None, ones, len(roots))[0, :, 0]
    signed_squares = roots * np.abs(roots)
    levels = signed_squares - counts @ signed_squares[:, None] / n_rows

    means = to_host(values.sum(axis=1)).astype(float) / n_rows
    mean_squares = to_host(squares.sum(axis=1)).astype(float) / n_rows
    variances = np.maximum(mean_squares - means**2, 0)
    variance_ratios = variances / ((counts * levels**2).sum(axis=1) / n_rows + TINY)
    return ValueHistograms(levels * variance_ratios[:, None] ** 0.5 + means[:, None], counts)


def _weighted_sums(scores: Scores, block: RowBlock) -> tuple[Floats, float]:
    """Return a block's weighted sums of the scores, as outputs x 1, and its total weight."""
    sums = to_host(block.weighted(block.value_of(scores)).sum(axis=1, keepdims=True))
    weight = block.n_rows if block.weights is None else float(block.weights.sum())
    return sums.astype(float), weight


def _gram_matrix(terms: Terms, block: RowBlock) -> tuple[Floats, int]:
    """Return the inner products of a block's terms, and its number of rows."""
    values = terms(block)
    return to_host(values @ values.T).astype(float), block.n_rows


def _histograms_of_terms(terms: Terms, block: RowBlock) -> list[ValueHistograms]:
    return [value_histograms(block.value_of(terms), block.table.backend)]
