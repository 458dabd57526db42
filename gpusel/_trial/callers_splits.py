"""The splits that the caller gives as `cv`: a scikit-learn splitter, or a list of splits."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gpusel._plan import Purpose, Seeds
from gpusel._target.target import Target
from gpusel._types import Ints, Mask

Split = tuple[Ints, Ints]
"""The numbers of the training rows, and those of the held-out rows."""


class CallersSplits:
    """Hands the caller's splits to the trials in turn, and starts over after the last.

    The caller numbers all rows of `X`. A fit may have dropped or reordered some, so each split is
    translated into the fit's own row numbers.
    """

    def __init__(self, target: Target, cv: Any, seeds: Seeds) -> None:
        self._target = target
        self._cv: Any = list(cv) if isinstance(cv, Iterable) else cv
        self._seeds = seeds

        # A splitter can only be iterated, so its place is kept for the trial that comes next.
        self._next_index: int | None = None
        self._remaining_splits: Iterator[Split] = iter(())

    @cached_property
    def n_splits(self) -> int:
        if isinstance(self._cv, list):
            count = len(self._cv)
        elif hasattr(self._cv, "get_n_splits"):
            count = self._cv.get_n_splits(*self._splitter_arguments())
        else:
            count = sum(1 for _ in self._splits_of_pass(0))
        if not count:
            raise ValueError("cv gives no splits. If it was a generator, it has been used up.")
        return int(count)

    def indices(self, index: int) -> Split:
        """Return the rising numbers of trial `index`'s training rows, and of its held-out rows."""
        train, held_out = self._split_in_callers_numbers(index)
        is_train = self._mask_of_fit_rows(train)
        is_held_out = self._mask_of_fit_rows(held_out)

        # The splitter does not know of the groups of copied rows that the fit has found. Each copy
        # goes where its group's first row goes, unless that would leave one side empty.
        groups = self._target.groups
        if self._target.groups_are_copies and groups is not None:
            first_rows = np.unique(groups, return_index=True)[1][groups]
            if is_train[first_rows].any() and is_held_out[first_rows].any():
                is_train = is_train[first_rows]
                is_held_out = is_held_out[first_rows]
        return np.flatnonzero(is_train), np.flatnonzero(is_held_out)

    def _split_in_callers_numbers(self, index: int) -> Split:
        pass_number, position = divmod(index, self.n_splits)
        if position == 0 or index != self._next_index:
            self._remaining_splits = islice(self._splits_of_pass(pass_number), position, None)
        self._next_index = index + 1
        return next(self._remaining_splits)

    def _splits_of_pass(self, pass_number: int) -> Iterator[Split]:
        """Return all splits of one pass.

        A splitter that shuffles keeps its own seed, if it has one, for the first pass only.
        """
        if isinstance(self._cv, list):
            return iter(self._cv)
        splitter = copy.deepcopy(self._cv)
        if hasattr(splitter, "random_state") and (pass_number or splitter.random_state is None):
            splitter.random_state = self._seeds.integer(pass_number, Purpose.SPLIT)
        return iter(splitter.split(*self._splitter_arguments()))

    def _splitter_arguments(self) -> tuple[Any, Any, Any]:
        """Return `X`, `y` and `groups` for all the caller's rows. `X` gives only their number."""
        target = self._target.with_all_rows or self._target
        has_strata = target.classes or target.is_event is not None
        y = target.strata if has_strata else target.values[:, 0]
        return np.zeros((len(target), 1), np.uint8), y, target.callers_groups

    def _mask_of_fit_rows(self, callers_rows: Ints) -> Mask:
        """Return which of the fit's rows are among `callers_rows`."""
        is_chosen = np.zeros(len(self._target.with_all_rows or self._target), bool)
        is_chosen[callers_rows] = True
        return is_chosen[self._target.source_positions(slice(None))]
