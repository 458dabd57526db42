"""Reads Weka's ARFF. SciPy's reader refuses spaces beside a value, text, and sparse rows."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# A value without the spaces around it, or else a comment. A tab separates values as a comma does.
_VALUE = re.compile(rf"{_QUOTED}|%.*|[^,\s](?:[^,\t%]*[^,\s%])?")
_SPARSE_ENTRY = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*[^,}}\s])")
_NUMERIC_TYPES = ("numeric", "real", "integer")


def read_arff(lines: Iterable[str]) -> pd.DataFrame:
    """Return the table. Raise ValueError for a row that does not fit the attributes."""
    names = []
    types = []
    rows = []
    zeros = None  # What each attribute is where a sparse row leaves it out.
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("%"):
            continue
        if zeros is not None:
            rows.append(_sparse_row(line, zeros) if line.startswith("{") else _values(line))
            if len(rows[-1]) != len(names):
                raise ValueError(f"line {number} has {len(rows[-1])} of {len(names)} values")
        elif attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute[1]))
            types.append(attribute[2])
        elif line.lower().startswith("@data"):
            zeros = list(map(_zero, types))
    if zeros is None:
        raise ValueError("it has no @data line")

    cells = pd.DataFrame(rows, columns=range(len(names)), dtype=object)
    columns = [_typed(cells[position], kind.lower()) for position, kind in enumerate(types)]
    return pd.concat(columns, axis=1).set_axis(names, axis=1)


def _values(text: str) -> list[str | None]:
    return [_value(each) for each in _VALUE.findall(text) if not each.startswith("%")]


def _zero(kind: str) -> str | None:
    """Return the first of a nominal attribute's levels, or else 0."""
    return _values(kind[1:].rpartition("}")[0])[0] if kind.startswith("{") else "0"


def _sparse_row(line: str, zeros: list[str | None]) -> list[str | None]:
    row = zeros.copy()
    for position, value in _SPARSE_ENTRY.findall(line):
        row[int(position)] = _value(value)
    return row


def _value(text: str) -> str | None:
    return None if text == "?" else _unquoted(text)


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return re.sub(r"\\(['\"\\%])", r"\1", text[1:-1]) if is_quoted else text


def _typed(cells: "pd.Series[Any]", kind: str) -> "pd.Series[Any]":
    if kind.startswith(_NUMERIC_TYPES):
        return cells.astype(float)
    if kind.startswith("date"):
        has_day_first = re.match(r"date\W+d", kind) is not None  # The pattern follows the word.
        return pd.to_datetime(cells, format="mixed", dayfirst=has_day_first)
    return cells
