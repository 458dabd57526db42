"""What both backends' searches of combinations prepare and check on the host."""

from typing import NamedTuple

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._types import Array, Floats, Ints

BUNDLE_SPLITS = 8  # One for each bit of a byte.


class Bundles(NamedTuple):
    """Neighbouring splits of one column, which are made from one reading of its codes."""

    sources: Ints
    borders: Ints  # Each bundle's first split, and lastly the number of splits.
    masks: Ints  # Bundles x N_CODES, uint8. Bit b is the side of the bundle's split b.


def bundles_of(sources: Ints, sides: Ints) -> Bundles:
    """Bundle the splits whose columns are `sources`, and whose sides by code are `sides`."""
    if sides.shape != (len(sources), N_CODES):
        raise ValueError(f"a kernel got sides of shape {sides.shape} for {len(sources)} splits")
    places = np.arange(len(sources))
    is_new_source = np.diff(sources.astype(np.int64), prepend=-1) != 0
    bits = (places - np.maximum.accumulate(places * is_new_source)) % BUNDLE_SPLITS
    firsts = np.flatnonzero(bits == 0)
    masks = np.zeros((len(firsts), N_CODES), np.uint8)
    owners = np.cumsum(bits == 0) - 1
    for bit in np.unique(bits).tolist():
        masks[owners[bits == bit]] |= sides[bits == bit].astype(np.uint8) << bit
    return Bundles(
        sources=sources[firsts].astype(np.int32),
        borders=np.append(firsts, len(sources)).astype(np.int32),
        masks=masks,
    )


def checked_starts(starts: Ints, n_prefixes: int, n_splits: int) -> Ints:
    """Return `starts` as int32, if it keeps a kernel within the sums."""
    if not n_prefixes or starts.shape != (n_prefixes,):
        raise ValueError("a kernel needs at least one prefix, and one start for each")
    if starts[0] < 0 or starts[-1] > n_splits or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"a kernel needs starts from 0 to {n_splits} that do not fall")
    return np.ascontiguousarray(starts, np.int32)


def check_sums(sums: Array, split_sums: Ints, starts: Ints, n_splits: int) -> None:
    """Raise unless both kinds of sums are those of these `starts` and splits."""
    shapes = (2, len(starts), n_splits - int(starts[0])), (2, n_splits)
    if (sums.shape, split_sums.shape) != shapes:
        raise ValueError(
            f"a kernel got sums of shapes {sums.shape, split_sums.shape}, not {shapes}"
        )


def split_terms(split_sums: Ints, totals: Floats) -> Floats:
    """Return the parts of the statistic that depend on the split alone, as 4 x splits.

    In the terms of `Backend.best_partners`, they are b, ``B - b W``, ``(1-2b) QB + b^2 Q`` and
    ``b (1-b) Q``.
    """
    total, squares, _ = totals
    with np.errstate(divide="ignore", invalid="ignore"):
        share = split_sums[1] / squares
        centred = split_sums[0] - share * total
        spread = (1 - 2 * share) * split_sums[1] + share * share * squares
        return np.stack([share, centred, spread, share * (1 - share) * squares])
