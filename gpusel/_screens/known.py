"""What is known already, as a basis to take out of the candidates."""

from typing import Any

import numpy as np

from gpusel._backend.containers import array_module, row_means, row_squares, to_host
from gpusel._screens.covariance import Left
from gpusel._screens.projection import Projection
from gpusel._table.binned import BinnedTable
from gpusel._table.terms import TermMaker, Terms, together
from gpusel._types import Array, Ints

_ROWS_PER_TERM = 6
_MAX_PRODUCTS = 2**34  # of a term of the basis and a candidate's, over the rows
_MAX_WAVES, _TESTED_WAVES = 8, 3
_MAX_LEVEL_CELLS, _MAX_LEVELS = 2**26, 2048
_MAX_SIDES, _MAX_SIDE_PRODUCTS = 256, 2**32
_USED_UP = 1e-4  # of a term's variance: the known columns fix it, but for rounding
_FREEDOM_AMONG_OTHERS = 0.25  # most of a wide table is noise, which need not be taken out
_BENDS = 6
_PAIR_ROUNDS, _PAIRS_PER_ROUND, _PAIR_ROWS = 3, 4, 2**14
_CLEAR_PAIR = 16  # a chi-squared statistic


class Known:
    """The `columns` of a table of codes, on some `rows`, whose weights have these `roots`.

    A candidate may be among them. It is then compared with those of the other `units`.
    """

    def __init__(
        self,
        table: BinnedTable,
        columns: Ints,
        units: Ints,
        rows: Array,
        roots: Array,
        predicted: Array | None,
    ) -> None:
        self._table, self._rows, self._roots, self._units = table, rows, roots, units
        self._xp, maker = table.backend.xp, TermMaker(table, table.usable)
        lines, levels, waves = maker.lines(), maker.levels(), maker.waves(_MAX_WAVES)
        is_large = len(rows) * len(table.usable) * len(columns) * _MAX_WAVES**2 > _MAX_PRODUCTS
        self._lines, self._levels = lines, levels
        numbers = maker.numbers()
        numbers = numbers.only(numbers.is_number & np.isin(numbers.columns, waves[0].columns))

        # The richest basis that the rows can bear. A candidate's tested terms lead its others.
        room = min(len(rows) / _ROWS_PER_TERM, _MAX_PRODUCTS / len(rows) / len(table.usable))
        kinds = [lines, levels, *waves[:_TESTED_WAVES]]
        parts = [of_columns(each, columns) for each in (*kinds, numbers, *waves[_TESTED_WAVES:])]
        widths = np.cumsum([len(each.columns) for each in parts])
        parts = parts[: max(int((widths <= room).sum()), 3)]
        kinds = kinds[: 3 if is_large else len(parts) if predicted is None else None]
        self._tested = together(*kinds)
        unsorted = np.concatenate([each.columns for each in kinds])
        self._kinds = np.repeat(range(len(kinds)), [len(each.columns) for each in kinds])
        self._kinds = self._kinds[np.argsort(unsorted, kind="stable")]
        terms = together(*parts)
        blocks = [terms.values(table, rows), self._xp.ones((1, len(rows)), np.float32)]
        owners: list[Any] = [terms.columns, [-1]]
        for column in table.levels.keys() & set(columns.tolist()):
            blocks.append(self._many_levels(column))
            owners.append([column] * len(blocks[-1]))
        if predicted is not None:
            blocks.append(bends(predicted))
            owners.append([-1] * len(blocks[-1]))
        self._owners = np.concatenate(owners).astype(int)
        basis = self._xp.concatenate(blocks)
        del blocks
        basis *= roots
        self._holds_candidates = predicted is None
        self.projection = (
            Projection(basis, _FREEDOM_AMONG_OTHERS) if predicted is None else Projection(basis)
        )

    def sides(self, columns: Ints) -> tuple[Ints, Array]:
        """The terms that a candidate may act together with, and whose they are."""
        lines, levels = (of_columns(each, columns) for each in (self._lines, self._levels))
        levels = levels.only(np.argsort(levels.by_slot.min(axis=1), kind="stable"))  # common first
        most = _MAX_SIDE_PRODUCTS // (len(self._rows) * len(self._table.usable))
        terms = Terms._make(map(np.concatenate, zip(lines, levels, strict=True)))
        terms = terms.only(slice(min(max(most, len(lines.columns)), _MAX_SIDES)))
        return terms.columns, terms.values(self._table, self._rows)

    def left_of(self, columns: Ints, roughly: bool = False) -> Left:
        """Of candidates, which rise."""
        at = np.flatnonzero(np.isin(self._tested.columns, columns))
        terms, kinds = self._tested.only(at), self._kinds[at]
        values = terms.values(self._table, self._rows)
        values *= self._roots
        before, projection = row_squares(values), self.projection
        if self._holds_candidates:
            left = self._left_by_others(columns)
        else:
            left = projection.roughly_left_of(values) if roughly else projection.left_of(values)
        after = row_squares(left)
        found = Left(
            left,
            columns.searchsorted(terms.columns),
            kinds == 0,
            kinds <= 1,
            after / (before + 1e-30),
        )
        stays = np.flatnonzero(after > _USED_UP * before)
        return (
            found if len(stays) == len(left) else found.only(stays, left[self._xp.asarray(stays)])
        )

    def thoroughly_left_of(
        self, column: int, sides: Array, predicted: Array, misses: Array
    ) -> tuple[Left, Array]:
        """Also without bends of the column's own fit, and the products of sides that it follows.

        So sums, ratios and products of known columns are taken out, which no sum of terms is.
        """
        xp, roots, left = self._xp, self._roots, self.left_of(np.array([column]))
        if not len(left.owners):
            return left, misses
        spared, line = self.terms_of_unit(column), of_columns(self._lines, np.array([column]))
        own = line.values(self._table, self._rows) if left.is_line[0] else None
        extra, found = [bends(predicted)] * self._holds_candidates, left
        pairs, fewer = [sides[:0]], misses
        for turn in range(_PAIR_ROUNDS + 1):
            fit = [] if own is None else [bends(own - found.values[:1] / roots)]
            terms = xp.concatenate([*extra, *pairs, *fit])
            if len(terms):
                terms = Projection(self.projection.left_of(terms * roots, spared))
                found, fewer = (
                    left._replace(values=terms.left_of(left.values)),
                    terms.left_of(misses),
                )
            if own is None or turn == _PAIR_ROUNDS:
                break
            pairs.append(_telling_pairs(found.values[:1] * roots, sides))
            if turn and not len(pairs[-1]):
                break
        return found, fewer

    def terms_of_unit(self, column: int) -> Ints:
        members = np.flatnonzero(self._units == self._units[column])
        return np.flatnonzero(np.isin(self._owners, members))

    def _left_by_others(self, columns: Ints) -> Array:
        sets, wanted, first = [], [], 0
        for column in columns.tolist():
            sets.append(self.terms_of_unit(column))
            n_tested = np.diff(self._tested.columns.searchsorted([column, column + 1]))[0]
            wanted.append(first + np.flatnonzero(self._owners[sets[-1]] == column)[:n_tested])
            first += len(sets[-1])
        return self.projection.left_by_others(sets)[self._xp.asarray(np.concatenate(wanted))]

    def _many_levels(self, column: int) -> Array:
        """Indicators of the commonest, which the column's codes do not keep apart."""
        levels = self._table.levels[column][self._rows]
        counts = np.bincount(to_host(levels))
        most = min(_MAX_LEVEL_CELLS // len(levels), _MAX_LEVELS, (counts > 1).sum())
        commonest = self._xp.asarray(np.argsort(-counts, kind="stable")[:most, None])
        return (levels == commonest).astype(np.float32)


def of_columns(terms: Terms, columns: Ints) -> Terms:
    return terms.only(np.isin(terms.columns, columns))


def bends(values: Array) -> Array:
    """Each row of `values`; of a lone one, also smooth functions."""
    xp, values = array_module(values), values - row_means(values)
    values = values / (row_means(values * values) ** 0.5 + 1e-30)
    squeezed = values / (2 + values * values) ** 0.5
    powers = [squeezed]
    while len(powers) < _BENDS and len(values) == 1:
        powers.append(powers[-1] * squeezed)
    return xp.concatenate([values, *powers])


def _telling_pairs(left: Array, sides: Array) -> Array:
    """The products of two `sides` that best explain what is `left` of a column."""
    xp, step = array_module(left), -(-left.shape[1] // _PAIR_ROWS)
    some = xp.ascontiguousarray(sides[:, ::step])
    weighted = some * left[:, ::step]
    sums, squares = to_host(weighted @ some.T), to_host((weighted * weighted) @ (some * some).T)
    statistics = np.triu(sums**2 / (squares + 1e-30)).ravel()
    best = np.argsort(-statistics)[:_PAIRS_PER_ROUND]
    firsts, seconds = np.divmod(best[statistics[best] > _CLEAR_PAIR], max(len(sides), 1))
    return sides[xp.asarray(firsts)] * sides[xp.asarray(seconds)]
