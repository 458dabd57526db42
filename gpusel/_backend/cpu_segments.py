"""Finds points that lie on the segment between two others, in Numba.

Its twin on a GPU is kernels/segments.cu. Points are columns x rows.
"""

import numpy as np

from gpusel._backend.base import MIN_SEGMENT_LENGTH
from gpusel._backend.cpu_threads import Threaded
from gpusel._backend.host import compiled, inner
from gpusel._types import Array, Floats, Ints

# The misfit that is allowed, in squared tolerances for each column. Cutting off the digits below
# the tolerance gives a third in the mean, and rounding less.
_MAX_MEAN_SQUARE = 0.5

_MIN_SQUARED_LENGTH = MIN_SEGMENT_LENGTH**2


class CpuSegments(Threaded):
    """The CPU backend's search for segments. `Backend` describes the method."""

    def segment_ends(
        self, points: Array, tolerances: Floats, spreads: Floats, probes: Ints, n_lanes: int
    ) -> Ints:
        probes = np.ascontiguousarray(probes, np.int32)
        ends = np.full((len(probes), 2), -1, np.int32)
        scales = (1 / tolerances, 1 / spreads)

        def search(span: slice) -> None:
            _segment_ends(points, *scales, probes[span], n_lanes, ends[span])

        n_compared = int((probes[:, 2] - probes[:, 1]).sum(dtype=np.int64))
        self._in_pieces(search, len(probes), n_compared * (n_lanes + len(points)))
        return ends


@compiled()
def _segment_ends(
    points: Floats,
    per_tolerance: Floats,
    per_spread: Floats,
    probes: Ints,
    n_lanes: int,
    ends: Ints,
) -> None:
    """Write each probe's near and far end to `ends`, which comes as -1."""
    xs = points[0]
    ys = points[1]
    slack = 2 * _MAX_MEAN_SQUARE * len(points)
    slack_x = slack / (per_tolerance[1] * per_tolerance[1])
    slack_y = slack / (per_tolerance[0] * per_tolerance[0])

    for place in range(len(probes)):
        probe = probes[place, 0]
        first = probes[place, 1]
        stop = probes[place, 2]
        probe_x = xs[probe]
        probe_y = ys[probe]
        for lane in range(n_lanes):
            near = _nearest(points, per_tolerance, per_spread, probe, first + lane, stop, n_lanes)
            if near < 0:
                continue

            # The first two columns rule out nearly every row, by the area of its triangle.
            near_x = xs[near] - probe_x
            near_y = ys[near] - probe_y
            lowest = ends[place, 1] + (near < ends[place, 0])  # Only a later pair is of use.
            for far in range(stop - 1, max(first, lowest) - 1, -1):
                far_x = xs[np.uint64(far)] - probe_x
                far_y = ys[np.uint64(far)] - probe_y
                area = near_x * far_y - near_y * far_x
                step_x = far_x - near_x
                step_y = far_y - near_y
                is_flat = area * area <= slack_x * step_x * step_x + slack_y * step_y * step_y
                if is_flat and _lies_between(points, per_tolerance, probe, near, far):
                    ends[place, 0] = near
                    ends[place, 1] = far
                    break


@inner
def _nearest(
    points: Floats,
    per_tolerance: Floats,
    per_spread: Floats,
    probe: int,
    first: int,
    stop: int,
    step: int,
) -> int:
    """Return the row of one lane that is nearest to the probe, but clearly apart; or -1."""
    near = -1
    least_distance = 1e300
    for row in range(first, stop, step):
        distance = 0.0
        squared_length = 0.0
        for column in range(len(points)):
            offset = points[column, np.uint64(row)] - points[column, np.uint64(probe)]
            distance += (offset * per_spread[column]) * (offset * per_spread[column])
            squared_length += (offset * per_tolerance[column]) * (offset * per_tolerance[column])
        if distance < least_distance and squared_length >= _MIN_SQUARED_LENGTH:
            least_distance = distance
            near = row
    return near


@inner
def _lies_between(points: Floats, per_tolerance: Floats, probe: int, near: int, far: int) -> bool:
    """Tell whether the probe lies between two rows, within the tolerances."""
    squared_length = 0.0
    projection = 0.0
    n_moving = 0
    for column in range(len(points)):
        step = (points[column, far] - points[column, near]) * per_tolerance[column]
        squared_length += step * step
        projection += step * (points[column, probe] - points[column, near]) * per_tolerance[column]
        n_moving += step * step >= _MIN_SQUARED_LENGTH
    share = projection / squared_length
    is_inside = 0 < share < 1 and (1 - share) * (1 - share) * squared_length >= _MIN_SQUARED_LENGTH
    if n_moving < 2 or not is_inside:
        return False

    misfit = 0.0
    for column in range(len(points)):
        to_near = points[column, near] - points[column, probe]
        to_far = points[column, far] - points[column, probe]
        error = ((1 - share) * to_near + share * to_far) * per_tolerance[column]
        misfit += error * error
    return misfit <= _MAX_MEAN_SQUARE * len(points)
