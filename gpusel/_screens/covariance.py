"""The generalised covariance measure of Shah and Peters (2020).

The known columns are regressed out of both a candidate and the target. If the candidate adds
nothing to them, the products of the two residuals have a mean of 0. The statistic is the square of
their sum over its variance, which is chi-squared with one degree of freedom.

That variance is the larger of two estimates. The sum of the squared products holds where the spread
follows a column. What equal spreads would give holds where a few rows carry the sum.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.containers import array_module, row_means, to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._types import Array, Floats, Ints, Mask

# The three kinds of share below are judgements, which `benchmarks/conditional.py` guards.

TEST_SHARES = {"trend": 0.64, "shape": 0.14, "interaction": 0.14, "window": 0.08}
"""Each test's share of the error level. A larger share gives that test more power."""

# A residual with less than this share of its term's variance is mostly rounding, which the model
# misses too. Its statistic is scaled down in proportion.
MIN_RESIDUAL_SHARE = 0.01

# A term counts only if more than this share of its variance is new beside its column's earlier
# terms. Any other would cost a degree of freedom and add nothing.
_MIN_NEW_SHARE = 1e-3

# These keep a quotient and a normal quantile finite.
_TINY = 1e-30
_MIN_TAIL = 1e-300


class ResidualTerms(NamedTuple):
    """Some candidates' terms, with the known columns regressed out. Each field is per term."""

    values: Array  # Terms x rows.
    candidates: Ints  # The candidate that the term belongs to, numbered from 0.
    is_trend: Mask  # It holds the candidate's normal scores.
    may_interact: Mask  # It takes part in the test of interactions.
    residual_shares: Floats  # The share of its variance that the known columns do not explain.

    def select(self, terms: Ints, values: Array) -> "ResidualTerms":
        """Return the terms at these indices, with `values` as their values."""
        return ResidualTerms(
            values=values,
            candidates=self.candidates[terms],
            is_trend=self.is_trend[terms],
            may_interact=self.may_interact[terms],
            residual_shares=self.residual_shares[terms],
        )

    def of_candidate(self, candidate: int) -> "ResidualTerms":
        """Return a view of one candidate's terms, which are neighbours. Its number becomes 0."""
        first, stop = self.candidates.searchsorted([candidate, candidate + 1])
        own = self.select(np.arange(first, stop), self.values[first:stop])
        return own._replace(candidates=own.candidates - candidate)


class Responses:
    """What candidates are tested against: the target's residuals, alone and in interactions.

    `residuals` are outputs x rows. `interaction_terms`, of terms x rows, are those of the known
    columns that a candidate may act together with. `variance_ratio` is that of the `Projection`
    that made the residuals.
    """

    def __init__(self, residuals: Array, interaction_terms: Array, variance_ratio: float) -> None:
        self.residuals = residuals
        self.n_interaction_terms = len(interaction_terms)
        self.variance_ratio = variance_ratio

        ones = 0 * residuals[:1] + 1  # without another kernel for CuPy to compile
        factors = array_module(residuals).concatenate([ones, interaction_terms])
        # With one output, all blocks of candidates share the result. The cache does not refer to
        # `self`, as a cycle would keep these large arrays alive.
        self.of_output = lru_cache(1)(partial(_responses_of_output, residuals, factors))


def _responses_of_output(residuals: Array, factors: Array, output: int) -> tuple[Array, Array]:
    """Return one output's residuals times each factor, and the weights of their variances.

    The responses have the shape of `factors`, which is factors x rows. The weights have that many
    vectors for each of the two estimates in turn. A term's squares, summed with these weights,
    estimate the variance of its sum of products with a response.
    """
    residual = residuals[output : output + 1]
    factor_squares = factors * factors
    for_unequal_spreads = factor_squares * (residual * residual)
    for_equal_spreads = factor_squares * row_means(residual * residual)
    xp = array_module(residual)
    return factors * residual, xp.concatenate([for_unequal_spreads, for_equal_spreads])


class Clusters(NamedTuple):
    """Sets of rows that depend on one another, such as groups or stretches of time."""

    order: Array | None  # It makes each cluster's rows neighbours. None if they are already.
    last_rows: Array  # Each cluster's last position in that order.
    degrees_of_freedom: float

    @classmethod
    def from_labels(cls, labels: Ints, like: Array) -> "Clusters":
        """Return the clusters of rows with equal integer `labels`, on the device of `like`."""
        xp = array_module(like)
        is_sorted = np.diff(labels).min() >= 0
        order = None if is_sorted else xp.asarray(np.argsort(labels, kind="stable"))

        sizes = np.bincount(labels)
        sizes = sizes[sizes > 0].astype(float)
        last_rows = xp.asarray(sizes.cumsum().astype(int) - 1)

        # Unequal clusters count as fewer, by Kish's effective sample size.
        effective_count = sizes.sum() ** 2 / (sizes**2).sum()
        return cls(order, last_rows, degrees_of_freedom=max(effective_count - 1, 1))

    def sums(self, values: Array) -> Floats:
        """Return the sums of vectors x rows `values`, as vectors x clusters on the host."""
        if self.order is not None:
            values = values[:, self.order]
        cumulative = array_module(values).cumsum(values.astype(np.float64), axis=1)
        return np.diff(to_host(cumulative[:, self.last_rows]), prepend=0)

    def statistics(self, products: Array) -> Floats:
        """Return a statistic for each term, given its `products` with a response, as terms x rows.

        It is Student's t of the clusters' sums, turned into the chi-squared statistic with one
        degree of freedom that has the same p-value.
        """
        sums = self.sums(products)
        n_clusters = sums.shape[1]
        variances = sums.var(axis=1) * n_clusters * (1 + 1 / self.degrees_of_freedom)
        t = np.abs(sums.sum(axis=1)) / (variances + _TINY) ** 0.5
        tails = special.stdtr(self.degrees_of_freedom, -t)
        return special.ndtri(tails.clip(_MIN_TAIL)) ** 2


