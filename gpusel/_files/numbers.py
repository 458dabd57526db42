"""Reads cells as numbers, many columns at once, and notes which decimal marks each cell fits."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpusel._types import Floats, Mask

Flags = NDArray[np.uint8]


class Cell(IntEnum):
    """Bits, whose union over its cells describes a column."""

    PRESENT = 1
    NO_DECIMAL_POINT = 2  # it is no number if the decimal mark is a point
    NO_DECIMAL_COMMA = 4
    POINT = 8  # it holds one
    COMMA = 16
    FRACTION = 32  # with any mark: an exponent, a percentage or infinity
    MEASURED = 64  # a sign or a unit, which a version does not have
    CODE = 128  # leading zeros, or more digits than a float holds


MISFIT = {".": Cell.NO_DECIMAL_POINT, ",": Cell.NO_DECIMAL_COMMA}
HOLDS = {".": Cell.POINT, ",": Cell.COMMA}
OTHER_MARK = {".": ",", ",": "."}
NO_NUMBER = Cell.NO_DECIMAL_POINT | Cell.NO_DECIMAL_COMMA

ALWAYS_MISSING = ["", "n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n"]
ALWAYS_MISSING += ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
# In a column of text these may be levels: "NA" is Namibia, and "none" an answer.
MISSING_AMONG_VALUES = ["na", "n.a.", "none", "nil", "missing", "-", "--", "\u2013", "\u2014"]
MISSING_AMONG_VALUES += ["?", "."]
_PLAIN = r"^-?(0|[1-9]\d{0,14})([.,]\d+|\.\d\d+e[-+]\d+)?$"
_UNDECORATED = (
    ("\u202f", " "),
    ("\u2212", "-"),
    ("\u2019", "'"),
    (" ?[$\u20ac\u00a3\u00a5\u20b9%] ?|^'", ""),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
)


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(pc.replace_substring(cells, "\u00a0", " "))


def is_among(cells: Any, texts: Any) -> Mask:
    return np.asarray(pc.is_in(cells, pa.array(texts, cells.type)))


def read_numbers(cells: Any, missing: tuple[str, ...]) -> tuple[Floats, Flags]:
    """Where both marks fit a cell, such as 1,234, its value is that with a decimal."""
    values, flags = np.empty(len(cells)), np.empty(len(cells), np.uint8)
    plain = _matches(cells, _PLAIN)
    values[plain], flags[plain] = _plain(cells if plain.all() else cells.filter(plain))
    if not plain.all():
        rest = cells.filter(~plain).dictionary_encode()
        distinct, at = trimmed(rest.dictionary), np.asarray(rest.indices)
        found, bits = _decorated(pc.utf8_lower(distinct))
        bits[is_among(distinct, missing)] = 0
        values[~plain], flags[~plain] = found[at], bits[at]
    if missing:
        codes = _decorated(pc.utf8_lower(pa.array(missing)))[0]
        flags[np.isin(values, codes)] = 0
    values[flags == 0] = np.nan
    return values, flags


def _plain(cells: Any) -> tuple[Floats, Flags]:
    """The same as `_decorated`, several times as fast."""
    point, comma = (np.asarray(pc.find_substring(cells, mark)) for mark in ".,")
    has_point, has_comma = point >= 0, comma >= 0
    pointed = pc.replace_substring(cells, ",", ".") if has_comma.any() else cells
    values, after = np.asarray(pointed.cast(pa.float64())), np.asarray(pc.binary_length(cells))
    size = np.abs(values)
    clear = (after - np.maximum(point, comma) != 4) | (size < 1) | (size >= 1000)
    return values, _flags(
        PRESENT=np.ones(len(cells), bool),
        POINT=has_point,
        COMMA=has_comma,
        NO_DECIMAL_COMMA=has_point & clear,
        NO_DECIMAL_POINT=has_comma & clear,
        MEASURED=values < 0,
    )


def _decorated(cells: Any) -> tuple[Floats, Flags]:
    bare = cells
    for pattern, plain in _UNDECORATED:
        bare = pc.replace_substring_regex(bare, pattern, plain)
    by_point, by_comma = (_matches(bare, _number_pattern(mark)) for mark in ".,")
    # Where these signs lead, a comma is never the decimal mark.
    by_comma &= ~(by_point & _matches(cells, "[$\u00a3\u00a5\u20b9] ?[0-9]+,"))
    has_comma, percent = _matches(bare, ","), _matches(cells, "%$")
    as_comma = by_comma & (has_comma | ~by_point)
    digits = pc.if_else(
        as_comma,
        pc.replace_substring(pc.replace_substring_regex(bare, r"^\+|[. ']", ""), ",", "."),
        pc.replace_substring_regex(bare, r"^\+|[, ']", ""),
    )
    values = np.asarray(pc.if_else(by_point | by_comma, digits, "nan").cast(pa.float64()))
    flags = _flags(
        PRESENT=np.ones(len(cells), bool),
        POINT=_matches(bare, r"\."),
        COMMA=has_comma,
        NO_DECIMAL_POINT=~by_point,
        NO_DECIMAL_COMMA=~by_comma,
        FRACTION=percent | _matches(bare, "e|inf"),
        MEASURED=~_matches(cells, r"^\d*\.?\d*$"),
        CODE=_matches(cells, r"^0\d+$|^-?\d{16,}$"),
    )
    flags[is_among(cells, ALWAYS_MISSING + MISSING_AMONG_VALUES)] = 0
    return np.where(percent, values / 100, values), flags


def _number_pattern(mark: str) -> str:
    point, thousands = (r"\.", "[, ']") if mark == "." else (",", "[. ']")
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    grouped = rf"([1-9]\d{{0,2}}({thousands}\d{{3}})+{lakhs})({point}\d*)?"
    return rf"^[-+]?({grouped}|(\d+({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity)$"


def _matches(cells: Any, pattern: str) -> Mask:
    return np.array(pc.match_substring_regex(cells, pattern))


def _flags(**masks: Mask) -> Flags:
    return np.bitwise_or.reduce([mask * np.uint8(Cell[name]) for name, mask in masks.items()])
