"""What a backend offers, and the constants that both backends' kernels share.

Tables and design matrices are C-ordered columns x rows. Small index vectors are passed from the
host; `rows` lives on the device, as int32, and None means every row in order. A `recoding` is a
host array of uint8, with a row of N_CODES new codes for each column that a call names.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import xgboost

from gpusel._backend.shap_program import ShapProgram
from gpusel._types import Array, Floats, Ints

# A code is one byte.
N_CODES = 256
MISSING_CODE = 255
MAX_BINS = 254  # This leaves a spare bin and a missing mark within the 8 bits that XGBoost packs.
CUTS_PER_COLUMN = 256

WORD_ROWS = 64  # The rows whose bits share a word of a split.

MISSING_KEY = -(2**63)  # It also marks a missing value in an int64 column, as it does NaT.
MAX_ROWS = 2**31 - 1  # Row numbers are int32.

# One for each round of the Feistel network that shuffles rows. The number is part of the generator
# version, and the tests of the kernels check that the permutations are uniform.
PERMUTATION_KEYS = 6

# This must agree with kernels/segments.cu. Shorter segments, in tolerances, fit by chance.
MIN_SEGMENT_LENGTH = 8


BinProduct = Callable[[Array, int], Array]
"""Takes columns x rows codes and a number of slots, and gives sums as `bin_product` describes."""


class Cuts(NamedTuple):
    """Each bin's lower edge but the first's, as integers that sort as the values do."""

    edges: Array  # columns x CUTS_PER_COLUMN
    counts: Array
    # Columns x CUTS_PER_COLUMN: the mark of each bin, as in `fine_cuts`. No code depends on it.
    marks: Array = None
    n_repeated: Array = None  # How many of each column's values occur more than once in the sample.


class UniformValues(NamedTuple):
    """The equally likely values ``first + k * step`` of a uniform probe."""

    n_values: int
    first: float
    step: float


class BestPartners(NamedTuple):
    """The strongest combination of each prefix and of each split, on the host."""

    prefix_statistics: Floats  # float32
    prefix_partners: Ints  # The split that each prefix does best with.
    split_statistics: Floats  # float32
    split_prefixes: Ints  # The prefix that each split does best with.


class Device(Protocol):
    """What planning must know of where the trials will run."""

    @property
    def name(self) -> str:
        """The device's name, as XGBoost spells it."""

    def free_bytes(self) -> int:
        """Return the memory that can still be taken."""


