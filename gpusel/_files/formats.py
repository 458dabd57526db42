"""Reads the formats that are loaded whole: JSON, ARFF, LIBSVM, Stata, SAS, SPSS.

Every reader takes a path and an encoding. Those whose library finds the encoding ignore it.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.stata import StataReader

from gpusel._backend.host import free_host_bytes
from gpusel._files.arff import read_arff
from gpusel._files.compression import (
    DAMAGED_FILE_ERRORS,
    ENCODING_ADVICE,
    format_suffix,
    open_bytes,
)
from gpusel._readers.base import MAX_COLUMNS
from gpusel._readers.parquet import check_unique, unreadable_file_error

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

# The memory allowed for each cell of a sparse file once it is dense: two copies of a float64.
_BYTES_PER_DENSE_CELL = 16

# Comments or rows without a feature may come first. Then a label, and one pair or two.
_LIBSVM_START = re.compile(
    rb"(#.*\n|[-+\d.eE \t\r]*\n)*+[-+\d.eE]+[ \t]+(qid|\d+):[-+\d.eE]+([ \t]+\d+:|\s*[#\n])"
)
_LIBSVM_START_BYTES = 2**16

# pandas gives this, the least size of IBM's floats, for each zero of a SAS transport file.
_TRANSPORT_ZERO = 16.0**-65


def _read_json(path: Path, encoding: str) -> pd.DataFrame:
    """Read the records without converting any value or name."""
    with _decoded(path, encoding) as text:
        records = pd.read_json(
            text,
            lines=format_suffix(path) != ".json",
            precise_float=True,
            dtype=False,
            convert_dates=False,
            convert_axes=False,
        )
    columns = [each for name, column in records.items() for each in _columns_of(name, column)]
    return pd.concat(columns, axis=1)


def _columns_of(name: Any, column: "pd.Series[Any]") -> Iterator["pd.Series[Any]"]:
    """Yield a column of JSON values, with one such as "weather.rain" for each field of objects."""
    is_object = column.map(lambda value: isinstance(value, dict)).to_numpy(bool)
    if not is_object.any() or column[~is_object].notna().any():
        yield column.mask(is_object).rename(name)
    fields = pd.DataFrame(column[is_object].tolist(), column.index[is_object], dtype=object)
    for field, values in fields.reindex(column.index).items():
        yield from _columns_of(f"{name}.{field}", values)


def _read_arff(path: Path, encoding: str) -> pd.DataFrame:
    with _decoded(path, encoding) as text:
        return read_arff(text)


def starts_as_libsvm(path: Path) -> bool:
    """Tell whether a file's first line is a label and pairs such as 3:0.5, whatever its suffix."""
    try:
        with open_bytes(path, "rb") as file:
            return _LIBSVM_START.match(file.read(_LIBSVM_START_BYTES)) is not None
    except DAMAGED_FILE_ERRORS:  # The reader of text will name the damage.
        return False


def _read_libsvm(path: Path, _encoding: str) -> pd.DataFrame:
    """Name each feature by its number in the file, whether the numbers start at 0 or at 1."""
    from sklearn.datasets import load_svmlight_file

    with open_bytes(path, "rb") as file:
        features, labels, queries = load_svmlight_file(
            io.BufferedReader(file), zero_based=True, query_id=True
        )
    n_rows, n_columns = features.shape
    if n_columns > MAX_COLUMNS or _BYTES_PER_DENSE_CELL * n_rows * n_columns > free_host_bytes():
        raise ValueError(f"its {n_rows:,} x {n_columns:,} cells are too many to hold")

    first_number = 0 if (features.indices == 0).any() else 1
    frame = pd.DataFrame(features[:, first_number:].toarray())
    frame = frame.rename(columns=lambda position: str(position + first_number))
    if len(queries):
        return frame.assign(label=labels, qid=queries)
    return frame.assign(label=labels)


def _read_stata(path: Path, encoding: str) -> pd.DataFrame:
    """Before Stata 14, a file names no encoding. Any but the default overrides pandas' choice."""
    if codecs.lookup(encoding).name == "utf-8":
        return pd.read_stata(path)

    class Reader(StataReader):
        def _set_encoding(self) -> None:  # pandas has no parameter for it
            self._encoding = encoding

    with Reader(path) as reader:
        return reader.read()


def _read_sas(path: Path, encoding: str) -> pd.DataFrame:
    return pd.read_sas(path, encoding=encoding)


def _read_sas_transport(path: Path, encoding: str) -> pd.DataFrame:
    return _read_sas(path, encoding).replace([_TRANSPORT_ZERO, -_TRANSPORT_ZERO], 0.0)


def _read_spss(path: Path, encoding: str) -> pd.DataFrame:
    """The file names its encoding, but may be wrong. Any but the default overrides it."""
    import pyreadstat

    name = codecs.lookup(encoding).name
    try:
        frame, _ = pyreadstat.read_sav(
            str(path), apply_value_formats=True, encoding=None if name == "utf-8" else name
        )
    except pyreadstat.ReadstatError as error:
        if "encoding" in str(error):
            raise UnicodeError(str(error)) from error
        raise
    return frame


def _decoded(path: Path, encoding: str) -> io.StringIO:
    """Return the file's whole text, without a byte-order mark and with uniform line ends."""
    with open_bytes(path, "rb") as file:
        return io.StringIO(file.read().decode(encoding).removeprefix("\ufeff"), newline=None)


WHOLE_FILE_READERS: dict[str, Callable[[Path, str], pd.DataFrame]] = {
    **dict.fromkeys(JSON_SUFFIXES, _read_json),
    ".arff": _read_arff,
    ".libsvm": _read_libsvm,
    ".svm": _read_libsvm,
    ".svmlight": _read_libsvm,
    ".dta": _read_stata,
    ".sas7bdat": _read_sas,
    ".xpt": _read_sas_transport,
    ".sav": _read_spss,
    ".zsav": _read_spss,
}


def read_whole(path: Path, encoding: str, suffix: str) -> pd.DataFrame:
    """Return the table in a file of the format that this key of `WHOLE_FILE_READERS` names.

    Every failure but a lack of memory becomes a `ValueError` that names the file.
    """
    try:
        frame = WHOLE_FILE_READERS[suffix](path, encoding).rename(columns=str)
        check_unique(list(frame.columns), path)
        return frame
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text. {ENCODING_ADVICE}") from error
    except MemoryError:
        raise
    except Exception as error:  # these libraries share no error class
        message = str(unreadable_file_error(path, error))
        if suffix in JSON_SUFFIXES:
            message += (
                ". A .json file holds one array of records, and a .jsonl file one on each line."
            )
        raise ValueError(message) from error
