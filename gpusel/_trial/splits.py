"""Which rows a trial trains on, and which it holds out."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._plan import Seeds
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._trial.callers_splits import CallersSplits
from gpusel._trial.forward_splits import ForwardSplits
from gpusel._trial.own_splits import OwnSplits
from gpusel._types import Array

# The share of the rows that is held out where some must be and no `cv` says which. It is the
# customary fifth: more would steady a held-out loss, and leave fewer rows to learn from.
HELD_OUT_SHARE = 0.2


class Splitter:
    """Gives trial `index` the same rows whenever it is asked, and in any order.

    `cv` is a number of folds, a held-out share, a scikit-learn splitter, some ready-made splits,
    or None to train on all rows. The first two are stratified unless `stratify` is False. With
    `goes_forward` they hold out later periods instead, if the target has several.
    """

    def __init__(
        self,
        target: Target,
        cv: Any,
        stratify: bool | None,
        time_ordered: bool,
        seeds: Seeds,
        backend: Backend,
        goes_forward: bool = False,
    ) -> None:
        if stratify and not target.classes:
            raise ValueError("stratify=True needs a target of classes")
        self._target = target
        self._time_ordered = time_ordered
        self._seeds = seeds
        self._backend = backend

        self._splits: OwnSplits | ForwardSplits | CallersSplits | None = None
        if isinstance(cv, Real) and goes_forward and target.periods and target.periods.are_several:
            self._splits = ForwardSplits(target, cv, seeds)
        elif isinstance(cv, Real):
            self._splits = OwnSplits(
                target,
                cv,
                stratify=stratify is not False,
                time_ordered=time_ordered,
                seeds=seeds,
                backend=backend,
            )
        elif cv is not None:
            self._splits = CallersSplits(target, cv, seeds)

    @property
    def n_splits(self) -> int:
        """The number of splits in one pass over the folds. Later trials begin another pass."""
        assert self._splits is not None
        return self._splits.n_splits

    def split(self, index: int) -> tuple[RowSet, RowSet | None]:
        """Return trial `index`'s training rows, and its held-out rows if there are any."""
        if self._splits is None:
            return self._row_set(None), None

        train, held_out = self._splits.indices(index)
        if not len(train) or not len(held_out):
            raise ValueError(
                f"cv leaves trial {index} with {len(train)} rows to train on and {len(held_out)} "
                "held out: there are too few rows or groups for it."
            )
        return self._row_set(train), self._row_set(held_out)

    def for_early_stopping(self, train: RowSet, index: int) -> tuple[RowSet, RowSet]:
        """Split `train` into rows to learn from and rows to watch, so held-out rows stay unseen.

        A single row or group cannot be split, and then serves as both.
        """
        target = self._target.subset(to_host(train.indices))
        is_one_group = target.groups is not None and not target.groups.any()
        if len(target) < 2 or is_one_group:
            return train, train

        inner_splitter = Splitter(
            target,
            cv=HELD_OUT_SHARE,
            stratify=None,
            time_ordered=self._time_ordered,
            seeds=self._seeds,
            backend=self._backend,
        )
        learnt, watched = inner_splitter.split(index)  # Both are numbered within `train`.
        assert watched is not None
        return self._row_set(learnt.take(train.indices)), self._row_set(watched.take(train.indices))

    def _row_set(self, indices: Array | None) -> RowSet:
        if indices is None:
            return RowSet(None, self._weights)
        indices = self._backend.asarray(indices, np.int32)
        return RowSet(indices, None if self._weights is None else self._weights[indices])

    @cached_property
    def _weights(self) -> Array | None:
        weights = self._target.weights
        return None if weights is None else self._backend.asarray(weights)
