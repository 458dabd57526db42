"""Writes a table whole or not at all, in the format that its suffix names."""

import os
from collections.abc import Hashable, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.feather
import pyarrow.parquet

from gpusel._display.output import replacing, write_delimited
from gpusel._files.compression import inner_suffix, open_bytes
from gpusel._files.read import TableFile, TextFile, TypedFile

_DELIMITED = (".csv", ".tsv", ".txt", ".dat", ".data")
_ARROW_WRITERS = {
    ".parquet": pyarrow.parquet.write_table,
    ".feather": pyarrow.feather.write_feather,
}
_EXCEL_DIGITS = 15


def check_destinations(paths: Sequence[Path], source: Path) -> None:
    """Refuse before the run what would fail, or destroy something, after it."""
    taken = {source.resolve(): "the input file"}
    for path in paths:
        if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: it must be a file in a writable folder.")
        if path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"{path} would overwrite the input file.")
        if source.resolve() in path.resolve().parents:
            raise ValueError(f"{path} would change the input folder.")
        if path.resolve() in taken:
            raise ValueError(f"{path} would overwrite {taken[path.resolve()]}.")
        taken[path.resolve()] = "another output"


def check_table_suffix(path: Path) -> None:
    if inner_suffix(path) not in _DELIMITED and path.suffix.lower() not in (
        *_ARROW_WRITERS,
        ".xlsx",
    ):
        known = ", ".join([*_DELIMITED, *_ARROW_WRITERS, ".xlsx"])
        raise ValueError(f"Cannot tell the format of {path}: end it in {known}.")


def copies_text(file: TableFile, path: Path) -> bool:
    """Whether `write_columns` needs no value to be understood."""
    return isinstance(file, TextFile) and bool(file.delimited) and inner_suffix(path) in _DELIMITED


def write_columns(file: TableFile, names: list[Hashable], path: Path) -> None:
    """Every row of these columns, with as little change as the two formats allow."""
    suffix = inner_suffix(path)
    if isinstance(file, TextFile) and file.delimited and copies_text(file, path):
        text, places = file.delimited, {name: at for at, name in enumerate(file.names)}
        separator = "," if (inner_suffix(text.path), suffix) == (".tsv", ".csv") else text.separator
        with replacing(path) as draft:
            positions = [places[name] for name in names]
            text.copy_columns(positions, file.grid.first, draft, _separator(path, separator))
    elif isinstance(file, TypedFile) and suffix in _ARROW_WRITERS:
        with replacing(path) as draft:
            _ARROW_WRITERS[suffix](file.columns(names), draft)
    else:
        write_table(file.as_written(names), path)


def write_table(table: pd.DataFrame, path: Path) -> None:
    suffix = inner_suffix(path)
    table = table.rename(columns=str).reset_index(drop=True)
    with replacing(path) as draft:
        if suffix in _ARROW_WRITERS:
            _ARROW_WRITERS[suffix](pyarrow.Table.from_pandas(table, preserve_index=False), draft)
        elif suffix == ".xlsx":
            options = {"strings_to_formulas": False, "strings_to_urls": False}
            beyond = [name for name, column in table.items() if _is_beyond_excel(column)]
            table.astype(dict.fromkeys(beyond, "string")).to_excel(
                draft, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
            )
        else:
            with open_bytes(draft, "wb") as file, TextIOWrapper(file, "utf-8", newline="") as text:
                write_delimited(table, text, _separator(path, ","))


def _separator(path: Path, otherwise: str) -> str:
    return "\t" if inner_suffix(path) == ".tsv" else otherwise


def _is_beyond_excel(column: "pd.Series[Any]") -> bool:
    """Time zones, and whole numbers that it would round."""
    if pd.api.types.infer_dtype(column) == "integer":
        return bool((column.dropna().abs() >= 10**_EXCEL_DIGITS).any())
    return isinstance(column.dtype, pd.DatetimeTZDtype)
