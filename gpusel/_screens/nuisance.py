"""Finds the columns that drive only the censoring, the exposure, a query's level or the offset.

Those are the *nuisance*: they shape how the target is recorded, but are no signal. Whatever a model
has not yet learnt of the signals shows up along such a column, so trees and marginal tests pick it.
Once the signals are fitted, the residuals are flat along it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import draws_for
from gpusel._screens.alternatives import combine_alternatives
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.residuals import Residuals
from gpusel._screens.response import response_of
from gpusel._screens.rows import RowBlock
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened, with_fine_bins
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.samples import RowSampler
from gpusel._types import Array, Floats, Ints, Mask

# All of these are judgements, guarded by the decoy columns of `benchmarks/targets.py`.

# A column is a suspect if it is related to the nuisance at the first level. It is cleared if it is
# related to the residuals at the second, or to the fitted signals at the third.
_NUISANCE_LEVEL = 0.01
_RESIDUAL_LEVEL = 0.01
_PROXY_LEVEL = 0.001

# A column enters the model of the signals if it passes Bonferroni at this level.
_ENTRY_LEVEL = 0.01
# A ridge penalty and a limit on the link scale, which keep the steps of sparse bins small.
_PRIOR_HESSIAN = 2.0
_MAX_NEWTON_STEP = 1
# The model has a value for each bin, so finer ones would fit mostly noise.
_MAX_FITTED_BINS = 48

# Budgets of time.
_MAX_TESTED_ROWS = 2**17
_MAX_FITTING_STEPS = 48
_MAX_CANDIDATES = 256  # The columns that may still enter after the first step, beside the suspects.


def only_nuisance(table: BinnedTable, target: Target, seeds: Seeds) -> Mask:
    """Return which of the table's columns are related to the nuisance and to nothing else.

    Such a column is not in an additive model of the signals, and is related neither to that model's
    predictions nor to its residuals.
    """
    is_only_nuisance = np.zeros(len(table.names), bool)
    kind = target.kind
    if not len(table.usable) or kind.nuisance(target) is None:
        return is_only_nuisance

    usable = table.usable
    table, target = _sample_rows(table, target, seeds)
    tests = _RobustTests(with_fine_bins(table), target)
    nuisance = kind.nuisance(target)
    assert nuisance is not None
    of_nuisance = tests.test(usable, nuisance, span=kind.nuisance_design_effect(target)).p_values
    suspects = usable[of_nuisance < _NUISANCE_LEVEL]
    if not len(suspects):
        return is_only_nuisance

    margin, fitted = _fit_signals(
        _RobustTests(coarsened(table, _MAX_FITTED_BINS), target), usable, suspects
    )
    residuals = kind.residuals(target, margin)[0]
    explains_residuals = tests.test(suspects, residuals).p_values < _RESIDUAL_LEVEL
    is_proxy = tests.test(suspects, margin).p_values < _PROXY_LEVEL
    is_only_nuisance[suspects] = ~(explains_residuals | is_proxy | np.isin(suspects, fitted))
    return is_only_nuisance


def _sample_rows(table: BinnedTable, target: Target, seeds: Seeds) -> tuple[BinnedTable, Target]:
    """Return the table and the target on as many rows as are tested."""
    if len(target) <= _MAX_TESTED_ROWS:
        return table, target

    backend = table.backend
    weights = None if target.weights is None else backend.asarray(target.weights)
    draws = draws_for(backend, seeds, 1, Purpose.SCREENS)
    sample = RowSampler(target, backend).sample(RowSet(None, weights), _MAX_TESTED_ROWS, draws)
    indices = to_host(sample.indices)
    return table.take(indices), replace(target.subset(indices), weights=to_host(sample.weights))


class _Tested(NamedTuple):
    """What the tests say of each column."""

    p_values: Floats
    excess: Floats  # As in `Statistics.excess`.


class _RobustTests:
    """Tests columns against values whose spread may follow a column.

    Each row's own squared deviation stands for its variance, as in a sandwich estimator. The values
    are rows x outputs on the host, and the columns are positions in the table.
    """

    def __init__(self, table: BinnedTable, target: Target) -> None:
        self.table = table
        self.target = target

    def test(self, columns: Ints, values: Floats, span: float = 1) -> _Tested:
        """Test each column against `values`, of which `span` rows count as one."""
        weights = self.target.weights
        means = np.average(values, axis=0, weights=weights)
        variances = (_weighted(values - means, self.target) ** 2).sum(axis=1) + TINY
        block = RowBlock(
            table=self.table,
            subset=None,
            scores=self._on_device(values.T),
            weights=None if weights is None else self._on_device(weights),
            variances=self._on_device(variances / variances.mean()),
        )
        tests = ColumnTests(self.table, block)
        (statistics,) = tests.statistics(columns, [response_of(block, Residuals())])
        p_values = combine_alternatives(statistics.p_values(span), tests.has_order[columns])
        return _Tested(p_values, statistics.excess())

    def _on_device(self, values: Floats) -> Array:
        return self.table.backend.asarray(np.ascontiguousarray(values, np.float32))


def _fit_signals(tests: _RobustTests, usable: Ints, suspects: Ints) -> tuple[Floats, list[int]]:
    """Fit an additive model with a value for each bin, by forward stagewise Newton steps.

    Each step takes the column that is most strongly related to the residuals, until none is. The
    result is the margin, which is the prediction on the link scale as rows x outputs, and the
    column of each step.
    """
    target = tests.target
    margin = np.zeros(target.expected.shape)
    fitted: list[int] = []
    candidates = usable
    for step in range(_MAX_FITTING_STEPS):
        negative_gradient, hessian = target.kind.residuals(target, margin)
        p_values, excess = tests.test(candidates, negative_gradient)
        strengths = np.where(p_values * len(usable) < _ENTRY_LEVEL, excess, 0)
        if not strengths.any():
            break

        column = candidates[strengths.argmax()]
        fitted.append(column)
        codes = to_host(tests.table.gather(np.array([column]))[0])
        _add_newton_step(
            margin, codes, _weighted(negative_gradient, target), _weighted(hessian, target)
        )
        if step == 0:
            candidates = np.union1d(candidates[np.argsort(p_values)[:_MAX_CANDIDATES]], suspects)
    return margin, fitted


def _add_newton_step(
    margin: Floats, codes: Ints, negative_gradient: Floats, hessian: Floats
) -> None:
    """Add to `margin`, in place, one Newton step for each bin of a column with these `codes`.

    The other three arrays are rows x outputs.
    """
    for output in range(negative_gradient.shape[1]):
        gradient_sums = np.bincount(codes, negative_gradient[:, output])
        hessian_sums = np.bincount(codes, hessian[:, output])
        steps = gradient_sums / (hessian_sums + _PRIOR_HESSIAN)
        margin[:, output] += np.clip(steps, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)[codes]


def _weighted(values: Floats, target: Target) -> Floats:
    """Return rows x outputs `values` times the weights of the target's rows."""
    return values if target.weights is None else target.weights[:, None] * values
