"""Opens a file as bytes or as text, through the compression that its suffix names, if any."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

# What the decompressors raise when a file is cut short or corrupt.
DAMAGED_FILE_ERRORS = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

ENCODING_ADVICE = "Pass the file's own, such as --encoding cp1252 or --encoding utf-16."


@contextmanager
def _open_zip_member(path: Path, mode: str) -> Iterator[Any]:
    """Open the only file of a zip archive. In a new archive, it is named after the archive."""
    zip_mode: Any = "w" if mode == "wb" else "r"
    with zipfile.ZipFile(path, zip_mode, zipfile.ZIP_DEFLATED) as archive:
        name = path.stem if mode == "wb" else _only_member(archive, path)
        with archive.open(name, zip_mode, force_zip64=True) as member:
            yield member


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the name of the archive's one file. Folders and macOS metadata do not count."""
    files = [
        name
        for name in archive.namelist()
        if not name.startswith("__MACOSX") and not name.endswith("/")
    ]
    if len(files) != 1:
        raise ValueError(f"{path} holds {len(files)} files: unpack the one to read.")
    return files[0]


def _open_zstandard(path: Path, mode: str) -> Any:
    if mode == "wb":
        return pa.output_stream(path, compression="zstd")
    return pa.input_stream(path, compression="zstd")


_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zip": _open_zip_member,
}


def open_bytes(path: Path, mode: str) -> Any:
    """Return a context manager for the file's uncompressed bytes. `mode` is "rb" or "wb"."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    return opener(path, mode)


@contextmanager
def open_text(path: Path, mode: str, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Open the file as text whose line ends are left as they are. `mode` is "rb" or "wb"."""
    with open_bytes(path, mode) as file, io.TextIOWrapper(file, encoding, errors, "") as text:
        yield text


def format_suffix(path: Path) -> str:
    """Return the suffix that names the format, in lower case: ".csv" for "table.CSV.gz"."""
    if path.suffix.lower() in _OPENERS:
        path = path.with_suffix("")
    return path.suffix.lower()
