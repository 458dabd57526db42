"""Allows for rows that belong together in the test of a joint effect.

A slope that merely varies from group to group, or over time, would pass for an interaction with any
column that is alike within those. So would the part of a column of many levels that its encoding
misses. The effect's score must therefore also stand out against how it varies between *clusters* of
rows: groups, long stretches of time, or such levels.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._probes.structure import Shuffle, Structure, groups_by_shuffle
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.factors import Fitted
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import TINY
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# A stretch of time holds this many of a member's spans, if that leaves enough stretches. Both are
# judgements, guarded by `benchmarks.interactions`.
_SPANS_PER_STRETCH = 4
_MIN_STRETCHES = 16


def clusters_of(columns: Ints, structure: Structure, target: Target, n_rows: int) -> list[Ints]:
    """Return each row's cluster, by the slowest of a set's `columns`, if any is dependent."""
    slowest = columns[structure.spans[columns].argmax()]
    if structure.shuffles[slowest] == Shuffle.ROWS:
        return []
    if structure.shuffles[slowest] != Shuffle.RUNS:
        groupings = groups_by_shuffle(target)
        return [groupings.get(structure.shuffles[slowest], groupings[Shuffle.GROUPS])]
    n_stretches = max(int(n_rows / (_SPANS_PER_STRETCH * structure.spans[slowest])), _MIN_STRETCHES)
    return [np.arange(n_rows) * n_stretches // n_rows]


class Between(NamedTuple):
    """How an effect differs between clusters."""

    variance: float  # Of its score.
    degrees_of_freedom: float  # Of that variance.
    held: float  # The share of the effect that a mean for each cluster would hold, beyond chance.


def between_clusters(
    clusters: Ints, rows: Rows, fitted: Fitted, cells: JointCells, effect: Floats
) -> Between:
    """Measure an `effect`, which has a value for each of the `cells`, and a length of 1."""
    # Independent clusters may be joined, so that a byte numbers them.
    n_joined = max((int(clusters.max()) + 1) / N_CODES, 1)
    codes = (clusters % N_CODES).astype(np.uint8)
    of_block = partial(_sums_by_cluster, fitted, cells, effect, codes)
    scores, shares, sums, sizes = rows.add_up(of_block)

    # Each cluster is expected to have its share of the whole score.
    shares /= shares.sum() + TINY
    concentration = float(shares @ shares)
    deviations = scores - shares * scores.sum()
    held = (sums**2 / (sizes + TINY)).sum() - np.count_nonzero(sizes) / rows.n_rows
    return Between(
        variance=float(deviations @ deviations) / max(1 - concentration, TINY),
        degrees_of_freedom=max(1 / (concentration + TINY) - 1, 1),
        held=float(np.clip(held * n_joined, 0, 1)),
    )


def _sums_by_cluster(
    fitted: Fitted, cells: JointCells, effect: Floats, clusters: Ints, block: RowBlock
) -> Floats:
    """Return a block's sums by cluster: the effect's score, its square, itself, and 1.

    The last three are weighted by the hessians.
    """
    backend = block.table.backend
    all_rows = backend.xp.arange(block.n_rows, dtype=np.int32)
    values = block.value_of(cells).look_up(np.arange(1), all_rows, effect[None])[0]
    working = block.value_of(fitted)
    weighted = values * working.hessians
    vectors = fitted.weighted(
        block, values * working.residuals, values * weighted, weighted, working.hessians
    )
    maps = None if block.subset is None else block.subset[None]
    codes = backend.asarray(clusters[None])
    return backend.bin_sums(codes, np.arange(1), maps, vectors, N_CODES)[0, 0]
