"""Files that are no plain table of text, or that could be taken for another one."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpusel._cli.flags import with_flags
from gpusel._cli.main import main
from gpusel._files import delimited


@pytest.fixture
def fruit(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(80, 3)).round(2), columns=["girth", "tilt", "hue"])
    return table.assign(
        ripe=np.where(table["girth"] > 0.2, "ripe", "green"),
        hue=table["hue"].mask(table["tilt"] > 1),
    )


@pytest.fixture
def run(capsys):
    def run(line):
        seeded = ["--seed", "0", "--json"] * line.startswith("select")
        status, (out, err) = main([*line.split(), *seeded]), capsys.readouterr()
        return status, out and json.loads(out)["selected"], err

    return run


def arff(table, path):
    header = [f"@attribute {name} numeric" for name in table.columns[:-1]]
    lines = ["% one, two", "@relation fruit", *header, "@attribute ripe {green,ripe}", "@data", ""]
    path.write_text("\n".join(lines) + table.to_csv(index=False, header=False, na_rep="?"))


WRITERS = {
    "arff": arff,
    "json": lambda table, path: table.to_json(path, orient="records"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "ndjson.gz": lambda table, path: table.to_json(path, orient="records", lines=True),
    "DTA": lambda table, path: table.to_stata(path, write_index=False),
    "sav": lambda table, path: pytest.importorskip("pyreadstat").write_sav(table, str(path)),
    "xpt": lambda table, path: pytest.importorskip("pyreadstat").write_xport(
        table, str(path), file_format_version=5
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_table_and_names_itself_if_damaged(suffix, fruit, run):
    WRITERS[suffix](fruit, path := Path(f"fruit.{suffix}"))
    assert run(f"select {path} --target ripe --keep hue --subset small.csv")[:2] == (
        0,
        ["girth", "hue"],
    )
    pd.testing.assert_frame_equal(pd.read_csv("small.csv"), fruit.drop(columns="tilt"))
    path.write_bytes(b"{\x00" * 9)
    status, _, err = run(f"select {path} --target ripe")
    assert (status, str(path) in err) == (2, True)


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_features_keep_their_numbers(first, fruit, run):
    pairs = [f"{first}:1 " * (row.tilt > 0) + f"6:{row.girth}" for row in fruit.itertuples()]
    Path("pairs.libsvm").write_text(
        "\n".join(np.where(fruit["ripe"] == "ripe", "+1 ", "-1 ") + pd.Series(pairs))
    )
    assert run("select pairs.libsvm --target label --separator space")[:2] == (0, ["6"])


@pytest.mark.parametrize("label", ["ripe", "green"])
@pytest.mark.parametrize("columns", [["girth", "tilt", "hue", "ripe"], ["ripe", "size"]])
def test_a_value_is_not_taken_for_a_name(label, columns, fruit, run):
    table = fruit.assign(size=np.where(fruit["tilt"] > 0, "big", "small"))[columns].dropna()
    table.to_csv("bare.csv", index=False, header=False)
    status, _, err = run(f"select bare.csv --target {label}")
    if (
        "size" not in columns or table["ripe"].iloc[0] != label
    ):  # else it is a header like any other
        assert (status, "--no-header" in err) == (2, True)
    table.to_csv("named.csv", index=False)
    assert run("select named.csv --target ripe")[0] == 0


def test_titles_above_rows_without_a_header(fruit, run):
    Path("counted.csv").write_text("80\n3\n" + fruit.to_csv(index=False, header=False))
    status, selected, err = run("select counted.csv --target 4 --no-header")
    assert (status, selected, "before row 3 are taken as titles" in err) == (0, ["1"], True)


def test_a_legend_is_not_the_table(fruit, run):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"name": fruit.columns, "meaning": "what it is"}).to_excel(
            book, sheet_name="Legend", index=False
        )
        fruit.to_excel(book, sheet_name="Fruit", index=False)
    assert "pass --sheet 'Fruit'" in run("select book.xlsx --target ripe")[2]
    assert run("select book.xlsx --target ripe --sheet Fruit")[1] == ["girth"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: [*lines[:70], "1," + lines[70], *lines[71:]],
        lambda lines: [lines[0], *(f"{at},{line}" for at, line in enumerate(lines[1:]))],
    ],
    ids=["a cell too many", "row names"],
)
def test_apply_refuses_the_rows_that_select_refuses(spoil, fruit, run):
    fruit.to_csv("clean.csv", index=False)
    run("select clean.csv --target ripe --save kept.json")
    Path("odd.csv").write_text("\n".join(spoil(Path("clean.csv").read_text().splitlines())))
    refusal = run("select odd.csv --target ripe")
    assert run("apply kept.json odd.csv --subset small.csv") == refusal
    assert (refusal[0], Path("small.csv").exists()) == (2, False)


def test_apply_finds_a_name_that_was_written_as_text(fruit, run):
    fruit.rename(columns={"girth": "=1+1"}).to_csv("sums.csv", index=False)
    run("select sums.csv --target ripe --save kept.json --subset first.csv")
    assert run("apply kept.json first.csv --subset second.csv")[0] == 0
    assert pd.read_csv("second.csv")["'=1+1"].equals(fruit["girth"])


@pytest.mark.parametrize(
    ("above", "rest", "message"),
    [
        *((above, "x" * 20_000, "more than 10,000 characters") for above in (0, 80)),
        (0, "," * 5000, "more than 1,000 cells"),
        (80, '"' + "x\n" * 20_000, "opens a quote that takes in more than 10,000"),
    ],
    ids=range(4),
)
def test_a_row_past_the_limits_is_refused(above, rest, message, fruit, run, monkeypatch):
    for name, value in {
        "MAX_ROW_CHARACTERS": 10_000,
        "MAX_COLUMNS": 1000,
        "_MIN_BLOCK_CHARACTERS": 99,
    }.items():
        monkeypatch.setattr(delimited, name, value)
    with gzip.open("large.csv.gz", "wt") as file:
        file.write(fruit.to_csv(index=False) * bool(above) + rest)
    assert message in run("select large.csv.gz --target ripe")[2]


def test_running_out_of_memory_says_so(fruit, run, monkeypatch):
    monkeypatch.setattr("gpusel._cli.select.open_table", lambda *_: bytes(2**62))
    assert run("select any.csv --target ripe") == (2, "", "gpusel: error: Out of memory. \n")


def test_messages_name_flags_but_leave_the_users_text(fruit, run, rng):
    walk = rng.normal(size=(400, 2)).cumsum(axis=0)
    pd.DataFrame({"a": walk[:, 0], "level": walk.sum(axis=1)}).to_csv("drift.csv", index=False)
    err = run("select drift.csv --target level --report report.html")[2]
    for text in (err, Path("report.html").read_text("utf-8")):
        assert "Pass --time-ordered if the rows are in time order, or --group if" in text
    message = (
        """The model's column 'sample_weight': pass task="count", or device="cpu" at fdr=0.1."""
    )
    assert (
        with_flags(message)
        == "The model's column 'sample_weight': pass --task count, or --device cpu at --fdr 0.1."
    )


def test_json_values_are_understood_as_those_of_text_are(fruit, run):
    typed = fruit.assign(
        girth=fruit["girth"].astype(str), hue=fruit["hue"].astype(object).fillna("N/A")
    )
    typed.to_json("typed.json", orient="records")
    assert run("select typed.json --target ripe --keep hue --subset small.parquet")[0] == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet("small.parquet")[["girth", "hue"]], fruit[["girth", "hue"]]
    )
