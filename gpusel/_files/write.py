"""Writes a table whole or not at all, in the format that its suffix names."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.ipc
import pyarrow.parquet

from gpusel._display.output import replacing, write_delimited
from gpusel._files.compression import inner_suffix, open_bytes
from gpusel._files.read import TableFile, TextFile, TypedFile
from gpusel._readers.parquet import as_written

_DELIMITED = (".csv", ".tsv", ".txt", ".dat", ".data")
_ARROW_WRITERS = {
    ".parquet": pyarrow.parquet.ParquetWriter,
    ".feather": partial(
        pyarrow.ipc.new_file, options=pyarrow.ipc.IpcWriteOptions(compression="lz4")
    ),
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
            text.copy_columns(positions, file.grid, draft, _separator(path, separator))
    elif isinstance(file, TypedFile) and suffix in _ARROW_WRITERS:
        schema, batches = file.parts.schema(names), file.parts.batches(names)
        if suffix == ".feather":  # which holds one dictionary for a column, so it takes them whole
            batches = _with_one_dictionary(schema, batches)
        _write_arrow(schema, batches, path)
    elif isinstance(file, TypedFile) and suffix in _DELIMITED:
        _write_text(list(names), map(as_written, file.parts.batches(names)), path)
    else:
        write_table(file.as_written(names), path)


def write_table(table: pd.DataFrame, path: Path) -> None:
    suffix = inner_suffix(path)
    table = table.rename(columns=str).reset_index(drop=True)
    if suffix in _ARROW_WRITERS:
        whole = pyarrow.Table.from_pandas(table, preserve_index=False)
        _write_arrow(whole.schema, [whole], path)
    elif suffix == ".xlsx":
        options = {"strings_to_formulas": False, "strings_to_urls": False}
        beyond = [name for name, column in table.items() if _is_beyond_excel(column)]
        with replacing(path) as draft:
            table.astype(dict.fromkeys(beyond, "string")).to_excel(
                draft, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
            )
    else:
        _write_text(list(table.columns), [table], path)


def _write_arrow(schema: Any, batches: Iterable[Any], path: Path) -> None:
    with replacing(path) as draft, _ARROW_WRITERS[inner_suffix(path)](draft, schema) as writer:
        for batch in batches:
            writer.write_table(batch)


def _with_one_dictionary(schema: Any, batches: Iterator[Any]) -> Iterator[Any]:
    if not any(map(pyarrow.types.is_dictionary, schema.types)):
        return batches
    return iter([pyarrow.concat_tables([schema.empty_table(), *batches]).combine_chunks()])


def _write_text(names: list[Hashable], batches: Iterable[pd.DataFrame], path: Path) -> None:
    separator = _separator(path, ",")
    with (
        replacing(path) as draft,
        open_bytes(draft, "wb") as file,
        TextIOWrapper(file, "utf-8", newline="") as text,
    ):
        write_delimited(pd.DataFrame(columns=list(map(str, names))), text, separator)
        for batch in batches:
            write_delimited(batch, text, separator, header=False)


def _separator(path: Path, otherwise: str) -> str:
    return "\t" if inner_suffix(path) == ".tsv" else otherwise


def _is_beyond_excel(column: "pd.Series[Any]") -> bool:
    """Time zones, and whole numbers that it would round."""
    if pd.api.types.infer_dtype(column) == "integer":
        return bool((column.dropna().abs() >= 10**_EXCEL_DIGITS).any())
    return isinstance(column.dtype, pd.DatetimeTZDtype)
