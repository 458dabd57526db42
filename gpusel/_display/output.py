"""Writes a file whole or not at all, and text that stays text."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place once the block has succeeded."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpusel-") as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
            with suppress(PermissionError, AttributeError):  # not ours to give, or Windows
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)


def write_delimited(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    inert = table.apply(lambda part: part if part.dtype.kind in "biufmM" else part.map(_as_text))
    inert.rename(columns=_as_text).to_csv(path, sep=separator, index=False)


def _as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
