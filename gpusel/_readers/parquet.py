"""Reads Parquet files or other Arrow data, some columns or rows at a time."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from gpusel._readers.base import SourceChangedError
from gpusel._readers.locations import PARQUET_SUFFIXES, Located
from gpusel._words import in_words

# The value of a partition is a number only if that keeps its spelling, which 00501 would not.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}|__HIVE_DEFAULT_PARTITION__")
_UNNAMED_INDEX = "__index_level_0__"

# These change no result.
_BATCH_CELLS = 2**22  # This bounds the memory of a batch of rows.
_MAX_REASON_CHARACTERS = 400  # Of another library's message, where it is quoted.
_MAX_NAMES_SHOWN = 10


class Parts:
    """A table as a list of Arrow fragments, each with the path of the file that holds it.

    Reading raises SourceChangedError if a file has changed since this object was made. A pickled
    Table holds one, so the names of the class, of its attributes and of `frame` must stay.

    Attributes
    ----------
    names : list
        The columns' names, as pandas gives them. Each field of a struct is a column, such as
        "weather.rain".
    index_names : list
        The levels of an index that pandas stored. They can be read as the columns can.
    n_rows : int
        The number of rows in all fragments together.
    files : list of str
        The paths of the files, in the order of their rows.
    """

    index_names: Sequence[Hashable] = ()
    _range_index: range | None = None  # pandas stores no values for it.

    def __init__(self, fragments: list[tuple[Path, Any]], schema: Any) -> None:
        self._fragments = fragments
        self._schema = schema
        self._stamps = {path: _file_stamp(path) for path, _ in fragments}
        self.files = [str(path) for path in self._stamps]

        self.n_rows = 0
        for path, fragment in fragments:
            with errors_naming(path):
                self.n_rows += fragment.count_rows()

        leaves = [leaf for _, leaf in _leaves_of(schema) if not pa.types.is_struct(leaf.type)]
        check_unique([leaf.name for leaf in leaves], self.files[0] if self.files else "The source")
        # Arrow names each field by a string, where pandas may have had a number or a tuple.
        no_rows = pa.schema(leaves, schema.metadata).empty_table()
        self.names: list[Hashable] = list(no_rows.to_pandas().columns)
        stored_index = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = [leaf.name for leaf in leaves if leaf.name not in stored_index]
        self._fields = dict(zip(self.names, fields, strict=True))
        self._add_index(stored_index)

    @classmethod
    def of_parquet(cls, located: Sequence[Located]) -> Self:
        """Open some local Parquet files as one table.

        It has every column that any file has, and one for each key of the folders that are named
        in Hive's way, as ``key=value``.
        """
        files = [file for each in located for file in each.files]
        base = os.path.commonpath([each.base or "/" for each in located])
        schema = _common_schema(files)
        keys = _partition_fields(files, base, schema)
        schema = pa.unify_schemas([schema, keys])
        partitioning = pa.dataset.partitioning(keys, flavor="hive") if keys else None
        dataset = pa.dataset.dataset(
            files, schema, "parquet", partitioning=partitioning, partition_base_dir=base
        )
        return cls([(Path(each.path), each) for each in dataset.get_fragments()], schema)

    @classmethod
    def of_arrow_files(cls, files: list[str], schema: Any) -> Self:
        """Open Arrow files that all have this schema."""
        fragments = pa.dataset.dataset(files, schema, "arrow").get_fragments()
        return cls([(Path(each.path), each) for each in fragments], schema)

    @classmethod
    def of_feather(cls, path: Path) -> Self:
        """Read a whole Feather file into memory."""
        table = pa.feather.read_table(path)
        check_unique(table.column_names, path)
        return cls.of_table(table, path)

    @classmethod
    def of_table(cls, table: Any, path: Path) -> Self:
        """Wrap an Arrow table that has been read from `path`."""
        fragments = pa.dataset.dataset(table).get_fragments()
        return cls([(path, fragment) for fragment in fragments], table.schema)

    def lacking(self, names: Sequence[Hashable]) -> str | None:
        """Return a sentence on the first file that lacks any of these columns, or None."""
        stored = [name for name in names if self._fields[name] in self._leaves]
        for path, fragment in self._fragments:
            present = {leaf.name for _, leaf in _leaves_of(fragment.physical_schema)}
            present |= _hive_values(path.parent.parts).keys()
            absent = [repr(name) for name in stored if self._fields[name] not in present]
            if absent:
                return f"{path} lacks {in_words(absent)}, which other parts have."
        return None

    def schema(self, names: Sequence[Hashable]) -> Any:
        """Return the Arrow schema of these columns."""
        fields = [
            self._leaves[field][1] if field in self._leaves else pa.field(field, pa.int64())
            for field in map(self._fields.__getitem__, names)
        ]
        schema = pa.schema(fields, self._schema.metadata)
        # A range that has become a column must not be the index as well.
        has_range = any(field.name not in self._leaves for field in fields)
        return schema.with_metadata(_note_without_axes(schema)) if has_range else schema

    def frame(self, names: Sequence[Hashable]) -> pd.DataFrame:
        """Return all rows of these columns."""
        return as_written(self.table(names)).set_axis(pd.Index(names, tupleize_cols=False), axis=1)

    def table(self, names: Sequence[Hashable]) -> Any:
        """Return all rows of these columns as an Arrow table."""
        no_rows = self.schema(names).empty_table()  # There may be no fragment at all.
        return pa.concat_tables([no_rows, *self.batches(names, whole_fragments=True)])

    def batches(self, names: Sequence[Hashable], whole_fragments: bool = False) -> Iterator[Any]:
        """Yield these columns as Arrow tables of some rows each."""
        schema = self.schema(names)
        stored = [field for field in schema.names if field in self._leaves]
        options = {
            "schema": self._schema,
            "columns": {field: pc.field(*self._leaves[field][0]) for field in stored},
        }
        in_batches = {"batch_size": _BATCH_CELLS // len(names) + 1, "batch_readahead": 1}
        first_row = 0
        for path, fragment in self._fragments:
            with self._reading(path):
                if whole_fragments:
                    pieces = [fragment.to_table(**options)]
                else:
                    pieces = fragment.to_batches(**options, **in_batches)
                for piece in pieces:
                    rows = slice(first_row, first_row + piece.num_rows)
                    first_row = rows.stop
                    columns = [
                        piece[field] if field in self._leaves else self._range_values(rows)
                        for field in schema.names
                    ]
                    yield pa.Table.from_arrays(columns, schema=schema)

    def index(self) -> "pd.Index[Any] | None":
        """Return the index that pandas stored, if it has a name."""
        names = [name for name in self.index_names if self._fields[name] != _UNNAMED_INDEX]
        return self.frame(names).set_index(names).index if names else None

    def _add_index(self, stored_index: list[Any]) -> None:
        """Fill `index_names` from pandas' note: a field for each level, or else one range."""
        self.index_names = []
        for level in stored_index:
            field = level
            if isinstance(level, dict):
                values = range(level["start"], level["stop"], level["step"])
                if level["name"] is None or len(values) != self.n_rows:
                    continue
                self._range_index = values
                field = str(level["name"])
            elif level not in self._leaves:
                continue
            name = "index" if field == _UNNAMED_INDEX else field
            if name not in self._fields:
                self.index_names.append(name)
                self._fields[name] = field

    def _range_values(self, rows: slice) -> Any:
        assert self._range_index is not None
        values = self._range_index[rows]
        return np.arange(values.start, values.stop, values.step)

    @cached_property
    def _leaves(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """The path and the Arrow field of each column, by the field's name."""
        return {leaf.name: (path, leaf) for path, leaf in _leaves_of(self._schema)}

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """Check that a file is unchanged, and name it in any error of the read."""
        if _file_stamp(path) != self._stamps[path]:
            raise SourceChangedError(str(path))
        with errors_naming(path):
            yield


def _leaves_of(fields: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path of each field and of each field within it, with a name such as "a.b"."""
    for field in fields:
        path = (*parents, field.name)
        yield path, field.with_name(".".join(path)).with_nullable(True) if parents else field
        if pa.types.is_struct(field.type):
            yield from _leaves_of(field.type, path)


def _common_schema(files: list[str]) -> Any:
    """Return a schema with the columns of all files, in types that hold the values of all."""
    first_file, *other_files = files
    schema = _schema_of(first_file)
    check_unique(schema.names, first_file)
    for file in other_files:
        file_schema = _schema_of(file)
        with errors_naming(f"{file} together with {first_file}"):
            schema = pa.unify_schemas([schema, file_schema], promote_options="permissive")
    return schema


def _schema_of(file: str) -> Any:
    """Return the schema of a Parquet file. The error for any other file says how to read that."""
    with errors_naming(file):
        if file.lower().endswith(PARQUET_SUFFIXES) or _starts_as_parquet(file):
            return pa.parquet.read_schema(file)
    raise ValueError(
        f"{file} is not a Parquet file. The command line reads other formats from one local file. "
        "In Python, pass a frame or a query, such as polars.scan_csv(path)."
    )


def _starts_as_parquet(file: str) -> bool:
    with open(file, "rb") as content:
        return content.read(3) == b"PAR"


def _partition_fields(files: list[str], base: str, schema: Any) -> Any:
    """Return the schema of the keys of the folders below `base`. The files' own types stay."""
    values_of_key = defaultdict(set)
    for folder in dict.fromkeys(Path(file).parent for file in files):
        for key, value in _hive_values(folder.relative_to(base).parts).items():
            values_of_key[key].add(value)

    def field_of(key: str) -> Any:
        if key in schema.names:
            return schema.field(key)
        are_numbers = all(map(_PLAIN_INTEGER.fullmatch, values_of_key[key]))
        return pa.field(key, pa.int64() if are_numbers else pa.string())

    return pa.schema(map(field_of, values_of_key))


def _hive_values(folders: Sequence[str]) -> dict[str, str]:
    """Return the value of each folder that is named ``key=value``, by its key."""
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): unquote(value) for key, value in pairs}


