"""Settles which combinations of each order are searched, and nominates the best of them."""

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from tqdm.auto import tqdm

from gpusel._log import is_watched
from gpusel._screens.interactions.budget import Budget, Reach
from gpusel._screens.interactions.packing import PackedRows, Packer
from gpusel._screens.interactions.scanner import Batch, Nominees, Scanner, first_occurrences
from gpusel._screens.interactions.shapes import Shapes
from gpusel._screens.interactions.subsets import Subsets
from gpusel._screens.response import Scores
from gpusel._screens.rows import Rows
from gpusel._types import Floats, Ints

ScanAll = Callable[[Scanner, Iterator[Batch]], Generator[Nominees, None, None]]
"""Yields what a scanner nominates from each batch, in order."""

# The most prefixes of each kind that are extended by every split: sets of strong columns, and the
# best combinations of the order before. Both are judgements, guarded by `benchmarks.interactions`.
_MAX_STRONG_PREFIXES = 276  # The pairs of 24.
_MAX_BEST_PREFIXES = 32

# A progress bar appears after this many seconds.
_BAR_DELAY = 1
_BAR_FORMAT = "{desc} |{bar:10}| {percentage:.0f}%, {remaining} left"


def in_turn(scanner: Scanner, batches: Iterator[Batch]) -> Generator[Nominees, None, None]:
    """Scan the batches in this process."""
    yield from map(scanner.scan, batches)


class SearchOptions(NamedTuple):
    """What a run asks of the search for combinations."""

    max_order: int | str = "auto"
    lists_sets: bool = True  # Whether anyone will read which columns act together.
    deadline: float = math.inf  # On `time.perf_counter`. It ends only a search past the budget.
    progress: bool | None = False
    scan_all: ScanAll = in_turn  # For a search past the budget.


class Searched(NamedTuple):
    """What the searches of all outputs have found."""

    p_values: dict[int, Floats]  # Of the usable columns, by order.
    complete_order: int
    shapes: Shapes | None
    nominees: list[Nominees]  # For each order and output.


NOTHING_SEARCHED = Searched({}, 1, None, [])


