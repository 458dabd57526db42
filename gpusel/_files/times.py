"""Reads a column of text as dates, times of day or durations."""

import warnings
from collections.abc import Hashable
from typing import Any, TypeAlias

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gpusel._files.grid import RowError
from gpusel._warnings import warn

# A column without its missing cells, indexed by the rows' numbers in the file.
Column: TypeAlias = "pd.Series[Any]"

# If this share of a column's cells are numbers, dates or times, the others are errors to report.
# It is a judgement: a lower share refuses more columns that are really text, and a higher one
# lets a few typing errors turn more columns into text in silence.
NEARLY_ALL = 0.8

# The first cells show whether a column is worth parsing in full. Both numbers are judgements, which
# trade the time spent on columns of text against missing a column that starts oddly.
_CELLS_MATCHED = 200  # against the patterns below
_CELLS_GUESSED = 5  # by pandas, which is slower but knows the names of months

# The groups are a sign, two or three numbers between colons, a fraction, and AM or PM.
_CLOCK = r"(-?)(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?( ?[AaPp][Mm])?"
# Such as 2024-01-31 or 31.1.2024, with or without a time, or 31-Jan-24.
_SHORT_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T,].*)?|\d\d?[- ][A-Za-z]{3}[- ]\d\d"
# A date that starts with the day and the month, in either order.
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d"

_CORRECTION_ADVICE = "Correct it, or pass --missing for it"


def read_times(cells: Column, name: Hashable, date_order: str | None) -> "Column | None":
    """Return the cells as dates, times of day or durations in seconds, or None if they are not.

    Raises a `RowError` if only a few cells do not fit, or the order of day and month is in doubt.
    """
    sample = cells.iloc[:_CELLS_MATCHED]
    if sample.str.fullmatch(_CLOCK).mean() >= NEARLY_ALL:
        return _read_clock_times(cells, name)
    if not _names_a_month(sample) and sample.str.fullmatch(_SHORT_DATE).mean() < NEARLY_ALL:
        return None
    return _read_dates(cells, name, date_order)


def _names_a_month(sample: Column) -> bool:
    """Return whether one of the first cells is a date with its month in words."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on the order of the day
        formats = [guess_datetime_format(cell) or "" for cell in sample.iloc[:_CELLS_GUESSED]]
    return "%b" in "".join(formats).lower()


def _read_clock_times(cells: Column, name: Hashable) -> Column:
    """Return times of day if every cell can be one, and otherwise durations in seconds.

    Two numbers, as in 1:02, are hours and minutes of a day, but minutes and seconds of a duration.
    """
    groups = cells.str.extract(f"^{_CLOCK}$")
    sign, *numbers, fraction, am_pm = (
        group.astype(object).fillna("") for _, group in groups.items()
    )
    first, second, third = (pd.to_numeric(number.mask(number == "")) for number in numbers)
    has_two_numbers = third.isna()

    if (first < 24).all() and (sign == "").all() and (fraction[has_two_numbers] == "").all():
        times = _parse_dates(cells, day_first=False).dt.time
        if 0 < has_two_numbers.mean() < 1 and (am_pm == "").all():
            row = has_two_numbers.idxmax()
            warn(
                f"Column {name!r}, row {row}: {cells[row]!r} is read as hours and minutes. If it "
                "is minutes and seconds, write the hours too."
            )
    else:
        times = (60 * first + second).where(has_two_numbers, 3600 * first + 60 * second + third)
        times += pd.to_numeric("0" + fraction.str.replace(",", "."))
        times = times.where(sign == "", -times)
        times = times.where(am_pm == "")  # a duration has no AM or PM

    if times.isna().any():
        raise _cell_error(
            cells, name, times.isna().idxmax(), f"is not a time. {_CORRECTION_ADVICE}"
        )
    return times


def _read_dates(cells: Column, name: Hashable, date_order: str | None) -> "Column | None":
    """Return the dates, or None if too few cells are dates.

    Without a `date_order`, a number above 12 must show which of the first two is the day.
    """
    leading = cells.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    possible_orders = set()
    if (leading[1] <= 12).all():
        possible_orders.add("dmy")
    if (leading[0] <= 12).all():
        possible_orders.add("mdy")

    if date_order:
        day_first = date_order == "dmy"
        is_settled = date_order in possible_orders
    else:
        day_first = "dmy" in possible_orders
        is_settled = len(possible_orders) == 1

    dates = _parse_dates(cells, day_first)
    if dates.notna().mean() < NEARLY_ALL:
        return None
    if dates.isna().any():
        raise _cell_error(
            cells, name, dates.isna().idxmax(), f"is not a date. {_CORRECTION_ADVICE}"
        )

    rows_where_order_matters = leading.index[leading[0] != leading[1]]
    if len(rows_where_order_matters) and not is_settled:
        problem = "leaves the order of day and month in doubt. Pass --date-order dmy or mdy"
        raise _cell_error(cells, name, rows_where_order_matters[0], problem)
    return dates


def _parse_dates(cells: Column, day_first: bool) -> Column:
    """Return timestamps in UTC without a time zone, and NaT for a cell that is no date.

    Each distinct cell is parsed once. ISO dates are tried first, as they never have the day first.
    """
    distinct = pd.Series(cells.unique(), dtype=object)
    parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    is_not_iso = parsed.isna()
    if is_not_iso.any():
        others = pd.to_datetime(
            distinct[is_not_iso], format="mixed", dayfirst=day_first, errors="coerce", utc=True
        )
        parsed = pd.concat([parsed[~is_not_iso], others]).sort_index()
    date_by_text = pd.Series(parsed.array, distinct)
    return cells.astype(object).map(date_by_text).dt.tz_convert(None)


def _cell_error(cells: Column, name: Hashable, row: Any, problem: str) -> RowError:
    return RowError(row, f"Column {name!r}, row {row}: {cells[row]!r} {problem}, or --categorical.")
