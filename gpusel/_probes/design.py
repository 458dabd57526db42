"""Writes a trial's real columns and probes into reused design matrices."""

import numpy as np

from gpusel._backend.base import Backend, UniformValues, draw_keys
from gpusel._models.learner import Design
from gpusel._plan import UNIFORM, Layout, Plan, Purpose, Seeds
from gpusel._probes.draws import Draws, RowMaps, draws_for
from gpusel._probes.structure import Shuffle, Structure
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._types import Array, Ints

SHADOWS = ("independent", "joint")
_UNIFORM_VALUES = UniformValues(2**24, -1.0, 2.0**-23)  # [-1, 1), exact in float32
_MAPS_PER_KIND = 16  # a row map costs far more than a column, so "independent" shadows share them


def lay_out(plan: Plan, table: BinnedTable, seeds: Seeds) -> Layout:
    """Shuffle the slots, because XGBoost gives a tied split to the lowest one."""
    listed = np.array(plan.columns + plan.probes)
    slots = seeds.rng(plan.index, Purpose.LAYOUT).permutation(len(listed))
    sources = np.empty(len(listed), np.intp)
    sources[slots] = np.where(listed == UNIFORM, UNIFORM, table.usable[listed])
    return Layout(slots[: len(plan.columns)], slots[len(plan.columns) :], sources)


class DesignWriter:
    """A probe's value depends on the trial and the row alone, not on which rows are written."""

    def __init__(
        self,
        table: BinnedTable,
        groups: Ints | None,
        structure: Structure,
        leaders: Ints,
        shadows: str,
        uniform_bins: int | None,
        seeds: Seeds,
    ) -> None:
        self._table, self._shadows, self._seeds = table, shadows, seeds
        self._backend: Backend = table.backend
        self._uniform = UniformValues(uniform_bins, 0.0, 1.0) if uniform_bins else _UNIFORM_VALUES
        self._structure, self.leaders, self._maps = structure, leaders, RowMaps(table, groups)
        self._buffers: dict[str, Array] = {}

    def write(self, buffer: str, index: int, layout: Layout, row_set: RowSet) -> Design:
        """Fill `buffer` for trial `index`. The design lasts until the buffer's next use."""
        backend, cells, rows = self._backend, self._table.cells, row_set.indices
        design = self._matrix(
            buffer, len(layout.sources), cells.shape[1] if rows is None else len(rows)
        )
        slots = layout.real_slots
        cells.write(design, slots, layout.sources[slots], rows)
        if not len(layout.probe_slots):
            return Design(design, row_set)

        draws, slots = draws_for(backend, self._seeds, index, Purpose.PROBES), layout.probe_slots
        drawn = layout.sources[slots] == UNIFORM
        for slot in slots[drawn].tolist():
            backend.uniform_column(
                design[slot], rows, draw_keys(draws.rng, 1)[0, :2], self._uniform
            )
        self._write_shadows(design, slots[~drawn], layout.sources[slots[~drawn]], rows, draws)
        return Design(design, row_set)

    def _write_shadows(
        self, design: Array, slots: Ints, sources: Ints, rows: Array | None, draws: Draws
    ) -> None:
        cells = self._table.cells
        leaders = self.leaders[sources]  # the columns of a block move together
        shuffles = self._structure.shuffles[leaders]
        # Only runs have a length.
        flexibilities = self._structure.flexibilities[leaders] * (shuffles >= Shuffle.RUNS)
        # A second shadow of the same column needs another map, or it would be a copy.
        turns, mapped = _copy_numbers(sources), np.ones(len(slots), bool)
        if self._shadows == "independent":
            mapped = shuffles != Shuffle.ROWS
            copies = (turns * self._table.n_columns + leaders)[~mapped]
            _, firsts, alike = np.unique(copies, return_index=True, return_inverse=True)
            keys = draw_keys(draws.rng, len(copies))[firsts[alike]]
            cells.write(design, slots[~mapped], sources[~mapped], rows, keys)
            turns = turns * _MAPS_PER_KIND + leaders % _MAPS_PER_KIND
        kinds = np.column_stack([shuffles, flexibilities, turns])
        for shuffle, flexibility, turn in np.unique(kinds[mapped], axis=0).tolist():
            sharing = (kinds == (shuffle, flexibility, turn)).all(axis=1)
            row_map = self._maps.draw(shuffle, flexibility, rows, draws)
            cells.write(design, slots[sharing], sources[sharing], row_map)

    def _matrix(self, name: str, width: int, n_rows: int) -> Array:
        size = width * n_rows
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)  # so that the old and the new never coexist
            self._buffers[name] = self._backend.xp.empty(size, self._table.cells.dtype)
        return self._buffers[name][:size].reshape(width, n_rows)


def _copy_numbers(values: Ints) -> Ints:
    """How often each value has occurred before."""
    order = np.argsort(values, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return numbers
