"""The six screens, and `screen`, which runs them in turn.

A screen takes the `Screening` that all share and each usable column's bound, which is the p-value
that it must get below to improve on the earlier screens. It returns a p-value for each usable
column, which allows for any several tests that it makes. If it does not apply to the table, it
returns None, and the others get its share of the error level.

The order matters: `residual` and `region` replace the residuals, which all later tests are made
against.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpusel._backend.host import run_fork_safe
from gpusel._findings import Finding, Screened
from gpusel._plan import Seeds
from gpusel._probes.structure import Structure
from gpusel._screens.boosted import boosted_trees
from gpusel._screens.partner_search import Search
from gpusel._screens.residuals import Interaction, Residuals, additive_effects
from gpusel._screens.shapes import CONSTANT, ShapeKind
from gpusel._screens.shortlist import listed
from gpusel._screens.state import Elsewhere, Screening
from gpusel._stats import simes
from gpusel._table.binned import BinnedTable
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# How many of the strongest columns the others are tested beside. More would find more, but take
# longer and add to the tests that each p-value allows for. These are judgements, guarded by
# `benchmarks.quality`.
_MAX_RESIDUALIZED = 32
_MAX_BOOSTED = 256
_MAX_LINE_PARTNERS = 32
_MAX_REGION_PARTNERS = 8
_MAX_PAIRED_PARTNERS = 24
_MAX_REGION_ROUNDS = 4

# A column is strong if it passes Bonferroni at the conventional level, and others are then tested
# beside it. Its effect is taken off at a laxer one, as that of a noise column does little harm. On
# 150 tables of `bumps`, that raised the share found from 0.88 to 0.90, at the same false share.
_STRONG_LEVEL = 0.05
_RESIDUALIZED_LEVEL = 1.0

# The parts of the `residual` screen's level for the residuals of the strongest column, and for
# those of all strong ones. A judgement, guarded likewise.
_RESIDUAL_SHARES = np.array([0.25, 0.75])

# A column that passes Bonferroni at this level is selected at any usual one.
_SAFE_LEVEL = 1e-4

# Budgets of time for the searches for products, which take as many rows as these allow. They are
# judgements too, and `docs/methods.md` says on which tables they bind.
_MAX_PAIR_CELLS = 2**23  # Shapes x rows.
_MAX_COLUMNS_WITH_CURVES = 1024
_MAX_COLUMNS_ALWAYS_PAIRED = 8192
_MAX_PAIR_PRODUCTS_PER_CELL = 4000  # Multiplications for each cell of a table wider than that.
_MAX_TRIPLE_PRODUCTS = 2**31
# With fewer rows, a search has too little power to be worth its time.
_MIN_PAIR_ROWS = 300
_MIN_TRIPLE_ROWS = 1000

# A list that holds a larger share of the columns saves the trials little, so "auto" makes none.
# It is a judgement.
_MAX_AUTO_LISTED_SHARE = 0.5

# A larger p-value of the `region` screen is not worth its time: over the screen's share it is above
# 0.1, among more than 32 columns.
_MAX_REGION_P_VALUE = 0.01

# The tests that `_test_beside` makes at most.
_TESTS_PER_REGION_ROUND = 4


def association(state: Screening, bounds: Floats) -> Floats:
    """Test each column by itself against the target."""
    return state.marginal_p_values[0]


def spread_of_target(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column against a numeric target's distance from its middle (Levene's test)."""
    return state.marginal_p_values[1] if state.target.task == REGRESSION else None


def residual(state: Screening, bounds: Floats) -> Floats:
    """Test each column against the residuals of the strongest column, and of all strong ones.

    The first test uncovers suppressors, and the second faint signals. Where no other column has
    been fitted, both are the test against the target.
    """
    of_target = state.marginal_p_values[0]
    strong = state.strongest(_MAX_RESIDUALIZED, state.best_p_values, _RESIDUALIZED_LEVEL)
    if not len(strong):
        return of_target
    columns = state.usable[strong]
    bin_weights = state.on_fitted_rows.bin_weights(columns)
    effects = tuple(additive_effects(state.fitted_rows, columns, bin_weights))
    if not effects:
        return of_target

    state.residuals = Residuals(effects)
    scores = [Residuals(effects[:1]), state.residuals] if effects[1:] else [state.residuals]
    p_values = np.array(state.p_values_on_all_rows(scores, bounds))
    fitted = state.usable.searchsorted([effect.column for effect in effects])
    p_values[0, fitted[0]] = of_target[fitted[0]]

    # A column's own effect hides it. So one that may still be rejected meets the others' residuals.
    for place, column in enumerate(fitted):
        if effects[1:] and state.best_p_values[column] * state.n_columns > _SAFE_LEVEL:
            of_others = Residuals((effects[place].negated(),), state.residuals)
            own_bounds = np.where(np.arange(state.n_columns) == column, bounds, 0)
            p_values[-1, column] = state.p_values_on_all_rows([of_others], own_bounds)[0][column]
    return simes(p_values, _RESIDUAL_SHARES if effects[1:] else np.ones(1))


