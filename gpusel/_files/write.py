"""Writes a table whole or not at all, in the format that its suffix names."""

import json
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.ipc
import pyarrow.parquet

from gpusel._display.output import replacing, write_delimited
from gpusel._files.compression import format_suffix, open_text
from gpusel._files.copying import copy_columns
from gpusel._files.read import TableFile, TextFile, TypedFile
from gpusel._readers.locations import locate
from gpusel._readers.parquet import as_written

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data")  # only these may be compressed
_ARROW_WRITERS = {
    ".parquet": pyarrow.parquet.ParquetWriter,
    ".feather": partial(
        pyarrow.ipc.new_file, options=pyarrow.ipc.IpcWriteOptions(compression="lz4")
    ),
}
_BINARY_SUFFIXES = (*_ARROW_WRITERS, ".xlsx")
_MAX_EXCEL_DIGITS = 15  # Excel rounds a number to this many
_MAX_EXCEL_CHARACTERS = 32_767  # in a cell


def check_destinations(paths: Sequence[Path], source: str | Path) -> None:
    """Refuse before the run any output that would fail, or destroy something, after it."""
    inputs = [source] if os.path.isfile(source) else locate(source).files
    earlier_paths: set[Path] = set()
    for path in paths:
        if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: it must be a file in a writable folder.")
        if path.exists() and any(map(path.samefile, filter(os.path.exists, inputs))):
            raise ValueError(f"{path} would overwrite the input file.")
        resolved = path.resolve()
        if Path(os.path.realpath(source)) in resolved.parents:
            raise ValueError(f"{path} would change the input folder.")
        if resolved in earlier_paths:
            raise ValueError(f"{path} would overwrite another output.")
        earlier_paths.add(resolved)


def check_table_suffix(path: Path) -> None:
    """Refuse a path whose suffix names no format that can be written."""
    if format_suffix(path) in _DELIMITED_SUFFIXES or path.suffix.lower() in _BINARY_SUFFIXES:
        return
    known = ", ".join(_DELIMITED_SUFFIXES + _BINARY_SUFFIXES)
    raise ValueError(f"Cannot tell the format of {path}: end it in {known}.")


def copies_text(file: TableFile, path: Path) -> bool:
    """Return whether `write_columns` copies cells as text, so that none needs to be read first."""
    is_delimited = isinstance(file, TextFile) and file.delimited is not None
    return is_delimited and format_suffix(path) in _DELIMITED_SUFFIXES


def write_columns(file: TableFile, names: list[Hashable], path: Path) -> None:
    """Write every row of these columns, with as little change as the two formats allow.

    Unless it `copies_text`, the columns of a `TextFile` must have been read before.
    """
    suffix = format_suffix(path)
    if isinstance(file, TextFile) and file.delimited and copies_text(file, path):
        copy_columns(file.delimited, file.grid, names, path)
    elif isinstance(file, TypedFile) and suffix in _ARROW_WRITERS:
        schema = file.parts.schema(names)
        batches = file.parts.batches(names)
        if suffix == ".feather":
            batches = _with_one_dictionary(schema, batches)
        _write_arrow(schema, batches, path)
    elif isinstance(file, TypedFile) and suffix in _DELIMITED_SUFFIXES:
        _write_text(list(names), map(_as_cells, file.parts.batches(names)), path)
    elif isinstance(file, TypedFile):
        write_table(_as_cells(file.parts.table(names)).set_axis(pd.Index(names), axis=1), path)
    else:
        write_table(file.as_written(names), path)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table that is in memory, without its index."""
    suffix = format_suffix(path)
    table = table.rename(columns=str).reset_index(drop=True)
    if suffix in _ARROW_WRITERS:
        arrow_table = pyarrow.Table.from_pandas(table, preserve_index=False)
        _write_arrow(arrow_table.schema, [arrow_table], path)
    elif suffix == ".xlsx":
        _write_workbook(table, path)
    else:
        _write_text(list(table.columns), [table], path)


def _as_cells(table: Any) -> pd.DataFrame:
    """Return an Arrow table as a frame in which each list or map is whole, as JSON text."""
    for position, field in enumerate(table.schema):
        if pyarrow.types.is_nested(field.type):
            texts = [
                None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)
                for cell in table.column(position).to_pylist()
            ]
            table = table.set_column(position, field.name, pyarrow.array(texts, "large_string"))
    return as_written(table)


def _write_text(names: list[Hashable], batches: Iterable[pd.DataFrame], path: Path) -> None:
    separator = "\t" if format_suffix(path) == ".tsv" else ","
    with replacing(path) as draft, open_text(draft, "wb", "utf-8") as text:
        header = pd.DataFrame(columns=list(map(str, names)))
        write_delimited(header, text, separator)
        for batch in batches:
            write_delimited(batch, text, separator, header=False)


def _write_arrow(schema: Any, batches: Iterable[Any], path: Path) -> None:
    open_writer = _ARROW_WRITERS[format_suffix(path)]
    with replacing(path) as draft, open_writer(draft, schema) as writer:
        for batch in batches:
            writer.write_table(batch)


def _with_one_dictionary(schema: Any, batches: Iterator[Any]) -> Iterator[Any]:
    """Merge the batches if a column is categorical, as Feather holds one dictionary for it."""
    if not any(map(pyarrow.types.is_dictionary, schema.types)):
        return batches
    return iter([pyarrow.concat_tables([schema.empty_table(), *batches]).combine_chunks()])


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    as_text = {name: "string" for name, column in table.items() if _is_beyond_excel(column)}
    for name, column in table.select_dtypes(["object", "string"]).items():
        if (column.astype("string").str.len() > _MAX_EXCEL_CHARACTERS).any():
            raise ValueError(
                f"Column {name!r} has a cell of over {_MAX_EXCEL_CHARACTERS:,} characters, which "
                f"{path} cannot hold. Write CSV or Parquet instead."
            )
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with replacing(path) as draft:
        table.astype(as_text).to_excel(
            draft, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
        )


def _is_beyond_excel(column: "pd.Series[Any]") -> bool:
    """Return whether a column has a time zone, or whole numbers that Excel would round."""
    if pd.api.types.infer_dtype(column) == "integer":
        return bool((column.dropna().abs() >= 10**_MAX_EXCEL_DIGITS).any())
    return isinstance(column.dtype, pd.DatetimeTZDtype)
