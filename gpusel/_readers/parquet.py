"""Reads a Parquet file, a folder of them or another Arrow table, some columns or rows at a time."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from gpusel._readers.base import SourceChangedError
from gpusel._words import in_words

PARQUET_SUFFIXES = (".parquet", ".pq")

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
        The columns' names, as pandas gives them. An index that pandas stored is no column.
    n_rows : int
        The number of rows in all fragments together.
    files : list of str
        The paths of the files, in the order of their rows.
    """

    def __init__(self, fragments: list[tuple[Path, Any]], schema: Any) -> None:
        self._fragments = fragments
        self._schema = schema
        self._stamps = {path: _file_stamp(path) for path, _ in fragments}
        self.files = [str(path) for path in self._stamps]

        # Arrow names each field by a string, where pandas may have had a number or a tuple.
        self.names: list[Hashable] = list(schema.empty_table().to_pandas().columns)
        index_fields = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = [field for field in schema.names if field not in index_fields]
        self._fields = dict(zip(self.names, fields, strict=True))

        self.n_rows = 0
        for path, fragment in fragments:
            with _errors_naming(path):
                self.n_rows += fragment.count_rows()

    @classmethod
    def of_parquet(cls, path: Path) -> Self:
        """Open a Parquet file, or a folder of them.

        A folder's table has every column that any of its files has, and one for each key of
        subfolders that are named in Hive's way, as ``key=value``.
        """
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        path = path.absolute()
        files = _parquet_files(path)
        options = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
        schema = _common_schema(files, options)
        fragments = pa.dataset.dataset(files, schema, **options).get_fragments()
        return cls([(Path(fragment.path), fragment) for fragment in fragments], schema)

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

    def lacking(self, names: list[Hashable]) -> str | None:
        """Return a sentence on the first file that lacks any of these columns, or None."""
        for path, fragment in self._fragments:
            present = {*fragment.physical_schema.names, *_hive_keys(path)}
            absent = [repr(name) for name in names if self._fields[name] not in present]
            if absent:
                return f"{path} lacks {in_words(absent)}, which other parts have."
        return None

    def schema(self, names: list[Hashable]) -> Any:
        """Return the Arrow schema of these columns."""
        fields = [self._schema.field(self._fields[name]) for name in names]
        return pa.schema(fields, self._schema.metadata)

    def frame(self, names: list[Hashable]) -> pd.DataFrame:
        """Return all rows of these columns."""
        fields = [self._fields[name] for name in names]
        tables = [self.schema(names).empty_table()]  # There may be no fragment at all.
        for path, fragment in self._fragments:
            with self._reading(path):
                tables.append(fragment.to_table(schema=self._schema, columns=fields))
        return as_written(pa.concat_tables(tables))

    def batches(self, names: list[Hashable]) -> Iterator[Any]:
        """Yield these columns as Arrow tables of some rows each."""
        fields = [self._fields[name] for name in names]
        rows_per_batch = _BATCH_CELLS // len(names) + 1
        for path, fragment in self._fragments:
            with self._reading(path):
                for batch in fragment.to_batches(
                    schema=self._schema,
                    columns=fields,
                    batch_size=rows_per_batch,
                    batch_readahead=1,
                ):
                    yield pa.Table.from_batches([batch], self.schema(names))

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """Check that a file is unchanged, and name it in any error of the read."""
        if _file_stamp(path) != self._stamps[path]:
            raise SourceChangedError(str(path))
        with _errors_naming(path):
            yield


def _parquet_files(path: Path) -> list[str]:
    """Return the files at or under a path, sorted so that part 2 comes before part 10.

    If any have a Parquet suffix, the others are left out.
    """
    # With these options, Arrow lists the files without opening any.
    all_files = pa.dataset.dataset(path, exclude_invalid_files=False, schema=pa.schema([])).files
    files = [file for file in all_files if file.lower().endswith(PARQUET_SUFFIXES)] or all_files
    if not files:
        raise ValueError(f"The folder {path} holds no Parquet file.")
    return sorted(files, key=_with_numbers_padded)


def _with_numbers_padded(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def _common_schema(files: list[str], dataset_options: dict[str, str]) -> Any:
    """Return a schema with the columns of all files, in types that hold the values of all."""
    first_file, *other_files = files
    with _errors_naming(first_file):
        check_unique(pa.parquet.read_schema(first_file).names, Path(first_file))
        schema = pa.dataset.dataset(files, **dataset_options).schema
    for file in other_files:
        with _errors_naming(file):
            file_schema = pa.parquet.read_schema(file)
        with _errors_naming(f"{file} together with {first_file}"):
            schema = pa.unify_schemas([schema, file_schema], promote_options="permissive")
    return schema


def _hive_keys(path: Path) -> list[str]:
    """Return the keys of the folders above a file that are named ``key=value``."""
    return [unquote(folder.partition("=")[0]) for folder in path.parent.parts if "=" in folder]


def _file_stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change if a file is written or replaced, and none if it is gone."""
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def as_written(table: Any) -> pd.DataFrame:
    """Return an Arrow table as a pandas frame with exactly its values, and a plain index."""
    # Integers with gaps would otherwise become floats, and lose digits past 2**53.
    frame = table.to_pandas(integer_object_nulls=True, date_as_object=False, split_blocks=True)
    return frame.reset_index(drop=True)


@contextmanager
def _errors_naming(path: Path | str) -> Iterator[None]:
    """Turn an error of Arrow or of the system into a ValueError that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise unreadable_file_error(path, error) from error


def unreadable_file_error(path: Path | str, error: Exception) -> ValueError:
    """Return the error for a file that cannot be read, with the reason on one line."""
    reason = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
    return ValueError(f"Cannot read {path}: {reason or type(error).__name__}")


def check_unique(names: Sequence[Hashable], path: Path) -> None:
    """Refuse a file in which two columns have the same name."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{path} has duplicate column names: {repeated[:_MAX_NAMES_SHOWN]}.")
