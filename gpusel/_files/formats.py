"""Reads the formats that one call to a library loads whole: JSON, ARFF, LIBSVM, Stata, SAS, SPSS.

Every reader takes a path and an encoding. Those whose library finds the encoding ignore it.
"""

import io
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gpusel._backend.host import free_host_bytes
from gpusel._files.compression import ENCODING_ADVICE, format_suffix, open_bytes
from gpusel._readers.base import MAX_COLUMNS
from gpusel._readers.parquet import check_unique, unreadable_file_error

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

# The memory allowed for each cell of a sparse file once it is dense: two copies of a float64.
_BYTES_PER_DENSE_CELL = 16


def _read_json(path: Path, encoding: str) -> pd.DataFrame:
    """Read the records without converting any value or name."""
    with _decoded(path, encoding) as text:
        return pd.read_json(
            text,
            lines=format_suffix(path) != ".json",
            precise_float=True,
            dtype=False,
            convert_dates=False,
            convert_axes=False,
        )


def _read_arff(path: Path, encoding: str) -> pd.DataFrame:
    from scipy.io import arff

    with _decoded(path, encoding) as text:
        frame = pd.DataFrame(arff.loadarff(text)[0])

    # SciPy gives the levels of a nominal attribute as bytes, and a missing one as "?".
    is_nominal = frame.dtypes.map(lambda dtype: dtype.kind in "OS")
    for name in frame.columns[is_nominal]:
        levels = frame[name].map(bytes.decode)
        frame[name] = levels.mask(levels == "?")
    return frame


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


def _read_stata(path: Path, _encoding: str) -> pd.DataFrame:
    return pd.read_stata(path)


def _read_sas(path: Path, encoding: str) -> pd.DataFrame:
    return pd.read_sas(path, encoding=encoding)


def _read_spss(path: Path, _encoding: str) -> pd.DataFrame:
    return pd.read_spss(path)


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
    ".xpt": _read_sas,
    ".sav": _read_spss,
    ".zsav": _read_spss,
}


def read_whole(path: Path, encoding: str) -> pd.DataFrame:
    """Return the table in a file whose suffix is among `WHOLE_FILE_READERS`.

    Every failure but a lack of memory becomes a `ValueError` that names the file.
    """
    suffix = format_suffix(path)
    try:
        frame = WHOLE_FILE_READERS[suffix](path, encoding).rename(columns=str)
        check_unique(list(frame.columns), path)
        return frame
    except UnicodeDecodeError as error:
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
