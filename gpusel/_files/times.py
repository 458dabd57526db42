"""Reads a column of text as dates, times of day or durations."""

import warnings
from collections.abc import Hashable
from typing import Any, TypeAlias

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gpusel._files.grid import RowError
from gpusel._warnings import warn

Text: TypeAlias = "pd.Series[Any]"

NEARLY_ALL = 0.8
_PEEK = 200  # values that show whether a column is worth parsing in full
_CLOCK = r"(-?)(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?( ?[AaPp][Mm])?"
_NUMERIC_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T,].*)?|\d\d?[- ][A-Za-z]{3}[- ]\d\d"
_CORRECT = "Correct it, or pass --missing for it"


def read_times(values: Text, name: Hashable, date_order: str | None) -> "Text | None":
    """Durations come as seconds."""
    peek = values.iloc[:_PEEK]
    if peek.str.fullmatch(_CLOCK).mean() >= NEARLY_ALL:
        return _clock_times(values, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on the order of the day
        forms = [guess_datetime_format(value) or "" for value in peek.iloc[:5]]
    if peek.str.fullmatch(_NUMERIC_DATE).mean() < NEARLY_ALL and "%b" not in "".join(forms).lower():
        return None
    return _dates_in_order(values, name, date_order)


def _clock_times(values: Text, name: Hashable) -> Text:
    sign, *parts, fraction, half = (
        part.astype(object).fillna("") for _, part in values.str.extract(f"^{_CLOCK}$").items()
    )
    first, second, third = (pd.to_numeric(part.mask(part == "")) for part in parts)
    is_short = third.isna()
    if (first < 24).all() and (sign == "").all() and (fraction[is_short] == "").all():
        found = _dates(values, dayfirst=False).dt.time
        if 0 < is_short.mean() < 1 and (half == "").all():
            row = is_short.idxmax()
            warn(
                f"Column {name!r}, row {row}: {values[row]!r} is read as hours and minutes. If it "
                "is minutes and seconds, write the hours too."
            )
    else:
        found = (60 * first + second).where(is_short, 3600 * first + 60 * second + third)
        found += pd.to_numeric("0" + fraction.str.replace(",", "."))
        found = found.where(sign == "", -found).where(half == "")
    if found.isna().any():
        raise _fault(values, name, found.isna().idxmax(), f"is not a time. {_CORRECT}")
    return found


def _fault(values: Text, name: Hashable, row: Any, fault: str) -> RowError:
    return RowError(row, f"Column {name!r}, row {row}: {values[row]!r} {fault}, or --categorical.")


def _dates(values: Text, dayfirst: bool) -> Text:
    """Parse each distinct value once; ISO dates never have the day first."""
    distinct = pd.Series(values.unique(), dtype=object)
    parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    rest = parsed.isna()
    if rest.any():
        others = pd.to_datetime(
            distinct[rest], format="mixed", dayfirst=dayfirst, errors="coerce", utc=True
        )
        parsed = pd.concat([parsed[~rest], others]).sort_index()
    return values.astype(object).map(pd.Series(parsed.array, distinct)).dt.tz_convert(None)


def _dates_in_order(values: Text, name: Hashable, date_order: str | None) -> "Text | None":
    parts = values.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    orders = {order for order, month in (("dmy", 1), ("mdy", 0)) if (parts[month] <= 12).all()}
    dates = _dates(values, dayfirst=(date_order or min(orders, default="")) == "dmy")
    if dates.notna().mean() < NEARLY_ALL:
        return None
    if dates.isna().any():
        raise _fault(values, name, dates.isna().idxmax(), f"is not a date. {_CORRECT}")
    unclear = parts.index[parts[0] != parts[1]]
    if len(unclear) and (date_order not in orders if date_order else len(orders) != 1):
        doubt = "leaves the order of day and month in doubt. Pass --date-order dmy or mdy"
        raise _fault(values, name, unclear[0], doubt)
    return dates
