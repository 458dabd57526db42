"""Writes a table whole or not at all, in the format that its suffix names."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpusel._display.output import replacing, write_delimited

SUFFIXES = (".csv", ".tsv", ".parquet", ".feather", ".xlsx")


def check_destinations(paths: Sequence[Path], source: Path) -> None:
    """Refuse before the run what would fail, or destroy something, after it."""
    taken = {source.resolve(): "the input file"}
    for path in paths:
        if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: it must be a file in a writable folder.")
        if path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"{path} would overwrite the input file.")
        if path.resolve() in taken:
            raise ValueError(f"{path} would overwrite {taken[path.resolve()]}.")
        taken[path.resolve()] = "another output"


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot tell the format of {path}: end it in {', '.join(SUFFIXES)}.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    table = table.rename(columns=str).reset_index(drop=True)
    with replacing(path) as draft:
        if suffix == ".parquet":
            table.to_parquet(draft, index=False)
        elif suffix == ".feather":
            table.to_feather(draft)
        elif suffix == ".xlsx":
            options = {"strings_to_formulas": False, "strings_to_urls": False}
            zoned = table.select_dtypes("datetimetz").columns  # Excel has no time zones
            table.astype(dict.fromkeys(zoned, "string")).to_excel(
                draft, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
            )
        else:
            write_delimited(table, draft, "\t" if suffix == ".tsv" else ",")
