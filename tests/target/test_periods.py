"""Labels of periods, and their order in time."""

import datetime

import numpy as np
import pandas as pd
import pytest

from gpusel._target.per_row import read_periods

DATES = pd.date_range("2023-09-01", periods=14, freq="MS")
IN_TIME_ORDER = {
    "years": np.arange(2019, 2025),
    "nullable": pd.array([9, 10, 11], "Int64"),
    "dates": DATES,
    "zoned dates": DATES.tz_localize("Asia/Tokyo"),
    "Python's dates": [datetime.date(2024, month, 1) for month in (2, 10, 11)],
    "Arrow's dates": pd.array(DATES.date, "date32[pyarrow]"),
    "quarters": pd.period_range("2023Q3", periods=5, freq="Q"),
    "ordered category": pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], True),
    "unordered category": pd.Categorical(DATES[4:10].month_name()),
    "month names": pd.date_range("2024", periods=12, freq="MS").month_name(),
    "some months": ["JAN", "Apr", "sept", "Dec"],
    "months across new year": ["Nov", "Dec", "Jan", "Feb"],
    "months of one year": ["Jan 2024", "Feb 2024", "Dec 2024"],
    "months and years": DATES.strftime("%b %Y"),
    "written dates": ["9 March 2023", "10 March 2023", "1 January 2024"],
    "ISO dates": DATES.strftime("%Y-%m-%d"),
    "unpadded": ["2023.9", "2023.10", "2024.1"],
    "quarters first": ["Q3 2023", "Q4 2023", "Q1 2024"],
    "weeks": ["week 9", "week 10", "week 11"],
    "letters": ["A", "b", "C"],
}


@pytest.mark.parametrize("labels", IN_TIME_ORDER.values(), ids=IN_TIME_ORDER)
def test_shuffled_labels_are_numbered_in_time_order(labels, rng):
    labels = pd.Series(labels)
    numbers = rng.permutation(np.arange(len(labels)).repeat(3))
    periods = read_periods(labels.iloc[numbers], len(numbers))
    assert periods.of_row.tolist() == numbers.tolist()
    assert periods.labels == labels.tolist()


def test_polars_enums_keep_their_order():
    polars = pytest.importorskip("polars")
    column = polars.Series(["autumn", "spring"], dtype=polars.Enum(["spring", "autumn"]))
    assert read_periods(column, 2).labels == ["spring", "autumn"]


@pytest.mark.parametrize(
    "labels",
    [["before", "after"], ["01/02/2024", "02/01/2024"], ["Dec-23", "Jan-24"], ["Q4 23", "Q1 24"]],
)
def test_text_whose_order_is_unclear_is_refused_with_the_remedy(labels):
    with pytest.raises(ValueError, match=f"periods '{labels[0]}' and .* an ordered category"):
        read_periods(labels, 2)


def test_words_count_in_the_alphabets_order_if_the_rows_agree():
    assert read_periods(["early", "early", "late"], 3).of_row.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([2020, None], "missing in 1 of 2 rows"), ([1, "a"], "cannot be sorted"), ([1], "lengths")],
)
def test_bad_periods_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        read_periods(labels, 2)


def test_many_dates_are_joined_into_stretches_under_their_first_days(rng):
    days = pd.date_range("2020", periods=1000)
    numbers = rng.permutation(np.arange(1000).repeat(2))
    periods = read_periods(days[numbers], 2000)
    assert periods.of_row.tolist() == (numbers // 50).tolist()
    assert periods.labels == days[::50].tolist()
