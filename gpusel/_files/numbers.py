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

from gpusel._types import Floats, Mask

Flags = NDArray[np.uint8]

MAX_EXACT_DIGITS = 15  # A float64 holds any whole number of so many digits exactly.


class Cell(IntEnum):
    """The bits of a cell's flags. A missing cell has none. A column has the union of its cells'."""

    PRESENT = 1
    INVALID_WITH_POINT = 2  # it is no number if the decimal mark is a point
    INVALID_WITH_COMMA = 4  # it is no number if the decimal mark is a comma
    HAS_POINT = 8
    HAS_COMMA = 16
    FRACTION = 32  # it needs a float with either mark: an exponent, a percentage or infinity
    MEASURED = 64  # it has a unit or another form that a version such as 1.2 does not have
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

# Those that Arrow is told of. Any other spelling makes its block be read as text.
USUAL_MISSING = sorted(
    {
        spell(text)
        for text in ["NaN", *ALWAYS_MISSING, *_MISSING_OUTSIDE_TEXT]
        for spell in (str, str.upper, str.title)
    }
)

# Numbers that Arrow can convert as they are, with their flags. A mark that has three digits after
# it may part thousands, unless a 0 or over three digits come before it.
_SURE_DECIMAL = r"^-?(0{0}\d+|[1-9]\d*{0}(\d\d?|\d{{4,}})|[1-9]\d{{3,}}{0}\d+)(e[-+]\d+)?$"
DECIMAL_FLAGS = {
    ".": Cell.PRESENT | Cell.HAS_POINT | Cell.INVALID_WITH_COMMA,
    ",": Cell.PRESENT | Cell.HAS_COMMA | Cell.INVALID_WITH_POINT,
}
_PLAIN_NUMBERS = {
    _SURE_DECIMAL.format(r"\."): DECIMAL_FLAGS["."],
    _SURE_DECIMAL.format(","): DECIMAL_FLAGS[","],
    rf"^-?(0|[1-9]\d{{0,{MAX_EXACT_DIGITS - 1}}})$": Cell.PRESENT,
}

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
    # Regular expressions are slow, so each distinct text is read only once, and by few if plain.
    encoded = cells.dictionary_encode()
    distinct = trimmed(encoded.dictionary)
    values = np.empty(len(distinct))
    flags = np.zeros(len(distinct), np.uint8)
    for pattern, plain_flags in _PLAIN_NUMBERS.items():
        is_plain = flags == 0
        is_plain[is_plain] = _matches(distinct.filter(is_plain), pattern)
        values[is_plain] = pc.replace_substring(distinct.filter(is_plain), ",", ".").cast("double")
        flags[is_plain] = plain_flags

    is_other = flags == 0
    others = pc.utf8_lower(distinct.filter(is_other))
    values[is_other], flags[is_other] = _read_formatted_numbers(others)
    flags[is_among(distinct, missing) | is_missing_code(values, missing)] = 0
    values[flags == 0] = np.nan
    indices = np.asarray(encoded.indices)
    return values[indices], flags[indices]


def is_missing_code(values: Floats, missing: tuple[str, ...]) -> Mask:
    """Return which values the user calls missing. A code such as -200 is so in any spelling."""
    if not missing:
        return np.zeros(values.shape, bool)
    codes, _ = _read_formatted_numbers(pc.utf8_lower(pa.array(missing)))
    return np.isin(values, codes)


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
