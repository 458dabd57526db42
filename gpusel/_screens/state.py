"""What the screens of one table share: the tested rows, the residuals and the p-values so far."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import draws_for
from gpusel._probes.structure import Structure, groups_by_shuffle
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.interactions.search import NOTHING_SEARCHED, SearchOptions
from gpusel._screens.residuals import Distances, Residuals
from gpusel._screens.response import Response, Scores, response_of, weighted_means
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.scores import ScoredTable
from gpusel._screens.shadows import ShadowCheck
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import with_fine_bins
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._trial.samples import RowSampler
from gpusel._types import Floats, Ints

Elsewhere = Callable[[ScoredTable, int | None], Rows]
"""Gives the rows of a table that other processes hold: all, or else evenly spaced ones.

It is passed the fair sample that this process holds, and the most rows that are wanted, if any.
"""

# The sample's rows x (scores + 1), so a million rows of one score. It is a budget of time and
# memory, for the models that give residuals.
_MAX_SAMPLE_CELLS = 2**21

# No usual error level is this small, so a column with such a bound needs no further test.
SETTLED_P_VALUE = 1e-30

# A column is strong if it passes Bonferroni at the conventional level. Others are then tested
# beside it.
STRONG_LEVEL = 0.05


class Screening:
    """A table on its way through the screens.

    Columns and their combinations are tested on all rows. The models that give residuals are fitted
    to a sample of up to a million, or to the part that this process holds.

    Columns are numbered among the table's usable ones, and each array of p-values or bounds has an
    entry for each of those. A column's *bound* is the p-value that a test must get below in order
    to matter. A test may skip work on a column that cannot, and give it 1.

    Attributes
    ----------
    on_all_rows, on_sample, on_fitted_rows : ColumnTests
        The tests of single columns. They are one and the same unless the table is tall.
    fitted_rows : RowBlock
        The rows that models are fitted to.
    residuals : Scores
        What is left of the target. Screens replace it as they fit more.
    best_p_values : array of shape (n_columns,)
        Each column's smallest p-value so far, where each is divided by its screen's share.
    p_values_alone : array of shape (n_columns,)
        The same, as they stood before any combination was tested.
    searched : Searched
        What the search for combinations has found. The `pair` screen runs it, for every order.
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
        search_options: SearchOptions,
        elsewhere: Elsewhere | None = None,
    ) -> None:
        table = with_fine_bins(table)
        self.target = target
        self.structure = structure
        self.seeds = seeds
        self.shortlist = shortlist
        self.search_options = search_options
        self.searched = NOTHING_SEARCHED
        self.usable = table.usable
        self.n_columns = len(table.usable)
        self.best_p_values = np.ones(self.n_columns)
        self.p_values_alone = self.best_p_values
        self.residuals: Scores = Residuals()

        scored = ScoredTable(table, target)
        draws = draws_for(table.backend, seeds, 0, Purpose.SCREENS)
        max_rows = _MAX_SAMPLE_CELLS // (scored.n_scores + 1)
        self._scored = scored
        self._sampler = RowSampler(target, table.backend)
        self._draws = draws
        self.fitted_rows = scored.block(self._sampler.sample(scored.all_rows, max_rows, draws))
        self.on_fitted_rows = ColumnTests(table, self.fitted_rows)
        if elsewhere is None:
            self.on_sample = self.on_fitted_rows
            all_rows: Rows = scored
        else:
            self.on_sample = ColumnTests(table, elsewhere(scored, max_rows))
            all_rows = elsewhere(scored, None)
        is_tall = all_rows.n_rows > self.on_sample.rows.n_rows
        self.on_all_rows = ColumnTests(table, all_rows) if is_tall else self.on_sample

        self._shadow_check = ShadowCheck(table, structure, groups_by_shuffle(target), draws)
        self._largest_excess = np.zeros(self.n_columns)  # It ranks the p-values that are 0.
        self._last_response: tuple[ColumnTests, Response] | None = None

    def sample(self, max_rows: int) -> RowBlock:
        """Return a fair sample of the rows that this process holds, or all if they are few."""
        if self.fitted_rows.n_rows <= max_rows:
            return self.fitted_rows
        scored = self._scored
        return scored.block(self._sampler.sample(scored.all_rows, max_rows, self._draws))

    @cached_property
    def marginal_p_values(self) -> list[Floats]:
        """Each column's p-values against the target and, for a quantity, against its spread.

        Two screens use them, and one pass over the rows gives both.
        """
        scores: list[Scores] = [self.residuals]
        if self.target.task == REGRESSION:
            scores.append(Distances(weighted_means(self.on_sample.rows, Residuals())))
        return self.p_values_on_all_rows(scores, np.ones(self.n_columns))

    def strongest(self, max_columns: int, p_values: Floats, level: float) -> Ints:
        """Return up to `max_columns` that pass Bonferroni at `level`, the strongest first."""
        order = np.lexsort((-self._largest_excess, p_values))[:max_columns]
        return order[p_values[order] * self.n_columns <= level]

    def p_values_on_all_rows(self, scores: Sequence[Scores], bounds: Floats) -> list[Floats]:
        """Return each column's p-value against each of `scores`, from one pass over all rows."""
        return self._single_column_p_values(self.on_all_rows, scores, bounds)

    def p_values_on_sample(self, scores: Scores, bounds: Floats) -> Floats:
        """Return each column's p-value against `scores` that take too long on all rows."""
        return self._single_column_p_values(self.on_sample, [scores], bounds)[0]

    def _single_column_p_values(
        self, tests: ColumnTests, all_scores: Sequence[Scores], bounds: Floats
    ) -> list[Floats]:
        """Return the p-values for any shape of effect, against each of `all_scores`.

        A grouped or drifting column must also stand out among shadows of its own.
        """
        p_values: list[Floats] = [np.ones(self.n_columns) for _ in all_scores]
        unsettled = np.flatnonzero(bounds > SETTLED_P_VALUE)
        if not len(unsettled):
            return p_values

        columns = self.usable[unsettled]
        responses = [self.response(tests, scores) for scores in all_scores]
        for place, statistics in enumerate(tests.statistics(columns, responses)):
            self._largest_excess[unsettled] = np.maximum(
                self._largest_excess[unsettled], statistics.excess()
            )
            p_values[place][unsettled] = self._shadow_check.p_values(
                tests, columns, responses[place], statistics, bounds[unsettled]
            )
        return p_values

    def response(self, tests: ColumnTests, scores: Scores) -> Response:
        """Return the response made from `scores`. That of the residuals is kept, as it recurs."""
        if self._last_response is not None:
            last_tests, response = self._last_response
            if last_tests is tests and response.terms.scores is scores:
                return response
        response = response_of(tests.rows, scores)
        if scores is self.residuals:
            self._last_response = (tests, response)
        return response
