"""Opens a file whose suffix may name a compression."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _zip_member(path: Path, mode: str) -> Iterator[Any]:
    with zipfile.ZipFile(path, "w" if mode == "wb" else "r", zipfile.ZIP_DEFLATED) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        files = [path.stem] if mode == "wb" else [name for name in names if name[-1] != "/"]
        if len(files) != 1:
            raise ValueError(f"{path} holds {len(files)} files: unpack the one to read.")
        with archive.open(files[0], "w" if mode == "wb" else "r", force_zip64=True) as member:
            yield member


def _zstandard(path: Path, mode: str) -> Any:
    return (pa.output_stream if mode == "wb" else pa.input_stream)(path, compression="zstd")


_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
    ".zip": _zip_member,
}


def open_bytes(path: Path, mode: str) -> Any:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode)


def inner_suffix(path: Path) -> str:
    """The suffix before that of a compression, if there is one."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
