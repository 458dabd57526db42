"""Reads cells of text as numbers, many columns at once, and notes which decimal marks each fits.

A cell such as 1,234 is a number with either a point or a comma as the decimal mark. Only its
column can settle which, so each cell gets both a value and flags that describe how it is written.
"""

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
    """The bits of a cell's flags. A missing cell has none. A column has the union of its cells'."""

    PRESENT = 1
    INVALID_WITH_POINT = 2  # it is no number if the decimal mark is a point
    INVALID_WITH_COMMA = 4  # it is no number if the decimal mark is a comma
    HAS_POINT = 8
    HAS_COMMA = 16
    FRACTION = 32  # it needs a float with either mark: an exponent, a percentage or infinity
    MEASURED = 64  # it has a sign or a unit, which a version such as 1.2 does not have
    CODE = 128  # it has leading zeros, or more digits than a float holds


NOT_A_NUMBER = Cell.INVALID_WITH_POINT | Cell.INVALID_WITH_COMMA
INVALID_WITH = {".": Cell.INVALID_WITH_POINT, ",": Cell.INVALID_WITH_COMMA}
HAS_MARK = {".": Cell.HAS_POINT, ",": Cell.HAS_COMMA}
OTHER_MARK = {".": ",", ",": "."}

# The spellings of a missing value, in lower case.
_SPREADSHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
ALWAYS_MISSING = ["", "n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n", *_SPREADSHEET_ERRORS]
# In a column of text these may be levels: "NA" is Namibia, and "none" an answer.
_DASHES = ["-", "--", "\u2013", "\u2014"]
_MISSING_OUTSIDE_TEXT = ["na", "n.a.", "none", "nil", "missing", *_DASHES, "?", "."]

_ZERO = ord("0")
_NINE = ord("9")
_MINUS = ord("-")
_PLUS = ord("+")
_POINT = ord(".")
_COMMA = ord(",")
_LETTER_E = ord("e")

# A float64 holds every whole number of 15 digits exactly, because 10**15 < 2**53.
_MAX_EXACT_DIGITS = 15
_POWERS_OF_TEN = (10 ** np.arange(_MAX_EXACT_DIGITS)).astype(float)

# Patterns and their replacements, which in this order strip a number of its formatting.
_FORMATTING = (
    ("\u202f", " "),  # a narrow space between thousands
    ("\u2212", "-"),  # a typographic minus
    ("\u2019", "'"),  # a typographic apostrophe between thousands
    (" ?[$\u20ac\u00a3\u00a5\u20b9%] ?|^'", ""),  # a currency or percent sign, a leading apostrophe
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # negative amounts as accountants write them: (5) and 5-
)
# After a dollar, pound, yen or rupee sign, a comma is never the decimal mark.
_CURRENCY_WITH_THOUSANDS = "[$\u00a3\u00a5\u20b9] ?[0-9]+,"


def trimmed(cells: Any) -> Any:
    """Return the cells without spaces around them, and with non-breaking spaces as plain ones."""
    return pc.utf8_trim_whitespace(pc.replace_substring(cells, "\u00a0", " "))


def is_among(cells: Any, texts: Any) -> Mask:
    """Return, for each cell of an Arrow array, whether it equals one of `texts`."""
    return np.asarray(pc.is_in(cells, pa.array(texts, cells.type)))


def read_numbers(cells: Any, missing: tuple[str, ...]) -> tuple[Floats, Flags]:
    """Return a value and `Cell` flags for each cell of an Arrow array of large strings.

    The value is NaN for a cell that is missing or no number. Where both decimal marks fit a cell,
    its own mark is taken as the decimal one, so 1,234 gives 1.234. `missing` holds the user's own
    spellings of a missing value.
    """
    values, flags = _read_plain_numbers(cells)

    is_other = flags == 0
    if is_other.any():
        # Regular expressions are slow, so each distinct text is read only once.
        encoded = cells.filter(is_other).dictionary_encode()
        distinct = trimmed(encoded.dictionary)
        distinct_values, distinct_flags = _read_formatted_numbers(pc.utf8_lower(distinct))
        distinct_flags[is_among(distinct, missing)] = 0
        indices = np.asarray(encoded.indices)
        values[is_other] = distinct_values[indices]
        flags[is_other] = distinct_flags[indices]

    if missing:  # a code such as -200 is missing however it is spelled
        missing_codes, _ = _read_formatted_numbers(pc.utf8_lower(pa.array(missing)))
        flags[np.isin(values, missing_codes)] = 0
    values[flags == 0] = np.nan
    return values, flags


