"""Tests columns against each class or output of one fit's target, on a sample of its rows."""

from typing import NamedTuple

import numpy as np

from gpusel._plan import Seeds
from gpusel._probes.structure import groups_by_shuffle
from gpusel._screens.pairs.outputs import Outputs, codes_of_target
from gpusel._screens.pairs.rounds import PairTests
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import with_fine_bins
from gpusel._target.target import Target
from gpusel._trial.samples import sampled_rows
from gpusel._types import Floats, Ints

# A budget of time. The sample keeps all rows of a rare class, and the other screens read every row.
_MAX_ROWS = 2**18

# Pairs are promising if they might pass at this rate, which is as lax as any usual level.
_RATE = 0.1


class ByOutput(NamedTuple):
    """Both arrays are outputs x columns. The outputs are the columns of `Target.expected`."""

    p_values: Floats
    correlations: Floats


class _Block(NamedTuple):
    outputs: Outputs


def tests_by_output(
    table: BinnedTable,
    target: Target,
    columns: Ints,
    seeds: Seeds,
    *,
    time_ordered: bool,
    reports_all: bool,
) -> ByOutput:
    """Test the table's rising `columns` against each output.

    With `reports_all`, each output is judged by itself, and a pair that is far from passing gets a
    rough p-value. Otherwise the outputs share one level, and such a pair gets 1.
    """
    backend = table.backend
    table = with_fine_bins(table)
    weights = target.weights
    if len(target) > _MAX_ROWS:
        rows, weights = sampled_rows(target, _MAX_ROWS, seeds, backend)
        table = table.take(rows)
        target = target.subset(rows)

    tests = PairTests(
        table=table,
        columns=columns,
        rate=_RATE,
        reports_all=reports_all,
        weights=weights if weights is not None and np.ptp(weights) else None,
        groupings=list(groups_by_shuffle(target).values()),
        time_ordered=time_ordered,
    )
    n_outputs = target.n_predicted
    share = 1 if reports_all else 1 / n_outputs
    all_codes = codes_of_target(target, backend, tests.outputs_per_block())

    p_values = np.ones((n_outputs, len(columns)))
    correlations = np.full(p_values.shape, np.nan)
    first = 0
    for _, found in tests.test_all(_Block(Outputs.of(codes, share)) for codes in all_codes):
        pairs = (first + found.outputs, columns.searchsorted(found.columns))
        p_values[pairs] = found.p_values
        correlations[pairs] = found.correlations
        first += len(found.is_usable)
    return ByOutput(p_values, correlations)
