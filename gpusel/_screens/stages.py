"""The eight screens, and `screen`, which runs them in turn.

A screen takes the `Screening` that all share and each usable column's bound, which is the p-value
that it must get below to improve on the earlier screens. It returns a p-value for each usable
column, which allows for any several tests that it makes. If it does not apply to the table, it
returns None, and the others get its share of the error level.

The order matters: `residual` replaces the residuals, which all later tests are made against.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusel._backend.host import blas_threads, run_fork_safe
from gpusel._findings import Finding, Screened
from gpusel._plan import Seeds
from gpusel._probes.structure import Structure
from gpusel._screens.boosted import boosted_trees
from gpusel._screens.interactions.listing import list_interactions
from gpusel._screens.interactions.screening import search_combinations
from gpusel._screens.interactions.search import SearchOptions
from gpusel._screens.pairs.of_target import tests_by_output
from gpusel._screens.residuals import Residuals, additive_effects
from gpusel._screens.shortlist import listed
from gpusel._screens.state import SETTLED_P_VALUE, STRONG_LEVEL, Elsewhere, Screening
from gpusel._stats import simes
from gpusel._table.binned import BinnedTable
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._types import Floats

# How many of the strongest columns the others are tested beside. More would find more, but take
# longer and add to the tests that each p-value allows for. These are judgements, guarded by
# `benchmarks.quality`.
_MAX_RESIDUALIZED = 32
_MAX_BOOSTED = 256

# A column's effect is taken off at a lax level, as that of a noise column does little harm. On 150
# tables of `bumps`, that raised the share found from 0.88 to 0.90, at the same false share.
_RESIDUALIZED_LEVEL = 1.0

# The parts of the `residual` screen's level for the residuals of the strongest column, and for
# those of all strong ones. A judgement, guarded likewise.
_RESIDUAL_SHARES = np.array([0.25, 0.75])

# A column that passes Bonferroni at this level is selected at any usual one.
_SAFE_LEVEL = 1e-4

# Up to so many classes or targets, a test of all at once loses little to a test of the right one.
# It is a judgement.
_MAX_OUTPUTS_TESTED_JOINTLY = 4

# A list that holds a larger share of the columns saves the trials little, so "auto" makes none.
# It is a judgement.
_MAX_AUTO_LISTED_SHARE = 0.5

# A larger p-value of the `region` screen is not worth its time: over the screen's share it is above
# 0.1, among more than 32 columns.
_MAX_REGION_P_VALUE = 0.01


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


def output(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column against each class or target by itself, where a joint test is diluted.

    That is so among many of them, and where the joint tests see filled gaps.
    """
    target = state.target
    is_diluted = target.n_predicted > _MAX_OUTPUTS_TESTED_JOINTLY or target.gaps is not None
    if not (is_diluted and target.kind.is_plain(target)):
        return None

    p_values = np.ones(state.n_columns)
    unsettled = np.flatnonzero(bounds > SETTLED_P_VALUE)
    if len(unsettled):
        by_output, _ = tests_by_output(
            state.fitted_rows.table,
            target,
            state.usable[unsettled],
            state.seeds,
            time_ordered=state.structure.time_ordered,
            reports_all=False,
        )
        p_values[unsettled] = simes(by_output, np.full(len(by_output), 1 / len(by_output)))
    return p_values


def pair(state: Screening, bounds: Floats) -> Floats | None:
    """Test what each column adds to one other column, against the residuals.

    This runs the search for combinations, which also serves the next two screens.
    """
    state.p_values_alone = state.best_p_values
    state.searched = search_combinations(state)
    return state.searched.p_values.get(2)


def triple(state: Screening, bounds: Floats) -> Floats | None:
    """Test what each column adds to two others."""
    return state.searched.p_values.get(3)


def combination(state: Screening, bounds: Floats) -> Floats | None:
    """Test what each column adds to three or more others.

    Sets of four get half the level, those of five a quarter, and so on.
    """
    by_order = state.searched.p_values
    adjusted = [by_order[order] * 2 ** (order - 3) for order in by_order if order > 3]
    return np.min(adjusted, axis=0).clip(max=1) if adjusted else None


def region(state: Screening, bounds: Floats) -> Floats | None:
    """Test each column against what boosted trees of the strong ones leave of the residuals.

    This stands in for the trees that a column may never meet. So it runs only with a shortlist, and
    first settles whether "auto" gets one.
    """
    if state.shortlist == "auto":
        state.shortlist = bool(listed(state.best_p_values).mean() <= _MAX_AUTO_LISTED_SHARE)
    strong = state.strongest(_MAX_BOOSTED, state.best_p_values, STRONG_LEVEL)
    if not (state.shortlist and len(strong)):
        return None

    trees = run_fork_safe(boosted_trees, state.fitted_rows, state.usable[strong], state.residuals)
    if trees is None:
        return None
    of_trees = Residuals((trees,), state.residuals)
    return state.p_values_on_sample(of_trees, bounds.clip(max=_MAX_REGION_P_VALUE))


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


# The shares of the screens that apply are scaled to add up to 1. How they are divided is a
# judgement of how common each kind of effect is, guarded by `benchmarks.quality`.
SCREENS = {
    "association": Screen(association, 0.4, "it is related to the target by itself"),
    "spread": Screen(spread_of_target, 0.04, "it is related to how widely the target varies"),
    "residual": Screen(
        residual, 0.26, "it is related to what the strongest columns leave unexplained"
    ),
    "output": Screen(output, 0.3, "it is related to one of the classes or targets"),
    "pair": Screen(pair, 0.2, "it is related to the target together with another column"),
    "triple": Screen(triple, 0.045, "it is related to the target together with two other columns"),
    "combination": Screen(
        combination, 0.015, "it is related to the target together with several other columns"
    ),
    "region": Screen(
        region, 0.04, "it is related to what trees of the strongest columns leave unexplained"
    ),
}


def screen(
    table: BinnedTable,
    target: Target,
    structure: Structure,
    seeds: Seeds,
    options: SearchOptions,
    shortlist: bool | str = False,
    elsewhere: Elsewhere | None = None,
) -> Screened:
    """Run all screens, and return a finding of each that applies, on the usable columns.

    Their shares add up to 1. A `shortlist` of "auto" is granted if it holds at most half the
    columns. `elsewhere` is needed only if `table` and `target` hold a mere sample of the rows.
    """
    if not len(table.usable):
        return Screened([Finding("association", np.ones(0))])

    state = Screening(table, target, structure, seeds, shortlist, options, elsewhere)
    with blas_threads(table.backend.n_threads):
        by_screen = {name: stage.run(state) for name, stage in SCREENS.items()}
        interactions = list_interactions(state) if options.lists_sets else ()

    applied = {name: p_values for name, p_values in by_screen.items() if p_values is not None}
    total_share = sum(SCREENS[name].share for name in applied)
    findings = [
        Finding(name, p_values, SCREENS[name].share / total_share)
        for name, p_values in applied.items()
    ]
    return Screened(
        findings,
        shortlisted=bool(state.shortlist),
        interactions=interactions,
        max_order=state.searched.complete_order,
    )
