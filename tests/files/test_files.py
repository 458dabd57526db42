"""Files as people save them read as the clean file does, or name what is in doubt."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from gpusel._readers.lazy import LazyReader

pytest.importorskip("python_calamine")

from gpusel._cli.load import load_inputs, open_file
from gpusel._cli.parser import build_parser
from gpusel._files import delimited
from gpusel._files.compression import open_bytes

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
    """Return the clean file with its dates in the format `template`."""
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(template))
    return text


@pytest.fixture
def read(tmp_path):
    """Return a function that saves `content`, unless it is None, and reads it as `select` does."""

    def read(content, *flags, name="t[1].csv", target="Label"):
        path = tmp_path / name
        if content is not None:
            with open_bytes(path, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
        options = build_parser().parse_args(["select", str(path), "--target", target, *flags])
        inputs = load_inputs(options, open_file(options, target, "--target"))
        if not isinstance(inputs.X, LazyReader):
            return inputs.table
        tested = pd.concat([inputs.X.series(position) for position in inputs.X.positions], axis=1)
        return tested.join(inputs.table)[inputs.names]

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
    "a quoted header": CLEAN.replace("price,day,city,label", '"price","day","city","label"'),
    "old Macintosh line ends": CLEAN.replace("\n", "\r"),
    "Excel's line that names the separator": "sep=|\n" + CLEAN.replace(",", "|"),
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


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "cp850", "gb18030"])
def test_another_encoding_is_named_and_can_be_given(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_is_clean(read(CLEAN.encode(encoding), "--encoding", encoding))


def test_a_workbook_with_a_title_and_a_margin(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as writer:
        pd.DataFrame(EXPECTED).to_excel(writer, index=False, startrow=3, startcol=1)
        writer.sheets["Sheet1"].write(0, 1, "Sales")
    assert_is_clean(read(None, name="t.xlsx"))


def file_with_column(values, other="a"):
    """Return a file whose column "v" holds `values`, which are given with spaces between them."""
    return "v;other;label\n" + "".join(f"{value};{other};a\n" for value in values.split())


@pytest.mark.parametrize(
    ("values", "message", "flags", "expected"),
    [
        ("1 2 3 4 5x", "nearly all numbers, but row 6 holds '5x'", "--missing 5x", [1, 2, 3, 4]),
        ("1 2 3 4 5x", "--categorical", "--categorical v", ["1", "2", "3", "4", "5x"]),
        ("1,234 999", "row 2: '1,234' could be 1234", "--decimal ,", [1.234, 999]),
        ("1.234 999", "--decimal", "--decimal ,", [1234, 999]),
        ("1.234 999", "--decimal", "--decimal .", [1.234, 999]),
        ("01/02/2024 02/01/2024", "--date-order", "--date-order dmy", ["2024-02-01", "2024-01-02"]),
        ("52:00 1:00 0:20 0:30 DNF", "row 6: 'DNF' is not", "--missing DNF", [3120, 60, 20, 30]),
    ],
)
def test_what_is_in_doubt_is_named_and_a_flag_settles_it(read, values, message, flags, expected):
    text = file_with_column(values, other="1.2")  # a version, which shows no decimal mark
    with pytest.raises(ValueError, match=message):
        read(text)
    column = read(text, *flags.split())["v"].dropna()
    if column.dtype.kind == "M":
        column = column.astype(str)
    assert list(column) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "other", "flags", "expected"),
    [
        ("1.234 999", "1,5", "", [1234, 999]),
        ("1,234 999", "-1.5", "", [1234, 999]),
        ("3.887 1.038", "a", "", [3.887, 1.038]),
        ("3,887 0,038", "a", "", [3.887, 0.038]),
        ("$3,887 $950", "a", "", [3887, 950]),
        ("1.234.567 12% 1,5e3", "a", "", [1234567, 0.12, 1500]),
        ("52:00 1:02:03 -0:20.5", "a", "", [3120, 3723, -20.5]),
        ("-200 -200.0 -2e2 3.5", "a", "--missing -200", [3.5]),
        ("-200 -200,00 3,5", "a", "--missing -200.0", [3.5]),
        ("250.10 250.1", "a", "--categorical v", ["250.10", "250.1"]),
        (f"{10**19 * 9 + 1} {10**19 * 9}", "a", "", [10**19 * 9 + 1, 10**19 * 9]),
    ],
)
def test_values_are_read_exactly(read, values, other, flags, expected):
    assert list(read(file_with_column(values, other), *flags.split())["v"].dropna()) == expected


def test_three_digits_after_every_comma_are_decimals_and_it_is_said(read):
    with pytest.warns(UserWarning, match="'v'.* read as a decimal mark.* --decimal"):
        assert list(read(file_with_column("3,887 1,038", "1.2"))["v"]) == [3.887, 1.038]


def test_what_comes_late_in_a_column_counts_as_much(read, monkeypatch):
    monkeypatch.setattr(delimited, "_MIN_BLOCK_BYTES", 8)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 1)
    assert list(read(file_with_column(f"1 2 3 4 5 {2**60 + 1}"))["v"])[-1] == 2**60 + 1
    assert list(read(file_with_column("0,5 1,5 2,5 3,5 1.000,5 NA"))["v"])[-2] == 1000.5
    assert list(read(file_with_column("11 12 13 14 15 4"))["v"])[-1] == 4
    assert list(read(file_with_column("1 2 a b c"))["v"]) == ["1", "2", "a", "b", "c"]
    assert list(read(file_with_column("11 12 13 14 15 04"))["v"])[-2:] == ["15", "04"]
    assert list(read(file_with_column("1.001 2 3 4,5"))["v"]) == [1001, 2, 3, 4.5]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_a_quoted_header_over_bare_numbers(read, separator):
    table = read('"a b","c","label"\n2.5,1,1\n-1.25,2,0\n'.replace(",", separator))
    assert table.to_dict("list") == {"a b": [2.5, -1.25], "c": [1, 2], "label": [1, 0]}


@pytest.mark.parametrize(
    ("separator", "typed"), [("   ", "space"), ("~", "~"), ("\u00a7", "\u00a7"), ("\t", "tab")]
)
def test_any_separator_can_be_given(read, separator, typed):
    text = 'a,label\n1,"x y"\n'.replace(",", separator)
    if typed == "tab":  # which is also found without the flag
        read(text)
    else:
        with pytest.raises(ValueError, match="--separator"):
            read(text)
    table = read(text, "--separator", typed)
    assert table.to_dict("list") == {"a": [1], "label": ["x y"]}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_text(read, tmp_path, suffix):
    assert_is_clean(read(CLEAN, name=f"t.csv.{suffix}"))
    path = tmp_path / f"t.csv.{suffix}"
    assert not path.read_bytes().startswith(b"price")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="Cannot read"):
        read(None, name=path.name)


@pytest.mark.parametrize("closing", ['24" screen', "screen"])
def test_a_stray_quote_is_named_and_can_be_read_as_text(read, closing):
    text = f'item,label\ncable,0\n"spare,1\ncable,0\n{closing},1\n'
    with pytest.raises(ValueError, match=r"Row 3 .* opens a quote .* --no-quotes"):
        read(text)
    assert list(read(text, "--no-quotes")["item"]) == ["cable", '"spare', "cable", closing]


def test_two_stray_quotes_that_make_a_valid_cell_get_a_warning(read):
    with pytest.warns(UserWarning, match="Row 2 .* opens a quote"):
        read('item,label\n"spare,1\ncable,0\n24",1\n')


@pytest.mark.filterwarnings("error")
def test_cells_may_hold_line_ends_and_megabytes(read):
    long = "x" * 3_000_000
    assert list(read(f'note,label\n"a\nb, c",1\n{long},0\n')["note"]) == ["a\nb, c", long]


def test_a_first_row_of_numbers_is_not_taken_as_names_in_silence(read):
    text = "178,1.5,1\n101,0.75,0\n3,0.5,3\n"
    for target in ("3", "y"):
        with pytest.raises(ValueError, match=r"no column .* Row 1 .* --no-header"):
            read(text, target=target)
    with pytest.warns(UserWarning, match="--no-header"):
        read(text, target="1")
    table = read(text, "--no-header", target="3")
    assert list(table) == ["1", "2", "3"]
    assert list(table["1"]) == [178, 101, 3]


@pytest.mark.parametrize("last", ["yes", "1.5"])
def test_a_short_row_is_blamed_and_not_its_values(read, last):
    with pytest.raises(ValueError, match=r"Row 7 .* has only 2 of 3 cells"):
        read("age,rate,label\n" + "70,1.5,no\n" * 5 + f"70,{last}\n")


def test_a_row_without_its_last_empty_cells_is_read_with_a_warning(read):
    with pytest.warns(UserWarning, match="Row 3 .* has only 1 of 2 cells"):
        assert read("label,v\na,1\nb\n")["v"].isna().tolist() == [False, True]


@pytest.mark.filterwarnings("error")
def test_a_last_number_that_happens_to_be_the_sum_is_data(read):
    rows = [f"r{row},{visits},{'ab'[row % 2]}" for row, visits in enumerate([1, 0, 1, 1, 0, 3])]
    assert len(read("\n".join(["id,visits,label", *rows]))) == 6


def test_rows_without_a_target_can_be_left_out(read):
    with pytest.warns(UserWarning, match="1 of 3 rows, first in row 3. They are left out"):
        assert list(read("v,label\n1,a\n2,\n3,b\n", "--drop-missing-target")["v"]) == [1, 3]


def test_the_sheet_that_holds_the_target_is_named(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as writer:
        pd.DataFrame({"notes": ["see the next"]}).to_excel(writer, sheet_name="About")
        pd.DataFrame(EXPECTED).to_excel(writer, sheet_name="Q1 data", index=False)
    with pytest.raises(ValueError, match="pass --sheet 'Q1 data'"):
        read(None, name="t.xlsx")
    assert_is_clean(read(None, "--sheet", "Q1 data", "--decimal", ",", name="t.xlsx"))


def test_a_folder_of_parquet_files_is_read_in_order_with_its_partitions(read, tmp_path):
    for part in (2, 10, 1):
        folder = tmp_path / "parts" / f"month={part}"
        folder.mkdir(parents=True)
        frame = pd.DataFrame({"label": [part]})
        if part == 10:
            frame["late"] = 0.5
        frame.to_parquet(folder / "part.parquet")
    for other in ("_SUCCESS", "README.txt"):
        (tmp_path / "parts" / other).write_text("no table")
    with pytest.warns(UserWarning, match=r"month=1/part.parquet lacks .*'late'.* as missing"):
        table = read(None, name="parts")
    assert list(table["label"]) == list(table["month"]) == [1, 2, 10]
    assert list(table["late"].isna()) == [True, True, False]


ODD_LINES = [
    "",
    ",,",
    "a,b,label",
    ' "x,y",2,1',
    '"x\ny",2,1',
    "1,2",
    '"5"" disk",1,0',
    "\ufeff1,2,1",
    '5" disk,1,0',
    "x,2,1,,",
    'x,2,1, ""',
    ' \n "x",2,1',
]


@pytest.mark.parametrize("odd", ["1,2,1", *ODD_LINES])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [7, 100, 10_000])
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
def test_arrow_reads_what_the_csv_module_does_with_the_same_row_numbers(
    read, monkeypatch, odd, end, block_bytes
):
    lines = [f'{"w" * (row % 3)}, {row / 8},"{row % 2}"' for row in range(12)]
    text = end.join(["a title", "", "a,b,label", *lines, odd, *lines, ""])
    monkeypatch.setattr(delimited, "_MIN_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 1)

    table = read(text, "--drop-missing-target")

    reader = csv.reader(io.StringIO(text.replace("\ufeff", ""), newline=""), skipinitialspace=True)
    expected = {}
    number = 1
    for cells in reader:
        if cells[2:3] in (["0"], ["1"]):
            expected[number] = [cells[0], float(cells[1]), int(cells[2])]
        number = reader.line_num + 1
    assert table.fillna({"a": ""}).T.to_dict("list") == expected


def test_values_that_only_look_like_something_else_are_kept(read):
    table = read("zip,country,id,label\n01234,NA,9007199254740993,a\n98765,DE,,b\n")
    assert table.iloc[0].tolist() == ["01234", "NA", 9007199254740993, "a"]


def test_a_row_with_too_many_cells_is_refused_however_late(read):
    with pytest.raises(ValueError, match=r"Row 30002 .* more cells"):
        read("a,label\n" + "1,x\n" * 30_000 + "2,Oslo, Norway\n")


@pytest.mark.filterwarnings("error")
def test_a_row_like_a_header_of_numbers_is_data(read):
    assert read("0,1\n0,1\n1,0\n", target="1").to_dict("list") == {"0": [0, 1], "1": [1, 0]}


@pytest.mark.parametrize("header", ["farm,2019,2020,label", ",2019,2020,label"])
def test_a_repeated_header_is_left_out_even_if_its_names_pass_for_values(read, monkeypatch, header):
    monkeypatch.setattr(delimited, "_MIN_BLOCK_BYTES", 8)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 1)
    part = header + "\n" + ("a" if header.startswith("farm") else "7") + ",1,2,x\n"
    assert list(read(part * 3)["2019"]) == [1, 1, 1]


def test_the_row_that_cannot_be_decoded_is_named_however_late(read):
    with pytest.raises(ValueError, match=r"Row 30002 .* is not utf-8"):
        read(b"a,label\r\n" + b"1,x\r\n" * 30_000 + b"2,K\xf6ln\r\n")
