"""The short cut for plain numbers agrees with the full rules."""

import numpy as np
import pyarrow as pa

from gpusel._files import numbers
from gpusel._files.numbers import Cell, read_numbers


def read_texts(texts):
    return read_numbers(pa.array(texts, pa.large_string()), missing=())


def test_plain_numbers_are_read_as_all_others_are(rng, monkeypatch):
    pieces = ["-", "0", "7", "12", "345", "9007199254", ".", ",", "e-0", "e+", "5", "000"]
    texts = ["".join(rng.choice(pieces, rng.integers(1, 7))) for _ in range(20_000)]
    floats = rng.normal(size=500) * 10.0 ** rng.integers(-9, 9, 500)
    texts += [repr(value) for value in floats.tolist()]

    values, flags = read_texts(texts)
    monkeypatch.setattr(numbers, "_PLAIN_NUMBERS", {})
    expected_values, expected_flags = read_texts(texts)

    np.testing.assert_array_equal(values, expected_values)
    compared_bits = ~np.uint8(Cell.MEASURED | Cell.FRACTION)
    np.testing.assert_array_equal(flags & compared_bits, expected_flags & compared_bits)
