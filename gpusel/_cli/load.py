"""Opens the input file as the flags describe it, and gives each column its role."""

from argparse import Namespace
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpusel._files.columns import Conventions
from gpusel._files.grid import RowError
from gpusel._files.names import find_column, find_columns
from gpusel._files.read import (
    FileOptions,
    TableFile,
    TextFile,
    TypedFile,
    blaming_short_rows,
    open_table,
    without_extra_rows,
)
from gpusel._readers.lazy import LazyReader
from gpusel._warnings import warn

# A role is the name of a flag that picks one column. These become arguments of `fit`.
_ROLE_OF_ARGUMENT = {
    "sample_weight": "weight",
    "groups": "group",
    "exposure": "exposure",
    "offset": "offset",
    "periods": "period",
}
_ROLES = ("target", "event", *_ROLE_OF_ARGUMENT.values())

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Inputs:
    """What a file holds for a selection.

    Attributes
    ----------
    X
        The columns to test. Those of a typed file are only read as the fit asks for them.
    table
        The columns read so far, which include all that have a role.
    roles
        The name of the column that has each role, such as "target" or "group".
    names
        The names of all columns but the dropped ones, in the file's order.
    """

    X: pd.DataFrame | LazyReader
    table: pd.DataFrame
    roles: dict[str, Hashable]
    names: list[Hashable]

    def target(self) -> Any:
        """Return `y`: the target's column or, for survival, the time and the event."""
        if "event" in self.roles:
            return self.table[[self.roles["target"], self.roles["event"]]]
        return self.table[self.roles["target"]]

    def row_arguments(self) -> dict[str, Any]:
        """Return the arguments of `fit` that have a value for each row. Unused ones are None."""
        return {
            argument: self.table[self.roles[role]] if role in self.roles else None
            for argument, role in _ROLE_OF_ARGUMENT.items()
        }


def open_file(options: Namespace, known_name: str, flag: str) -> TableFile:
    """Open the input file. `known_name` is one of its columns, which messages call by `flag`."""
    separator = _NAMED_SEPARATORS.get(options.separator, options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or space, not {separator!r}.")
    file_options = FileOptions(
        encoding=options.encoding,
        separator=separator,
        quotes=not options.no_quotes,
        has_header=not options.no_header,
        sheet=options.sheet,
    )
    return open_table(options.file, known_name, flag, file_options)


def conventions_of(options: Namespace, file: TableFile, as_text: list[Hashable]) -> Conventions:
    """Return how the flags say to read values. In a text file, the columns `as_text` stay text."""
    categorical = find_columns(options.categorical, file.names, "--categorical")
    if isinstance(file, TextFile):
        categorical += as_text
    return Conventions(
        decimal=options.decimal,
        date_order=options.date_order,
        missing=tuple(options.missing),
        categorical=tuple(categorical),
    )


def load_inputs(options: Namespace, file: TableFile) -> Inputs:
    """Read the file for `gpusel select`, and tell the columns to test from the others."""
    roles = {
        role: find_column(getattr(options, role), file.names, f"--{role}")
        for role in _ROLES
        if getattr(options, role) is not None
    }
    dropped = find_columns(options.drop, file.names, "--drop")
    carried = find_columns(options.carry, file.names, "--carry")
    _check_for_conflicts(roles, dropped, carried)

    only_carried = [name for name in carried if name not in roles.values()]
    as_text = [*only_carried, roles["group"]] if "group" in roles else only_carried
    conventions = conventions_of(options, file, as_text)

    names = [name for name in file.names if name not in dropped]
    if isinstance(file, TextFile):
        table = without_extra_rows(file.read(names, conventions))
        names = list(table.columns)  # without any that have neither a name nor a value
    else:
        table = file.read(list(roles.values()), conventions)
    if table.empty:
        raise ValueError(f"{options.file} has no rows.")
    with blaming_short_rows(file):
        table = _rows_with_target(table, roles, options.drop_missing_target)

    untested = {*roles.values(), *only_carried, *file.keys}
    tested = [name for name in names if name not in untested]
    X: pd.DataFrame | LazyReader
    if isinstance(file, TextFile):
        file.warn_of_short_rows()
        X = table[tested]
    else:
        file.warn_of_absent_columns(names)
        X = _lazy_reader(file, tested, table.index, conventions)
    return Inputs(X=X, table=table, roles=roles, names=names)


def _check_for_conflicts(
    roles: dict[str, Hashable], dropped: list[Hashable], carried: list[Hashable]
) -> None:
    """Refuse a column that has two roles, or that is both dropped and needed."""
    for name in carried:
        if name in dropped:
            raise ValueError(f"Column {name!r} is named by both --carry and --drop.")
    for role, name in roles.items():
        if name in dropped or list(roles.values()).count(name) > 1:
            raise ValueError(f"Column {name!r} is the {role}, and is also named by another flag.")


def _rows_with_target(
    table: pd.DataFrame, roles: dict[str, Hashable], may_drop: bool
) -> pd.DataFrame:
    """Return the rows that have a target. Any others are an error, unless they may be dropped."""
    target_names = [roles[role] for role in ("target", "event") if role in roles]
    is_missing = table[target_names].isna().any(axis=1)
    if not is_missing.any():
        return table

    first_row = is_missing.idxmax()
    problem = (
        f"The target is missing (NaN) in {is_missing.sum()} of {len(is_missing)} rows, "
        f"first in row {first_row}"
    )
    if not may_drop:
        raise RowError(first_row, f"{problem}. Pass --drop-missing-target to leave them out.")
    warn(f"{problem}. They are left out.")
    return table[~is_missing]


def _lazy_reader(
    file: TypedFile, names: list[Hashable], row_numbers: "pd.Index[Any]", conventions: Conventions
) -> LazyReader:
    """Return a reader of these columns in these rows, whose numbers start at 1."""
    has_all_rows = len(row_numbers) == file.parts.n_rows
    positions: Any = slice(None) if has_all_rows else row_numbers - 1

    def read(columns: list[Hashable]) -> pd.DataFrame:
        return file.read(columns, conventions).iloc[positions]

    return LazyReader(names, len(row_numbers), read)
