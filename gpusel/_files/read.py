"""Reads CSV, TSV, Parquet, Feather and Excel files into a frame."""

import glob
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import python_calamine

from gpusel._files.names import folded

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MOST_TITLE_ROWS = 50
_CSV_OPTIONS = (
    "encoding = ?, header = false, all_varchar = true, comment = '', quote = '\"',"
    " null_padding = true, strict_mode = false, parallel = false"
)
_TEXT = pd.StringDtype("pyarrow")


def is_typed(path: Path) -> bool:
    """Whether the file's columns carry their own types."""
    return path.suffix.lower() in (".parquet", ".pq", ".feather", ".arrow")


def read_file(path: Path, target: str, encoding: str, sheet: str | None) -> pd.DataFrame:
    """Typed formats as they are; the others as text, indexed by row number from 1."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    suffix = path.suffix.lower()
    try:
        if is_typed(path):
            reader = pa.parquet if suffix in (".parquet", ".pq") else pa.feather
            return _arrow_frame(reader.read_table(path))
        cells = _sheet_cells(path, sheet) if suffix in _SPREADSHEETS else _csv_cells(path, encoding)
    except (duckdb.Error, pa.ArrowException, python_calamine.CalamineError) as error:
        reason = " ".join(str(error).split("Possible", 1)[0].split())[:400]
        if "unicode" in reason.lower() or "encoded" in reason.lower():
            reason = f"it is not {encoding} text. Pass --encoding utf-8, utf-16 or latin-1."
        raise ValueError(f"Cannot read {path}: {reason}") from error
    return _under_header(cells, target, path)


def _arrow_frame(table: Any) -> pd.DataFrame:
    # Integers with gaps would otherwise become floats, and lose digits past 2**53.
    return table.to_pandas(integer_object_nulls=True, date_as_object=False)


def _csv_cells(path: Path, encoding: str) -> pd.DataFrame:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("set enable_progress_bar = false")
        file = [glob.escape(str(path.resolve())), encoding]
        (delimiter, columns), *_ = connection.sql(
            f"select Delimiter, Columns from sniff_csv(?, {_CSV_OPTIONS})", params=file
        ).fetchall()
        # Lenient mode lets line ends be mixed, but cuts long rows short: a spare column shows them.
        spare = {f"c{position}": "VARCHAR" for position in range(len(columns) + 1)}
        cells = connection.sql(
            f"from read_csv(?, {_CSV_OPTIONS}, delim = ?, columns = ?, auto_detect = false,"
            " skip = 0, escape = '\"', hive_partitioning = false)",
            params=[*file, delimiter, spare],
        ).to_arrow_table()
    return cells.to_pandas(types_mapper=lambda _: _TEXT)


def _sheet_cells(path: Path, sheet: str | None) -> pd.DataFrame:
    cells = pd.read_excel(
        path, sheet or 0, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    return cells.map(_cell_text).astype(_TEXT)


def _cell_text(value: Any) -> str:
    """A number cell in a form that no decimal convention can misread."""
    return f"{value:.17e}" if isinstance(value, float) else str(value)


def _under_header(cells: pd.DataFrame, target: str, path: Path) -> pd.DataFrame:
    """The header is the fullest row that names the target; titles and blank rows go."""
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    cells = cells.apply(
        lambda column: column.str.replace("\u00a0", " ").str.strip().replace("", None)
    )
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    if cells.empty:
        raise ValueError(f"{path} is empty: it has no header and no rows.")
    top = cells.iloc[:_MOST_TITLE_ROWS].astype(object)
    names_target = top.map(lambda cell: folded(cell) == folded(target)).any(axis=1)
    filled = (top[names_target] if names_target.any() else top).notna().sum(axis=1)
    # A saved index leaves the header one cell short of the rows below it.
    header = filled.index[filled >= max(filled.max() - 1, min(filled.max(), 2))][0]
    names = [
        f"column {position}" if pd.isna(name) else name
        for position, name in enumerate(cells.loc[header], 1)
    ]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{path} has duplicate column names: {repeated}")
    rows = cells[cells.index > header]
    beyond = rows.loc[:, rows.columns > cells.loc[header].last_valid_index()].notna().any(axis=1)
    if beyond.any():
        raise ValueError(
            f"Row {beyond.idxmax()} of {path} has more cells than the header has names. Name every "
            "column, and quote text that holds the separator."
        )
    is_header_again = (rows == cells.loc[header]).fillna(False).all(axis=1)
    return rows[~is_header_again].set_axis(names, axis=1)
