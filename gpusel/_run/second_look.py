"""A screen tests columns singly or in small sets. In a spectrum, only many together tell anything.

So where it leaves little of a small table, a ridge fit on the columns that passed meets one on all.
"""

from gpusel._plan import Plan
from gpusel._run.setup import Candidates, Setup
from gpusel._table.units import Units
from gpusel._trial.folds import FoldTrials

# The second look is for small tables of which the screen left little: with more rows, such columns
# show by themselves. Both values are judgements.
_MAX_CELLS = 2**21
_MAX_SHARE_PASSED = 0.5

# It gives up the screen's guard against noise, so all columns must bring the squared error down to
# this share on every fold. It is a judgement. A rank such as AUC would not do, as among few events
# the slightest slopes move it far. docs/methods/minimal.md has what the rule is worth.
_MAX_ERROR_RATIO = 0.9


def is_doubtful(candidates: Candidates, n_rows: int) -> bool:
    """Tell whether gpusel's own screen left at most half of a small table."""
    is_small = n_rows * len(candidates.passed) <= _MAX_CELLS
    return candidates.may_widen and is_small and bool(candidates.passed.mean() <= _MAX_SHARE_PASSED)


def widened_if_better(setup: Setup) -> Setup:
    """Return a setup with every column as a candidate, if a ridge fit on all is clearly better."""
    widened = setup.testing(~setup.only_nuisance)
    trials = widened.trials()
    assert isinstance(trials, FoldTrials)

    def error(units: Units, fold: int) -> float:
        return trials.linear_error(Plan(fold, units.columns_of(range(len(units))), ()))

    # On most tables, the first fold settles it.
    with setup.within_n_jobs():
        is_better = all(
            error(widened.units, fold) < _MAX_ERROR_RATIO * error(setup.units, fold)
            for fold in range(trials.splitter.n_splits)
        )
    return widened if is_better else setup
