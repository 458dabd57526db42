"""What the screens of one table share: the tested rows, the residuals and the p-values so far."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._models.learner import training_weights
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import Draws, draws_for
from gpusel._probes.structure import Structure
from gpusel._screens.histograms import ColumnTests, Response, combine_trend_and_bins
from gpusel._screens.partner_search import Search
from gpusel._screens.products import product_p_values
from gpusel._screens.shadows import ShadowCheck
from gpusel._screens.shapes import Shapes
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target.scores import target_scores
from gpusel._target.target import Target
from gpusel._trial.samples import RowSampler
from gpusel._types import Array, Floats, Ints

# Budgets of time and memory, which cost power on tall tables and with many classes. They are
# judgements.
_MAX_SCORED_OUTPUTS = 32
_MAX_SCORE_CELLS = 2**21  # Rows x (outputs + 1), so a million rows of one output.
_MAX_ROWS_WITH_SHADOWS = 2**16  # Each shadow needs a map of that many rows.

# No usual error level is this small, so a column with such a bound needs no further test.
_SETTLED_P_VALUE = 1e-30

# A column is strong if it passes Bonferroni at this level. Others are then tested beside it. It
# is a judgement, set at the conventional level.
_STRONG_LEVEL = 0.05

# Above this, a product's p-value is not worth the time of a saddlepoint tail. A judgement.
_MAX_PRODUCT_P_VALUE = 0.01

# A column's bin means are subtracted if each bin explains this many times the residual variance.
# It is the penalty of Mallows' Cp and of Akaike's criterion.
_PENALTY_PER_BIN = 2


class Screening:
    """A table on its way through the screens.

    Columns are numbered among the table's usable ones, and each array of p-values or bounds has an
    entry for each of those. A column's *bound* is the p-value that a test must get below in order
    to matter. A test may skip work on a column that cannot, and give it 1.

    Attributes
    ----------
    tests : ColumnTests
        The tests of single columns, which also hold the sample of rows.
    scores : array of shape (n_outputs, n_tested_rows)
        What the columns are to explain, as float32 on the device. At first it stands for the
        target. Screens then replace it by residuals, and never change it in place.
    best_p_values : array of shape (n_columns,)
        Each column's smallest p-value so far, where each is divided by its screen's share.
    shortlist : bool or "auto"
        Whether only a shortlist goes on to the trials. The `region` screen settles "auto".
    """

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        structure: Structure,
        seeds: Seeds,
        shortlist: bool | str,
    ) -> None:
        backend = table.backend
        self.target = target
        self.structure = structure
        self.shortlist = shortlist
        self.usable = table.usable
        self.n_columns = len(table.usable)
        self.best_p_values = np.ones(self.n_columns)

        draws = draws_for(backend, seeds, 0, Purpose.SCREENS)
        sample = _sample_rows(target, structure, draws, backend)
        scored = _score_target(target, sample, backend)
        self.tests = ColumnTests(table, scored.sample, scored.variances)
        self.scores = backend.xp.ascontiguousarray(scored.scores.astype(np.float32, copy=False))

        self._shadow_check = ShadowCheck(self.tests, structure, target.groups, draws)
        self._largest_excess = np.zeros(self.n_columns)  # It ranks the p-values that are 0.
        self._last_response: tuple[Array, Response] | None = None

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.tests)

    def strongest(self, max_columns: int, p_values: Floats) -> Ints:
        """Return up to `max_columns` columns that are strong by `p_values`, the strongest first."""
        order = np.lexsort((-self._largest_excess, p_values))[:max_columns]
        return order[p_values[order] * self.n_columns <= _STRONG_LEVEL]

    def single_column_p_values(self, scores: Array, bounds: Floats) -> Floats:
        """Return each column's p-value against `scores`, which are outputs x tested rows.

        It covers the tests for a trend and for any difference between bins, and may be above 1. A
        grouped or drifting column must also stand out among shadows of its own.
        """
        p_values = np.ones(self.n_columns)
        unsettled = np.flatnonzero(bounds > _SETTLED_P_VALUE)
        if not len(unsettled):
            return p_values

        in_table = self.usable[unsettled]
        response = self._response(scores)
        statistics = self.tests.statistics(in_table, response)
        self._largest_excess[unsettled] = np.maximum(
            self._largest_excess[unsettled], statistics.excess()[0]
        )

        by_test = self._shadow_check.p_values(in_table, response, statistics, bounds[unsettled])
        p_values[unsettled] = combine_trend_and_bins(by_test)
        return p_values

    def interaction_p_values(self, search: Search, bounds: Floats) -> Floats:
        """Return each column's p-value for its best product in `search`, against the scores."""
        return product_p_values(
            self.shapes,
            search,
            self._response(self.scores),
            spans=self.structure.spans[self.usable],
            bounds=np.where(bounds > _SETTLED_P_VALUE, bounds.clip(max=_MAX_PRODUCT_P_VALUE), 0),
        )

    def residualize(self, columns: Ints) -> None:
        """Subtract from the scores their means by the bins of each of `columns` in turn.

        This is one pass of backfitting an additive model. A column is skipped if it explains too
        little of what the earlier ones left. No cross-fitting is needed, because a noise column is
        independent of any function of these columns.
        """
        tests = self.tests
        weights = tests.weights
        in_table = self.usable[columns]
        residuals = self.scores - row_means(weights * self.scores)
        unexplained = to_host((weights * residuals * residuals).sum(axis=1)).sum()

        all_bin_weights = tests.bin_sizes(in_table).weights[0]
        for column, bin_weights in zip(in_table, all_bin_weights, strict=True):
            sums = tests.bin_sums(np.array([column]), weights * residuals)[0, 0]  # Outputs x slots.
            means = sums / (bin_weights + TINY)
            explained = (means * sums).sum()
            n_bins = (bin_weights > 0).sum()
            if explained > _PENALTY_PER_BIN * n_bins * unexplained / tests.n_rows:
                residuals -= tests.look_up(np.full(len(means), column), means)
                unexplained -= explained
        self.scores = residuals

    def _response(self, scores: Array) -> Response:
        """Return the response made from `scores`. The last is kept, as screens often share it."""
        if self._last_response is None or self._last_response[0] is not scores:
            self._last_response = (scores, self.tests.response(scores))
        return self._last_response[1]


