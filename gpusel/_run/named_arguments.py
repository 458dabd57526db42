"""Takes the columns that arguments of `fit` name, such as ``y="price"``, out of X."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

from gpusel._backend.containers import is_dask, to_host
from gpusel._readers.memory import with_fields_as_columns
from gpusel._table.units import positions_named
from gpusel._user_table import Table, reader_of


def take_named_arguments(
    X: Any, arguments: dict[str, Any]
) -> tuple[Any, dict[str, Any], list[Hashable]]:
    """Return X without the named columns, the arguments with their values, and those names.

    A name may also be that of a level of X's index. `y` and `offset` may list several names.
    """
    if not any(map(may_name_columns, arguments.values())):
        return X, arguments, []
    columns = column_names(X)
    taken: list[Hashable] = []
    values = dict(arguments)
    for argument, given in arguments.items():
        if isinstance(given, str):
            values[argument] = _column(X, columns, given, argument)
            taken.append(given)
        elif may_name_columns(given) and _lists_names(given, X, columns):
            positions_named(given, dict.fromkeys(columns, 0), argument)
            if isinstance(X, Table):
                values[argument] = pd.concat(map(X.read, given), axis=1)
            else:
                values[argument] = nw.to_native(_flat(X)[list(given)], pass_through=True)
            taken += given
    taken = [name for name in dict.fromkeys(taken) if name in columns]
    return without_columns(X, taken), values, taken


def may_name_columns(argument: Any) -> bool:
    """Tell whether an argument is text, or a list of it. That may also be a label for each row."""
    listed = argument if isinstance(argument, list | tuple) else [argument]
    return len(listed) > 0 and all(isinstance(each, str) for each in listed)


def column_names(X: Any) -> list[Hashable]:
    """Return the names of X's columns. An array has none."""
    if isinstance(X, Table) or hasattr(X, "iloc"):
        return list(X.columns)
    frame = nw.from_native(X, pass_through=True)
    return list(with_fields_as_columns(frame).columns) if isinstance(frame, nw.DataFrame) else []


def without_columns(X: Any, names: Sequence[Hashable]) -> Any:
    """Return X in its own kind of container, without those of the columns that it has."""
    present = list(set(names).intersection(column_names(X))) if names else []
    if not present:
        return X
    if isinstance(X, Table):
        return X.drop(present)
    if hasattr(X, "iloc"):
        return X.drop(columns=present)
    return _flat(X).drop(present).to_native()


def _lists_names(texts: Sequence[str], X: Any, columns: list[Hashable]) -> bool:
    """Tell a list of names from one with a label for each row."""
    return texts[0] in columns and (is_dask(X) or len(texts) != len(X))


def _flat(X: Any) -> Any:
    """Return a frame that gives columns by their names."""
    return X if hasattr(X, "iloc") else with_fields_as_columns(nw.from_native(X))


def _column(X: Any, columns: list[Hashable], name: str, argument: str) -> Any:
    """Return the column or the level of the index that has this name, or raise ValueError."""
    if name in columns and isinstance(X, Table):
        return X.read(name)
    if name in columns:
        # Of Arrow, only a table has a name.
        return X[name] if hasattr(X, "iloc") else _flat(X).select(name).to_native()
    labels = None if is_dask(X) else reader_of(X).row_labels()
    if labels is None or name not in labels.names:
        positions_named(name, dict.fromkeys(columns, 0), argument)  # This raises, with a hint.
    return pd.Series(to_host(labels).get_level_values(name), to_host(labels))
