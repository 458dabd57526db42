"""The known columns of a conditional test, as a basis to regress out of the candidates.

The terms come in *families*, such as the normal scores of all columns, or their first cosines. The
basis takes as many families as the rows can bear. Every term is multiplied by the square roots of
the rows' weights, so that a plain regression is a weighted one.
"""

import math

import numpy as np

from gpusel._backend.containers import array_module, row_means, row_squares, to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._screens.covariance import ResidualTerms
from gpusel._screens.projection import Projection
from gpusel._table.binned import BinnedTable
from gpusel._table.terms import TermMaker, Terms, concatenate_terms, merge_by_column
from gpusel._types import Array, Ints

# The constants that follow are judgements, which `benchmarks/conditional.py` guards.

# How rich the terms are. A richer basis takes curved functions of the known columns out more fully,
# but uses up more of the rows. A candidate is tested on fewer cosines than the basis holds.
_MIN_ROWS_PER_BASIS_TERM = 6
_BASIS_COSINES = 8
_TESTED_COSINES = 3
_MIN_FAMILIES = 3  # normal scores, levels and the first cosines
_SMOOTH_POWERS = 6  # of a prediction, or of a candidate's fitted values

# Budgets of time, in multiplications of a known term by a candidate's, over all rows.
_MAX_BASIS_PRODUCTS = 2**33
_MAX_INTERACTION_PRODUCTS = 2**32
_MAX_INTERACTION_TERMS = 256

# A budget of memory, for the indicators of a column with more levels than bins.
_MAX_INDICATOR_CELLS = 2**26
_MAX_INDICATORS = 2048

# A term with no more than this share of its variance left is not tested. The known columns fix it,
# but for rounding.
_ROUNDING_SHARE = 1e-4

# The degrees of freedom per row of a basis that holds all the columns. Most of a wide table is
# noise, which need not be taken out.
_MAX_DEGREES_PER_ROW_GIVEN_OTHERS = 0.25

# The search for products of two known terms that a candidate follows. It trades time against the
# number of products that can be taken out.
_PAIR_ROUNDS = 3
_PAIRS_PER_ROUND = 4
_MAX_PAIR_ROWS = 2**14
_MIN_PAIR_STATISTIC = 16  # chi-squared, so four standard errors
_MIN_CURVE_STATISTIC = 24  # chi-squared of all smooth functions, which chance passes once in 1,000

# These are labels and a guard against division by zero. They change no answer.
_NORMAL_SCORES_FAMILY = 0
_LEVELS_FAMILY = 1
_NO_COLUMN = -1
_TINY = 1e-30


