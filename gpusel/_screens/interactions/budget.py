"""How far the search for combinations goes by itself, and how long a deeper one would take.

Work is counted in *words*: one combination on 64 rows. Budgets do not depend on the clock or on the
threads, so results repeat. docs/methods.md says on which tables they bind.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpusel._backend.base import Backend
from gpusel._screens.interactions.packing import ROWS_PER_WORD

MAX_AUTO_ORDER = 5

# A CPU's budget for one order and one output: a least amount, or so much for each cell of the
# table. They keep the search within about a fifth of a default fit; see `benchmarks.speed`.
_WORDS_FOR_PAIRS = 2**28
_WORDS_FOR_PAIRS_PER_CELL = 32
_WORDS_FOR_MORE = 2**26
_WORDS_FOR_MORE_PER_CELL = 1

# Pairs matter most, so those of the leading splits of a very wide table may take this much more.
_STRETCH_FOR_LEADING_PAIRS = 4

# A combination's statistic costs about as much as this many words. It was measured on a CPU.
_WORDS_PER_STATISTIC = 12

# On fewer words than these, a search of all splits, or of the leading ones, has too little power to
# be worth its time. Both are judgements.
_MIN_WORDS = 16
_MIN_LEADING_WORDS = 8

# The combinations of one batch. Small batches stay in the cache, and large ones need fewer passes
# over a tall table. They bound memory, at 16 bytes each.
_MIN_BATCH = 2**18
_MAX_BATCH = 2**23
_BATCH_PER_WORD = 2**8


class Reach(NamedTuple):
    """A search of all combinations of the last `n_splits` splits, on a `share` of the rows."""

    n_splits: int
    share: float


@dataclass(frozen=True)
class Budget:
    """What one device affords for a table of this shape."""

    backend: Backend
    n_rows: int
    n_columns: int

    @property
    def n_words(self) -> int:
        return math.ceil(self.n_rows / ROWS_PER_WORD)

    @property
    def batch_size(self) -> int:
        wanted = max(self.n_words * _BATCH_PER_WORD, _MIN_BATCH * self.backend.search_factor)
        return min(wanted, _MAX_BATCH)

    def reach(self, order: int, n_splits: int, n_leading: int) -> Reach | None:
        """Return the fullest search of one order that is affordable, if any is."""
        words = self._words(order)
        stretch = _STRETCH_FOR_LEADING_PAIRS if order == 2 else 1
        for n_searched, allowed, min_words in (
            (n_splits, words, _MIN_WORDS),
            (n_leading, words * stretch, _MIN_LEADING_WORDS),
        ):
            n_words = allowed // max(math.comb(n_searched, order), 1) - _WORDS_PER_STATISTIC
            if n_words >= min(min_words, self.n_words):
                return Reach(n_searched, min(n_words / self.n_words, 1))
        return None

    def share_for_extensions(self, order: int, n_combinations: int) -> float:
        """Return the share of the rows on which so many chosen combinations can be measured.

        They get half the budget of triples, and half as much again at each further order.
        """
        n_words = self._words(max(order, 3)) / 2 ** max(order - 2, 0) / n_combinations
        return min(max(n_words, _MIN_WORDS) / self.n_words, 1)

    def seconds(self, order: int, n_splits: int) -> float:
        """Return about how long it takes to search all combinations of one order on all rows."""
        n_words = math.comb(n_splits, order) * (self.n_words + _WORDS_PER_STATISTIC)
        return n_words / self.backend.words_per_second

    def _words(self, order: int) -> int:
        n_cells = self.n_rows * self.n_columns
        if order == 2:
            on_a_cpu = max(_WORDS_FOR_PAIRS, _WORDS_FOR_PAIRS_PER_CELL * n_cells)
        else:
            on_a_cpu = max(_WORDS_FOR_MORE, _WORDS_FOR_MORE_PER_CELL * n_cells)
        return on_a_cpu * self.backend.search_factor
