"""The kernel that finds points between two others, against a search of all triples."""

from itertools import permutations

import numpy as np
import pytest

from gpusel._backend.cpu import CpuBackend


def ends_of(backend, points, probes, n_lanes, tolerance=1e-9):
    scales = np.ones(len(points))
    points = backend.asarray(np.ascontiguousarray(points))
    return backend.segment_ends(points, tolerance * scales, scales, probes, n_lanes)


def with_rows_between(rng, n_columns, n_originals=12, n_made=9):
    originals = rng.normal(size=(n_columns, n_originals))
    starts = rng.integers(n_originals, size=n_made)
    ends = (starts + rng.integers(1, n_originals, size=n_made)) % n_originals
    shares = rng.random(n_made)
    return np.hstack([originals, (1 - shares) * originals[:, starts] + shares * originals[:, ends]])


@pytest.mark.parametrize("n_columns", [2, 3, 8])
def test_with_a_lane_for_each_row_every_segment_is_found(device, rng, n_columns):
    points = with_rows_between(rng, n_columns)
    first, stop = 2, 20
    probes = np.array([(row, first, stop) for row in range(21)])

    def is_between(row, near, far):
        near_way, far_way, whole_way = (
            np.linalg.norm(points[:, one] - points[:, other])
            for one, other in ((row, near), (row, far), (near, far))
        )
        return row not in (near, far) and near_way + far_way - whole_way < 1e-13

    pairs = list(permutations(range(first, stop), 2))
    expected = [
        max((pair[::-1] for pair in pairs if is_between(row, *pair)), default=(-1, -1))[::-1]
        for row in range(21)
    ]
    np.testing.assert_array_equal(ends_of(device.backend, points, probes, 25), expected)
    assert sum(far >= 0 for _, far in expected) >= 4


@pytest.mark.parametrize("n_lanes", [1, 8])
def test_both_backends_find_the_same_ends_in_rounded_values(cuda, rng, n_lanes):
    points = with_rows_between(rng, 5, 40, 300).round(2)
    points[2, 7] = np.nan
    probes = np.array([(row, 0, 340) for row in range(340)])
    found = ends_of(cuda.backend, points, probes, n_lanes, 0.0101)
    np.testing.assert_array_equal(found, ends_of(CpuBackend(2), points, probes, n_lanes, 0.0101))
    assert (found[40:] >= 0).mean() > 0.2


def test_a_probe_past_the_rows_is_refused(cuda):
    with pytest.raises(ValueError, match="probes among their rows"):
        ends_of(cuda.backend, np.zeros((2, 5)), np.array([[5, 0, 5]]), 1)
