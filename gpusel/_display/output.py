"""Writes files safely: whole or not at all, and with text that a spreadsheet leaves as text."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

_DRAFT_FOLDER_PREFIX = ".gpusel-"

_FORMULA_STARTS = ("=", "+", "-", "@")
_KINDS_WITHOUT_TEXT = "biufmM"  # NumPy's codes for booleans, numbers, durations and dates

# Text that starts as a formula does, but is harmless.
_SIGNS_OR_NUMBER = re.compile(
    r"""
    [-+]+                               # nothing but signs
    | [-+] (
        [$\u20ac\u00a3\u00a5\u20b9]?    # a currency
        [\d.,:'\s]+                     # digits and their separators
        (e[-+]?\d+)?                    # an exponent
        \s? [%\u20ac$]?                 # a unit
        | inf(inity)?
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the path of a draft, which takes the place of `path` once the block has succeeded.

    An error of the system about the draft is raised as one about `path`, which the user knows.
    """
    try:
        with _draft_for(path.resolve()) as draft:
            yield draft
    except OSError as error:
        is_about_another_file = error.filename and _DRAFT_FOLDER_PREFIX not in str(error.filename)
        if error.errno is None or is_about_another_file:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    # The draft lies beside the file, since only a move within one file system is atomic.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFT_FOLDER_PREFIX) as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
            # The user may not be allowed to set the owner, and Windows has no chown.
            with suppress(PermissionError, AttributeError):
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)


def write_delimited(
    table: pd.DataFrame, file: Any, separator: str = ",", header: bool = True
) -> None:
    """Write the table without its index, and with no cell or name that could run as a formula."""
    harmless = table.apply(_column_as_text).rename(columns=as_text)
    harmless.to_csv(file, sep=separator, index=False, header=header)


def _column_as_text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return column if column.dtype.kind in _KINDS_WITHOUT_TEXT else column.map(as_text)


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Leave all else."""
    starts_as_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    if starts_as_formula and not _SIGNS_OR_NUMBER.fullmatch(value.strip()):
        return f"'{value}"
    return value
