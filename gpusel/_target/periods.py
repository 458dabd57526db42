"""Reads the caller's periods, and puts their labels in the order of time."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._types import Ints
from gpusel._words import in_words

# More labels than this, such as the days of several years, are joined into stretches. It allows
# ten years of months, and bounds the time and the size of a result.
MAX_PERIODS = 120
# It is a judgement: more stretches place a change more closely, and each has a wider interval.
N_STRETCHES = 20

_MONTH_NAMES = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_MONTH_OF_NAME = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES) for length in (3, 4, None)
}
# A *field* of a label is a number, or a month's name that is no part of a longer word.
_FIELD = re.compile(rf"[0-9]+|(?<![a-z])(?:{'|'.join(_MONTH_OF_NAME)})(?![a-z])")
_DIGITS_OF_A_YEAR = 4

# Labels of any other type become text, which every stored form can hold.
_STORABLE = (str, int, float, datetime.date, pd.Period)
_MAX_NAMED = 3


class Periods(NamedTuple):
    """Each row's period, numbered in time order, and the label of each number."""

    of_row: Ints
    labels: list[Any]

    @property
    def are_several(self) -> bool:
        return bool(np.ptp(self.of_row))

    def take(self, rows: Ints | slice) -> "Periods":
        """Return the periods of some rows, under the same numbers."""
        return Periods(self.of_row[rows], self.labels)


def periods_in(column: "pd.Series[Any]") -> Periods:
    """Return the periods that the caller's labels name. Raise ValueError if their order is unclear.

    Too many are joined into stretches of about equal size, each under its earliest label.
    """
    label_of_row, labels = column.factorize()
    n_missing = int((label_of_row < 0).sum())
    if n_missing:
        raise ValueError(f"periods is missing in {n_missing} of {len(column)} rows.")

    rows_are_in_runs = bool((np.diff(label_of_row) >= 0).all())
    order = _time_order(labels, rows_are_in_runs)
    period_of_label = np.argsort(order)
    if len(order) > MAX_PERIODS:
        sizes = np.bincount(label_of_row)[order]
        stretches = (sizes.cumsum() - sizes) * N_STRETCHES // len(column)
        _, firsts, stretches = np.unique(stretches, return_index=True, return_inverse=True)
        period_of_label = stretches[period_of_label]
        order = order[firsts]

    kept = [each if isinstance(each, _STORABLE) else str(each) for each in labels[order].tolist()]
    return Periods(period_of_label.astype(np.uint8)[label_of_row], kept)


def equal_stretches(n_rows: int) -> Periods:
    """Return the periods that stand in for the caller's, where the rows are in time order."""
    n_stretches = min(N_STRETCHES, n_rows)
    of_row = (np.arange(n_rows) * n_stretches // n_rows).astype(np.uint8)
    return Periods(of_row, [f"stretch {number}" for number in range(1, n_stretches + 1)])


def _time_order(labels: "pd.Index[Any]", rows_are_in_runs: bool) -> Ints:
    """Return the positions of the distinct `labels`, the earliest first."""
    if isinstance(labels, pd.CategoricalIndex):
        if labels.ordered:
            return np.argsort(labels.codes)
        labels = labels.categories[labels.codes]
    if pd.api.types.infer_dtype(labels) == "string":
        return _order_of_texts(labels.tolist(), rows_are_in_runs)
    try:
        return np.asarray(labels.argsort())
    except TypeError as error:
        raise ValueError(f"periods holds labels that cannot be sorted together: {error}") from error


def _order_of_texts(labels: list[str], rows_are_in_runs: bool) -> Ints:
    """Return the time order of labels such as "March", "Q1 2024" or "week 9".

    The alphabet counts only for single letters, or where the rows are in that order too.
    """
    texts = [label.strip().lower() for label in labels]
    order = None
    if len({_FIELD.sub("#", text) for text in texts}) == 1:
        order = _order_by_fields(list(zip(*map(_FIELD.findall, texts), strict=True)))
    elif max(map(len, texts)) == 1 or (rows_are_in_runs and texts == sorted(texts)):
        order = np.argsort(texts)

    if order is None:
        examples = in_words([repr(label) for label in labels], _MAX_NAMED)
        raise ValueError(
            f"The order in time of the periods {examples} is not clear from their text. Give "
            "them as dates, numbers or an ordered category, or write them like 2024-03."
        )
    return order


def _order_by_fields(fields: list[tuple[str, ...]]) -> Ints | None:
    """Return the order of labels that differ only in their fields, or None if it is ambiguous.

    Each entry of `fields` has one field of all labels. A year counts first, and then a month.
    """
    varying = [field for field in fields if len(set(field)) > 1]
    if not varying:
        return np.arange(len(fields[0]) if fields else 1)
    if len(fields) == 1 and _are_months(fields[0]):
        return _order_of_months(_numbers_of(fields[0]))

    years = [field for field in varying if _are_years(field)][:1]
    months = [field for field in varying if _are_months(field)]
    others = [field for field in varying if field not in years + months]
    # Which is the day in 01/02/2024, and is the 24 of "Jan 24" a day or a year?
    has_year = any(map(_are_years, fields))
    is_clear = _are_years(fields[0]) or len(varying) == 1 or (has_year and len(others) < 2)
    if not is_clear:
        return None
    return np.lexsort([_numbers_of(field) for field in reversed(years + months + others)])


def _order_of_months(months: Ints) -> Ints:
    """Return the calendar's order, unless the months make one run across the new year."""
    starts_of_runs = months[~np.isin((months - 1) % 12, months)]
    first = starts_of_runs[0] if len(starts_of_runs) == 1 else 0
    return np.argsort((months - first) % 12)


def _are_months(field: tuple[str, ...]) -> bool:
    return all(text in _MONTH_OF_NAME for text in field)


def _are_years(field: tuple[str, ...]) -> bool:
    return all(text.isdigit() and len(text) == _DIGITS_OF_A_YEAR for text in field)


def _numbers_of(field: tuple[str, ...]) -> Ints:
    return np.array([int(text) if text.isdigit() else _MONTH_OF_NAME[text] for text in field])
