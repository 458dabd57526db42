"""The sums of combinations of splits, in Numba. Its twin on a GPU is kernels/combinations.cu.

The words of LANES splits lie side by side in a *panel*, so that one vector instruction serves as
many combinations. The words of a *run* have equal weights, so their bits are all counted before the
count is multiplied. Words are read as int64.
"""

from typing import Any

import numpy as np

from gpusel._backend.cpu_vectors import LANES, count_bits, lane_of, load, repeated, store, times
from gpusel._backend.host import compiled, inlined, inner
from gpusel._types import Ints

# In a shorter run, the adders save less than it costs to count what is left in them.
_MIN_ADDER_WORDS = 16


@compiled()
def fill_parities(bits: Ints, prefixes: Ints, first_word: int, parities: Ints) -> None:
    """Fill prefixes x words `parities` with the XOR of each prefix's splits, from `first_word`."""
    for prefix in range(len(prefixes)):
        parity = parities[prefix]
        for word in range(len(parity)):
            parity[word] = 0
        for member in range(prefixes.shape[1]):
            words = bits[prefixes[prefix, member], first_word:]
            for word in range(len(parity)):
                parity[word] ^= words[word]


@inlined
def _add_bits(first: Any, second: Any, third: Any) -> tuple[Any, Any]:
    """Add three vectors bit by bit. Return the sums' lower bits, and their carries."""
    odd = first ^ second
    return odd ^ third, (first & second) | (odd & third)


@inlined
def _differing(parity: Ints, panel: Ints, word: int) -> Any:
    return repeated(parity[np.uint64(word)]) ^ load(panel, word * LANES)


@inlined
def _add_four(parity: Ints, panel: Ints, word: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    """Add four words' differing bits to counters of two bits. Return those, and their carries."""
    first = _differing(parity, panel, word)
    ones, first_twos = _add_bits(first, _differing(parity, panel, word + 1), ones)
    third = _differing(parity, panel, word + 2)
    ones, second_twos = _add_bits(third, _differing(parity, panel, word + 3), ones)
    twos, fours = _add_bits(first_twos, second_twos, twos)
    return ones, twos, fours


@inlined
def _count_run(parity: Ints, panel: Ints, word: int, end: int) -> Any:
    """Count the bits in which `parity` differs from each split of a panel, from `word` to `end`.

    A long run goes through Harley and Seal's tree of adders, which leaves one word in 8 to count.
    """
    counts = repeated(0)
    if end - word >= _MIN_ADDER_WORDS:
        ones = twos = fours = counts
        while word + 8 <= end:
            ones, twos, first_fours = _add_four(parity, panel, word, ones, twos)
            ones, twos, second_fours = _add_four(parity, panel, word + 4, ones, twos)
            fours, eights = _add_bits(first_fours, second_fours, fours)
            counts = counts + count_bits(eights)
            word += 8
        counts = counts + counts + count_bits(fours)
        counts = counts + counts + count_bits(twos)
        counts = counts + counts + count_bits(ones)
    while word < end:
        counts = counts + count_bits(_differing(parity, panel, word))
        word += 1
    return counts


@inlined
def _add_from(first_lane: int, vector: Any, sums: Ints, start: int) -> None:
    """Add the lanes from `first_lane` on to those of ``sums[start : start + LANES]``."""
    if first_lane <= 0:
        store(sums, start, load(sums, start) + vector)
    else:
        for lane in range(first_lane, LANES):
            sums[np.uint64(start + lane)] += lane_of(vector, lane)


@inner
def _add_prefix(
    parity: Ints, panels: Ints, runs: Ints, start: int, end: int, totals: Ints, squares: Ints
) -> None:
    """Add one prefix's sums with the splits from `start` to `end`, where the `panels` end too."""
    n_panels = (end - start + LANES - 1) // LANES
    for place in range(n_panels):
        panel = panels[len(panels) - n_panels + place]
        own_totals = own_squares = repeated(0)
        word = 0
        for run in range(len(runs)):
            counts = _count_run(parity, panel, word, runs[run, 0])
            own_totals = own_totals + times(counts, runs[run, 1])
            own_squares = own_squares + times(counts, runs[run, 2])
            word = runs[run, 0]
        split = end - (n_panels - place) * LANES
        _add_from(start - split, own_totals, totals, split)
        _add_from(start - split, own_squares, squares, split)


@compiled()
def add_tile(
    bits: Ints,
    first_word: int,
    runs: Ints,
    parities: Ints,
    starts: Ints,
    span: tuple[int, int],
    panels: Ints,
    totals: Ints,
    squares: Ints,
) -> None:
    """Add a tile of words to both sums of some prefixes, with a `span` of the splits in `bits`.

    The tile at word 0 clears the sums first. Each row of `runs` has a run's end within the tile,
    and its two weights. `parities` is prefixes x the tile's words, and both sums are prefixes x
    splits. `panels` is scratch space for panels x words x LANES.
    """
    n_held = len(panels) * LANES
    for end in range(span[1], span[0], -n_held):
        first = max(end - n_held, span[0])
        for split in range(max(first, starts[0]), end):
            words = bits[split, first_word:]
            place = split - end + n_held
            panel = panels[place // LANES]
            for word in range(parities.shape[1]):
                panel[word, place & (LANES - 1)] = words[word]

        for prefix in range(len(starts)):
            own_totals = totals[prefix]
            own_squares = squares[prefix]
            if first_word == 0:
                for split in range(first, end):
                    own_totals[np.uint64(split)] = 0
                    own_squares[np.uint64(split)] = 0
            start = max(first, starts[prefix])
            _add_prefix(parities[prefix], panels, runs, start, end, own_totals, own_squares)
