"""Lists the sets of columns that act together, as far as the error level and decisions allow."""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._findings import REJECTED, SELECTED, Interaction
from gpusel._methods.partners import Seat
from gpusel._run.decide import Decisions
from gpusel._run.result import INTERACTION_FIELDS
from gpusel._run.testing import Tests
from gpusel._table.binned import BinnedTable
from gpusel._table.duplicates import NEAR_DUPLICATE_CORRELATION, similarities
from gpusel._types import Ints


def interaction_table(tests: Tests, decisions: Decisions) -> pd.DataFrame:
    """Return `Result.interactions`: the sets within the error level whose columns were selected.

    Kept columns count as selected. What the user's other wishes do later has no bearing on it.
    """
    table = tests.setup.table
    units = tests.setup.units
    by_column = np.where(units.kept, SELECTED, units.to_columns(decisions.decisions, REJECTED))
    listed = []
    if tests.screened is not None and tests.level is not None:
        listed = [
            found
            for found in tests.screened.interactions
            if found.adjusted_p_value <= tests.level.level
            and (by_column[list(found.columns)] == SELECTED).all()
        ]

    may_stay = np.flatnonzero((by_column != REJECTED) & ~table.constant)
    columns: dict[str, list[Any]] = {
        "columns": [tuple(table.names[column] for column in found.columns) for found in listed],
        "order": [len(found.columns) for found in listed],
        "strength": [found.strength for found in listed],
        "p_value": [found.p_value for found in listed],
        "adjusted_p_value": [found.adjusted_p_value for found in listed],
        "is_pure": [found.is_pure for found in listed],
        "seats": _seats(listed, table, may_stay),
    }
    typed = {
        name: pd.Series(columns[name], dtype=kind) for name, kind in INTERACTION_FIELDS.items()
    }
    return to_host(pd.DataFrame(typed))


def _seats(listed: list[Interaction], table: BinnedTable, among: Ints) -> list[tuple[Seat, ...]]:
    """Return each set's members, each followed by the columns of `among` that may stand in for it.

    A near-copy stands in for the member that it is closest to, and one member never for another.
    """
    if not listed:
        return []

    members = np.unique(np.concatenate([found.columns for found in listed]))
    to_members = similarities(table, members, among)
    seats = []
    for found in listed:
        similarity = to_members[members.searchsorted(found.columns)]
        is_copy = similarity.max(axis=0) >= NEAR_DUPLICATE_CORRELATION
        seat_of = np.where(is_copy & ~np.isin(among, found.columns), similarity.argmax(axis=0), -1)
        seats.append(
            tuple(
                (int(member), *among[seat_of == seat].tolist())
                for seat, member in enumerate(found.columns)
            )
        )
    return seats
