"""Writes and reads each field of a result in its form in JSON.

docs/reference/stored-files.md gives the format.
"""

from collections.abc import Hashable
from typing import Any, assert_never

import numpy as np
import pandas as pd

from gpusel._run.result import Form, Storage
from gpusel._selectors.plain import from_json, name_key, to_json, to_json_or_text
from gpusel._types import Floats

# pandas chooses the dtype of text, which differs between its versions.
_DTYPE_OF_TYPE: dict[str, Any] = {
    "integer": int,
    "number": float,
    "flag": bool,
    "names": object,
    "text": None,
}
_TYPE_OF_DTYPE_KIND = {"i": "integer", "f": "number", "b": "flag"}


def write_field(value: Any, storage: Storage) -> Any:
    """Return a field of a result as data that `json.dumps` takes."""
    if value is None:
        return None
    match storage.form:
        case Form.VALUE | Form.LEADERS | Form.P_VALUES | Form.THRESHOLDS:
            return to_json(value)
        case Form.VALUE_OR_TEXT:
            return to_json_or_text(value)
        case Form.VALUES_OR_TEXTS:
            return list(map(to_json_or_text, value))
        case Form.LONG_INTEGER:
            return str(value)  # It is too long for most readers' numbers.
        case Form.COLUMN_NAMES:
            return _write_names(value)
        case Form.TABLE | Form.TABLE_BY_COLUMN:
            return _write_table(value, storage.name_columns)
        case Form.TABLE_BY_SIZE:
            return _write_table(value.reset_index(), storage.name_columns)
        case Form.HISTORY:
            return [to_json(_until_dropped(importances)) for importances in value.to_numpy().T]
        case _:
            assert_never(storage.form)


def read_field(saved: Any, form: Form, columns: "pd.Index[Any]", trials: pd.RangeIndex) -> Any:
    """Return the field that `write_field` wrote. `columns` and `trials` are the result's axes."""
    if saved is None:
        return None
    match form:
        case Form.VALUE | Form.VALUE_OR_TEXT | Form.VALUES_OR_TEXTS | Form.COLUMN_NAMES:
            return from_json(saved)
        case Form.LONG_INTEGER:
            return int(saved)
        case Form.TABLE:
            return _read_table(saved)
        case Form.TABLE_BY_COLUMN:
            return _read_table(saved).set_axis(columns)
        case Form.TABLE_BY_SIZE:
            return _read_table(saved).set_index("n_features")
        case Form.LEADERS:
            return pd.Series(from_json(saved), columns, dtype=object, name="duplicate_of")
        case Form.P_VALUES:
            return pd.Series(from_json(saved), columns, dtype=float, name="p_value")
        case Form.THRESHOLDS:
            return pd.Series(from_json(saved), trials, dtype=float, name="threshold")
        case Form.HISTORY:
            return _read_history(saved, columns, trials)
        case _:
            assert_never(form)


def _write_names(names: list[Hashable]) -> Any:
    """Raise TypeError for a name that would not come back the same."""
    try:
        saved = to_json(names)
        for name, loaded in zip(names, from_json(saved), strict=True):
            if name_key(name) != name_key(loaded):
                raise TypeError(f"{name!r} would be loaded as {loaded!r}")
    except TypeError as error:
        raise TypeError(f"Column name {error}. Name the columns by text or numbers.") from error
    return saved


def _write_table(table: pd.DataFrame, name_columns: tuple[str, ...]) -> list[dict[str, Any]]:
    saved = []
    for name, values in table.items():
        if name in name_columns:
            type_name = "names"
        else:
            type_name = _TYPE_OF_DTYPE_KIND.get(values.dtype.kind, "text")
        saved.append({"name": str(name), "type": type_name, "values": to_json(values)})
    return saved


def _read_table(saved: list[dict[str, Any]]) -> pd.DataFrame:
    columns = {
        column["name"]: pd.Series(from_json(column["values"]), dtype=_DTYPE_OF_TYPE[column["type"]])
        for column in saved
    }
    return pd.DataFrame(columns)


def _until_dropped(importances: Floats) -> Floats:
    """Return one column's importances without the NaNs that follow its last trial."""
    last_trial = np.flatnonzero(~np.isnan(importances)).max(initial=-1)
    return importances[: last_trial + 1]


def _read_history(saved: Any, columns: "pd.Index[Any]", trials: pd.RangeIndex) -> pd.DataFrame:
    history = np.full((len(trials), len(columns)), np.nan)
    for column, importances in zip(history.T, from_json(saved), strict=True):
        column[: len(importances)] = importances
    return pd.DataFrame(history, index=trials, columns=columns)
