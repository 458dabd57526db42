"""A Parquet file, or a folder of them, read some columns or some rows at a time."""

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

PARQUET = (".parquet", ".pq")
_BATCH_CELLS = 2**22


class Parts:
    """Fragments of an Arrow dataset, each by its file. An index that pandas stored is no column."""

    def __init__(self, fragments: list[tuple[Path, Any]], schema: Any) -> None:
        self._fragments, self._schema, self.n_rows = fragments, schema, 0
        self._stamps = {path: _stamp(path) for path, _ in fragments}
        self.files = list(map(str, self._stamps))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.names: list[Hashable] = list(schema.empty_table().to_pandas().columns)
        fields = [field for field in schema.names if field not in index]
        self._fields = dict(zip(self.names, fields, strict=True))
        for path, fragment in fragments:
            with naming(path):
                self.n_rows += fragment.count_rows()

    @classmethod
    def of_parquet(cls, path: Path) -> Self:
        """A folder's files come in the order of their numbers, with every column that any has."""
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        path = path.absolute()
        found = pa.dataset.dataset(path, exclude_invalid_files=False, schema=pa.schema([])).files
        files = [file for file in found if file.lower().endswith(PARQUET)] or found
        if not files:
            raise ValueError(f"The folder {path} holds no Parquet file.")
        files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file))
        options = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
        with naming(files[0]):
            check_unique(pa.parquet.read_schema(files[0]).names, Path(files[0]))
            schema = pa.dataset.dataset(files, **options).schema
        for file in files[1:]:
            with naming(file):
                own = pa.parquet.read_schema(file)
            with naming(f"{file} together with {files[0]}"):
                schema = pa.unify_schemas([schema, own], promote_options="permissive")
        fragments = pa.dataset.dataset(files, schema, **options).get_fragments()
        return cls([(Path(each.path), each) for each in fragments], schema)

    @classmethod
    def of_feather(cls, path: Path) -> Self:
        """It is read whole."""
        table = pa.feather.read_table(path)
        check_unique(table.column_names, path)
        return cls.of_table(table, path)

    @classmethod
    def of_table(cls, table: Any, path: Path) -> Self:
        return cls(
            [(path, each) for each in pa.dataset.dataset(table).get_fragments()], table.schema
        )

    def lacking(self, names: list[Hashable]) -> str | None:
        """Tells of the first part that has not all of these columns."""
        for path, fragment in self._fragments:
            keys = [unquote(each.partition("=")[0]) for each in path.parent.parts if "=" in each]
            present = {*fragment.physical_schema.names, *keys}
            if absent := [name for name in names if self._fields[name] not in present]:
                return f"{path} lacks {in_words(list(map(repr, absent)))}, which other parts have."
        return None

    def schema(self, names: list[Hashable]) -> Any:
        return pa.schema(
            [self._schema.field(self._fields[name]) for name in names], self._schema.metadata
        )

    def frame(self, names: list[Hashable]) -> pd.DataFrame:
        parts, wanted = [self.schema(names).empty_table()], [self._fields[name] for name in names]
        for path, fragment in self._fragments:
            with self._reading(path):
                parts.append(fragment.to_table(schema=self._schema, columns=wanted))
        return as_written(pa.concat_tables(parts))

    def batches(self, names: list[Hashable]) -> Iterator[Any]:
        """Arrow tables of some rows each."""
        options = {"batch_size": _BATCH_CELLS // len(names) + 1, "batch_readahead": 1}
        wanted = [self._fields[name] for name in names]
        for path, fragment in self._fragments:
            with self._reading(path):
                for batch in fragment.to_batches(schema=self._schema, columns=wanted, **options):
                    yield pa.Table.from_batches([batch], self.schema(names))

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        if _stamp(path) != self._stamps[path]:
            raise SourceChangedError(str(path))
        with naming(path):
            yield


def as_written(table: Any) -> pd.DataFrame:
    # Integers with gaps would otherwise become floats, and lose digits past 2**53.
    frame = table.to_pandas(integer_object_nulls=True, date_as_object=False, split_blocks=True)
    return frame.reset_index(drop=True)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from error


def unreadable(path: Path | str, error: Exception) -> ValueError:
    return ValueError(
        f"Cannot read {path}: {' '.join(str(error).split())[:400] or type(error).__name__}"
    )


def _stamp(path: Path) -> tuple[int, ...]:
    facts = path.stat() if path.exists() else None
    return () if facts is None else (facts.st_size, facts.st_mtime_ns, facts.st_ino)


def check_unique(names: Sequence[Hashable], path: Path) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has duplicate column names: {repeated[:10]}.")
