"""How far the search for combinations goes by itself, and how long a deeper one would take.

Work is counted in *words*: one combination on 64 rows. Budgets do not depend on the clock or on the
threads, so results repeat. docs/methods/interactions.md says on which tables they bind.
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
_CELLS_PER_WORD_FOR_MORE = 4

# Pairs matter most, so those of the leading splits of a very wide table may take this much more.
_STRETCH_FOR_LEADING_PAIRS = 4

# A combination's statistic costs about as much as this many words. It was measured on a CPU.
_WORDS_PER_STATISTIC = 12

# The host makes the prefixes, whatever the device, and so many take it about a fifth of a second.
_MAX_PREFIXES = 2**20
_PREFIXES_PER_SECOND = 5e6

# On fewer words than these, a search of all splits, or of the leading ones, has too little power to
# be worth its time. Both are judgements.
_MIN_WORDS = 16
_MIN_LEADING_WORDS = 8

# The combinations that a CPU holds at a time, which stay in its cache, and the most that any device
# does. They bound memory, at 16 bytes each.
_PIECE_SIZE = 2**18
_MAX_PIECE_SIZE = 2**23

# A batch takes a CPU about half a second, and the clock is read after each. It has enough prefixes
# to pay for reading the words of a tall table.
_WORDS_PER_BATCH = 2**31
_MIN_BATCH_SIZE = 2**16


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
    def piece_size(self) -> int:
        return min(_PIECE_SIZE * self.backend.search_factor, _MAX_PIECE_SIZE)

    @property
    def batch_size(self) -> int:
        size = _WORDS_PER_BATCH // (self.n_words + _WORDS_PER_STATISTIC)
        return max(size, _MIN_BATCH_SIZE) * self.backend.search_factor

    @property
    def max_paired_splits(self) -> int:
        """The most splits of which all pairs are affordable on all rows."""
        return math.isqrt(2 * self._words(2) // (self.n_words + _WORDS_PER_STATISTIC))

    def reach(self, order: int, n_splits: int, n_leading: int) -> Reach | None:
        """Return the fullest search of one order that is affordable, if any is."""
        words = self._words(order)
        stretch = _STRETCH_FOR_LEADING_PAIRS if order == 2 else 1
        for n_searched, allowed, min_words in (
            (n_splits, words, _MIN_WORDS),
            (n_leading, words * stretch, _MIN_LEADING_WORDS),
        ):
            n_words = allowed // max(math.comb(n_searched, order), 1) - _WORDS_PER_STATISTIC
            n_prefixes = math.comb(n_searched, order - 1)
            if n_words >= min(min_words, self.n_words) and n_prefixes <= _MAX_PREFIXES:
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
        n_prefixes = math.comb(n_splits, order - 1)
        return n_words / self.backend.words_per_second + n_prefixes / _PREFIXES_PER_SECOND

    def _words(self, order: int) -> int:
        n_cells = self.n_rows * self.n_columns
        if order == 2:
            on_a_cpu = max(_WORDS_FOR_PAIRS, _WORDS_FOR_PAIRS_PER_CELL * n_cells)
        else:
            on_a_cpu = max(_WORDS_FOR_MORE, n_cells // _CELLS_PER_WORD_FOR_MORE)
        return on_a_cpu * self.backend.search_factor