def p_values(
    terms: ResidualTerms, responses: Responses, n_candidates: int, clusters: Clusters | None = None
) -> Floats:
    """Return the p-values of the trend, the shape and the interaction, as tests x candidates.

    By Bonferroni's rule, they allow for the target's outputs. They do not allow for one another, or
    for the number of candidates.
    """
    n_outputs = len(responses.residuals)
    squares = terms.values * terms.values
    smallest: Floats = np.ones((1, n_candidates))
    for output in range(n_outputs):
        main, interaction = _term_statistics(terms, squares, responses, output, clusters)
        of_output = _candidate_p_values(
            terms, main, interaction, n_candidates, responses.n_interaction_terms
        )
        smallest = np.minimum(smallest, n_outputs * of_output)

    # A column without an order has no trend, so its shape gets both shares.
    has_trend = np.isin(np.arange(n_candidates), terms.candidates[terms.is_trend])
    has_shape = smallest[1] < 1
    own_part = TEST_SHARES["shape"] / (TEST_SHARES["shape"] + TEST_SHARES["trend"])
    smallest[1, has_shape & ~has_trend] *= own_part
    return smallest


def _term_statistics(
    terms: ResidualTerms,
    squares: Array,
    responses: Responses,
    output: int,
    clusters: Clusters | None,
) -> tuple[Floats, Floats]:
    """Return each term's statistic for its main effect, and for its strongest interaction.

    Both are against one `output` of the target. `squares` are those of the terms' values. With
    `clusters`, a statistic is no larger than that of the clusters' sums.
    """
    response_values, variance_weights = responses.of_output(output)
    sums = to_host(terms.values @ response_values.T).astype(float)
    if_unequal, if_equal = np.hsplit(to_host(squares @ variance_weights.T), 2)
    variances = np.maximum(if_unequal, if_equal)

    # Terms x responses. The first response is the residuals alone.
    statistics = responses.variance_ratio * sums**2 / (variances + _TINY)
    shares = terms.residual_shares
    statistics *= (shares / np.maximum(shares, MIN_RESIDUAL_SHARE))[:, None]
    main = statistics[:, 0]
    interaction = statistics[:, 1:].max(axis=1, initial=0)
    if clusters is None:
        return main, interaction

    residual = responses.residuals[output : output + 1]
    main = np.minimum(main, clusters.statistics(terms.values * residual))
    if responses.n_interaction_terms:
        strongest = array_module(residual).asarray(1 + statistics[:, 1:].argmax(axis=1))
        products = terms.values * response_values[strongest]
        interaction = np.minimum(interaction, clusters.statistics(products))
    return main, interaction


def _candidate_p_values(
    terms: ResidualTerms,
    main: Floats,
    interaction: Floats,
    n_candidates: int,
    n_interaction_terms: int,
) -> Floats:
    """Turn the terms' `main` and `interaction` statistics into p-values: tests x candidates."""
    # The trend is the main effect of the normal scores, and the shape that of all terms together.
    trend = np.bincount(terms.candidates, main * terms.is_trend, minlength=n_candidates)
    shape = np.bincount(terms.candidates, main, minlength=n_candidates)
    n_terms = np.bincount(terms.candidates, minlength=n_candidates)

    # The strongest interaction is held against the number of pairs that were tried.
    interacting = terms.candidates[terms.may_interact]
    strongest = np.zeros(n_candidates)
    np.maximum.at(strongest, interacting, interaction[terms.may_interact])
    n_pairs = np.bincount(interacting, minlength=n_candidates) * n_interaction_terms

    return np.array(
        [
            special.chdtrc(1, trend),
            special.chdtrc(n_terms.clip(1), shape),
            special.chdtrc(1, strongest) * n_pairs.clip(1),
        ]
    )


def orthonormalize(terms: ResidualTerms) -> ResidualTerms:
    """Return one candidate's terms, each with the earlier ones regressed out, by Gram-Schmidt.

    They are then uncorrelated, so their statistics add up to a chi-squared one. A term that the
    earlier ones explain is dropped.
    """
    gram = to_host(terms.values @ terms.values.T).astype(float)
    coefficients, kept = gram_schmidt(gram, min_share=_MIN_NEW_SHARE)
    coefficients = array_module(terms.values).asarray(coefficients, np.float32)
    return terms.select(kept, coefficients @ terms.values)
