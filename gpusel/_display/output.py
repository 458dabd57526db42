"""Writes a file whole or not at all, and text that stays text."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

_DRAFTS = ".gpusel-"
_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNS_OR_NUMBER = re.compile(
    r"[-+]+|[-+]([$\u20ac\u00a3\u00a5\u20b9]?[\d.,:'\s]+(e[-+]?\d+)?\s?[%\u20ac$]?|inf(inity)?)",
    re.IGNORECASE,
)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place once the block has succeeded."""
    try:
        with _draft_for(path.resolve()) as draft:
            yield draft
    except OSError as error:
        if error.errno is None or (error.filename and _DRAFTS not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFTS) as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
            with suppress(PermissionError, AttributeError):  # not ours to give, or Windows
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)


def write_delimited(
    table: pd.DataFrame, file: Any, separator: str = ",", header: bool = True
) -> None:
    inert = table.apply(lambda part: part if part.dtype.kind in "biufmM" else part.map(as_text))
    inert.rename(columns=as_text).to_csv(file, sep=separator, index=False, header=header)


def as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    could_run = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if could_run and not _SIGNS_OR_NUMBER.fullmatch(value.strip()) else value
