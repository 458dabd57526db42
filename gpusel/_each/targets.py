"""Reads the targets of `select_each` a block at a time, and notes those that cannot be used."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import in_rows, to_host
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._screens.pairs.outputs import NO_COLUMN, Outputs, class_codes, without_keys
from gpusel._screens.pairs.responses import MIN_ROWS
from gpusel._screens.pairs.rounds import Found
from gpusel._table.binned import BinnedTable
from gpusel._target.classes import MAX_CLASSES
from gpusel._types import Array, Ints

# Labels are taken for IDs if a class has fewer rows than this on average. It is a judgement.
_MIN_ROWS_PER_CLASS = 2

_ONE_VALUE = "it has only one value"


@dataclass(frozen=True, eq=False)
class Block:
    """Some outputs, with the position of each one's target. A target's classes may span blocks."""

    outputs: Outputs
    targets: Ints


class Targets:
    """The columns of a reader that are targets.

    Parameters
    ----------
    positions : array of int
        The targets' rising positions in the reader.
    rows : array of int, or None
        The reader's rows that take part. None means all.
    binned : BinnedTable or None
        All of the reader's columns in those rows, if they have their fine codes already.
    are_columns : bool
        Whether the targets are the columns of the tested table, which must not explain themselves.

    Attributes
    ----------
    skipped : dict
        Why a target cannot be used, by its position. It fills as the blocks are read and tested.
    """

    def __init__(
        self,
        reader: Reader,
        positions: Ints,
        *,
        rows: Ints | None,
        binned: BinnedTable | None,
        are_columns: bool,
    ) -> None:
        self.reader = reader
        self.positions = positions
        self.are_columns = are_columns
        self.skipped: dict[int, str] = {}
        self._rows = rows
        self._binned = binned

    def names_of(self, positions: Ints) -> list[Hashable]:
        return [self.reader.names[position] for position in positions.tolist()]

    def spread_out(self, count: int) -> "Targets":
        """Return at most `count` of these targets, evenly spaced."""
        step = max(math.ceil(len(self.positions) / count), 1)
        return Targets(
            self.reader,
            self.positions[::step],
            rows=self._rows,
            binned=self._binned,
            are_columns=self.are_columns,
        )

    def blocks(self, max_outputs: int, backend: Backend) -> Iterator[Block]:
        """Yield the outputs of all usable targets, in blocks of at most `max_outputs`."""
        for first in range(0, len(self.positions), max_outputs):
            positions, table = self._binned_targets(
                self.positions[first : first + max_outputs], backend
            )
            is_usable = ~table.constant & (table.n_bins != 1)
            for place in np.flatnonzero(~is_usable).tolist():
                self.skipped[int(positions[place])] = (
                    "it has no value" if table.empty[place] else _ONE_VALUE
                )

            is_quantity = table.kinds == Kind.NUMBER
            quantities = np.flatnonzero(is_usable & is_quantity)
            if len(quantities):
                yield self._block(table.gather(quantities), positions[quantities], 1)
            of_classes = positions[is_usable & ~is_quantity]
            yield from self._blocks_of_classes(of_classes, max_outputs, backend)

    def note_unusable(self, block: Block, found: Found, has_covariates: bool) -> None:
        """Note why the tests could not use some outputs. Another class may still save a target."""
        for output in np.flatnonzero(~found.is_usable).tolist():
            n_rows = int(found.n_rows[output])
            reason = _ONE_VALUE
            if n_rows < found.min_rows:
                reason = f"it has a value in {n_rows:,} rows, and needs {found.min_rows:,}"
            elif has_covariates:
                reason = "given leaves nothing of it to explain"
            self.skipped.setdefault(int(block.targets[output]), reason)

    def _binned_targets(self, positions: Ints, backend: Backend) -> tuple[Ints, BinnedTable]:
        """Return those of some targets that can be read, and their fine codes."""
        if self._binned is not None:
            return positions, self._binned.select(positions).on(backend)
        try:
            return positions, without_keys(self.reader.only(positions), backend, self._rows)
        except TypeError:  # One column of lists, say, must not cost the others.
            readable = positions[list(map(self._can_be_read, positions.tolist()))]
            return readable, without_keys(self.reader.only(readable), backend, self._rows)

    def _can_be_read(self, position: int) -> bool:
        try:
            self.reader.column(position)
        except TypeError:
            self.skipped[position] = "it holds neither numbers nor times nor text"
            return False
        return True

    def _blocks_of_classes(
        self, positions: Ints, max_outputs: int, backend: Backend
    ) -> Iterator[Block]:
        """Yield an output for each class of these targets, or for the second of two."""
        waiting: list[tuple[Ints, int, int]] = []  # Codes, target, and its number of outputs.

        def block_of_waiting() -> Block:
            codes, targets, counts = zip(*waiting, strict=True)
            waiting.clear()
            return self._block(
                backend.asarray(np.vstack(codes)), np.array(targets), 1 / np.array(counts)
            )

        for position in positions.tolist():
            labels, classes = self._classes_of(position)
            for number in classes:
                waiting.append((class_codes(labels, number), position, len(classes)))
                if len(waiting) == max_outputs:
                    yield block_of_waiting()
        if waiting:
            yield block_of_waiting()

    def _classes_of(self, position: int) -> tuple[Ints, Ints]:
        """Return each row's class, or -1 for a gap, and the classes to test."""
        levels = to_host(in_rows(self.reader.column(position), self._rows))
        labels = np.nan_to_num(levels, nan=-1).astype(np.int32)
        sizes = np.bincount(labels[labels >= 0])
        classes = np.flatnonzero(sizes)
        if len(classes) > min(MAX_CLASSES, max(int(sizes.sum()), MIN_ROWS) / _MIN_ROWS_PER_CLASS):
            self.skipped[position] = f"its {len(classes):,} labels are too many for classes"
            return labels, classes[:0]
        return labels, classes[1:] if len(classes) == 2 else classes

    def _block(self, codes: Array, targets: Ints, shares: Array) -> Block:
        own_columns = targets if self.are_columns else np.full(len(targets), NO_COLUMN)
        return Block(Outputs(codes, shares * np.ones(len(targets)), own_columns), targets)