class KnownColumns:
    """Regresses the known columns out of the terms of any candidate.

    Parameters
    ----------
    table : BinnedTable
        A table of codes, with both the known columns and the candidates.
    columns : array of shape (n_known,)
        The positions of the known columns.
    unit_of_column : array of shape (n_columns,)
        A label that the columns of one block share, and no others.
    rows, root_weights : device arrays of shape (n_rows,)
        The indices of the tested rows, and the square roots of their weights.
    predicted : device array of shape (n_outputs, n_rows), or None
        A model's predictions from the known columns, which join the basis. None means that the
        candidates are among `columns`. Each is then regressed on the columns of the other units.
    """

    def __init__(
        self,
        table: BinnedTable,
        *,
        columns: Ints,
        unit_of_column: Ints,
        rows: Array,
        root_weights: Array,
        predicted: Array | None,
    ) -> None:
        self._table = table
        self._xp = table.backend.xp
        self._unit_of_column = unit_of_column
        self._rows = rows
        self._root_weights = root_weights
        self._holds_candidates = predicted is None

        maker = TermMaker(table, table.usable)
        self._normal_scores = maker.normal_scores()
        self._levels = maker.levels()
        basis_families, tested_families = self._choose_families(maker, columns)

        self._tested_terms = merge_by_column(*tested_families)
        self._family_of_tested_term = _family_numbers(tested_families)

        basis, self._column_of_basis_term = self._basis(basis_families, columns, predicted)
        basis *= root_weights
        if self._holds_candidates:
            self.projection = Projection(basis, _MAX_DEGREES_PER_ROW_GIVEN_OTHERS)
        else:
            self.projection = Projection(basis)

    def interaction_terms(self, columns: Ints) -> tuple[Ints, Array]:
        """Return the terms of these known columns that a candidate may act together with.

        They are the normal scores, and then as many levels as the budget allows, the commonest
        first. The result is each term's column, and the unweighted values as terms x rows.
        """
        scores = self._normal_scores.of_columns(columns)
        levels = self._levels.of_columns(columns)
        # The lowest value of a centred indicator is minus the share of its level.
        levels = levels.select(np.argsort(levels.by_slot.min(axis=1), kind="stable"))

        affordable = _MAX_INTERACTION_PRODUCTS // (len(self._rows) * len(self._table.usable))
        n_terms = min(max(affordable, len(scores.columns)), _MAX_INTERACTION_TERMS)
        terms = concatenate_terms(scores, levels).select(slice(n_terms))
        return terms.columns, terms.values(self._table, self._rows)

    def residualize(self, columns: Ints, roughly: bool = False) -> ResidualTerms:
        """Return the columns' terms with the known columns regressed out. `columns` must be sorted.

        A term that the known columns explain fully is dropped. With `roughly`, one that they hardly
        explain may stay as it is, which is faster.
        """
        indices = np.flatnonzero(np.isin(self._tested_terms.columns, columns))
        terms = self._tested_terms.select(indices)
        families = self._family_of_tested_term[indices]

        values = terms.values(self._table, self._rows)
        values *= self._root_weights
        total_squares = row_squares(values)
        if self._holds_candidates:
            residuals = self._residualize_on_other_units(columns)
        elif roughly:
            residuals = self.projection.residualize_roughly(values)
        else:
            residuals = self.projection.residualize(values)
        residual_squares = row_squares(residuals)

        residual_terms = ResidualTerms(
            values=residuals,
            candidates=columns.searchsorted(terms.columns),
            is_trend=families == _NORMAL_SCORES_FAMILY,
            may_interact=np.isin(families, [_NORMAL_SCORES_FAMILY, _LEVELS_FAMILY]),
            residual_shares=residual_squares / (total_squares + _TINY),
        )
        kept = np.flatnonzero(residual_squares > _ROUNDING_SHARE * total_squares)
        if len(kept) == len(residuals):
            return residual_terms
        return residual_terms.select(kept, residuals[self._xp.asarray(kept)])

    def residualize_thoroughly(
        self,
        column: int,
        plain: ResidualTerms,
        interaction_terms: Array,
        predicted: Array,
        target_residuals: Array,
    ) -> tuple[ResidualTerms, Array]:
        """Return the residuals of one column's terms, and of the target, on a richer basis.

        The basis adds up functions of single columns, so it cannot explain a candidate that is a
        product, a ratio or a curved sum of known columns. Two more kinds of term are therefore
        regressed out: smooth functions of the candidate's own fitted values, and the products of
        two `interaction_terms` (terms x rows) that it follows. They are found in a few rounds.

        `plain` is what `residualize` gives for the column. `predicted` and `target_residuals` are
        outputs x rows. The predictions must be those of a model without this column.
        """
        if not len(plain.candidates):
            return plain, target_residuals
        excluded = self.basis_terms_of_unit(column)

        def regress_out(blocks: list[Array]) -> tuple[ResidualTerms, Array]:
            """Regress further terms out of both, once the basis is regressed out of those."""
            further = self._xp.concatenate(blocks)
            if not len(further):
                return plain, target_residuals
            further = self.projection.residualize(further * self._root_weights, excluded)
            projection = Projection(further)
            candidate = plain._replace(values=projection.residualize(plain.values))
            return candidate, projection.residualize(target_residuals)

        # A basis that holds the candidates lacks the predictions, as they differ by candidate.
        no_terms = interaction_terms[:0]
        blocks = [_smooth_functions(predicted) if self._holds_candidates else no_terms]
        if not plain.is_trend[0]:
            return regress_out(blocks)

        scores = self._normal_scores.of_columns(np.array([column])).values(self._table, self._rows)
        if not self._follows_more(scores, plain.values[:1], interaction_terms):
            return regress_out(blocks)

        candidate = plain
        for round_number in range(_PAIR_ROUNDS + 1):
            fitted = scores - candidate.values[:1] / self._root_weights
            candidate, refined_target = regress_out([*blocks, _smooth_functions(fitted)])
            if round_number == _PAIR_ROUNDS:
                break
            products = _best_products(candidate.values[:1] * self._root_weights, interaction_terms)
            # The first round is always followed by another, with better fitted values.
            if round_number > 0 and not len(products):
                break
            blocks.append(products)
        return candidate, refined_target

    def basis_terms_of_unit(self, column: int) -> Ints:
        """Return the indices of the basis's terms of this column, and of others in its block."""
        members = np.flatnonzero(self._unit_of_column == self._unit_of_column[column])
        return np.flatnonzero(np.isin(self._column_of_basis_term, members))

    def _follows_more(self, scores: Array, residual: Array, interaction_terms: Array) -> bool:
        """Tell whether a product or a curve clearly explains the `residual` of these `scores`."""
        curves = _smooth_functions(scores - residual / self._root_weights) * self._root_weights
        gram = to_host(curves @ curves.T).astype(float)
        coefficients, _ = gram_schmidt(gram, min_share=_ROUNDING_SHARE)
        explained = ((coefficients @ to_host(curves @ residual.T)) ** 2).sum()
        if explained * len(self._rows) > _MIN_CURVE_STATISTIC * row_squares(residual)[0]:
            return True
        return len(_best_products(residual * self._root_weights, interaction_terms)) > 0

    def _choose_families(self, maker: TermMaker, columns: Ints) -> tuple[list[Terms], list[Terms]]:
        """Return the families of the known `columns` in the basis, and those that are tested.

        Both lists start alike, so a column's tested terms come before its others in the basis.
        """
        n_rows = len(self._rows)
        n_usable = len(self._table.usable)
        cosines = maker.cosines(_BASIS_COSINES)
        # A column without a cosine has only two values, so its numbers repeat its normal scores.
        numbers = maker.numbers()
        numbers = numbers.select(numbers.is_number).of_columns(cosines[0].columns)

        tested = [self._normal_scores, self._levels, *cosines[:_TESTED_COSINES]]
        families = [*tested, numbers, *cosines[_TESTED_COSINES:]]
        basis = [family.of_columns(columns) for family in families]

        max_terms = min(n_rows / _MIN_ROWS_PER_BASIS_TERM, _MAX_BASIS_PRODUCTS / n_rows / n_usable)
        running_counts = np.cumsum([len(family.columns) for family in basis])
        n_affordable = int((running_counts <= max_terms).sum())
        basis = basis[: max(n_affordable, _MIN_FAMILIES)]

        if n_rows * n_usable * len(columns) * _BASIS_COSINES**2 > _MAX_BASIS_PRODUCTS:
            tested = tested[:_MIN_FAMILIES]
        elif self._holds_candidates:
            tested = tested[: len(basis)]  # a tested term must then be one of the basis's
        return basis, tested

    def _basis(
        self, families: list[Terms], columns: Ints, predicted: Array | None
    ) -> tuple[Array, Ints]:
        """Return the unweighted basis, as terms x rows, and the column behind each term."""
        terms = merge_by_column(*families)
        intercept = self._xp.ones((1, len(self._rows)), np.float32)
        blocks = [terms.values(self._table, self._rows), intercept]
        column_of_term = [*terms.columns.tolist(), _NO_COLUMN]

        for column in self._table.levels.keys() & set(columns.tolist()):
            blocks.append(self._common_level_indicators(column))
            column_of_term += [column] * len(blocks[-1])
        if predicted is not None:
            blocks.append(_smooth_functions(predicted))
            column_of_term += [_NO_COLUMN] * len(blocks[-1])
        return self._xp.concatenate(blocks), np.array(column_of_term, int)

    def _common_level_indicators(self, column: int) -> Array:
        """Return indicators of the commonest levels of a column that has more levels than bins.

        Its codes do not keep them apart. The result is levels x rows, without levels of one row.
        """
        levels = self._table.levels[column][self._rows]
        counts = np.bincount(to_host(levels))
        n_levels = min(_MAX_INDICATOR_CELLS // len(levels), _MAX_INDICATORS, (counts > 1).sum())
        commonest = self._xp.asarray(np.argsort(-counts, kind="stable")[:n_levels, None])
        return (levels == commonest).astype(np.float32)

    def _residualize_on_other_units(self, columns: Ints) -> Array:
        """Return the residuals of the tested terms of columns that the basis holds: terms x rows.

        Each column is regressed on the terms of all units but its own.
        """
        term_sets = []
        tested_positions = []  # among the terms of all the sets
        offset = 0
        for column in columns.tolist():
            unit_terms = self.basis_terms_of_unit(column)
            first, stop = self._tested_terms.columns.searchsorted([column, column + 1])
            positions = np.flatnonzero(self._column_of_basis_term[unit_terms] == column)

            term_sets.append(unit_terms)
            tested_positions.append(offset + positions[: stop - first])
            offset += len(unit_terms)

        residuals = self.projection.residualize_basis_terms(term_sets)
        return residuals[self._xp.asarray(np.concatenate(tested_positions))]


def _family_numbers(families: list[Terms]) -> Ints:
    """Return the index of each term's family, in the order of ``merge_by_column(*families)``."""
    numbers = np.repeat(range(len(families)), [len(family.columns) for family in families])
    columns = np.concatenate([family.columns for family in families])
    return numbers[np.argsort(columns, kind="stable")]


def _smooth_functions(values: Array) -> Array:
    """Return terms that span smooth functions of `values`, which are vectors x rows.

    They are each vector standardised, and then squashed to between -1 and 1. A lone vector also
    gets the powers of its squashed values, which no outlier can dominate.
    """
    values = values - row_means(values)
    values = values / (row_means(values * values) ** 0.5 + _TINY)
    squashed = values / (2 + values * values) ** 0.5

    powers = [squashed]
    if len(values) == 1:
        while len(powers) < _SMOOTH_POWERS:
            powers.append(powers[-1] * squashed)
    return array_module(values).concatenate([values, *powers])


def _best_products(residual: Array, terms: Array) -> Array:
    """Return the few products of two `terms` that clearly explain `residual`, as products x rows.

    `terms` are terms x rows, and `residual` is 1 x rows. Each pair, or a term with itself, gets the
    statistic of the generalised covariance measure, on evenly spaced rows.
    """
    xp = array_module(residual)
    step = math.ceil(residual.shape[1] / _MAX_PAIR_ROWS)
    sample = xp.ascontiguousarray(terms[:, ::step])
    weighted = sample * residual[:, ::step]

    sums = to_host(weighted @ sample.T)
    variances = to_host((weighted * weighted) @ (sample * sample).T)
    statistics = np.triu(sums**2 / (variances + _TINY)).ravel()

    best = np.argsort(-statistics)[:_PAIRS_PER_ROUND]
    best = best[statistics[best] > _MIN_PAIR_STATISTIC]
    firsts, seconds = np.divmod(best, max(len(terms), 1))
    return terms[xp.asarray(firsts)] * terms[xp.asarray(seconds)]
