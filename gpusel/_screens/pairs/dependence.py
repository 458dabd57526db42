"""Allows for rows that are alike within groups, or within stretches of time.

Where a column and a response are both alike within clusters, chance inflates their statistic by
the *design effect*. Every pair is divided by an estimate of that. If it still stands out, and what
it found lies in clusters, it must also pass a t-test whose units are those.

A vector's *span* is the number of its rows that count as one. That of a response is also called its
design effect, as it is the one that it would have with a column that is fixed within clusters.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from gpusel._backend.containers import row_squares
from gpusel._screens.covariance import Clusters
from gpusel._screens.pairs.responses import Responses
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder, group_spans, run_spans
from gpusel._target.scores import design_effect
from gpusel._types import Array, Floats, Ints

# It is a judgement, which `benchmarks/each.py` guards. More stretches give the t-test more degrees
# of freedom, but are less independent.
_N_STRETCHES = 64

# A contrast is alike within clusters from this span on, if that is also clear of chance. Both are
# judgements, guarded likewise.
_MIN_CLUSTERED_SPAN = 1.5
_MIN_STANDARD_ERRORS = 3

_MIN_TAIL = 1e-300


class Clustering:
    """One way in which the rows of a table belong together. `labels` number the clusters."""

    def __init__(self, table: BinnedTable, labels: Ints, rng: np.random.Generator) -> None:
        self._clusters = Clusters.from_labels(labels, like=table.backend.xp.zeros(1, np.float32))
        self._others_in_cluster = design_effect(labels) - 1 + TINY
        self.column_spans = np.maximum(self._measure_columns(table, labels, rng), 1)

    def design_effects(self, responses: Responses) -> Floats:
        """Return by what factor each response's sums over clusters vary more than by chance."""
        sums = self._clusters.sums(responses.terms)
        return np.maximum((sums**2).sum(axis=1) / responses.n_rows.clip(1), 1)

    def inflation(
        self, spans: Floats, design_effects: Floats, others_in_cluster: float | None = None
    ) -> Floats:
        """Return the design effect of pairs, given their columns' `spans`. The arrays broadcast.

        `others_in_cluster` is the mean number of a row's partners, if gaps or weights change it.
        """
        correlations = (design_effects - 1) / (others_in_cluster or self._others_in_cluster)
        return 1 + np.minimum(correlations, 1) * (spans - 1)

    def check(
        self, contrasts: Array, responses: Responses, response: int, design_effect: Floats
    ) -> tuple[Floats, Floats]:
        """Return each contrast's own design effect, and the statistic of its t-test.

        `contrasts` are centred functions of columns, as contrasts x rows. The statistic is the
        chi-squared one that has the same p-value. Its variance is that of the clusters' residuals
        about the fitted slope, and its degrees of freedom are those of the clusters that carry the
        contrast, by Kish's formula. So a flag that is set in two groups shows next to nothing.
        A contrast that is not alike within clusters needs no such test, and gets infinity.
        """
        weights = responses.of(responses.weights, response)
        weighted = contrasts * weights
        cluster_size = (self._clusters.sums(weights) ** 2).sum() / row_squares(weights)[0]
        spans = self._spans(self._clusters.sums(weighted), row_squares(weighted))
        inflation = self.inflation(spans.clip(1), design_effect, max(cluster_size - 1, TINY))

        products = self._clusters.sums(contrasts * responses.terms[response : response + 1])
        squares = self._clusters.sums(contrasts * weighted)
        totals = products.sum(axis=1)
        leverages = squares / (squares.sum(axis=1, keepdims=True) + TINY)
        errors = products - leverages * totals[:, None]
        variances = (errors**2 / (1 - leverages).clip(TINY)).sum(axis=1)
        degrees_of_freedom = np.maximum(1 / ((leverages**2).sum(axis=1) + TINY) - 1, TINY)
        tails = special.stdtr(degrees_of_freedom, -np.abs(totals) / (variances + TINY) ** 0.5)

        by_chance = 1 + _MIN_STANDARD_ERRORS * (2 / self._clusters.degrees_of_freedom) ** 0.5
        is_clustered = spans > max(by_chance, _MIN_CLUSTERED_SPAN)
        return inflation, np.where(is_clustered, special.ndtri(tails.clip(_MIN_TAIL)) ** 2, np.inf)

    def _spans(self, sums: Floats, squares: Floats) -> Floats:
        """Return the spans of some vectors, from their `sums` by cluster and their `squares`."""
        return (sums**2).sum(axis=1) / (squares + TINY)

    def _measure_columns(
        self, table: BinnedTable, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        return group_spans(table, GroupOrder.of(labels), rng)


class Stretches(Clustering):
    """Rows in time order. Unlike groups, neighbouring stretches may be alike as well."""

    def __init__(self, table: BinnedTable, rng: np.random.Generator) -> None:
        super().__init__(table, np.arange(table.n_rows) * _N_STRETCHES // table.n_rows, rng)

    def inflation(
        self, spans: Floats, design_effects: Floats, others_in_cluster: float | None = None
    ) -> Floats:
        """A product of two series depends on itself for no longer than either does.

        But a response's correlation within stretches may last for as long as the column's does.
        """
        if_lasting = super().inflation(spans, design_effects, others_in_cluster)
        return np.maximum(np.minimum(spans, design_effects), if_lasting)

    def _spans(self, sums: Floats, squares: Floats) -> Floats:
        """The stretches' sums are taken for an autoregression of order 1."""
        lagged = (sums[:, 1:] * sums[:, :-1]).sum(axis=1) / ((sums**2).sum(axis=1) + TINY)
        lagged = lagged.clip(0, 1 - 1 / _N_STRETCHES)
        return super()._spans(sums, squares) * (1 + lagged) / (1 - lagged)

    def _measure_columns(
        self, table: BinnedTable, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        return run_spans(table, np.arange(table.n_rows), rng)


class Dependence:
    """All the ways in which rows belong together, with what they do to a block of responses."""

    def __init__(self, clusterings: Sequence[Clustering], responses: Responses) -> None:
        self._responses = responses
        self._measured = [(each, each.design_effects(responses)) for each in clusterings]

    def __bool__(self) -> bool:
        return bool(self._measured)

    def inflation(self, columns: Ints, responses: Ints) -> Floats:
        """Return what these pairs' statistics must be divided by. The two arrays broadcast."""
        inflation: Floats = np.ones(1)
        for clustering, design_effects in self._measured:
            spans = clustering.column_spans[columns]
            inflation = np.maximum(
                inflation, clustering.inflation(spans, design_effects[responses])
            )
        return inflation * self._responses.overfit[responses]

    def limits(self, contrasts: Array, response: int, statistics: Floats) -> Floats:
        """Return the most that stands of some contrasts' `statistics`, made of single rows."""
        limits = statistics
        for clustering, design_effects in self._measured:
            inflation, of_t_test = clustering.check(
                contrasts, self._responses, response, design_effects[response]
            )
            limits = np.minimum(limits, np.minimum(statistics / inflation, of_t_test))
        return limits
