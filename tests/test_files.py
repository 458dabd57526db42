"""Files as people save them read as the clean file does, or name what is in doubt."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("duckdb")

from gpusel._files.read import read_file
from gpusel._files.values import Conventions, typed_frame
from gpusel._files.write import write_table

CLEAN = """price,day,city,label
1234.5,2024-01-31,K\u00f6ln,1
-2.25,2024-02-01,New York,0
,2023-12-05,Oslo,1
30,2024-11-02,Oslo,0
"""
EXPECTED = {
    "price": [1234.5, -2.25, np.nan, 30],
    "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05", "2024-11-02"]),
    "city": ["K\u00f6ln", "New York", "Oslo", "Oslo"],
    "label": [1, 0, 1, 0],
}


def with_days(template):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(template))
    return text


@pytest.fixture
def read(tmp_path):
    def read(content, name="t[1].csv", encoding="utf-8", **conventions):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return typed_frame(read_file(path, "Label", encoding, None), Conventions(**conventions))

    return read


def assert_is_clean(table):
    assert list(table.columns) == list(EXPECTED)
    np.testing.assert_array_equal(
        table["price"].to_numpy(float, na_value=np.nan), EXPECTED["price"]
    )
    for name in ("day", "city", "label"):
        assert list(table[name]) == list(EXPECTED[name])


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace("1234", "1.234"),
    "thousands and currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-2.25", "(2.25)"),
    "a title": "Sales by label\n\n" + CLEAN,
    "a title padded by a spreadsheet": "Sales,,,\nlabel,,,\n,,,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",\n\n,,,,\n"),
    "a row of dashes": CLEAN.replace("label\n", "label\n-,,,-\n"),
    "spaces": CLEAN.replace(",", " , ").replace("New York", "New\u00a0York"),
    "two files joined": CLEAN.replace("\n,2023", "\nprice,day,city,label\n,2023"),
    **{
        f"missing as {text}": CLEAN.replace("\n,", f"\n{text},")
        for text in ("NA", "#N/A", "null", "?", "-")
    },
    **{
        f"dates as {form}": with_days(form)
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y")
    },
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_reads_as_the_clean_file(read, form):
    assert_is_clean(read(SAVED_AS[form]))


def test_a_row_of_totals_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="Row 6 holds the totals"):
        assert_is_clean(read(CLEAN + "1262.25,,Summe,2\n"))
    assert len(read(CLEAN + "1200,,Total,1\n")) == 5
    assert len(read("v,label\n1,a\n-1,b\n1,a\n1,b\n")) == 4


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_and_can_be_given(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_is_clean(read(CLEAN.encode(encoding), encoding=encoding))


def test_a_workbook_with_a_title_and_a_margin(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as writer:
        pd.DataFrame(EXPECTED).to_excel(writer, index=False, startrow=3, startcol=1)
        writer.sheets["Sheet1"].write(0, 1, "Sales")
    assert_is_clean(read(None, "t.xlsx"))


@pytest.mark.parametrize(
    ("values", "message", "conventions", "expected"),
    [
        (
            "1 2 3 4 5x",
            "nearly all numbers, but row 6 holds '5x'",
            {"missing": ("5x",)},
            [1, 2, 3, 4],
        ),
        ("1 2 3 4 5x", "--categorical", {"categorical": ("v",)}, ["1", "2", "3", "4", "5x"]),
        ("1,234 999", "row 2: '1,234' could be 1234", {"decimal": ","}, [1.234, 999]),
        ("1.234 999", "--decimal", {"decimal": ","}, [1234, 999]),
        (
            "01/02/2024 02/01/2024",
            "--date-order",
            {"date_order": "dmy"},
            ["2024-02-01", "2024-01-02"],
        ),
    ],
)
def test_what_is_in_doubt_is_named_and_a_flag_settles_it(
    read, values, message, conventions, expected
):
    text = "v;label\n" + "".join(f"{value};a\n" for value in values.split())
    with pytest.raises(ValueError, match=message):
        read(text)
    found = read(text, **conventions)["v"].dropna()
    assert list(found.astype(str) if found.dtype.kind == "M" else found) == expected


def test_values_that_only_look_like_something_else_are_kept(read):
    table = read("zip,country,id,label\n01234,NA,9007199254740993,a\n98765,DE,,b\n")
    assert table.iloc[0].tolist() == ["01234", "NA", 9007199254740993, "a"]


def test_a_row_with_too_many_cells_is_refused_however_late(read):
    with pytest.raises(ValueError, match=r"Row 30002 .* more cells"):
        read("a,label\n" + "1,x\n" * 30_000 + "2,Oslo, Norway\n")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_text_is_never_written_as_a_formula(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_table(
        pd.DataFrame({"=head": ["=1+1", "@x"], "n": [-1, 2], "c": pd.Categorical(["+a", "b"])}),
        path,
    )
    if suffix == "csv":
        assert path.read_text().split() == ["'=head,n,c", "'=1+1,-1,'+a", "'@x,2,b"]
    else:
        assert pd.read_excel(path, engine="calamine")["=head"].tolist() == ["=1+1", "@x"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_, draft, **__):
        Path(draft).write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