def _read_plain_numbers(cells: Any) -> tuple[Floats, Flags]:
    """Read the cells that are written like -12.5, 0,25 or 1.25e-08. The others get no flags."""
    values = np.empty(len(cells))
    flags = np.empty(len(cells), np.uint8)
    _, offsets_buffer, text_buffer = cells.buffers()
    offsets = _read_only_view(offsets_buffer, np.int64)[cells.offset :]
    _parse_plain(_read_only_view(text_buffer, np.uint8), offsets, _POWERS_OF_TEN, values, flags)

    # Arrow converts the numbers that have an exponent or many digits.
    is_long = (flags > 0) & np.isnan(values)
    if is_long.any():
        long_cells = cells if is_long.all() else cells.filter(is_long)
        if (flags[is_long] & Cell.HAS_COMMA).any():
            long_cells = pc.replace_substring(long_cells, ",", ".")
        values[is_long] = long_cells.cast(pa.float64())
        flags[is_long & (values == 0)] &= ~np.uint8(Cell.MEASURED)  # the sign of zero means nothing
    return values, flags


def _read_only_view(buffer: Any, dtype: Any) -> Any:
    """View an Arrow buffer as an array. It is always read-only, so the kernel compiles once."""
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), dtype)


@compiled()
def _parse_plain(text: Any, offsets: Ints, powers: Floats, values: Floats, flags: Flags) -> None:
    """Fill in `values` and `flags` for plain numbers, as `_read_formatted_numbers` would.

    Cell i is the bytes `text[offsets[i] : offsets[i + 1]]`. A cell that is no plain number gets no
    flags. A plain one gets NaN where a single division would not round its value correctly.

    For speed, indices are unsigned, which spares Numba its test for negative ones, and conditions
    that vary from cell to cell, such as the sign, are applied by multiplying and not by branching.
    """
    for cell in range(len(flags)):
        flags[cell] = 0
        start = offsets[cell]
        end = offsets[cell + 1]
        if start == end:
            continue

        # Take a sign, digits, any one character as the mark, and more digits.
        is_negative = int(text[np.uint64(start)] == _MINUS)
        digits_start = start + is_negative
        position = digits_start
        mantissa = 0
        while position < end and _ZERO <= text[np.uint64(position)] <= _NINE:
            mantissa = 10 * mantissa + text[np.uint64(position)] - _ZERO
            position += 1
        mark_position = position
        position = min(position + 1, end)
        while position < end and _ZERO <= text[np.uint64(position)] <= _NINE:
            mantissa = 10 * mantissa + text[np.uint64(position)] - _ZERO
            position += 1
        digits_end = position

        # Check the whole part.
        n_whole_digits = mark_position - digits_start
        if not 0 < n_whole_digits <= _MAX_EXACT_DIGITS:
            continue
        starts_with_zero = text[np.uint64(digits_start)] == _ZERO
        if n_whole_digits * starts_with_zero > 1:  # a code, such as 007
            continue

        # Check the mark and what follows it.
        bits = Cell.PRESENT.value
        if mark_position < end:
            is_point = text[np.uint64(mark_position)] == _POINT
            n_fraction_digits = digits_end - mark_position - 1
            if n_fraction_digits == 0 or not (is_point or text[np.uint64(mark_position)] == _COMMA):
                continue
            if digits_end < end and not (
                is_point and n_fraction_digits > 1 and _is_exponent(text[digits_end:end])
            ):
                continue
            bits |= Cell.HAS_POINT.value if is_point else Cell.HAS_COMMA.value

            # Unless the mark could separate thousands, it rules out the other decimal mark.
            rival = Cell.INVALID_WITH_COMMA.value if is_point else Cell.INVALID_WITH_POINT.value
            not_thousands = (end - mark_position - 1 != 3) | (n_whole_digits > 3) | starts_with_zero
            bits |= rival * not_thousands

        n_decimals = max(end - mark_position - 1, 0)
        is_exact = digits_end == end and n_whole_digits + n_decimals <= _MAX_EXACT_DIGITS
        magnitude = mantissa / powers[np.uint64(n_decimals)] if is_exact else np.nan
        values[cell] = magnitude * (1 - 2 * is_negative)
        flags[cell] = bits | is_negative * (magnitude != 0) * Cell.MEASURED.value