def pair(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column's product with each other column against the residuals.

    The factors are the columns' ranks and, unless the table is wide, their U-shapes too.
    """
    n_columns = state.n_columns
    is_wide = n_columns > _MAX_COLUMNS_WITH_CURVES
    kinds = [ShapeKind.LINE] if is_wide else [ShapeKind.LINE, ShapeKind.CURVE]

    max_rows = max(_MAX_PAIR_CELLS // (len(kinds) * n_columns), 2 * _MIN_PAIR_ROWS)
    if n_columns > _MAX_COLUMNS_ALWAYS_PAIRED:
        # Each searched row costs n_columns**2 / 2 multiplications.
        affordable_rows = 2 * _MAX_PAIR_PRODUCTS_PER_CELL * state.on_sample.rows.n_rows // n_columns
        max_rows = min(max_rows, affordable_rows)
        if max_rows < _MIN_PAIR_ROWS:
            return None

    partners = _single_partners(state.shapes.numbers(kinds, np.arange(n_columns)))
    return state.interaction_p_values(Search(kinds, partners, max_rows, symmetric=is_wide), bounds)


def triple(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column's product with each two other columns against the residuals.

    Rarely set columns hardly ever meet in threes, so they are not among the two.
    """
    is_rarely_set = state.structure.flexibilities[state.usable] < 0
    common = np.flatnonzero(~is_rarely_set)

    # Each searched row costs n_columns * len(common)**2 / 2 multiplications.
    affordable_rows = 2 * _MAX_TRIPLE_PRODUCTS // (state.n_columns * max(len(common), 1) ** 2)
    if affordable_rows < _MIN_TRIPLE_ROWS:
        return None
    return state.interaction_p_values(_search_with_pairs(state, common), bounds)


def region(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column beside the strongest ones, in place of the trees that it may never meet.

    This runs only with a shortlist, and so first settles whether "auto" gets one. It is repeated
    while further columns become strong. The first round gets half the level, the second a quarter,
    and so on.
    """
    if state.shortlist == "auto":
        state.shortlist = bool(listed(state.best_p_values).mean() <= _MAX_AUTO_LISTED_SHARE)
    if not state.shortlist:
        return None

    p_values = np.ones(state.n_columns)
    last_strong = np.empty(0, int)
    for round_number in range(1, _MAX_REGION_ROUNDS + 1):
        best_p_values = np.minimum(state.best_p_values, p_values / SCREENS["region"].share)
        strong = state.strongest(_MAX_BOOSTED, best_p_values, _STRONG_LEVEL)
        if np.isin(strong, last_strong).all():
            break
        last_strong = strong

        share = 1 / 2**round_number
        needed = np.minimum(bounds, p_values).clip(max=_MAX_REGION_P_VALUE)
        test_bounds = needed * share / _TESTS_PER_REGION_ROUND
        smallest = np.min(_test_beside(state, strong, test_bounds), axis=0)
        p_values = np.minimum(p_values, _TESTS_PER_REGION_ROUND * smallest / share)
    return p_values if len(last_strong) else None


def _test_beside(state: Screening, strong: Ints, bounds: Floats) -> list[Floats]:
    """Return the p-values of up to four tests of each column beside the `strong` columns.

    Those are given with the strongest first. What boosted trees of them can fit is first taken off
    the residuals.
    """
    shapes = state.shapes
    p_values = []

    # Each column by itself, if the trees have changed the residuals.
    trees = run_fork_safe(boosted_trees, state.fitted_rows, state.usable[strong], state.residuals)
    if trees is not None:
        state.residuals = Residuals((trees,), state.residuals)
        p_values.append(state.p_values_on_sample(state.residuals, bounds))

    # Times a strong column, or within a region of one.
    lines = shapes.numbers([ShapeKind.LINE], strong[:_MAX_LINE_PARTNERS])
    regions = shapes.numbers(
        [ShapeKind.CURVE, ShapeKind.LOW, ShapeKind.HIGH], strong[:_MAX_REGION_PARTNERS]
    )
    partners = _single_partners(np.append(lines, regions))
    with_one = Search([ShapeKind.LINE], partners, max_rows=state.on_sample.rows.n_rows)
    p_values.append(state.interaction_p_values(with_one, bounds))

    # Times two strong columns.
    with_two = _search_with_pairs(state, strong[:_MAX_PAIRED_PARTNERS])
    p_values.append(state.interaction_p_values(with_two, bounds))

    # Categories and U-shapes have no slope, so they are tested bin by bin, against the residuals
    # times the strongest column. The number of a column's line is that of the column.
    interaction_terms = Interaction(state.residuals, shapes.as_effect(strong[0]))
    bounds_of_others = bounds.copy()
    bounds_of_others[strong[0]] = 0
    p_values.append(state.p_values_on_sample(interaction_terms, bounds_of_others))
    return p_values


def _single_partners(shapes: Ints) -> Ints:
    """Return partners x 2, in which each of `shapes` stands by itself."""
    return np.column_stack([shapes, np.full(len(shapes), CONSTANT)])


def _search_with_pairs(state: Screening, columns: Ints) -> Search:
    """Return the search of every column's line times the lines of each two of `columns`."""
    lines = state.shapes.numbers([ShapeKind.LINE], columns)
    pairs = lines[np.transpose(np.triu_indices(len(lines), 1))]
    affordable_rows = _MAX_TRIPLE_PRODUCTS // (state.n_columns * max(len(pairs), 1))
    return Search([ShapeKind.LINE], pairs, max_rows=max(affordable_rows, _MIN_TRIPLE_ROWS))


class Screen(NamedTuple):
    """One screen, with what the rest of a fit must know of it."""

    test: Callable[[Screening, Floats], Floats | None]
    share: float  # Of the screens' part of the error level.
    reason: str  # What users are told of a column that it selects.

    def run(self, state: Screening) -> Floats | None:
        """Return each usable column's p-value, if the screen applies, and note the best ones."""
        p_values = self.test(state, state.best_p_values * self.share)
        if p_values is not None:
            state.best_p_values = np.minimum(state.best_p_values, p_values / self.share)
        return p_values


# The shares add up to 1, which is all that the error level needs. How they are divided is a
# judgement of how common each kind of effect is, guarded by `benchmarks.quality`.
SCREENS = {
    "association": Screen(association, 0.4, "it is related to the target by itself"),
    "spread": Screen(spread_of_target, 0.04, "it is related to how widely the target varies"),
    "residual": Screen(
        residual, 0.26, "it is related to what the strongest columns leave unexplained"
    ),
    "pair": Screen(pair, 0.17, "it is related to the target together with another column"),
    "triple": Screen(triple, 0.03, "it is related to the target together with two other columns"),
    "region": Screen(region, 0.1, "it is related to the target where the strongest columns allow"),
}


def screen(
    table: BinnedTable,
    target: Target,
    structure: Structure,
    seeds: Seeds,
    shortlist: bool | str = False,
    elsewhere: Elsewhere | None = None,
) -> Screened:
    """Run all screens, and return a finding of each that applies, on the usable columns.

    Their shares add up to 1. A `shortlist` of "auto" is granted if it holds at most half the
    columns. `elsewhere` is needed only if `table` and `target` hold a mere sample of the rows.
    """
    if not len(table.usable):
        return Screened([Finding("association", np.ones(0))])

    state = Screening(table, target, structure, seeds, shortlist, elsewhere)
    with threadpool_limits(table.backend.n_threads, "blas"):
        by_screen = {name: stage.run(state) for name, stage in SCREENS.items()}

    applied = {name: p_values for name, p_values in by_screen.items() if p_values is not None}
    total_share = sum(SCREENS[name].share for name in applied)
    findings = [
        Finding(name, p_values, SCREENS[name].share / total_share)
        for name, p_values in applied.items()
    ]
    return Screened(findings, shortlisted=bool(state.shortlist))
