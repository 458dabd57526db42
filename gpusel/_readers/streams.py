"""Runs a query or reads a stream once, and keeps its rows in files that can be read by column."""

from collections.abc import Hashable, Iterable, Iterator
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.fs

from gpusel._readers.parquet import check_unique

# Their queries are cut down to the wanted columns, and give batches of a size that can be set.
_ENGINES = (nw.Implementation.POLARS, nw.Implementation.DUCKDB)

# These bound the memory of a read, and change no result.
_BATCH_CELLS = 2**22
_FILE_BYTES = 2**26

# How Arrow lays out one interval in memory.
_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])


def spool(source: Any, columns: list[Hashable] | None, folder: Path) -> tuple[list[str], Any]:
    """Write the source's rows to Arrow files in `folder`. Return their paths and their schema.

    With `columns`, only those that may hold one of these names are read, such as a struct.
    """
    schema, batches = _batches_of(source, columns)
    check_unique(schema.names, "The source")
    stored_schema = pa.schema(
        [field.with_type(_stored_type(field.type)) for field in schema], schema.metadata
    )
    files: list[str] = []
    for group in _in_groups(batches):
        files.append(str(folder / f"{len(files)}.arrow"))
        _write(_with_durations(pa.Table.from_batches(group)).cast(stored_schema), files[-1])
        group.clear()  # It would otherwise be held while the next one fills.
    if not files:
        raise ValueError(
            "The source gave no rows. If it is a stream, it can be read only once: to fit several "
            "times, make a gpusel.Table of it first."
        )
    # Arrow would keep the scan's buffers for itself, and the codes need that memory next.
    pa.default_memory_pool().release_unused()
    return files, stored_schema


def _write(table: Any, file: str) -> None:
    """Write a table as one batch, so that each column can be read in one piece."""
    in_one_piece = table.unify_dictionaries().combine_chunks()
    pa.feather.write_feather(in_one_piece, file, compression="uncompressed", chunksize=len(table))


def _batches_of(source: Any, columns: list[Hashable] | None) -> tuple[Any, Iterable[Any]]:
    """Return the Arrow schema of the wanted columns, and their record batches."""
    if isinstance(source, pa.dataset.Dataset):
        names = _holding(columns, source.schema.names)
        scanner = source.scanner(
            columns=names,
            batch_size=_rows_per_batch(names),
            batch_readahead=1,
            fragment_readahead=1,
        )
        return scanner.projected_schema, _scanned(scanner, source)

    if isinstance(source, pa.dataset.Scanner):
        source = source.to_reader()
    query = nw.from_native(source, pass_through=True)
    if isinstance(query, nw.LazyFrame) and query.implementation in _ENGINES:
        all_names = query.collect_schema().names()
        names = _holding(columns, all_names)
        if names != all_names:
            source = query.select(*names).to_native()
        if query.implementation.is_duckdb():
            reader = source.to_arrow_reader(_rows_per_batch(names))
            return reader.schema, _freeing_duckdb_memory(reader)
        frames = source.collect_batches(chunk_size=_rows_per_batch(names))
        batches = chain.from_iterable(frame.to_arrow().to_batches() for frame in frames)
        return source.clear().collect().to_arrow().schema, batches

    stream = pa.RecordBatchReader.from_stream(source)
    names = _holding(columns, stream.schema.names)
    if names == stream.schema.names:
        return stream.schema, stream
    return stream.schema.empty_table().select(names).schema, (each.select(names) for each in stream)


def _freeing_duckdb_memory(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield a query's batches, and then have DuckDB hand back the memory that it has freed."""
    yield from batches
    # Its allocator serves the whole process, and is flushed whenever any database is closed.
    import_module("duckdb").connect().close()


def _scanned(scanner: Any, dataset: Any) -> Iterator[Any]:
    """Yield a scanner's batches. Local Parquet is read page by page, not by whole row groups."""
    is_local = isinstance(getattr(dataset, "filesystem", None), pa.fs.LocalFileSystem)
    if not (is_local and isinstance(dataset.format, pa.dataset.ParquetFileFormat)):
        yield from scanner.to_batches()
        return
    # The dataset's own options are changed for a while, as a copy would lose their decryption keys.
    options = dataset.format.default_fragment_scan_options
    own_buffering = (options.pre_buffer, options.use_buffered_stream)
    options.pre_buffer = False
    options.use_buffered_stream = True
    try:
        yield from scanner.to_batches()
    finally:
        options.pre_buffer, options.use_buffered_stream = own_buffering


def _holding(columns: list[Hashable] | None, names: list[str]) -> list[str]:
    """Return the `names` that are among `columns`, or are the start of one such as "a.b".

    If a column has no such name, all are returned, so that the error can suggest one.
    """
    if columns is None:
        return names
    prefixes_by_column = [
        {".".join(parts[:length]) for length in range(1, len(parts) + 1)}
        for parts in (str(column).split(".") for column in columns)
    ]
    present = set(names)
    if not columns or any(present.isdisjoint(prefixes) for prefixes in prefixes_by_column):
        return names
    wanted = set().union(*prefixes_by_column)
    return [name for name in names if name in wanted]


def _rows_per_batch(names: list[str]) -> int:
    return _BATCH_CELLS // max(len(names), 1) + 1


def _stored_type(kind: Any) -> Any:
    """Return a type with the same values that Arrow can join, and that pandas takes."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _stored_type(kind.value_type), kind.ordered)
    if pa.types.is_interval(kind):
        return pa.duration("us")
    if getattr(kind, "extension_name", None) == "arrow.opaque":  # a type of the engine's own
        return _stored_type(kind.storage_type)
    return pa.large_string() if str(kind) == "string_view" else kind


def _with_durations(table: Any) -> Any:
    """Turn SQL's intervals, which Arrow cannot cast, into durations. A month counts as 30 days."""
    for position, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            cells = table.column(position).combine_chunks()
            parts = np.frombuffer(cells.buffers()[1], _INTERVAL, cells.offset + len(cells))
            parts = parts[cells.offset :]
            days = 30 * parts["months"].astype(np.int64) + parts["days"]
            durations = days.astype("m8[D]") + (parts["nanoseconds"] // 1000).astype("m8[us]")
            column = pa.array(durations, mask=np.asarray(cells.is_null()))
            table = table.set_column(position, field.name, column)
    return table


def _in_groups(batches: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield the batches that have rows, in lists that each fill about one file."""
    group = []
    n_bytes = 0
    for batch in filter(len, batches):
        group.append(batch)
        n_bytes += batch.get_total_buffer_size()
        if n_bytes >= _FILE_BYTES:
            yield group
            group = []
            n_bytes = 0
    if group:
        yield group