@inner
def _is_exponent(text: Any) -> bool:
    """Return whether the bytes are an "e", a sign and digits."""
    is_valid: bool = (
        len(text) > 2 and text[0] == _LETTER_E and (text[1] == _MINUS or text[1] == _PLUS)
    )
    for position in range(2, len(text)):
        is_valid = is_valid and _ZERO <= text[position] <= _NINE
    return is_valid


def _read_formatted_numbers(cells: Any) -> tuple[Floats, Flags]:
    """Return values and flags for trimmed, lower-case cells of any form, such as "($1,234.50)"."""
    bare = cells
    for pattern, replacement in _FORMATTING:
        bare = pc.replace_substring_regex(bare, pattern, replacement)

    fits_point = _matches(bare, _number_pattern("."))
    fits_comma = _matches(bare, _number_pattern(","))
    fits_comma &= ~(fits_point & _matches(cells, _CURRENCY_WITH_THOUSANDS))
    has_comma = _matches(bare, ",")
    is_percentage = _matches(cells, "%$")

    # Drop the separators of thousands, and write every decimal mark as a point.
    uses_decimal_comma = fits_comma & (has_comma | ~fits_point)
    digits = pc.if_else(
        uses_decimal_comma,
        pc.replace_substring(pc.replace_substring_regex(bare, r"^\+|[. ']", ""), ",", "."),
        pc.replace_substring_regex(bare, r"^\+|[, ']", ""),
    )
    values = np.asarray(pc.if_else(fits_point | fits_comma, digits, "nan").cast(pa.float64()))

    masks = {
        Cell.HAS_POINT: _matches(bare, r"\."),
        Cell.HAS_COMMA: has_comma,
        Cell.INVALID_WITH_POINT: ~fits_point,
        Cell.INVALID_WITH_COMMA: ~fits_comma,
        Cell.FRACTION: is_percentage | _matches(bare, "e|inf"),
        Cell.MEASURED: ~_matches(cells, r"^\d*\.?\d*$"),
        Cell.CODE: _matches(cells, r"^0\d+$|^-?\d{16,}$"),
    }
    flags = np.full(len(cells), Cell.PRESENT, np.uint8)
    for bit, mask in masks.items():
        flags |= mask * np.uint8(bit)
    flags[is_among(cells, ALWAYS_MISSING + _MISSING_OUTSIDE_TEXT)] = 0
    return np.where(is_percentage, values / 100, values), flags


def _number_pattern(decimal_mark: str) -> str:
    """Return a regular expression for a whole cell that is a number with this decimal mark."""
    if decimal_mark == ".":
        mark = r"\."
        # The second form is the Indian one, as in 12,34,567.
        groups = r"[1-9]\d{0,2}([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3}"
    else:
        mark = ","
        groups = r"[1-9]\d{0,2}([. ']\d{3})+"
    grouped = rf"({groups})({mark}\d*)?"
    ungrouped = rf"(\d+({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?"
    return rf"^[-+]?({grouped}|{ungrouped}|inf|infinity)$"


def _matches(cells: Any, pattern: str) -> Mask:
    return np.array(pc.match_substring_regex(cells, pattern))
