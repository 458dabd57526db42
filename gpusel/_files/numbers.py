"""Reads cells as numbers, many columns at once, and notes which decimal marks each cell fits."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpusel._backend.host import compiled, inner
from gpusel._types import Floats, Ints, Mask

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
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _COMMA, _E = b"09-+.,e"
_EXACT_DIGITS = 15
_POWERS_OF_TEN = (10 ** np.arange(_EXACT_DIGITS)).astype(float)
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
    offsets, text = (memoryview(each or b"").toreadonly() for each in cells.buffers()[1:])
    ends = np.frombuffer(offsets, np.int64)[cells.offset :]
    _read_plain(np.frombuffer(text, np.uint8), ends, _POWERS_OF_TEN, values, flags)
    plain = flags > 0
    if (long := plain & np.isnan(values)).any():
        digits = cells if long.all() else cells.filter(long)
        has_comma = (flags[long] & Cell.COMMA).any()
        values[long] = (pc.replace_substring(digits, ",", ".") if has_comma else digits).cast("f8")
        flags[long & (values == 0)] &= ~np.uint8(Cell.MEASURED)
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


@compiled()
def _read_plain(text: Any, ends: Ints, powers: Floats, values: Floats, flags: Flags) -> None:
    """What `_decorated` makes of cells such as -12.5, 0,25 and 1.25e-08. Others get no flag.

    A value is left NaN where one division would not round it rightly.
    """
    for cell in range(len(flags)):
        start, end, flags[cell] = ends[cell], ends[cell + 1], 0
        if start == end:
            continue
        minus = 1 * (text[np.uint64(start)] == _MINUS)
        at = first = start + minus
        digits = 0
        while at < end and _ZERO <= text[np.uint64(at)] <= _NINE:
            digits, at = 10 * digits + text[np.uint64(at)] - _ZERO, at + 1
        mark, at = at, min(at + 1, end)
        while at < end and _ZERO <= text[np.uint64(at)] <= _NINE:
            digits, at = 10 * digits + text[np.uint64(at)] - _ZERO, at + 1
        last, n_whole, bits = at, mark - first, Cell.PRESENT.value
        if not 0 < n_whole <= _EXACT_DIGITS:
            continue
        is_small = text[np.uint64(first)] == _ZERO
        if n_whole * is_small > 1:
            continue
        if mark < end:
            is_point = text[np.uint64(mark)] == _POINT
            if last == mark + 1 or not (is_point or text[np.uint64(mark)] == _COMMA):
                continue
            if last < end and not (is_point and last > mark + 2 and _is_exponent(text[last:end])):
                continue
            misfit = Cell.NO_DECIMAL_COMMA.value if is_point else Cell.NO_DECIMAL_POINT.value
            bits |= Cell.POINT.value if is_point else Cell.COMMA.value
            bits |= misfit * ((end - mark != 4) | (n_whole > 3) | is_small)  # no thousands
        n_decimals = max(end - mark - 1, 0)
        is_exact = last == end and n_whole + n_decimals <= _EXACT_DIGITS
        size = digits / powers[np.uint64(n_decimals)] if is_exact else np.nan
        values[cell] = size * (1 - 2 * minus)
        flags[cell] = bits | minus * (size != 0) * Cell.MEASURED.value


@inner
def _is_exponent(text: Any) -> bool:
    fits: bool = len(text) > 2 and text[0] == _E and (text[1] == _MINUS or text[1] == _PLUS)
    for at in range(2, len(text)):
        fits = fits and _ZERO <= text[at] <= _NINE
    return fits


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
