"""Tests products of columns against a response: pairs, triples, and columns within regions.

Matrix products search, on as many rows as can be afforded, for each column's best partner. Those
that look promising are measured on more rows. A sum that is still telling is judged anew, both with
the response shuffled and with the column shuffled, and must stand out twice.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product as each_of
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.containers import array_module, row_means, to_host
from gpusel._screens.histograms import ColumnTests, Response, bin_ranks, histograms_of
from gpusel._screens.tails import TINY, Distribution
from gpusel._types import Array, Floats, Ints

LINE, CURVE, LOW, HIGH = range(4)
_TAIL = 0.1  # of the rows, in a LOW or HIGH region
_MAX_OUTPUTS = 4
_BLOCK_CELLS = 2**22
_CHEAP_PRODUCTS = 2**30  # up to here, a second matrix product gives each sum its own variance
_MEASURED_ROWS = 2**17
_PROMISING_NOISE = 8  # columns, by chance


class Search(NamedTuple):
    """Shapes are numbered kind by kind, and -1 is the constant 1."""

    kinds: Sequence[int]  # of the tested columns' own shapes
    partners: Ints  # k x 2: each is the product of two shapes
    most_rows: int
    mirrored: bool = False  # the partners are all columns' lines, so half the products will do


class Shapes:
    """Functions of each usable column's bins, of mean 0 and variance 1."""

    def __init__(self, tests: ColumnTests) -> None:
        self.tests, self.n_columns = tests, len(tests.table.usable)
        weights = tests.sizes(tests.table.usable)[0][0]
        shares, ranks = weights / weights.sum(axis=1, keepdims=True), bin_ranks(weights)

        def mean(by_bin: Floats) -> Floats:
            return (shares * by_bin).sum(axis=1, keepdims=True)

        def standardised(by_bin: Floats) -> Floats:
            return (by_bin - mean(by_bin)) / (mean((by_bin - mean(by_bin)) ** 2) + TINY) ** 0.5

        line, tails = standardised(ranks), (1.0 * (side * ranks > 0.5 - _TAIL) for side in (-1, 1))
        kinds = line, *map(standardised, (line**2 - mean(line**3) * line, *tails))
        self._by_slot = np.vstack([*kinds, np.ones(tests.n_slots)], dtype=np.float32)
        self._varies = np.append(np.hstack([mean(each**2)[:, 0] > 0.5 for each in kinds]), True)

    def numbers(self, kinds: Sequence[int], columns: Ints) -> Ints:
        """Without those that are constant, as the curve of a flag is."""
        numbers = (self.n_columns * np.array(kinds)[:, None] + columns).ravel()
        return numbers[self._varies[numbers]]

    def values(self, numbers: Ints, rows: Array) -> Array:
        columns = self.tests.table.usable[numbers % self.n_columns]
        return self.tests.look_up(columns, self._by_slot[numbers], rows)

    def products(self, pairs: Ints, rows: Array) -> Array:
        if (pairs[:, 1] < 0).all():
            return self.values(pairs[:, 0], rows)
        products = self.values(pairs[:, 0], rows)
        products *= self.values(pairs[:, 1], rows)
        return products


