"""The kernels that turn values into byte codes, against a plain search."""

import numpy as np
import pytest

from gpusel._backend.base import MAX_BINS
from gpusel._backend.containers import to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("n_bins", [2, 33, 66, MAX_BINS])
def test_a_wide_block_gets_the_codes_of_a_search_among_its_cuts(device, rng, dtype, n_bins):
    values = (rng.normal(size=(600, 70)) * 1000).astype(dtype)
    values[0] = np.iinfo(dtype).max if dtype is np.int64 else np.inf
    backend = device.backend
    codes = device.put(np.zeros((70, 600), np.uint8))
    cuts = backend.find_cuts(device.put(values), np.full(70, n_bins), False)
    backend.apply_cuts(device.put(values), cuts, codes, np.arange(70))
    ranked = np.take_along_axis(to_host(codes).astype(int), values.T.argsort(axis=1), 1)
    assert np.isin(np.diff(ranked), (0, 1)).all()
    assert (ranked[:, 0] == 0).all()
    np.testing.assert_array_equal(ranked[:, -1], to_host(cuts.counts))


def test_the_launcher_refuses_rows_beyond_the_codes(cuda):
    backend = cuda.backend
    first = np.zeros(1, int)
    table = backend.xp.zeros((2, 10), np.uint8)
    cuts = backend.find_cuts(backend.xp.zeros((4, 1)), first + 2, False)
    with pytest.raises(ValueError, match="shape"):
        backend.apply_cuts(backend.xp.zeros((4, 1)), cuts, table, first, first_row=7)