class Backend(Device, Protocol):
    """The kernels of one device. `xp` is its array module: NumPy or CuPy."""

    xp: Any
    n_threads: int
    search_factor: int  # Its budget for combinations and blocks of targets, as so many CPUs'.

    @property
    def words_per_second(self) -> float:
        """About how many words of combinations `parity_sums` goes through in a second."""

    def identity(self) -> bytes | None:
        """Return what tells this GPU from every other one, in any process; None on the CPU."""

    def activated(self) -> AbstractContextManager[Any]:
        """Make this the current device."""

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        """Bring a host or device array here."""

    def synchronize(self) -> None:
        """Wait for queued work, so that a timing is charged to the right stage."""

    def side_by_side(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return ``task(item)`` for each item, where a task mixes kernels and matrix products."""

    def check_ran_here(self, booster: xgboost.Booster) -> None:
        """Raise if XGBoost fell back to another device."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        """Cut each column of a rows x columns `sample`.

        Few distinct values get a bin each, and, if the sample is `open_ended`, so does whatever
        lies beyond them on either side. Otherwise the bins are even in the mean of two ranks,
        among rows and among distinct values, so that one frequent value cannot use them all up.

        A column whose `max_bins` is `FINE` gets the cuts that `fine_cuts` describes.
        """

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        """Write the codes of rows x columns `values` to ``codes[positions, first_row:]``."""

    def recode(self, codes: Array, slots: Ints, recoding: Ints) -> None:
        """Replace each code in ``codes[slots]`` by its entry in that slot's row of `recoding`."""

    def gather_columns(
        self,
        design: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        rows: Array | None,
        keys: Ints | None = None,
        view_rows: Array | None = None,
    ) -> None:
        """Do ``design[slots] = table[sources][:, view_rows][:, rows]``, without any copy between.

        With `keys`, the `view_rows` of each source are first permuted by its own row of keys.
        """

    def distinct_numbers(self, count: int, below: int, keys: Ints) -> Array:
        """Return the first `count` numbers, as int32, of the permutation that `keys` make."""

    def uniform_column(
        self, column: Array, rows: Array | None, keys: Ints, values: UniformValues
    ) -> None:
        """Fill `column` with draws that depend only on the two `keys` and the row's number."""

    def bin_sums(
        self,
        table: Array,
        sources: Ints,
        maps: Array | None,
        values: Array,
        n_slots: int,
        recoding: Ints | None = None,
    ) -> Floats:
        """Sum k x rows float32 `values` by the codes of `sources`, read through each map of rows.

        The sums come to the host, as maps x sources x k x `n_slots`, with missing codes in the
        last slot. They are added as the integers of `fixed_point`, so no bit of them depends on the
        order of the rows, the threads, the backend, or whether a `recoding` merges the bins. A
        vector with a value that is not finite gives NaN in every slot.
        """

    def bin_product(self, values: Array) -> BinProduct:
        """Return a function that sums many vectors, k x rows float32 `values`, by columns' codes.

        Its sums stay on the device, as float32 columns x slots x k, with missing codes in the last
        slot. It is many times as fast as `bin_sums`, but each value is rounded by up to about a
        tenth of its vector's mean size, and not in the same way on both backends.
        """

    def signed_roots(self, values: Array, largest: Floats) -> Array:
        """Return k x rows float32 `values` as bytes: ``127 (1 + sign x sqrt(size / largest))``."""

    def look_up(
        self,
        values: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        rows: Array,
        by_slot: Floats,
        recoding: Ints | None = None,
    ) -> None:
        """Fill float32 ``values[slots]`` with what each code stands for in its row of `by_slot`."""

    def pack_splits(
        self,
        bits: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        sides: Ints,
        rows: Array,
        borders: Array,
    ) -> None:
        """Fill ``bits[slots]``, of uint64 splits x words, with the side that each row is on.

        `sides` is on the host, with a row of N_CODES zeros and ones for each slot. `borders` is
        int32 on the device, and rises by at most WORD_ROWS. For the slot at place s, bit b of word
        w is ``sides[s, table[sources[s], rows[borders[w] + b]]]``, and 0 past the word's rows.
        It is fastest if the splits of one source follow each other.
        """

    def parity_sums(self, bits: Array, weights: Array, prefixes: Ints, starts: Ints) -> Array:
        """Return the weight of the rows at which an odd number of a combination's splits are set.

        A combination is a row of `prefixes`, which names some splits, and one more split from that
        prefix's entry in `starts` on. Both are on the host, and `starts` must not fall. All rows of
        a word share the two `weights`, which are int32 on the device, as 2 x words.

        The sums are exact, and so add up over blocks of rows. They are int64 on the device, as
        2 x prefixes x the splits from ``starts[0]`` on, with 0 before a prefix's own start.
        """

    def best_partners(
        self,
        sums: Array,
        split_sums: Ints,
        totals: Floats,
        prefix_columns: Ints,
        split_columns: Ints,
        starts: Ints,
    ) -> BestPartners:
        """Test each combination of `parity_sums` for an interaction of its prefix and its split.

        The weights are a residual and its square. `sums` may be on either device. The last split
        must have no bit set, so that it gives each prefix's own sums A and QA. The rest is on the
        host: each split's own sums B and QB as 2 x splits; as `totals`, the sums W and Q over all
        rows and a positive floor; and the column that each split of a prefix, and each split, was
        made from. With the combination's sums X and QX, in float64::

            a = QA / Q
            b = QB / Q
            total = (A + B - X) / 2 - b A - a B + a b W
            variance = (1-2a) (1-2b) (QA + QB - QX) / 2 + (1-2a) b^2 QA + (1-2b) a^2 QB + a^2 b^2 Q
            statistic = total^2 / (max(variance, a (1-a) b (1-b) Q) + floor)

        The last split is left out, and so is a split whose column is among the prefix's. Statistics
        are compared as float32, and ties go to the lowest index. Where no combination is left, the
        statistic and the index are 0.
        """

    def segment_ends(
        self, points: Array, tolerances: Floats, spreads: Floats, probes: Ints, n_lanes: int
    ) -> Ints:
        """Return probes x 2: the near and the far end of a segment that each lies on, or -1.

        `points` is float64 columns x rows on the device, with at least two columns. The rest is on
        the host, and so is the result. Each row of `probes` holds the probe's own row, and the
        first and the stop of the rows that may be ends.

        Those are dealt out to `n_lanes` lanes, and each lane's nearest row, in `spreads`, is tried
        as the near end. Measured in `tolerances`, both ends must be MIN_SEGMENT_LENGTH from the
        probe, and as far from each other in two columns. The probe's squared distance from the
        segment may be a half for each column. Of several, that with the last ends is returned.
        """

    def shap_sums(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
    ) -> Floats:
        """Return weighted sums of absolute SHAP values, for each of the program's features.

        `table` is columns x rows with any strides, uint8 or float32.
        """

    def shap_values(self, program: ShapProgram, table: Array, missing: float) -> Array:
        """Return SHAP values, outputs x the program's features x rows, of one tile of rows."""


def permutation_grid(n_rows: int) -> tuple[int, int]:
    """Return the nearly square grid that holds `n_rows`: one side's bits, and the other's cells.

    Sides below 16 would make the Feistel network visibly uneven.
    """
    low_bits = max(4, (n_rows.bit_length() + 1) // 2)
    return low_bits, max(16, math.ceil(n_rows / 2**low_bits))


def infinity_bits(dtype: np.dtype[Any]) -> int:
    """Return the bit pattern of +inf, or 0 for an integer type."""
    return int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}")) if dtype.kind == "f" else 0


def draw_keys(rng: np.random.Generator, count: int) -> Ints:
    """Return the keys of `count` permutations, one to a row."""
    return rng.integers(2**32, size=(count, PERMUTATION_KEYS), dtype=np.uint32)
