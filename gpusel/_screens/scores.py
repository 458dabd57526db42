"""Turns the target into the scores that columns are tested against, for any block of rows."""

import math
from collections import defaultdict
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from gpusel._backend.base import MAX_BINS, Backend, Cuts
from gpusel._models.learner import training_weights
from gpusel._readers.memory import MemoryReader
from gpusel._screens.histograms import bin_ranks
from gpusel._screens.rows import RowBlock, total
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import Encoding, bin_table, cut_sample, cuts_of
from gpusel._table.row_set import RowSet
from gpusel._target.scores import class_indicators, class_scores
from gpusel._target.target import Target
from gpusel._types import Array, Floats

_Result = TypeVar("_Result")

# A budget of time. Further scores are added on to earlier ones, in turn, which dilutes them.
_MAX_SCORES = 32

# The scores x rows of one block. It bounds memory, and changes results only by rounding.
_BLOCK_CELLS = 2**24

# A quantity is ranked by its bin, which takes one pass over the rows and no sort.
_RANK_ENCODING = Encoding(MAX_BINS)


@dataclass(frozen=True, eq=False)
class Scoring:
    """How a plain target becomes scores. It is small, and the same for all rows, wherever they are.

    A quantity gives one score, which is its rank. An output of classes gives an indicator of each
    class but the commonest, which the others imply.

    Attributes
    ----------
    n_scores : int
        The number of scores that a row gets.
    by_class : list of arrays of shape (n_classes, n_scores)
        For each output of classes, what each class adds to each score.
    cuts, ranks
        For quantities, their bins and each bin's rank, as outputs x slots.
    """

    n_scores: int
    by_class: list[Floats]
    cuts: Cuts | None = None
    ranks: Floats | None = None

    @classmethod
    def of(cls, target: Target, backend: Backend) -> Self:
        """Return the scoring of this target, which may be a sample that holds every class."""
        if target.classes:
            by_class = class_indicators(target, _MAX_SCORES)
            return cls(by_class[0].shape[1], by_class)

        rows = cut_sample(len(target))
        sample = MemoryReader(target.values if rows is None else target.values[rows])
        cuts = cuts_of(sample, _RANK_ENCODING, backend)
        binned = bin_table(sample, _RANK_ENCODING, backend, cuts=cuts)
        counts = binned.counts(np.arange(binned.n_columns), np.arange(binned.n_rows))
        return cls(min(binned.n_columns, _MAX_SCORES), [], cuts, bin_ranks(counts))

    def scores(self, values: Any, backend: Backend) -> Array:
        """Return scores x rows on the device, given the target's values as rows x outputs."""
        if self.ranks is None:
            return class_scores(values, self.by_class, backend, np.float32)

        scores = backend.xp.zeros((self.n_scores, len(values)), np.float32)
        cells = bin_table(MemoryReader(values), _RANK_ENCODING, backend, cuts=self.cuts).cells
        rows = backend.xp.arange(len(values), dtype=np.int32)
        for first in range(0, len(self.ranks), self.n_scores):
            outputs = np.arange(first, min(first + self.n_scores, len(self.ranks)))
            scores[: len(outputs)] += cells.look_up(outputs, rows, self.ranks[outputs])
        return scores


class ScoredTable:
    """A table and its target in this process, as `Rows` of all its rows or as a block of some.

    A plain target is scored by `scoring`. For any other, the score is the working response of a
    model without columns, as in one step of iteratively reweighted least squares: the negative
    gradient over the hessian, with the hessian as a further weight.

    `new_store` makes the mapping for a block's kept values. By default they go with their function.
    """

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        scoring: Scoring | None = None,
        new_store: Callable[[], MutableMapping[Any, Any]] = WeakKeyDictionary,
    ) -> None:
        backend = table.backend
        self.table = table
        self.target = target
        self._weights = None if target.weights is None else backend.asarray(target.weights)
        self._kept: dict[int, MutableMapping[Any, Any]] = defaultdict(new_store)
        self._variances = None
        if target.weights is not None:
            # Weights that follow the class alone cannot follow a column, so that part is taken out.
            class_sizes = np.bincount(target.strata).clip(1)
            class_means = np.bincount(target.strata, target.weights) / class_sizes
            self._variances = backend.asarray((target.weights / class_means[target.strata]) ** 2)

        self.scoring = None
        self._hessian = None
        if target.kind.is_plain(target):
            self.scoring = scoring or Scoring.of(target, backend)
            self.n_scores = self.scoring.n_scores
        else:
            negative_gradient, hessian = target.kind.residuals(
                target, np.zeros(target.expected.shape)
            )
            hessian = hessian.mean(axis=1)
            self._working_response = backend.asarray(negative_gradient / hessian[:, None])
            self._hessian = backend.asarray(hessian / hessian.mean())
            self.n_scores = negative_gradient.shape[1]

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def all_rows(self) -> RowSet:
        """All rows, with their weights."""
        return RowSet(None, self._weights)

    def block(self, rows: RowSet) -> RowBlock:
        """Return the block of these rows, with the weights that they stand for."""
        backend = self.table.backend
        if self.scoring is None:
            scores = backend.xp.ascontiguousarray(_single(rows.take(self._working_response).T))
        else:
            scores = self.scoring.scores(rows.take(self.target.values), backend)

        variances = None if self._variances is None else rows.take(self._variances)
        return RowBlock(
            table=self.table,
            target=self.target,
            subset=rows.indices,
            scores=scores,
            weights=_single(training_weights(rows, self._hessian)),
            variances=_single(training_weights(RowSet(rows.indices, variances), self._hessian)),
            row_weights=_single(rows.weights),
        )

    def block_of(self, rows: slice) -> RowBlock:
        """Return the block of a slice of the rows, with their own weights."""
        indices = self.table.backend.xp.arange(*rows.indices(self.n_rows), dtype=np.int32)
        return self.block(RowSet(indices, None if self._weights is None else self._weights[rows]))

    def add_up(self, function: Callable[[RowBlock], _Result]) -> _Result:
        """Return the total of `function` over blocks of neighbouring rows, one held at a time."""
        n_rows = self.n_rows
        n_blocks = math.ceil(n_rows * self.n_scores / _BLOCK_CELLS)
        if n_blocks == 1:
            return function(self._only_block)
        borders = [n_rows * block // n_blocks for block in range(n_blocks + 1)]
        blocks = (
            replace(self.block_of(slice(first, stop)), kept=self._kept[first])
            for first, stop in pairwise(borders)
        )
        return total(map(function, blocks))

    @cached_property
    def _only_block(self) -> RowBlock:
        return replace(self.block(self.all_rows), kept=self._kept[0])


def _single(values: Array | None) -> Array:
    """Return the values in single precision, and None for None."""
    return None if values is None else values.astype(np.float32)