def _file_stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change if a file is written or replaced, and none if it is gone."""
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _note_without_axes(schema: Any) -> dict[str, str]:
    """Return pandas' note on the columns' types, by which no column becomes the index."""
    note = schema.pandas_metadata
    no_axes: dict[str, Any] = {"index_columns": [], "column_indexes": []}
    return {"pandas": json.dumps(note | no_axes)} if note else {}


def as_written(table: Any) -> pd.DataFrame:
    """Return an Arrow table as a pandas frame with exactly its values, and a plain index."""
    table = table.replace_schema_metadata(_note_without_axes(table.schema))
    # Integers with gaps would otherwise become floats, and lose digits past 2**53.
    return table.to_pandas(integer_object_nulls=True, date_as_object=False, split_blocks=True)


@contextmanager
def errors_naming(path: Path | str) -> Iterator[None]:
    """Turn an error of Arrow or of the system into a ValueError that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise unreadable_file_error(path, error) from error


def unreadable_file_error(path: Path | str, error: Exception) -> ValueError:
    """Return the error for a file that cannot be read, with the reason on one line."""
    reason = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
    return ValueError(f"Cannot read {path}: {reason or type(error).__name__}")


def check_unique(names: Sequence[Hashable], path: Path | str) -> None:
    """Refuse a file in which two columns have the same name."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{path} has duplicate column names: {repeated[:_MAX_NAMES_SHOWN]}.")
