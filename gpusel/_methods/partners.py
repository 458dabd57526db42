"""Which columns are of little use without others, so that a limit on the size takes them together.

Each member of a set that acts together has a *seat*, which a near-copy may fill in its place. A set
is *whole* if all its seats are filled. A column of a pure set is an *orphan* unless one of its pure
sets is whole, or a set that is stronger than all of those. Columns are positions in the table.
"""

from collections.abc import Iterable, Set
from typing import NamedTuple

Seat = tuple[int, ...]  # A member, and then its near-copies.


class PartnerSet(NamedTuple):
    """Columns that act together. `is_pure` is as in `Interaction`."""

    seats: tuple[Seat, ...]
    is_pure: bool

    @property
    def members(self) -> tuple[int, ...]:
        """The columns that were tested together."""
        return tuple(seat[0] for seat in self.seats)


class Partners:
    """All the sets that act together, with the strongest first."""

    def __init__(self, sets: Iterable[PartnerSet] = ()) -> None:
        self.sets = list(sets)
        self._sets_of: dict[int, list[PartnerSet]] = {}
        self._dependent: set[int] = set()  # The columns that can become orphans.
        for partner_set in self.sets:
            columns = [column for seat in partner_set.seats for column in seat]
            for column in columns:
                if partner_set.is_pure or column not in self._dependent:
                    self._sets_of.setdefault(column, []).append(partner_set)
            if partner_set.is_pure:
                self._dependent.update(columns)

    @property
    def columns(self) -> Set[int]:
        """The columns that fill any seat. No other has a bearing on who is an orphan."""
        return self._sets_of.keys()

    def empty_seats(self, column: int, present: Set[int]) -> Iterable[list[Seat]]:
        """Yield for each set that can keep the column the seats that no `present` column fills."""
        for partner_set in self._sets_of[column]:
            yield [seat for seat in partner_set.seats if present.isdisjoint(seat)]

    def orphans(self, present: Set[int]) -> set[int]:
        """Return the orphans among the `present` columns."""
        return {
            column for column in self._dependent & present if all(self.empty_seats(column, present))
        }
