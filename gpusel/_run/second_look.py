"""A screen tests columns singly or in pairs. In a spectrum, only many together tell anything."""

from dataclasses import replace
from itertools import product

import numpy as np

from gpusel._methods.path_size import in_units_of
from gpusel._plan import Plan
from gpusel._run.settings import Earlier
from gpusel._run.setup import Setup
from gpusel._stats import half_width, standard_error

_MAX_CELLS = 2**21  # with more rows, such columns show by themselves
_MIN_GAIN = 0.02


def is_doubtful(earlier: Earlier, n_rows: int) -> bool:
    """The screen left at most half of a small table."""
    passed = earlier.passed
    is_small = n_rows * len(passed) <= _MAX_CELLS
    return earlier.may_widen and is_small and bool(passed.mean() <= 0.5)


def widened_if_better(setup: Setup, earlier: Earlier) -> Setup:
    """With every column as a candidate, if a ridge fit on them all is clearly the better one."""
    spec = replace(setup.spec, earlier=earlier._replace(passed=~setup.set_aside))
    wide, n_folds = (
        Setup.of(spec, setup.training, setup.seeds, setup.table),
        setup.splitter().n_splits,
    )
    sets = (each.units.columns_of(range(len(each.units))) for each in (wide, setup))
    plans = [Plan(fold, columns, ()) for columns, fold in product(sets, range(n_folds))]
    scores = np.reshape(
        wide.map_trials(lambda trials, plan: trials.linear_score(plan), plans), (2, -1)
    )
    with_all, with_passed = scores[:, np.isfinite(scores).all(axis=0)]
    if len(gains := with_all - with_passed) < 2:
        return setup
    least = in_units_of(with_all.mean(), _MIN_GAIN)
    is_better = gains.mean() > max(half_width(standard_error(gains), len(gains)), least)
    return wide if is_better else setup
