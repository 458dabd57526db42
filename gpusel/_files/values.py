"""Turns columns of text into numbers, dates or booleans, or says why that is ambiguous."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from gpusel._files.extra_rows import without_extra_rows

Text: TypeAlias = "pd.Series[Any]"

_ALWAYS_MISSING = {"n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n"}
# In a column of text these may be levels: "NA" is Namibia, and "none" an answer.
_MISSING_AMONG_VALUES = {
    "na",
    "n.a.",
    "none",
    "nil",
    "missing",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "?",
    ".",
}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_BOOLEANS = ({"false": False, "true": True}, {"no": False, "yes": True})
_NEARLY_ALL = 0.8
_PEEK = 200  # values that show whether a column is worth parsing in full
_CURRENCY = "[$\u20ac\u00a3\u00a5\u20b9]"


@dataclass(frozen=True)
class Conventions:
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[Hashable, ...] = ()


def typed_frame(text: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
    columns: dict[Hashable, Any] = {}
    readings: dict[Hashable, dict[str, Text]] = {}
    for name in text.columns:
        column = text[name].mask(text[name].isin(conventions.missing))
        if (
            plain := _plain_numbers(column, conventions)
        ) is not None and name not in conventions.categorical:
            columns[name] = plain
            continue
        lowered = column.str.lower()
        columns[name] = column.mask(lowered.isin(_ALWAYS_MISSING | _SPREADSHEET_ERRORS))
        values = columns[name].mask(lowered.isin(_MISSING_AMONG_VALUES)).dropna()
        if name in conventions.categorical or values.empty:
            continue
        if numbers := _number_readings(values, name, conventions.decimal):
            readings[name] = numbers
        elif (other := _booleans_or_dates(values, name, conventions.date_order)) is not None:
            columns[name] = other.reindex(text.index)

    # A column that reads only one way shows how the whole file writes its decimals.
    marks = {mark for found in readings.values() if len(found) == 1 for mark in found}
    marks |= {"." for name, column in columns.items() if _shows_point(column, text[name])}
    for name, found in readings.items():
        columns[name] = _settle(found, marks, text[name], name).reindex(text.index)
    return without_extra_rows(pd.DataFrame(columns, index=text.index))


def _plain_numbers(column: Text, conventions: Conventions) -> "Text | None":
    """The fast way, for a column that is plainly numbers with a decimal point."""
    peek = column.iloc[:_PEEK].dropna()
    if (
        conventions.decimal == ","
        or not peek.str.fullmatch(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))").any()
    ):
        return None
    try:
        return column.astype("float64[pyarrow]").astype("float64")
    except ValueError:
        return None


def _shows_point(column: Text, text: Text) -> bool:
    return column.dtype.kind == "f" and bool(text.iloc[:_PEEK].str.contains(".", regex=False).any())


def _number_pattern(mark: str) -> str:
    point, thousands = (r"\.", "[, ']") if mark == "." else (",", "[. ']")
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity)"


def _undecorated(values: Text) -> Text:
    """Without currency and percent signs, which change no order, and with one kind of minus."""
    for pattern, plain in (
        ("[\u00a0\u202f]", " "),
        ("\u2212", "-"),
        ("\u2019", "'"),
        (f" ?({_CURRENCY}|%) ?|^'", ""),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    ):
        values = values.str.replace(pattern, plain, regex=True)
    return values.str.lower()


def _number_readings(values: Text, name: Hashable, decimal: str | None) -> dict[str, Text]:
    """The column as numbers, under each decimal mark that fits all of it."""
    if values.str.fullmatch(r"-?(0|[1-9]\d{0,17})").all():
        return dict.fromkeys(".,", values.astype("int64[pyarrow]").astype("Int64"))
    if (
        values.str.fullmatch(r"\d+").all()
        and values.str.len().nunique() == 1
        and values.str.startswith("0").any()
    ):
        return {}  # codes such as 01234 keep their zeros
    bare = _undecorated(values)
    fits = {mark: bare.str.fullmatch(_number_pattern(mark)) for mark in decimal or ".,"}
    best = max(fits.values(), key=lambda fit: fit.sum())
    if not best.all():
        if pd.concat(fits, axis=1).any(axis=1).mean() >= _NEARLY_ALL:
            row = best.idxmin()
            raise ValueError(
                f"Column {name!r} is nearly all numbers, but row {row} holds {values[row]!r}. "
                "Correct it, or pass --missing for that value, or --categorical or --drop for "
                "the column."
            )
        return {}
    percent = values.str.endswith("%")
    readings = {}
    for mark in (mark for mark, fit in fits.items() if fit.all()):
        digits = bare.str.replace("[, '+]" if mark == "." else "[. '+]", "", regex=True)
        numbers = pd.to_numeric(digits.str.replace(",", "."))
        readings[mark] = (
            numbers.astype("Float64").mask(percent, numbers / 100) if percent.any() else numbers
        )
    return readings


def _settle(readings: dict[str, Text], file_marks: set[str], text: Text, name: Hashable) -> Text:
    if len(readings) == 1:
        return next(iter(readings.values()))
    if len(file_marks) == 1:
        return readings[next(iter(file_marks))]
    point, comma = readings["."], readings[","]
    # Selection sees only a column's order, and a target's proportions.
    if (
        ((point * 1000).round() == comma).all()
        or (point == (comma * 1000).round()).all()
        or (point == comma).all()
    ):
        return point
    row = (point != comma).idxmax()
    raise ValueError(
        f"Column {name!r}, row {row}: {text[row]!r} could be {point[row]} or {comma[row]}. "
        "Pass --decimal . or --decimal , to say which."
    )


def _booleans_or_dates(values: Text, name: Hashable, date_order: str | None) -> "Text | None":
    lowered = values.str.lower()
    for spelling in _BOOLEANS:
        if lowered.isin(spelling).all():
            return lowered.map(spelling).astype("boolean")
    peek = values.iloc[:_PEEK]
    if peek.str.fullmatch(r"\d?\d:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?").all():
        return _dates(values, dayfirst=False).dt.time
    numeric_date = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T,].*)?"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on the order of the day
        named_month = peek.iloc[:5].map(
            lambda value: "%b" in (guess_datetime_format(value) or "").lower()
        )
    short_year = peek.str.fullmatch(r"\d\d?[- ][A-Za-z]{3}[- ]\d\d")
    if (
        peek.str.fullmatch(numeric_date) | short_year
    ).mean() < _NEARLY_ALL and not named_month.any():
        return None
    return _dates_in_order(values, name, date_order)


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
    if dates.notna().mean() < _NEARLY_ALL:
        return None
    unclear = parts.index[parts[0] != parts[1]]
    if dates.isna().any():
        row, fault = dates.isna().idxmax(), "is not a date. Correct it, or pass --missing for it"
    elif len(unclear) and (date_order not in orders if date_order else len(orders) != 1):
        row, fault = (
            unclear[0],
            "leaves the order of day and month in doubt. Pass --date-order dmy or mdy",
        )
    else:
        return dates
    raise ValueError(f"Column {name!r}, row {row}: {values[row]!r} {fault}, or --categorical.")
