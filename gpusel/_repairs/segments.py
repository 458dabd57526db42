"""The geometry of rows that were made between two others, as SMOTE and its kin make them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from gpusel._backend.base import MIN_SEGMENT_LENGTH, Backend
from gpusel._types import Floats, Ints, Mask

# The share of a column's size to which its values may have been rounded: not at all, to float32,
# and to a few digits. A tolerance that is too wide lets rows lie on segments by chance.
_RELATIVE_TOLERANCES = (1e-13, 3e-7, 1e-5, 2e-4, 3e-3)

# Values lie on a grid if their smallest gap occurs so many times, within this factor.
_MIN_GAPS_OF_A_GRID = 3
_GAP_FACTOR = 1.01

# The evidence that a segment must give, as some 2^14 are tried for each row, and that from which it
# counts in full. Both are judgements, checked on some hundred real tables.
_MIN_BITS = 16
_FULL_BITS = 32
# However coarse the values, rows are not in line by chance in so many columns. A column counts if
# the ends differ in it by more than so many tolerances.
_MANY_COLUMNS = 7
_MIN_MOVE = 3
# On a grid, a row divides its segment in a simple ratio. One in 200 random ones seems to.
_MAX_DENOMINATOR = 50
_FRACTION_TOLERANCE = 5e-5
_PARALLEL_SQUARED_SINE = 1e-6

# In tolerances. It takes a decoy off any segment, and leaves its own row too near to be an end.
_DECOY_MOVE = 2

# Two lines meet if they come within so many tolerances. These four are judgements.
_TOLERANCES_OF_A_MEETING = 2
_MAX_FINE_TOLERANCE = 2e-3  # In spreads.
_MAX_EXTENSION = 10  # In a line's own lengths.
_MIN_SQUARED_SINE = 1e-3  # Lines that are more nearly parallel are one and the same.

# Budgets of time.
_N_NEIGHBOURS = 4
_N_PROBED_LINES = 512


class Between(NamedTuple):
    """How many probed rows lie between two others."""

    n_rows: int
    n_clear: (
        float  # Those that only oversampling explains. One with little evidence counts in part.
    )


@dataclass(frozen=True, eq=False)
class Points:
    """Some rows of a few numeric columns, on the host.

    Attributes
    ----------
    values : array of shape (n_columns, n_rows)
        As float64.
    tolerances, spreads : arrays of shape (n_columns,)
        How far each column may have been rounded, and how widely it varies.
    backend : Backend
        It runs the search.
    """

    values: Floats
    tolerances: Floats
    spreads: Floats
    backend: Backend

    @classmethod
    def at_each_tolerance(cls, values: Floats, spreads: Floats, backend: Backend) -> list[Self]:
        """Return the points with each likely set of tolerances, from the narrowest on."""
        sizes = np.maximum(np.quantile(np.abs(values), 0.95, axis=1), spreads)
        steps = np.array([_step_of_grid(column) for column in values])
        ladder = np.maximum(np.outer(_RELATIVE_TOLERANCES, sizes), steps)
        return [cls(values, tolerances, spreads, backend) for tolerances in ladder]

    @property
    def n_rows(self) -> int:
        return self.values.shape[1]

    def take(self, rows: Ints | Mask | slice) -> Self:
        return replace(self, values=self.values[:, rows])

    def far_ends(self, probes: Ints, n_lanes: int) -> Ints:
        """Return for each of the rows `probes` an end of a segment that it lies on, or -1."""
        return self._ends(self.values, probes, n_lanes)[:, 1]

    def share_between(self, probes: Ints, n_lanes: int) -> float:
        """Return the share of the rows `probes` that lie between two others."""
        return float((self.far_ends(probes, n_lanes) >= 0).sum() / max(len(probes), 1))

    def share_by_chance(self, probes: Ints, n_lanes: int) -> float:
        """Return the same for decoys, which are those rows moved a little off any segment.

        They move by whole tolerances, so that on a grid they stay on it.
        """
        signs = np.random.default_rng(0).choice([-1, 1], (len(self.values), len(probes)))
        moves = signs * self.tolerances[:, None] * _DECOY_MOVE
        return self.share_on_segments(self.values[:, probes] + moves, n_lanes)

    def share_on_segments(self, others: Floats, n_lanes: int) -> float:
        """Return the share of `others`, as columns x points, that lie between two of these rows."""
        probes = self.n_rows + np.arange(others.shape[1])
        ends = self._ends(np.hstack([self.values, others]), probes, n_lanes)
        return float((ends >= 0).mean())

    def near_copies(self) -> Ints:
        """Return pairs x 2 of rows that are too close for a segment, the earlier one first."""
        tree = KDTree((self.values / self.tolerances[:, None]).T)
        return tree.query_pairs(MIN_SEGMENT_LENGTH, output_type="ndarray")

    def count_between(self, probes: Ints, n_lanes: int) -> Between:
        """Return how many of the rows `probes` lie between two others, and how many clearly so.

        Rows get in line without any oversampling where they differ in few columns, over a short way
        of a curve, on a grid, and where one amount is a multiple of another.
        """
        ends = self._ends(self.values, probes, n_lanes)
        is_between = ends[:, 0] >= 0
        own_values = self.values[:, probes[is_between]]
        to_near, to_far = (self.values[:, end] - own_values for end in ends[is_between].T)
        steps = to_far - to_near
        lengths = np.abs(steps) / self.tolerances[:, None]
        n_moving = np.count_nonzero(lengths > _MIN_MOVE, axis=0)

        # A curve such as a square would miss the row by about the product of its two distances,
        # over the spread. Each column that does better adds evidence, but for one, which only says
        # where on the line the row is.
        bends = np.abs(to_near * to_far) / (self.tolerances * self.spreads)[:, None]
        by_column = np.log2(bends.clip(1))
        bits = by_column.sum(axis=0) - by_column.max(axis=0)
        bits = np.maximum(bits, _MIN_BITS * (n_moving >= _MANY_COLUMNS))

        longest = (lengths.argmax(axis=0), np.arange(len(bits)))
        ratios = -to_near[longest] / steps[longest]
        multiples = np.outer(ratios, np.arange(2, _MAX_DENOMINATOR + 1))
        is_a_fraction = (np.abs(multiples - multiples.round()) < _FRACTION_TOLERANCE).any(axis=1)
        is_exact = lengths[longest] * _FRACTION_TOLERANCE > 1
        is_clear = (bits >= _MIN_BITS) & (2 * n_moving > len(steps)) & ~(is_exact & is_a_fraction)

        is_new = _have_new_directions(steps[:, is_clear], self.tolerances)
        weights = np.minimum(bits[is_clear][is_new] / _FULL_BITS, 1)
        return Between(int(is_between.sum()), float(weights.sum()))

    def without_coarse_columns(self) -> Self | None:
        """Return the columns that are fine enough to show where lines meet, if three are."""
        is_fine = self.tolerances <= _MAX_FINE_TOLERANCE * self.spreads
        if is_fine.sum() < 3:  # In a plane, any two lines meet.
            return None
        return type(self)(
            self.values[is_fine], self.tolerances[is_fine], self.spreads[is_fine], self.backend
        )

    def share_from_missing_rows(self, ends: Ints) -> float:
        """Return the share of lines that meet another where no original row is.

        `ends` are the `far_ends` of all rows. The segments of one original row meet in it. If it
        was left out later, the rows that were made nearest to it would pass for originals.
        """
        scaled = (self.values / self.spreads[:, None]).T
        tolerance = float(np.linalg.norm(self.tolerances / self.spreads))
        max_distance = _TOLERANCES_OF_A_MEETING * tolerance
        originals = KDTree(scaled[ends < 0])

        # A made row whose other parent is gone lies between no two, but near its remaining one.
        _, neighbours = originals.query(originals.data, min(_N_NEIGHBOURS + 1, originals.n))
        starts = np.vstack([scaled[ends >= 0], originals.data.repeat(neighbours[0].size, axis=0)])
        stops = np.vstack([scaled[ends[ends >= 0]], originals.data[neighbours.ravel()]])
        has_length = (starts != stops).any(axis=1)
        starts = starts[has_length]
        directions = stops[has_length] - starts

        probes = np.random.default_rng(0).permutation(len(starts))[:_N_PROBED_LINES]
        n_astray = 0
        for probe in probes:
            meetings, errors = _meetings(starts, directions, probe, max_distance)
            distances, _ = originals.query(meetings)
            n_astray += (distances > errors).any()
        return n_astray / len(probes)

    def _ends(self, values: Floats, probes: Ints, n_lanes: int) -> Ints:
        """Only the rows of these points may be ends, though `values` may hold more."""
        spans = np.column_stack([probes, np.zeros_like(probes), np.full(len(probes), self.n_rows)])
        on_device = self.backend.asarray(np.ascontiguousarray(values))
        return self.backend.segment_ends(on_device, self.tolerances, self.spreads, spans, n_lanes)


def _step_of_grid(values: Floats) -> float:
    """Return the step to which some values were rounded, or 0 if they show none."""
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return 0.0
    is_grid = np.count_nonzero(gaps <= _GAP_FACTOR * gaps.min()) >= _MIN_GAPS_OF_A_GRID
    return float(gaps.min()) if is_grid else 0.0


def _have_new_directions(steps: Floats, tolerances: Floats) -> Mask:
    """Return which of columns x segments `steps` are parallel to no earlier one."""
    steps = steps / (np.linalg.norm(steps, axis=1) + tolerances)[:, None]
    steps /= np.linalg.norm(steps, axis=0)
    are_parallel = 1 - (steps.T @ steps) ** 2 < _PARALLEL_SQUARED_SINE
    return ~np.triu(are_parallel, 1).any(axis=0)


def _meetings(
    starts: Floats, directions: Floats, line: int, max_distance: float
) -> tuple[Floats, Floats]:
    """Return the points at which other lines meet one `line`, and how far off each may be.

    `starts` and `directions` are lines x columns.
    """
    direction = directions[line]
    squared_length = direction @ direction

    # Seen along the line, it is a point, and each other line either passes through that or not.
    offsets = starts - starts[line]
    offsets_across = offsets - np.outer(offsets @ direction / squared_length, direction)
    across = directions - np.outer(directions @ direction / squared_length, direction)
    squares_across = (across**2).sum(axis=1)
    squared_sines = squares_across / (directions**2).sum(axis=1)
    is_oblique = squared_sines > _MIN_SQUARED_SINE
    steps = -(offsets_across * across).sum(axis=1) / np.where(is_oblique, squares_across, 1)
    distances = np.linalg.norm(offsets_across + steps[:, None] * across, axis=1)

    meets = is_oblique & (distances <= max_distance)
    points = starts[meets] + steps[meets, None] * directions[meets]
    own_steps = (points - starts[line]) @ direction / squared_length
    extensions = np.abs(steps[meets]) + np.abs(own_steps)
    errors = max_distance * (2 + extensions) / np.sqrt(squared_sines[meets])
    return points[extensions <= _MAX_EXTENSION], errors[extensions <= _MAX_EXTENSION]