class _ScoredRows(NamedTuple):
    """The target on the tested rows, in the form that `ColumnTests` takes."""

    sample: RowSet
    scores: Array  # Outputs x rows.
    variances: Array | None  # Of each row's weighted score, where they may follow a column.


def _sample_rows(target: Target, structure: Structure, draws: Draws, backend: Backend) -> RowSet:
    """Return as many rows as the budgets allow, with the weights that they stand for."""
    # The budget counts an output for each class but one, and one for a target without classes.
    n_outputs = min(int(target.strata.max()) or 1, _MAX_SCORED_OUTPUTS)
    max_rows = _MAX_SCORE_CELLS // (n_outputs + 1)
    if structure.shuffles.any():
        max_rows = min(max_rows, _MAX_ROWS_WITH_SHADOWS)

    weights = None if target.weights is None else backend.asarray(target.weights)
    return RowSampler(target, backend).sample(RowSet(None, weights), max_rows, draws)


def _score_target(target: Target, sample: RowSet, backend: Backend) -> _ScoredRows:
    """Return what the columns are to explain on the rows of `sample`.

    For a plain target, that is its ranks or its class indicators. For any other, it is the working
    response of a model without columns, as in one step of iteratively reweighted least squares:
    the negative gradient over the hessian, with the hessian as a further weight.
    """
    variances = None
    if target.weights is not None:
        # Weights that follow the class alone cannot follow a column, so that part is taken out.
        class_sizes = np.bincount(target.strata).clip(1)
        class_means = np.bincount(target.strata, target.weights) / class_sizes
        variances = sample.take(backend.asarray((target.weights / class_means[target.strata]) ** 2))

    if target.kind.is_plain(target):
        scores = target_scores(target, sample.indices, _MAX_SCORED_OUTPUTS, backend, np.float32)
        return _ScoredRows(sample, scores, variances)

    negative_gradient, hessian = target.kind.residuals(target, np.zeros(target.expected.shape))
    hessian = backend.asarray(hessian.mean(axis=1))
    working_response = (
        sample.take(backend.asarray(negative_gradient)) / sample.take(hessian)[:, None]
    )
    return _ScoredRows(
        sample=replace(sample, weights=training_weights(sample, hessian)),
        scores=working_response.T,
        variances=training_weights(replace(sample, weights=variances), hessian),
    )
