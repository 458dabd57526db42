"""Targets as rows of byte codes: one for a quantity, and one for each class against the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._readers.base import Reader
from gpusel._readers.memory import MemoryReader
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST, bin_table
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

NO_COLUMN = -1


class Outputs(NamedTuple):
    """A block of outputs. Every field has one entry for each."""

    codes: Array  # Outputs x rows. They rise with the target, and a gap is the missing code.
    shares: Floats  # The output's part of its target's error level.
    own_columns: Ints  # The column of the table that it was made from, or NO_COLUMN.

    @classmethod
    def of(cls, codes: Array, share: float = 1) -> "Outputs":
        """Return outputs that all have one share, and that are no columns of the table."""
        return cls(codes, np.full(len(codes), share), np.full(len(codes), NO_COLUMN))


def without_keys(reader: Reader, backend: Backend, rows: Ints | None = None) -> BinnedTable:
    """Return the fine codes of some `rows` of targets or covariates, among which no key matters."""
    no_keys = np.zeros(reader.n_columns, int)
    return bin_table(reader, FINEST, backend, rows=rows, cut_rows=rows, key_sizes=no_keys)


def class_codes(labels: Ints, number: int) -> Ints:
    """Return whether each row is of the class with this number. A negative label is a gap."""
    return np.where(labels < 0, MISSING_CODE, labels == number).astype(np.uint8)


def codes_of_target(target: Target, backend: Backend, max_outputs: int) -> Iterator[Array]:
    """Yield the codes of each column of `Target.expected`, in blocks of at most `max_outputs`."""
    values = target.values
    if target.gaps is not None:
        values = np.where(target.gaps, -1 if target.classes else np.nan, values)
    if not target.classes:
        for first in range(0, values.shape[1], max_outputs):
            reader = MemoryReader(values[:, first : first + max_outputs])
            yield without_keys(reader, backend).cells.array()
        return

    wanted = [
        (labels, number)
        for labels, classes in zip(values.T, target.classes, strict=True)
        for number in range(len(classes) == 2, len(classes))  # Of two, the second says it all.
    ]
    for first in range(0, len(wanted), max_outputs):
        block = wanted[first : first + max_outputs]
        codes = [class_codes(labels, number) for labels, number in block]
        yield backend.asarray(np.vstack(codes))
