"""Numbers all subsets of one size, so that any part of them can be made without the others."""

import math
from collections.abc import Iterator

import numpy as np

from gpusel._types import Ints

# No search gets further than this many prefixes, so larger counts need not be exact.
_MAX_RANK = 2**61


class Subsets:
    """The subsets of `order` among `n_choices` numbers. Each is a *prefix* and a last member.

    Prefixes are ranked in colexicographic order, which sorts them by their own last member. So
    neighbouring ones go with nearly the same last members.
    """

    def __init__(self, n_choices: int, order: int) -> None:
        self._n_choices = n_choices
        self._order = order
        self.ranks = range(min(math.comb(n_choices - 1, order - 1), _MAX_RANK))

        # Row k has the ways to choose k + 1 of each count of numbers: Pascal's triangle.
        counts = np.arange(n_choices)
        self._binomials = [counts]
        for _ in range(order - 2):
            below = np.append(0, self._binomials[-1][:-1])
            is_small = below.cumsum(dtype=float) < _MAX_RANK
            self._binomials.append(np.where(is_small, below.cumsum(), _MAX_RANK))

    def prefixes(self, ranks: range) -> Ints:
        """Return the prefixes with these ranks, as rising rows."""
        remainders = np.arange(ranks.start, ranks.stop)
        prefixes = np.empty((len(ranks), self._order - 1), np.int32)
        for place, binomials in reversed(list(enumerate(self._binomials))):
            prefixes[:, place] = binomials.searchsorted(remainders, side="right") - 1
            remainders -= binomials[prefixes[:, place]]
        return prefixes

    def pieces(self, size: int, ranks: range) -> Iterator[range]:
        """Divide these ranks into pieces whose prefixes make at most about `size` subsets."""
        start = ranks.start
        while start < ranks.stop:
            n_last_members = self._n_choices - 1 - self._end_of(start)
            stop = min(start + math.ceil(size / n_last_members), ranks.stop)
            yield range(start, stop)
            start = stop

    def count_before(self, rank: int) -> int:
        """Return the number of subsets whose prefixes have a lower rank."""
        # Those prefixes are all of the first `end` numbers, and some that end in the next.
        end = self._end_of(rank)
        n_whole = math.comb(end, self._order - 1)
        n_later = self._n_choices - end
        return math.comb(end, self._order) + n_whole * n_later + (rank - n_whole) * (n_later - 1)

    def _end_of(self, rank: int) -> int:
        """Return the last member of the prefix with this rank."""
        return int(self._binomials[-1].searchsorted(rank, side="right")) - 1
