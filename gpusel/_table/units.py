"""What gets one decision: a block of columns, or a column that is in none."""

import difflib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpusel._table.binned import BinnedTable
from gpusel._types import Floats, Ints, Mask

NO_UNIT = -1


@dataclass(frozen=True)
class Units:
    """The tested units are numbered first, and the kept ones after them."""

    of_column: Ints
    usable: Ints  # the table's
    n_tested: int
    kept: Mask  # of each column
    blocks: list[Hashable]  # each column's, or None
    given: Mask  # among the kept ones

    @classmethod
    def of(
        cls, table: BinnedTable, keep: Any, blocks: Any, given: Any, candidates: Mask
    ) -> "Units":
        """Only `candidates` are tested."""
        kept, firsts, block_names = named_columns(table.names, keep, blocks, given)
        is_given = named_columns(table.names, None, blocks, given)[0]
        varies = np.isin(firsts, firsts[table.usable])
        tested = ~kept & np.isin(firsts, firsts[candidates & ~table.constant])
        of_column, taking_part = np.full(len(kept), NO_UNIT), tested | (varies & kept)
        order = (firsts + kept * len(kept))[taking_part]
        of_column[taking_part] = np.unique(order, return_inverse=True)[1]
        n_tested = len(np.unique(firsts[tested]))
        return cls(of_column, table.usable, n_tested, kept, block_names, is_given)

    def __len__(self) -> int:
        return int(self.of_column.max()) + 1

    @property
    def are_columns(self) -> bool:
        return self.n_tested == len(self.usable)

    @cached_property
    def members(self) -> list[list[int]]:
        """Each unit's columns, numbered among the usable ones, as in a plan."""
        members: list[list[int]] = [[] for _ in range(len(self))]
        for column, unit in enumerate(self.of_column[self.usable].tolist()):
            if unit != NO_UNIT:
                members[unit].append(column)
        return members

    @property
    def take_part(self) -> Mask:
        return self.of_column != NO_UNIT

    def columns_of(self, units: Iterable[int]) -> tuple[int, ...]:
        """As a plan numbers them."""
        return tuple(column for unit in units for column in self.members[unit])

    def widened(self, per_unit: Any, filler: Any) -> Any:
        """One value for each column, along the last axis."""
        full = np.full((*per_unit.shape[:-1], len(self.of_column)), filler, per_unit.dtype)
        covered = self.take_part & (self.of_column < per_unit.shape[-1])
        full[..., covered] = per_unit[..., self.of_column[covered]]
        return full

    def reduced(self, per_usable: Floats | Ints, how: Any) -> Any:
        """One value for each tested unit."""
        tested = self.members[: self.n_tested]
        return per_usable if self.are_columns else np.array([how(per_usable[m]) for m in tested])

    def leaders(self, flexibilities: Ints) -> Ints:
        """For each column, the member of its block whose kind of shuffle suits them all."""
        leaders = np.arange(len(self.of_column))
        for members in self.members:
            if len(members) > 1:
                columns = self.usable[members]
                leaders[columns] = columns[flexibilities[columns].argmax()]
        return leaders


def named_columns(
    names: list[Hashable], keep: Any, blocks: Mapping[Hashable, Any] | None, given: Any
) -> tuple[Mask, Ints, list[Hashable]]:
    """For each column: whether it is kept, its block's first column, and that block's name."""
    positions = {name: position for position, name in enumerate(names)}
    firsts, block_names = np.arange(len(names)), list[Hashable]([None] * len(names))
    for block, columns in (blocks or {}).items():
        members = sorted(positions_named(columns, positions, f"blocks[{block!r}]"))
        if not members:
            raise ValueError(f"blocks[{block!r}] has no columns.")
        for member in members:
            if block_names[member] is not None:
                raise ValueError(
                    f"Column {names[member]!r} is in two blocks: {block_names[member]!r} and "
                    f"{block!r}."
                )
            block_names[member] = block
        firsts[members] = members[0]
    kept = [] if keep is None else positions_named(keep, positions, "keep")
    kept += [] if given is None else positions_named(given, positions, "given")
    return np.isin(firsts, firsts[kept]), firsts, block_names


def positions_named(given: Any, positions: dict[Hashable, int], what: str) -> list[int]:
    """Of one name, or of several."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    is_one = is_one or (isinstance(given, tuple) and given in positions)
    listed = [given] if is_one else given.tolist() if hasattr(given, "tolist") else list(given)
    for name in listed:
        if isinstance(name, bool) or not isinstance(name, Hashable) or name not in positions:
            near = difflib.get_close_matches(str(name), map(str, positions), 1)
            hint = f" Did you mean {near[0]!r}?" if near and near[0] != str(name) else ""
            raise ValueError(f"{what} names {name!r}, which is no column of X.{hint}")
    return list(dict.fromkeys(positions[name] for name in listed))