class Search:
    """Searches combinations of some `shapes` against one `output` of the `terms`, order by order.

    Attributes
    ----------
    complete_order : int
        Up to this order, every combination has been searched on all rows.
    is_cut_short : bool
        Whether the deadline has ended a search.
    """

    def __init__(
        self,
        rows: Rows,
        shapes: Shapes,
        terms: Scores,
        output: int,
        budget: Budget,
        options: SearchOptions,
    ) -> None:
        self._shapes = shapes
        self._budget = budget
        self._options = options
        self._columns = shapes.columns[shapes.of_split]
        packer = Packer(shapes.positions[self._columns], shapes.sides, terms, output)
        self._packed = PackedRows(rows, packer)
        self._on_all_rows: Scanner | None = None
        self._last = Nominees.none(1)
        self.complete_order = 1
        self.is_cut_short = False

    def nominees(self, order: int, strong: Ints, n_by_chance: float) -> Nominees:
        """Return the best combinations of the next order.

        Where not all can be searched, sets of the `strong` columns and the best of the order before
        are extended. About `n_by_chance` nominees of each search are mere chance.
        """
        n_splits = searched_splits(self._shapes, order)
        everything = Reach(n_splits, 1)
        reach = self._budget.reach(order, n_splits, self._shapes.n_leading)
        is_complete = reach == everything

        parts = [Nominees.none(order)]
        if reach is not None:
            parts.append(self._scan(order, reach, n_by_chance, is_past_budget=False))
        if not is_complete:
            parts.append(self.extend(self._prefixes(order, strong), n_by_chance))
        if not is_complete and self._options.max_order != "auto" and not self.is_cut_short:
            parts.append(self._scan(order, everything, n_by_chance, is_past_budget=True))
            is_complete = not self.is_cut_short
        if is_complete and self.complete_order == order - 1:
            self.complete_order = order

        self._last = Nominees.best_of(parts)
        return self._last

    def _scan(self, order: int, reach: Reach, n_by_chance: float, is_past_budget: bool) -> Nominees:
        """Return the nominees among all combinations within reach, or until time is up."""
        if reach.n_splits < order:
            return Nominees.none(order)
        options = self._options
        budget = self._budget
        subsets = Subsets(reach.n_splits, order)
        n_combinations = math.comb(reach.n_splits, order)
        min_statistic = _reached_by(n_by_chance, n_combinations)
        first_split = len(self._columns) - reach.n_splits
        batches = (
            Batch(order, first_split, ranks, min_statistic, budget.piece_size)
            for ranks in subsets.pieces(budget.batch_size, subsets.ranks)
        )
        scan_all = options.scan_all if is_past_budget else in_turn
        results = scan_all(self._scanner(reach.share), batches)

        best = Nominees.none(order)
        with closing(results), _progress_bar(order, options.progress) as bar:
            all_ranks = subsets.pieces(budget.batch_size, subsets.ranks)
            for nominees, ranks in zip(results, all_ranks, strict=True):
                best = Nominees.best_of([best, nominees])
                bar.update(subsets.count_before(ranks.stop) / n_combinations - bar.n)
                is_last = ranks.stop == subsets.ranks.stop
                if is_past_budget and not is_last and time.perf_counter() > options.deadline:
                    self.is_cut_short = True
                    break
        return best

    def _prefixes(self, order: int, strong: Ints) -> Ints:
        """Return the prefixes that are worth extending to this order, as rows of splits."""
        if order == 2:
            return np.flatnonzero(np.isin(self._columns, strong))[:, None]

        last_split = np.full(len(self._shapes.positions), -1)
        np.maximum.at(last_split, self._columns, np.arange(len(self._columns)))
        splits = [split for split in last_split[strong].tolist() if split >= 0]  # The leading ones.
        while math.comb(len(splits), order - 1) > _MAX_STRONG_PREFIXES:
            splits.pop()
        of_strong = np.array(list(itertools.combinations(splits, order - 1)), int)
        return np.vstack([of_strong.reshape(-1, order - 1), self._last.splits[:_MAX_BEST_PREFIXES]])

    def extend(self, prefixes: Ints, n_by_chance: float) -> Nominees:
        """Return the nominees among these prefixes, which are rows of splits, with each split."""
        order = prefixes.shape[1] + 1
        n_splits = searched_splits(self._shapes, order)
        parts = [Nominees.none(order)]
        if not len(prefixes):
            return parts[0]
        n_combinations = len(prefixes) * n_splits
        scanner = self._scanner(self._budget.share_for_extensions(order, n_combinations))
        min_statistic = _reached_by(n_by_chance, n_combinations)
        first_split = len(self._columns) - n_splits
        height = math.ceil(self._budget.piece_size / n_splits)
        for first in range(0, len(prefixes), height):
            some = prefixes[first : first + height]
            parts.append(scanner.extend(some, first_split, min_statistic))
        return Nominees.best_of(parts)

    def _scanner(self, share: float) -> Scanner:
        if share < 1:
            return Scanner.of(self._packed.extremes(share), self._columns, self._budget.backend)
        if self._on_all_rows is None:
            self._on_all_rows = Scanner.of(self._packed, self._columns, self._budget.backend)
        return self._on_all_rows


def sets_of(nominees: Nominees, shapes: Shapes) -> Ints:
    """Return the distinct sets of shapes that the nominees stand for, as rows, the best first."""
    sets = np.sort(shapes.of_split[nominees.splits], axis=1)
    return sets[first_occurrences(sets)]


def searched_splits(shapes: Shapes, order: int) -> int:
    """Return how many of the last splits take part at one order. Only pairs have them all."""
    return len(shapes.of_split) - (0 if order == 2 else shapes.n_extra)


def _progress_bar(order: int, wanted: bool | None) -> "tqdm[Any]":
    """Return a bar from 0 to 1. If `wanted` is None, it shows only in a terminal or a notebook."""
    return tqdm(
        desc=f"Sets of {order} columns",
        total=1,
        disable=not (is_watched() if wanted is None else wanted),
        leave=False,
        delay=_BAR_DELAY,
        bar_format=_BAR_FORMAT,
    )


def _reached_by(n_by_chance: float, n_combinations: int) -> float:
    """Return the statistic that so many of all combinations reach by chance."""
    return float(special.chdtri(1, min(n_by_chance / max(n_combinations, 1), 1)))
