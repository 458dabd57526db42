"""Finds the Parquet files that a path, a glob or a URL names, and fetches those that are remote."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs

PARQUET_SUFFIXES = (".parquet", ".pq")

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
_WILDCARD = re.compile(r"[*?\[]")

# Such a table's log says which of its files count. The others hold rows that were rewritten.
_LOGS_OF_TABLE_FORMATS = {
    "_delta_log/*": ("a Delta", "polars.scan_delta(path)"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg(path)"),
    ".hoodie/*": ("a Hudi", "the batches that Hudi's own reader gives"),
}


class Located(NamedTuple):
    """Some files, in the order of their rows. Folders below `base` may name partitions."""

    filesystem: Any
    base: str
    files: list[str]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pa.fs.LocalFileSystem)


def locate(location: str | os.PathLike[str]) -> Located:
    """Return one file, or those of a folder or a glob, sorted so that part 2 precedes part 10.

    If any of several have a Parquet suffix, the others are left out.
    """
    filesystem, path = _filesystem_of(os.fspath(location))
    kind = filesystem.get_file_info(path).type
    if kind == pa.fs.FileType.File:
        return Located(filesystem, path.rpartition("/")[0], [path])

    base = path.rstrip("/")
    pattern: list[str] = []
    while kind == pa.fs.FileType.NotFound and _WILDCARD.search(base):
        base, _, segment = base.rpartition("/")
        pattern.insert(0, segment)
        kind = filesystem.get_file_info(base or "/").type
    if kind != pa.fs.FileType.Directory:
        raise FileNotFoundError(f"There is no file {location}.")

    # A match may be a folder, which stands for all files below it.
    found = {each.path for each in _matches(filesystem, base, [*pattern, "**"]) if each.is_file}
    files = [file for file in found if file.lower().endswith(PARQUET_SUFFIXES)] or list(found)
    if not files:
        raise ValueError(f"{location} holds no Parquet file.")
    _refuse_table_formats(filesystem, files, location)
    return Located(filesystem, base, sorted(files, key=_with_numbers_padded))


def fetch(located: Located, folder: Path) -> Located:
    """Copy remote files into a local folder, each in one read, and keep their partitions."""
    copies = []
    for number, file in enumerate(located.files):
        *parents, name = file.removeprefix(located.base).split("/")
        partitions = [parent for parent in parents if "=" in parent]
        copy = folder.joinpath(*partitions, f"{number:09} {without_query(name)}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(located.filesystem, pa.fs.PyFileSystem):
            # Arrow would ask for ranges of bytes, which a plain web server does not give.
            located.filesystem.handler.fs.get_file(file, str(copy))
        else:
            pa.fs.copy_files(file, str(copy), source_filesystem=located.filesystem)
        copies.append(copy.as_posix())
    return Located(pa.fs.LocalFileSystem(), folder.as_posix(), copies)


def without_query(name: str) -> str:
    """Return the last part of a URL without its query, which may hold a secret."""
    return name.partition("?")[0]


def _filesystem_of(location: str) -> tuple[Any, str]:
    """Return an Arrow filesystem and a path in it. URLs that Arrow does not know go to fsspec."""
    if not _URL.match(location):
        return pa.fs.LocalFileSystem(), Path(location).expanduser().absolute().as_posix()
    try:
        filesystem, path = pa.fs.FileSystem.from_uri(location)
    except pa.ArrowInvalid:
        try:
            from fsspec.core import url_to_fs
        except ImportError as error:
            raise ImportError("This kind of URL needs fsspec: pip install fsspec") from error
        of_fsspec, path = url_to_fs(location)
        filesystem = pa.fs.PyFileSystem(pa.fs.FSSpecHandler(of_fsspec))
    return filesystem, path


def _matches(filesystem: Any, folder: str, pattern: list[str]) -> Iterator[Any]:
    """Yield the entries below a folder that match the segments of a glob.

    Names that start with a dot or an underscore are a writer's own notes, and match no wildcard.
    """
    segment, *rest = pattern
    if segment == "**" and rest:
        yield from _matches(filesystem, folder, rest)
    selector = pa.fs.FileSelector(folder or "/", allow_not_found=True)
    for entry in filesystem.get_file_info(selector):
        name = PurePosixPath(entry.path).name
        is_hidden = name.startswith((".", "_")) and name[0] != segment[0]
        if is_hidden or not fnmatchcase(name, segment):
            continue
        if entry.is_file:
            if set(rest) <= {"**"}:
                yield entry
        elif remaining := pattern if segment == "**" else rest:
            yield from _matches(filesystem, entry.path, remaining)


def _refuse_table_formats(filesystem: Any, files: list[str], location: object) -> None:
    """Raise ValueError if a folder above the first or the last file has a table format's log."""
    folders = {
        "/".join(parts[:length])
        for parts in (file.split("/") for file in (min(files), max(files)))
        for length in range(1, len(parts))
    }
    for folder in filter(None, folders):
        for log, (name, reader) in _LOGS_OF_TABLE_FORMATS.items():
            subfolder, pattern = log.split("/")
            try:
                has_log = any(_matches(filesystem, f"{folder}/{subfolder}", [pattern]))
            except OSError:  # The folders above the data need not be open to this user.
                has_log = False
            if has_log:
                raise ValueError(
                    f"{location} is of {name} table, whose files also hold rows that were "
                    f"rewritten or deleted. Read it through its log: pass gpusel.Table {reader}, "
                    "or write that to a Parquet file."
                )


def _with_numbers_padded(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
