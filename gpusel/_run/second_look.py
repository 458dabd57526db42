"""A screen tests columns singly or in pairs. In a spectrum, only many together tell anything."""

from dataclasses import replace

import numpy as np

from gpusel._methods.path_size import scaled_margin
from gpusel._plan import Plan
from gpusel._run.setup import Candidates, Setup
from gpusel._stats import half_width, standard_error
from gpusel._table.units import Units

# The second look is for small tables of which the screen left little: with more rows, such columns
# show by themselves. It must gain clearly, since it gives up the screen's guard against noise.
# All three values are judgements, and `benchmarks.scores` guards them.
_MAX_CELLS = 2**21
_MAX_SHARE_PASSED = 0.5
_MIN_GAIN = 0.02


def is_doubtful(candidates: Candidates, n_rows: int) -> bool:
    """Tell whether gpusel's own screen left at most half of a small table."""
    is_small = n_rows * len(candidates.passed) <= _MAX_CELLS
    return candidates.may_widen and is_small and bool(candidates.passed.mean() <= _MAX_SHARE_PASSED)


def widened_if_better(setup: Setup) -> Setup:
    """Return a setup with every column as a candidate, if a ridge fit on all is clearly better."""
    settings = setup.settings
    every_unit = Units.of(
        setup.table, settings.keep, settings.blocks, settings.given_columns, ~setup.only_nuisance
    )
    widened = replace(setup, units=every_unit)
    n_folds = setup.splitter().n_splits
    plans = [
        Plan(fold, units.columns_of(range(len(units))), ())
        for units in (widened.units, setup.units)
        for fold in range(n_folds)
    ]
    fold_scores = widened.map_trials(lambda trials, plan: trials.linear_score(plan), plans)

    scores = np.reshape(fold_scores, (2, n_folds))
    with_all, with_passed = scores[:, np.isfinite(scores).all(axis=0)]
    gains = with_all - with_passed
    if len(gains) < 2:
        return setup
    by_chance = half_width(standard_error(gains), len(gains))
    worthwhile = scaled_margin(with_all.mean(), _MIN_GAIN)
    return widened if gains.mean() > max(by_chance, worthwhile) else setup
