"""Groups columns into *units*, each of which gets one decision.

A unit is a block of columns, or a column that is in no block. The user's `blocks`, `keep` and
`given` settle which columns belong together, and which units are kept without a test.
"""

import difflib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpusel._table.binned import BinnedTable
from gpusel._types import Floats, Ints, Mask

NO_UNIT = -1


@dataclass(frozen=True)
class Units:
    """The units of a table. The tested ones are numbered first, and the kept ones after them.

    Attributes
    ----------
    of_column : array of shape (n_columns,)
        Each column's unit, or NO_UNIT if it takes no part in the run.
    usable : array of shape (n_usable,)
        The positions of the table's usable columns, among which a plan numbers its own.
    n_tested : int
        The number of tested units.
    kept : mask of shape (n_columns,)
        The columns that `keep` or `given` names, and the others of their blocks.
    blocks : list of length n_columns
        The name of each column's block, or None.
    given : mask of shape (n_columns,)
        Those kept columns that `given` accounts for.
    """

    of_column: Ints
    usable: Ints
    n_tested: int
    kept: Mask
    blocks: list[Hashable]
    given: Mask

    @classmethod
    def of(
        cls, table: BinnedTable, keep: Any, blocks: Any, given: Any, candidates: Mask
    ) -> "Units":
        """Return the units that follow from the user's `keep`, `blocks` and `given`.

        `candidates` has shape (n_columns,). A unit that is not kept is tested if it holds a
        candidate that varies. A kept unit takes part if any of its columns varies.
        """
        kept, first_of_block, block_names = named_columns(table.names, keep, blocks, given)
        is_given = named_columns(table.names, keep=None, blocks=blocks, given=given).kept

        unit_varies = np.isin(first_of_block, first_of_block[table.usable])
        has_candidate = np.isin(first_of_block, first_of_block[candidates & ~table.constant])
        is_tested = ~kept & has_candidate
        takes_part = is_tested | (unit_varies & kept)

        # Units are in the order of their first columns, except that the kept ones come last.
        n_columns = len(kept)
        sort_keys = np.where(kept, first_of_block + n_columns, first_of_block)
        _, unit_numbers = np.unique(sort_keys[takes_part], return_inverse=True)
        of_column = np.full(n_columns, NO_UNIT)
        of_column[takes_part] = unit_numbers

        return cls(
            of_column=of_column,
            usable=table.usable,
            n_tested=len(np.unique(first_of_block[is_tested])),
            kept=kept,
            blocks=block_names,
            given=is_given,
        )

    def __len__(self) -> int:
        return int(self.of_column.max()) + 1

    @property
    def are_columns(self) -> bool:
        """Whether each usable column is a tested unit of its own, so that their numbers agree."""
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
    def in_a_unit(self) -> Mask:
        """Which of the table's columns belong to a unit."""
        return self.of_column != NO_UNIT

    def columns_of(self, units: Iterable[int]) -> tuple[int, ...]:
        """Return the columns of these units, numbered among the usable ones, as in a plan."""
        return tuple(column for unit in units for column in self.members[unit])

    def to_columns(self, per_unit: Any, filler: Any) -> Any:
        """Give each column its unit's value: turn shape (..., n_units) into (..., n_columns).

        `per_unit` may end after the tested units. A column that it does not cover gets `filler`.
        """
        *leading_shape, n_units = per_unit.shape
        per_column = np.full((*leading_shape, len(self.of_column)), filler, per_unit.dtype)
        covered = self.in_a_unit & (self.of_column < n_units)
        per_column[..., covered] = per_unit[..., self.of_column[covered]]
        return per_column

    def to_units(self, per_usable: Floats | Ints, how: Any) -> Any:
        """Give each tested unit one value: turn shape (n_usable,) into (n_tested,).

        `how` is a function such as `min`, which reduces the values of one unit's columns.
        """
        tested_members = self.members[: self.n_tested]
        if self.are_columns:
            return per_usable
        return np.array([how(per_usable[members]) for members in tested_members])

    def leaders(self, flexibilities: Ints) -> Ints:
        """Return, for each column, the position of the most flexible column in its unit.

        Both arrays have shape (n_columns,). A block is shuffled as a whole, and the kind of shuffle
        that its most flexible column needs suits all the others.
        """
        leaders = np.arange(len(self.of_column))
        for members in self.members:
            if len(members) > 1:
                columns = self.usable[members]
                leaders[columns] = columns[flexibilities[columns].argmax()]
        return leaders


class NamedColumns(NamedTuple):
    """What `keep`, `blocks` and `given` say of each column of the table."""

    kept: Mask  # Whether `keep` or `given` names it, or another column of its block.
    first_of_block: Ints  # The position of its block's first column; without a block, its own.
    block_names: list[Hashable]  # The name of its block, or None.


def named_columns(
    names: list[Hashable], keep: Any, blocks: Mapping[Hashable, Any] | None, given: Any
) -> NamedColumns:
    """Look up the columns of `keep`, `blocks` and `given` among the table's `names`.

    Raises ValueError for an unknown name, an empty block, or a column that is in two blocks.
    """
    positions = {name: position for position, name in enumerate(names)}

    first_of_block = np.arange(len(names))
    block_names: list[Hashable] = [None] * len(names)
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
        first_of_block[members] = members[0]

    kept_positions = []
    if keep is not None:
        kept_positions += positions_named(keep, positions, "keep")
    if given is not None:
        kept_positions += positions_named(given, positions, "given")
    kept = np.isin(first_of_block, first_of_block[kept_positions])
    return NamedColumns(kept, first_of_block, block_names)


def positions_named(columns: Any, positions: dict[Hashable, int], parameter: str) -> list[int]:
    """Return the positions of `columns`, which is one name or several, in order and each once.

    An unknown name raises a ValueError that blames `parameter`, and suggests a similar name.
    """
    names = _as_list_of_names(columns, positions)
    for name in names:
        # True and False equal 1 and 0, so a mask would otherwise pass for the names of an array.
        if isinstance(name, bool) or not isinstance(name, Hashable) or name not in positions:
            similar = difflib.get_close_matches(str(name), map(str, positions), n=1)
            hint = f" Did you mean {similar[0]!r}?" if similar and similar[0] != str(name) else ""
            raise ValueError(f"{parameter} names {name!r}, which is no column of X.{hint}")
    return list(dict.fromkeys(positions[name] for name in names))


def _as_list_of_names(columns: Any, positions: dict[Hashable, int]) -> list[Any]:
    """Return one name or several as a list. A tuple is one name if a column is called that."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [columns]
    if isinstance(columns, tuple) and columns in positions:
        return [columns]
    return columns.tolist() if hasattr(columns, "tolist") else list(columns)