def product_p_values(
    shapes: Shapes, search: Search, response: Response, spans: Floats, below: Floats
) -> Floats:
    """Of each usable column, allowing for all its partners; 1 unless it is `below` that.

    `spans` rows of a column count as one, as they would at worst.
    """
    n_columns, p_values = shapes.n_columns, np.ones(shapes.n_columns)
    own = shapes.numbers(search.kinds, np.flatnonzero((below > 0) | search.mirrored))
    terms = response.terms[:_MAX_OUTPUTS]
    if not (len(own) and len(terms) and len(search.partners)):
        return p_values
    n_tried = len(search.kinds) * len(search.partners) * len(terms)

    def tails(statistics: Floats, numbers: Ints) -> Floats:
        return n_tried * special.chdtrc(1, statistics / spans[numbers % n_columns])

    found, partners, outputs = _best_partners(shapes, own, search, terms)
    factors = np.column_stack([own, search.partners[partners]])
    if search.mirrored:
        factors = np.vstack([factors, factors[:, [1, 0, 2]]])
        found, outputs = np.tile(found, 2), np.tile(outputs, 2)
    bounds, searched = below[factors[:, 0] % n_columns], tails(found, factors[:, 0])
    promising = (bounds > 0) & (searched < np.maximum(bounds, _PROMISING_NOISE / n_columns))

    rows, terms = _every_so_many(shapes.tests, terms, max(search.most_rows, _MEASURED_ROWS))
    at, step = np.flatnonzero(promising), max(1, _BLOCK_CELLS // 4 // len(rows))
    for block in (at[first : first + step] for first in range(0, len(at), step)):
        parts = [shapes.values(each, rows) for each in factors[block].T]
        product, partner = _centred_products(*parts)
        own_terms = terms[shapes.tests.backend.asarray(outputs[block])]
        summed = product * own_terms
        sums, squares = (to_host(each.sum(axis=1)) for each in (summed, summed * summed))
        found = sums**2 / _variances(len(rows), squares)
        if (telling := tails(found, factors[block, 0]) < bounds[block]).any():
            chosen = shapes.tests.backend.asarray(np.flatnonzero(telling))
            of_product, of_rest, of_own = (
                np.stack(histograms_of(each, shapes.tests.backend), axis=1)
                for each in (product[chosen], (partner * own_terms)[chosen], parts[0][chosen])
            )
            # The first holds if all the columns are noise, and the second if the others are none.
            for place, one in enumerate(np.flatnonzero(telling)):
                laws = response.distributions[outputs[block[one]]], Distribution(*of_own[place])
                for law, fixed in zip(laws, (of_product, of_rest), strict=True):
                    exact = law.statistics(sums[one, None].astype(float), *fixed[place, :, None])
                    found[one] = min(found[one], exact[0])
            numbers = factors[block[telling], 0]
            np.minimum.at(p_values, numbers % n_columns, tails(found[telling], numbers))
    return p_values


def _every_so_many(tests: ColumnTests, terms: Array, most: int) -> tuple[Array, Array]:
    step, xp = -(-len(tests.indices) // most), tests.backend.xp
    return xp.ascontiguousarray(tests.indices[::step]), xp.ascontiguousarray(terms[:, ::step])


def _variances(n_rows: int, squares: Array) -> Array:
    """The terms' own squares also hold where their spread follows a column."""
    return array_module(squares).maximum((2 * n_rows + squares) * (1 / 3), squares)


def _centred_products(own: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """Of all three, and of the last two. Two that are correlated must not stand for the other."""
    partner = second * third
    partner -= row_means(partner)
    product = own * partner
    for one, other in ((second, third), (third, second)):
        product -= row_means(own * one) * other
    return product, partner


def _best_partners(
    shapes: Shapes, own: Ints, search: Search, terms: Array
) -> tuple[Floats, Ints, Ints]:
    """For each own shape: its largest statistic, with which partner and output that is."""
    backend, partners, n_columns = shapes.tests.backend, search.partners, shapes.n_columns
    rows, terms = _every_so_many(shapes.tests, terms, search.most_rows)
    is_cheap = len(own) * len(partners) * len(rows) <= _CHEAP_PRODUCTS
    width = max(_BLOCK_CELLS // len(partners), 128)
    height = (
        len(rows) if search.mirrored else max(_BLOCK_CELLS // max(len(partners), len(own)), 256)
    )
    holders = np.argwhere(partners >= 0)[:, 0], partners[partners >= 0] % n_columns

    @lru_cache(1)
    def weighted(first_row: int, output: int) -> tuple[Array, Array]:
        values = shapes.products(partners, rows[first_row : first_row + height])
        values *= terms[output, first_row : first_row + height]
        squares = values * values
        return values, squares if is_cheap else squares.sum(axis=1)

    largest, best = np.zeros((len(terms), len(own))), np.zeros((len(terms), len(own)), int)
    for output, first in each_of(range(len(terms)), range(0, len(own), width)):
        span, later = slice(first, first + width), first * search.mirrored
        sums: Array = 0
        spread: Array = 0
        for first_row in range(0, len(rows), height):
            others, squares = (each[later:] for each in weighted(first_row, output))
            values = shapes.values(own[span], rows[first_row : first_row + height])
            sums = values @ others.T + sums if first_row else values @ others.T
            spread = spread + ((values * values) @ squares.T if is_cheap else squares)
        sums *= sums
        sums /= _variances(len(rows), spread)
        columns = own[span] % n_columns
        near = np.isin(holders[1], columns) & (holders[0] >= later)
        places, held = np.nonzero(columns[:, None] == holders[1][near])
        sums[backend.asarray(places), backend.asarray(holders[0][near][held] - later)] = 0
        largest[output, span] = to_host(sums.max(axis=1))
        best[output, span] = to_host(sums.argmax(axis=1)) + later
    outputs = largest.argmax(axis=0)
    return largest.max(axis=0), best[outputs, np.arange(len(own))], outputs
