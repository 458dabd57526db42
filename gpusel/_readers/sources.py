"""Opens a table that is not in memory: files, a URL, a query or a stream."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw

from gpusel._backend.containers import is_dask

if TYPE_CHECKING:
    from gpusel._readers.parquet import Parts

_DATASET_MODULES = ("pyarrow._dataset", "pyarrow.dataset")


def is_source(X: Any) -> bool:
    """Tell whether X has yet to be read. A frame in memory may offer an Arrow stream too."""
    if locations_in(X):
        return True
    kind = type(X)
    if hasattr(kind, "__array__") or is_dask(X):
        return False
    is_dataset = any(base.__module__ in _DATASET_MODULES for base in kind.__mro__)
    return (
        is_dataset or hasattr(kind, "__arrow_c_stream__") or nw.dependencies.is_polars_lazyframe(X)
    )


def locations_in(X: Any) -> list[Any]:
    """Return the paths, globs or URLs that X is or lists. For anything else it is empty."""
    listed = list(X) if isinstance(X, list | tuple) else [X]
    return listed if all(isinstance(each, str | os.PathLike) for each in listed) else []


def open_source(source: Any, columns: list[Hashable] | None = None) -> "Parts":
    """Return the parts of a source, with at least these `columns`, if it has them.

    Local files are read where they lie. Anything else is read once, into a temporary folder that
    lasts as long as the parts do.
    """
    # Arrow's datasets are slow to import.
    from gpusel._readers import locations, streams
    from gpusel._readers.parquet import Parts, errors_naming

    located = [locations.locate(location) for location in locations_in(source)]
    if located and all(each.is_local for each in located):
        return Parts.of_parquet(located)

    folder = Path(tempfile.mkdtemp(prefix="gpusel-"))
    try:
        if located:
            for number, each in enumerate(located):
                with errors_naming(locations.without_query(each.base)):
                    located[number] = locations.fetch(each, folder / str(number))
            parts = Parts.of_parquet(located)
        else:
            parts = Parts.of_arrow_files(*streams.spool(source, columns, folder))
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(parts, _remove, folder, os.getpid())
    return parts


def name_of(source: Any) -> str | None:
    """Return what a report calls the source: the last part of its only path, or else None."""
    locations = locations_in(source)
    if len(locations) != 1:
        return None
    _, has_scheme, rest = os.fspath(locations[0]).rpartition("://")
    # The query of a URL, and what precedes an @ in it, may hold a secret.
    return Path(rest.partition("?")[0]).name.rpartition("@")[2] if has_scheme else Path(rest).name


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave it to its parent.
        shutil.rmtree(folder, ignore_errors=True)
