"""`bin_product` against plain sums by bin."""

import numpy as np
import pytest

from gpusel._backend.containers import to_host


def product_and_truth(device, codes, values, n_slots):
    backend = device.backend
    with backend.activated():
        product = backend.bin_product(backend.asarray(values))
        sums = to_host(product(backend.asarray(codes), n_slots))
    indicators = np.minimum(codes, n_slots - 1)[:, None] == np.arange(n_slots)[:, None]
    return sums, indicators @ values.T.astype(float), indicators.sum(axis=2)[:, :, None]


@pytest.mark.parametrize(("n_columns", "n_rows", "n_vectors"), [(1, 3, 1), (7, 2100, 66)])
def test_sums_err_far_less_than_chance(device, rng, n_columns, n_rows, n_vectors):
    codes = rng.choice([0, 1, 3, 255], (n_columns, n_rows)).astype(np.uint8)
    scales = 10.0 ** rng.integers(-6, 7, n_vectors)
    values = (rng.normal(size=(n_vectors, n_rows)) * scales[:, None]).astype(np.float32)
    sums, truth, counts = product_and_truth(device, codes, values, 5)
    assert (np.abs(sums - truth) <= 0.1 * scales * counts**0.5).all()


def test_a_full_bin_neither_overflows_nor_gathers_rounding(device, rng):
    n_rows = 70_000
    codes = (rng.random((1, n_rows)) < 0.001).astype(np.uint8)
    is_event = rng.random(n_rows) < 0.003
    rare = (is_event - is_event.mean()) / is_event.std()
    values = np.array([np.ones(n_rows), rare, np.zeros(n_rows)], np.float32)
    sums, truth, counts = product_and_truth(device, codes, values, 3)
    np.testing.assert_allclose(sums[:, :, 0], truth[:, :, 0], rtol=1e-3)
    assert (np.abs(sums - truth)[:, :, 1:] <= 0.1 * counts**0.5).all()
