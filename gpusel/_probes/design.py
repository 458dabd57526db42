"""Writes a trial's real columns and probes into design matrices, which are reused.

A design matrix is columns x rows, and the place of a column in it is a *slot*.
"""

import numpy as np

from gpusel._backend.base import Backend, UniformValues, draw_keys
from gpusel._models.learner import Design
from gpusel._plan import UNIFORM, Layout, Plan, Purpose, Seeds
from gpusel._probes.draws import Draws, RowMaps, draws_for
from gpusel._probes.structure import IN_RUNS, Shuffle, Structure
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._types import Array, Ints

# The choices for `shadows`: each column is shuffled by itself, or all of one kind together.
SHADOWS = ("independent", "joint")

# The values of a uniform probe among real values. They fill [-1, 1), and are exact in float32.
_UNIFORM_VALUES = UniformValues(2**24, -1.0, 2.0**-23)

# A map of groups or runs costs far more than a column, so "independent" shadows of one kind share
# this many. It is a judgement, which trades their independence against time.
_MAPS_PER_KIND = 16


def lay_out(plan: Plan, table: BinnedTable, seeds: Seeds, in_order: bool = False) -> Layout:
    """Give each of a plan's columns and probes a slot at random, or else `in_order`.

    A fixed order would favour some, because XGBoost gives a tied split to the lowest slot.
    """
    planned = np.array(plan.columns + plan.probes)
    slots = np.arange(len(planned))
    if not in_order:
        slots = seeds.rng(plan.index, Purpose.LAYOUT).permutation(len(planned))
    sources = np.empty(len(planned), np.intp)
    sources[slots] = np.where(planned == UNIFORM, UNIFORM, table.usable[planned])

    n_real = len(plan.columns)
    return Layout(real_slots=slots[:n_real], probe_slots=slots[n_real:], sources=sources)


class DesignWriter:
    """Fills the design matrices of a fit's trials.

    A probe's value depends only on the trial and the row, and not on which rows are written. So the
    training rows and the held-out rows of a trial see the same probes.

    Parameters
    ----------
    table : BinnedTable
        The columns that are copied and shuffled.
    groupings : dict
        The group of each row, as `groups_by_shuffle` gives them.
    structure : Structure
        How each column is to be shuffled.
    leaders : array of shape (n_columns,)
        For each column, the column whose shuffle it follows. All columns of a block have the same.
    shadows : str
        One of `SHADOWS`.
    uniform_bins : int or None
        The number of codes that a uniform probe takes. With None, it takes real values.
    seeds : Seeds
        The source of each trial's randomness.
    """

    def __init__(
        self,
        table: BinnedTable,
        groupings: dict[int, Ints],
        structure: Structure,
        leaders: Ints,
        shadows: str,
        uniform_bins: int | None,
        seeds: Seeds,
    ) -> None:
        self.leaders = leaders
        self._table = table
        self._backend: Backend = table.backend
        self._structure = structure
        self._shadows = shadows
        self._seeds = seeds
        self._uniform = UniformValues(uniform_bins, 0.0, 1.0) if uniform_bins else _UNIFORM_VALUES
        self._row_maps = RowMaps(table, groupings)
        self._buffers: dict[str, Array] = {}

    def write(self, buffer: str, index: int, layout: Layout, row_set: RowSet) -> Design:
        """Return the design of trial `index` on the rows of `row_set`.

        It is written to the buffer of the given name, and lasts until that buffer's next use.
        """
        rows = row_set.indices
        n_rows = self._table.n_rows if rows is None else len(rows)
        design = self._matrix(buffer, len(layout.sources), n_rows)

        self._table.cells.write(design, layout.real_slots, layout.sources[layout.real_slots], rows)
        if not len(layout.probe_slots):
            return Design(design, row_set)

        draws = draws_for(self._backend, self._seeds, index, Purpose.PROBES)
        is_uniform = layout.sources[layout.probe_slots] == UNIFORM
        for slot in layout.probe_slots[is_uniform].tolist():
            keys = draw_keys(draws.rng, 1)[0, :2]
            self._backend.uniform_column(design[slot], rows, keys, self._uniform)

        shadow_slots = layout.probe_slots[~is_uniform]
        self._write_shadows(design, shadow_slots, layout.sources[shadow_slots], rows, draws)
        return Design(design, row_set)

    def _write_shadows(
        self, design: Array, slots: Ints, sources: Ints, rows: Array | None, draws: Draws
    ) -> None:
        """Fill ``design[slots]`` with shadows of the table's columns `sources`."""
        cells = self._table.cells
        leaders = self.leaders[sources]  # The columns of a block are shuffled together.
        shuffles = self._structure.shuffles[leaders]
        # The flexibility sets the length of runs, and means nothing to the other shuffles.
        flexibilities = np.where(
            np.isin(shuffles, IN_RUNS), self._structure.flexibilities[leaders], 0
        )
        # A second shadow of a column needs another shuffle, or it would be a copy of the first.
        repeats = _earlier_occurrences(sources)

        if self._shadows == "independent":
            # A plain shuffle needs no map: the kernel permutes each column by keys of its own.
            by_keys = shuffles == Shuffle.ROWS
            shuffle_ids = repeats * self._table.n_columns + leaders
            keys = _permutation_keys(shuffle_ids[by_keys], draws.rng)
            cells.write(design, slots[by_keys], sources[by_keys], rows, keys)
            by_map = ~by_keys
            map_numbers: Ints = repeats * _MAPS_PER_KIND + leaders % _MAPS_PER_KIND
        else:
            by_map = np.ones(len(slots), bool)
            map_numbers = repeats

        map_ids = np.column_stack([shuffles, flexibilities, map_numbers])
        for shuffle, flexibility, map_number in np.unique(map_ids[by_map], axis=0).tolist():
            shares_map = (map_ids == (shuffle, flexibility, map_number)).all(axis=1)
            row_map = self._row_maps.draw(shuffle, flexibility, rows, draws)
            cells.write(design, slots[shares_map], sources[shares_map], row_map)

    def _matrix(self, name: str, width: int, n_rows: int) -> Array:
        """Return an unfilled `width` x `n_rows` matrix in the buffer `name`, which may grow."""
        size = width * n_rows
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)  # So that the old and the new are never held at once.
            self._buffers[name] = self._backend.xp.empty(size, self._table.cells.dtype)
        return self._buffers[name][:size].reshape(width, n_rows)


def _permutation_keys(shuffle_ids: Ints, rng: np.random.Generator) -> Ints:
    """Return the keys of a random permutation for each shadow. Equal ids get the same keys."""
    _, first_places, id_numbers = np.unique(shuffle_ids, return_index=True, return_inverse=True)
    return draw_keys(rng, len(shuffle_ids))[first_places[id_numbers]]


def _earlier_occurrences(values: Ints) -> Ints:
    """Return how often each of `values` has occurred before: [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    order = np.argsort(values, kind="stable")
    rising = values[order]
    occurrences = np.empty_like(order)
    occurrences[order] = np.arange(len(values)) - np.searchsorted(rising, rising)
    return occurrences
