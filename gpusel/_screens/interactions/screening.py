"""Runs the search order by order, and gives each column its p-values from it."""

from dataclasses import dataclass

import numpy as np

from gpusel._screens.interactions.budget import MAX_AUTO_ORDER, Budget
from gpusel._screens.interactions.members import column_priors, member_p_values
from gpusel._screens.interactions.search import (
    NOTHING_SEARCHED,
    Search,
    Searched,
    searched_splits,
    sets_of,
)
from gpusel._screens.interactions.shapes import Shapes
from gpusel._screens.response import Response, Scores
from gpusel._screens.rows import Kept, RowBlock
from gpusel._screens.state import STRONG_LEVEL, Screening
from gpusel._types import Array, Floats, Ints
from gpusel._warnings import warn
from gpusel._words import rough_duration

# Each output has a search of its own. Further ones are added on to earlier ones, in turn, which
# dilutes them. It is a budget of time.
_MAX_OUTPUTS = 4

# How many of the strongest columns are preferred as partners, and how many of those have their
# tails as shapes. Both are judgements, guarded by `benchmarks.interactions`.
_MAX_STRONG = 32
_MAX_WITH_TAILS = 8

# A nominee's table takes a pass over its rows. So many sets x rows are spent on pairs that may be
# mere chance, and a quarter of that at each further order. These are budgets of time.
_CELLS_FOR_CHANCE = 2**22
_MAX_BY_CHANCE = 256
_MAX_TESTED_CELLS = 2**24
_MIN_TESTED = 32
_MAX_TESTED = 1024

# A column needs no further test once its p-value is below the first. Above the second, a test is
# not worth the time of an exact tail. Both are judgements.
_SETTLED_P_VALUE = 1e-12
_MAX_P_VALUE = 0.01

# A search that is expected to take longer than this many seconds is announced.
_LONG_SEARCH = 600


@dataclass(frozen=True, eq=False)
class _Folded(Kept):
    """Gives a block's `scores` as `_MAX_OUTPUTS` outputs."""

    scores: Scores

    def __call__(self, block: RowBlock) -> Array:
        scores = block.value_of(self.scores)
        folding = np.arange(len(scores)) % _MAX_OUTPUTS == np.arange(_MAX_OUTPUTS)[:, None]
        return block.table.backend.asarray(folding, np.float32) @ scores


def search_combinations(state: Screening) -> Searched:
    """Return each column's p-values for what it adds to sets of others, against the residuals."""
    options = state.search_options
    asked = options.max_order
    highest = min(MAX_AUTO_ORDER if isinstance(asked, str) else asked, state.n_columns)
    orders = range(2, highest + 1)
    if not orders:
        return NOTHING_SEARCHED

    rows = state.on_all_rows.rows
    best_p_values = state.best_p_values
    weights = state.on_all_rows.bin_weights(state.usable)
    with_tails = state.strongest(_MAX_WITH_TAILS, best_p_values, STRONG_LEVEL)
    has_order = state.on_all_rows.has_order[state.usable]
    budget = Budget(state.fitted_rows.table.backend, rows.n_rows, state.n_columns)
    shapes = Shapes(state.usable, weights, has_order, with_tails, budget.max_paired_splits)
    is_folded = len(state.fitted_rows.scores) > _MAX_OUTPUTS
    scores = _Folded(state.residuals) if is_folded else state.residuals
    response = state.response(state.on_all_rows, scores)
    n_outputs = len(response.distributions)
    if not n_outputs or shapes.n_leading < 2:
        return NOTHING_SEARCHED

    if asked != "auto":
        seconds = sum(budget.seconds(order, searched_splits(shapes, order)) for order in orders)
        _announce(highest, seconds * n_outputs)

    p_values: dict[int, Floats] = {order: np.ones(state.n_columns) for order in orders}
    nominees = []
    complete_order = highest
    for output in range(n_outputs):
        search = Search(rows, shapes, response.terms, output, budget, options)
        for order in orders:
            strong = state.strongest(_MAX_STRONG, best_p_values, STRONG_LEVEL)
            nominees.append(search.nominees(order, strong, _n_by_chance(order, rows.n_rows)))
            sets = sets_of(nominees[-1], shapes)

            priors = column_priors(state.n_columns, strong)
            found = _test_nominees(state, shapes, sets, response, output, priors, best_p_values)
            p_values[order] = np.minimum(p_values[order], found)
            # This stands for the screens' shares, which fall by about as much with each order.
            best_p_values = np.minimum(best_p_values, found * 4 ** (order - 1))
        complete_order = min(complete_order, search.complete_order)

    if asked != "auto" and complete_order < highest:
        warn(
            f"max_duration ended the search for columns that act together: all sets of up to "
            f"{complete_order} were searched, and only some larger ones."
        )
    return Searched(p_values, complete_order, shapes, nominees)


def _test_nominees(
    state: Screening,
    shapes: Shapes,
    sets: Ints,
    response: Response,
    output: int,
    priors: Floats,
    best_p_values: Floats,
) -> Floats:
    """Return each column's p-value from some sets, which allows for the number of outputs.

    The sets are tested in batches, the best first, for as long as those find new columns.
    """
    rows = state.on_all_rows.rows
    n_outputs = len(response.distributions)
    batch_size = np.clip(_MAX_TESTED_CELLS // rows.n_rows, _MIN_TESTED, _MAX_TESTED)
    p_values = np.ones(state.n_columns)
    while True:
        so_far = np.minimum(best_p_values, p_values)
        is_open = so_far > _SETTLED_P_VALUE
        sets = sets[is_open[shapes.columns[sets]].any(axis=1)]
        found = n_outputs * member_p_values(
            rows,
            shapes,
            sets[:batch_size],
            response,
            output,
            priors=priors,
            spans=state.structure.spans[state.usable],
            bounds=np.where(is_open, so_far.clip(max=_MAX_P_VALUE), 0) / n_outputs,
        )
        p_values = np.minimum(p_values, found)
        sets = sets[batch_size:]
        bar = STRONG_LEVEL / state.n_columns
        if not ((found <= bar) & (so_far > bar)).any():
            return p_values


def _n_by_chance(order: int, n_rows: int) -> float:
    """Return how many combinations of one order that are mere chance it pays to test."""
    return min(_CELLS_FOR_CHANCE / n_rows, _MAX_BY_CHANCE) / 4 ** (order - 2)


def _announce(max_order: int, seconds: float) -> None:
    if seconds > _LONG_SEARCH:
        warn(
            f"max_order={max_order} will take about {rough_duration(seconds)} on this device. "
            'Lower it, use "auto", or set max_duration.'
        )
