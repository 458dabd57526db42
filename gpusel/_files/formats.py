"""The formats that are read whole, each by one call, by its suffix."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from gpusel._backend.host import free_host_bytes
from gpusel._files.compression import inner_suffix, open_bytes
from gpusel._readers.base import MAX_COLUMNS
from gpusel._readers.parquet import check_unique, unreadable

JSON = (".json", ".jsonl", ".ndjson")


def _json(path: Path, encoding: str) -> pd.DataFrame:
    as_they_are: dict[str, Any] = {"dtype": False, "convert_dates": False, "convert_axes": False}
    with _text(path, encoding) as text:
        lines = inner_suffix(path) != ".json"
        return pd.read_json(text, lines=lines, precise_float=True, **as_they_are)


def _arff(path: Path, encoding: str) -> pd.DataFrame:
    from scipy.io import arff

    with _text(path, encoding) as text:
        frame = pd.DataFrame(arff.loadarff(text)[0])
    for name in frame.columns[frame.dtypes.map(lambda each: each.kind in "OS")]:
        frame[name] = frame[name].map(bytes.decode).mask(lambda levels: levels == "?")
    return frame


def _libsvm(path: Path, _: str) -> pd.DataFrame:
    """Features keep their numbers in the file, whether those start at 0 or at 1."""
    from sklearn.datasets import load_svmlight_file

    with open_bytes(path, "rb") as file:
        values, labels, queries = load_svmlight_file(
            io.BufferedReader(file), zero_based=True, query_id=True
        )
    first = 0 if (values.indices == 0).any() else 1
    if values.shape[1] > MAX_COLUMNS or 16 * values.shape[0] * values.shape[1] > free_host_bytes():
        raise ValueError(
            f"its {values.shape[0]:,} x {values.shape[1]:,} cells are too many to hold"
        )
    frame = pd.DataFrame(values[:, first:].toarray()).rename(columns=lambda at: str(at + first))
    return frame.assign(label=labels, **{"qid": queries} if len(queries) else {})


def _stata(path: Path, _: str) -> pd.DataFrame:
    return pd.read_stata(path)


def _sas(path: Path, encoding: str) -> pd.DataFrame:
    return pd.read_sas(path, encoding=encoding)


def _spss(path: Path, _: str) -> pd.DataFrame:
    return pd.read_spss(path)


def _text(path: Path, encoding: str) -> io.StringIO:
    with open_bytes(path, "rb") as file:
        return io.StringIO(file.read().decode(encoding).removeprefix("\ufeff"), None)


READERS: dict[str, Callable[[Path, str], pd.DataFrame]] = {
    **dict.fromkeys(JSON, _json),
    ".arff": _arff,
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), _libsvm),
    ".dta": _stata,
    **dict.fromkeys((".sas7bdat", ".xpt"), _sas),
    **dict.fromkeys((".sav", ".zsav"), _spss),
}


def read_whole(path: Path, encoding: str) -> pd.DataFrame:
    try:
        frame = READERS[inner_suffix(path)](path, encoding).rename(columns=str)
        check_unique(list(frame.columns), path)
        return frame
    except UnicodeDecodeError as error:
        advice = "Pass the file's own, such as --encoding cp1252 or --encoding utf-16."
        raise ValueError(f"{path} is not {encoding} text. {advice}") from error
    except MemoryError:
        raise
    except Exception as error:  # these libraries share no error class
        forms = ". A .json file holds one array of records, and a .jsonl file one on each line."
        raise ValueError(
            f"{unreadable(path, error)}{forms * (inner_suffix(path) in JSON)}"
        ) from error
