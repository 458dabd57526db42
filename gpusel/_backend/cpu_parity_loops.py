"""The sums of combinations of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

The words of LANES splits lie side by side in a *panel*, so that one vector instruction serves as
many combinations. The words of a *run* have equal weights, so their bits are all counted before the
count is multiplied. Words are read as int64, and unsigned indices spare a test for negative ones.

Long runs go through Harley and Seal's tree of adders, which leaves one word in ADDER_WORDS to
count. The lowest bit of its counter is the XOR of all words so far, which need not be computed for
each combination. Instead, prefixes and panels hold those words in a *chain*: each as the XOR of all
up to it.
"""

from typing import Any

import numpy as np

from gpusel._backend.cpu_vectors import (
    LANES,
    add_to,
    count_bits,
    load,
    repeated,
    repeated_entry,
    times,
)
from gpusel._backend.host import compiled, inlined
from gpusel._types import Ints

ADDER_WORDS = 8
_PANEL_WORDS = 2**11  # So many stay in the first cache while the prefixes take turns.

# The columns of an array of runs. The ends count from the tile's first word.
CHAIN_END, RUN_END, RESIDUAL, SQUARE = range(4)


@compiled()
def lay_out(bits: Ints, members: Ints, first_word: int, links: Ints, laid_out: Ints) -> None:
    """Write the XOR of each row of `members` to a lane of `laid_out`, from `first_word` on.

    `laid_out` is groups x words x lanes. `links` is -1 for a word that continues a chain, else 0.
    """
    n_lanes = laid_out.shape[2]
    for place in range(len(members)):
        group = np.uint64(place) // np.uint64(n_lanes)
        lane = np.uint64(place) % np.uint64(n_lanes)
        held = 0
        for word in range(len(links)):
            held &= links[word]
            member = 0
            while member < members.shape[1]:
                held ^= bits[np.uint32(members[place, member]), np.uint64(first_word + word)]
                member += 1
            laid_out[group, word, lane] = held


@inlined
def _add_bits(first: Any, second: Any, third: Any) -> tuple[Any, Any]:
    """Add three vectors bit by bit. Return the sums' lower bits, and their carries."""
    odd = first ^ second
    return odd ^ third, (first & second) | (odd & third)


@inlined
def _add_two_words(parities: Ints, own: int, panels: Ints, other: int, ones: Any) -> Any:
    """Add two chained words to `ones`, as `_add_bits` would. A bit carries where it falls to 0."""
    middle = repeated_entry(parities, own) ^ load(panels, other * LANES)
    last = repeated_entry(parities, own + 1) ^ load(panels, (other + 1) * LANES)
    return last, (ones | middle) ^ (middle & last)


@inlined
def _count_chain(parities: Ints, own: int, panels: Ints, other: int, n_words: int) -> Any:
    """Count the bits in which a chain from word `own` differs from a panel's from word `other`."""
    counts = ones = twos = fours = repeated(0)
    end = own + n_words
    while own < end:
        ones, first_twos = _add_two_words(parities, own, panels, other, ones)
        ones, second_twos = _add_two_words(parities, own + 2, panels, other + 2, ones)
        twos, first_fours = _add_bits(first_twos, second_twos, twos)
        ones, first_twos = _add_two_words(parities, own + 4, panels, other + 4, ones)
        ones, second_twos = _add_two_words(parities, own + 6, panels, other + 6, ones)
        twos, second_fours = _add_bits(first_twos, second_twos, twos)
        fours, eights = _add_bits(first_fours, second_fours, fours)
        counts = counts + count_bits(eights)
        own += ADDER_WORDS
        other += ADDER_WORDS
    counts = counts + counts + count_bits(fours)
    counts = counts + counts + count_bits(twos)
    return counts + counts + count_bits(ones)


@compiled()
def add_tile(
    parities: Ints,
    panels: Ints,
    runs: Ints,
    starts: Ints,
    first_split: int,
    totals: Ints,
    squares: Ints,
) -> None:
    """Add one tile of words to both sums, which are prefixes x splits.

    `parities` and `panels` are from `lay_out`, with 1 and LANES lanes. The first panel begins at
    `first_split`, which may be negative, and each prefix takes the splits from its start on.
    """
    n_panels, n_words, _ = panels.shape
    n_held = max(1, _PANEL_WORDS // (n_words * LANES))
    first_panel = 0
    while first_panel < n_panels:
        end_panel = min(first_panel + n_held, n_panels)
        for prefix in range(len(starts)):
            own = prefix * n_words
            start = starts[prefix] - first_split
            for panel in range(max(first_panel, start // LANES), end_panel):
                other = panel * n_words
                own_totals = own_squares = repeated(0)
                word = 0
                for run in range(len(runs)):
                    counts = repeated(0)
                    n_chained = runs[run, CHAIN_END] - word
                    if n_chained:
                        counts = _count_chain(parities, own + word, panels, other + word, n_chained)
                        word += n_chained
                    while word < runs[run, RUN_END]:
                        parity = repeated_entry(parities, own + word)
                        counts = counts + count_bits(parity ^ load(panels, (other + word) * LANES))
                        word += 1
                    own_totals = own_totals + times(counts, runs[run, RESIDUAL])
                    own_squares = own_squares + times(counts, runs[run, SQUARE])
                place = prefix * totals.shape[1] + first_split + panel * LANES
                add_to(totals, place, own_totals, start - panel * LANES)
                add_to(squares, place, own_squares, start - panel * LANES)
        first_panel = end_panel
