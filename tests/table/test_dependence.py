"""The order of rows by group."""

import numpy as np
import pytest

from gpusel._table.dependence import GroupOrder


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_rows_keep_their_order_within_a_group(rng, dtype):
    groups = rng.integers(300, size=5000, dtype=dtype)
    order = GroupOrder.of(groups)
    np.testing.assert_array_equal(order.rows, np.argsort(groups, kind="stable"), strict=True)
    np.testing.assert_array_equal(groups[order.rows[order.starts]], np.arange(300))
