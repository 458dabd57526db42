"""Files that are no plain table of text, or that could be taken for another one."""

import gzip
import json
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from gpusel._cli.flags import with_flags
from gpusel._cli.main import main
from gpusel._files import delimited
from gpusel._files import lines as text_lines
from gpusel._files.arff import read_arff


class Outcome(NamedTuple):
    status: int
    selected: list[str] | None  # None if nothing was printed
    err: str


@pytest.fixture
def fruit(tmp_path, monkeypatch, rng):
    """Move to an empty folder, and return a table in which only "girth" bears on "ripe"."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(80, 3)).round(2), columns=["girth", "tilt", "hue"])
    return table.assign(
        ripe=np.where(table["girth"] > 0.2, "ripe", "green"),
        hue=table["hue"].mask(table["tilt"] > 1),
    )


@pytest.fixture
def run(capsys):
    """Return a function that runs a command line, and gives its `Outcome`."""

    def run(line):
        arguments = line.split()
        if line.startswith("select"):
            arguments += ["--seed", "0", "--json"]
        status = main(arguments)
        out, err = capsys.readouterr()
        return Outcome(status, json.loads(out)["selected"] if out else None, err)

    return run


def write_arff(table, path):
    header = [f"@attribute {name} numeric" for name in table.columns[:-1]]
    lines = ["% one, two", "@relation fruit", *header, "@attribute ripe {green,ripe}", "@data", ""]
    path.write_text("\n".join(lines) + table.to_csv(index=False, header=False, na_rep="?"))


WRITERS = {
    "arff": write_arff,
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
    path = Path(f"fruit.{suffix}")
    WRITERS[suffix](fruit, path)
    outcome = run(f"select {path} --target ripe --keep hue --subset small.csv")
    assert outcome.status == 0
    assert outcome.selected == ["girth", "hue"]
    pd.testing.assert_frame_equal(pd.read_csv("small.csv"), fruit.drop(columns="tilt"))

    path.write_bytes(b"{\x00" * 9)
    outcome = run(f"select {path} --target ripe")
    assert outcome.status == 2
    assert str(path) in outcome.err


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_features_keep_their_numbers(first, fruit, run):
    lines = []
    for row in fruit.itertuples():
        label = "+1" if row.ripe == "ripe" else "-1"
        sparse_feature = f"{first}:1 " if row.tilt > 0 else ""
        lines.append(f"{label} {sparse_feature}6:{row.girth}")
    Path("pairs.libsvm").write_text("\n".join(lines))
    outcome = run("select pairs.libsvm --target label --separator space")
    assert outcome.status == 0
    assert outcome.selected == ["6"]


@pytest.mark.parametrize("label", ["ripe", "green"])
@pytest.mark.parametrize("columns", [["girth", "tilt", "hue", "ripe"], ["ripe", "size"]])
def test_a_value_is_not_taken_for_a_name(label, columns, fruit, run):
    table = fruit.assign(size=np.where(fruit["tilt"] > 0, "big", "small"))[columns].dropna()
    table.to_csv("bare.csv", index=False, header=False)
    outcome = run(f"select bare.csv --target {label}")
    # A first row that holds the label and no number is a header like any other.
    looks_like_a_header = "size" in columns and table["ripe"].iloc[0] == label
    if not looks_like_a_header:
        assert outcome.status == 2
        assert "--no-header" in outcome.err

    table.to_csv("named.csv", index=False)
    assert run("select named.csv --target ripe").status == 0


def test_titles_above_rows_without_a_header(fruit, run):
    Path("counted.csv").write_text("80\n3\n" + fruit.to_csv(index=False, header=False))
    outcome = run("select counted.csv --target 4 --no-header")
    assert outcome.status == 0
    assert outcome.selected == ["1"]
    assert "before row 3 are taken as titles" in outcome.err


def test_a_legend_is_not_the_table(fruit, run):
    with pd.ExcelWriter("book.xlsx", engine="xlsxwriter") as book:
        legend = pd.DataFrame({"name": fruit.columns, "meaning": "what it is"})
        legend.to_excel(book, sheet_name="Legend", index=False)
        fruit.to_excel(book, sheet_name="Fruit", index=False)
    assert "pass --sheet 'Fruit'" in run("select book.xlsx --target ripe").err
    assert run("select book.xlsx --target ripe --sheet Fruit").selected == ["girth"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: [*lines[:70], "1," + lines[70], *lines[71:]],
        lambda lines: [lines[0], *(f"{row},{line}" for row, line in enumerate(lines[1:]))],
    ],
    ids=["a cell too many", "row names"],
)
def test_apply_refuses_the_rows_that_select_refuses(spoil, fruit, run):
    fruit.to_csv("clean.csv", index=False)
    run("select clean.csv --target ripe --save kept.json")
    Path("odd.csv").write_text("\n".join(spoil(Path("clean.csv").read_text().splitlines())))
    refusal = run("select odd.csv --target ripe")
    assert run("apply kept.json odd.csv --subset small.csv") == refusal
    assert refusal.status == 2
    assert not Path("small.csv").exists()


def test_apply_finds_a_name_that_was_written_as_text(fruit, run):
    fruit.rename(columns={"girth": "=1+1"}).to_csv("sums.csv", index=False)
    run("select sums.csv --target ripe --save kept.json --subset first.csv")
    assert run("apply kept.json first.csv --subset second.csv").status == 0
    assert pd.read_csv("second.csv")["'=1+1"].equals(fruit["girth"])


@pytest.mark.parametrize(
    ("after_table", "text", "message"),
    [
        (False, "x" * 20_000, "more than 10,000 characters"),
        (True, "x" * 20_000, "more than 10,000 characters"),
        (False, "," * 5000, "more than 1,000 cells"),
        (True, '"' + "x\n" * 20_000, "opens a quote that takes in more than 10,000"),
        (True, '"' + ("x" * 99 + "\n") * 200, "more than 10,000 characters or 500 lines"),
        (True, '"' + "\n" * 600 + '"', "more than 10,000 characters or 500 lines"),
    ],
    ids=[
        "a long first line",
        "a long last line",
        "too many cells",
        "an unclosed quote",
        "a long cell",
        "many lines",
    ],
)
def test_a_row_past_the_limits_is_refused(after_table, text, message, fruit, run, monkeypatch):
    monkeypatch.setattr(text_lines, "MAX_CHARACTERS", 10_000)
    monkeypatch.setattr(delimited, "MAX_CHARACTERS", 10_000)
    monkeypatch.setattr(text_lines, "MAX_COLUMNS", 1000)
    monkeypatch.setattr(delimited, "_MAX_ROW_LINES", 500)
    monkeypatch.setattr(delimited, "_MIN_BLOCK_BYTES", 99)
    with gzip.open("large.csv.gz", "wt") as file:
        if after_table:
            file.write(fruit.to_csv(index=False))
        file.write(text)
    assert message in run("select large.csv.gz --target ripe").err


def test_running_out_of_memory_says_so(fruit, run, monkeypatch):
    fruit.to_csv("any.csv")
    monkeypatch.setattr("gpusel._cli.load.open_table", lambda *_: bytes(2**62))
    assert run("select any.csv --target ripe") == Outcome(
        2, None, "gpusel: error: Out of memory. \n"
    )


def test_messages_name_flags_but_leave_the_users_text(fruit, run, rng):
    walk = rng.normal(size=(400, 2)).cumsum(axis=0)
    pd.DataFrame({"a": walk[:, 0], "level": walk.sum(axis=1)}).to_csv("drift.csv", index=False)
    err = run("select drift.csv --target level --report report.html").err
    for text in (err, Path("report.html").read_text("utf-8")):
        assert "Pass --time-ordered if the rows are in time order, or --group if" in text
    message = (
        """The model's column 'sample_weight': pass task="count", or device="cpu" at fdr=0.1."""
    )
    assert (
        with_flags(message)
        == "The model's column 'sample_weight': pass --task count, or --device cpu at --fdr 0.1."
    )


@pytest.mark.parametrize("block_rows", [7, 1000])
def test_json_values_are_understood_as_those_of_text_are(block_rows, fruit, run, monkeypatch):
    monkeypatch.setattr("gpusel._files.sheets._BLOCK_ROWS", block_rows)
    typed = fruit.assign(
        girth=fruit["girth"].astype(str), hue=fruit["hue"].astype(object).fillna("N/A")
    )
    typed.to_json("typed.json", orient="records")
    assert run("select typed.json --target ripe --keep hue --subset small.parquet").status == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet("small.parquet")[["girth", "hue"]], fruit[["girth", "hue"]]
    )


def test_the_zeros_of_a_sas_transport_file_stay_zeros(fruit, run):
    table = fruit.assign(ripe=(fruit["ripe"] == "ripe") * 1.0)
    WRITERS["xpt"](table, "fruit.xpt")
    assert run("select fruit.xpt --target ripe --subset small.csv").selected == ["girth"]
    assert pd.read_csv("small.csv")["ripe"].equals(table["ripe"])


def test_each_field_of_a_json_object_is_a_column(fruit, run):
    records = [
        {"size": {"outer": {"girth": row.girth}, "tilt": row.tilt}, "ripe": row.ripe}
        for row in fruit.itertuples()
    ]
    records[0]["size"] = None
    Path("nested.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert run("select nested.jsonl --target ripe").selected == ["size.outer.girth"]


@pytest.mark.parametrize(
    "index", [pd.Index([f"t{row}" for row in range(80)]), pd.RangeIndex(5, 165, 2)], ids=type
)
def test_a_stored_index_is_kept_and_not_tested(index, fruit, run):
    fruit.set_axis(index.rename("tree")).to_parquet("fruit.parquet")
    assert run("select fruit.parquet --target ripe --save kept.json --subset small.csv").status == 0
    assert pd.read_csv("small.csv")["tree"].tolist() == index.tolist()
    assert run("apply kept.json fruit.parquet --subset small.parquet").status == 0
    assert pd.read_parquet("small.parquet").reset_index()["tree"].tolist() == index.tolist()
    assert run("select fruit.parquet --target ripe --group tree").selected == ["girth"]


def test_lists_are_refused_with_the_flag_and_are_carried_whole(fruit, run):
    fruit.assign(readings=[list(range(2000))] * 80).to_parquet("lists.parquet")
    assert "lists or other objects). Pass --drop" in run("select lists.parquet --target ripe").err
    for suffix, read in (("csv", pd.read_csv), ("xlsx", pd.read_excel)):
        run(f"select lists.parquet --target ripe --carry readings --subset small.{suffix}")
        options = {"engine": "calamine"} if suffix == "xlsx" else {}
        assert json.loads(read(f"small.{suffix}", **options)["readings"][0]) == list(range(2000))


def test_libsvm_is_known_without_its_suffix(fruit, run):
    lines = [f"{int(row.ripe == 'ripe')} 1:{row.tilt} 6:{row.girth}" for row in fruit.itertuples()]
    Path("a9a").write_text("\n".join(["# made by hand", "0", *lines]))
    assert run("select a9a --target label").selected == ["6"]


def test_arff_as_weka_takes_it():
    text = """@RELATION x
    @ATTRIBUTE 'leaf size' REAL
    @attribute kind\t{ b, 'a, c', "d" }
    @attribute note string
    @attribute day date "dd/MM/yyyy"
    @DATA
    1.5 , 'a, c', 'it\\'s', 01/02/2024 % a comment
    ?,\td ,New York,?
    {0 2, 2 "?", 3 ?}
    """
    table = read_arff(text.splitlines()).astype(object)
    assert table.where(table.notna(), None).to_dict("list") == {
        "leaf size": [1.5, None, 2],
        "kind": ["a, c", "d", "b"],
        "note": ["it's", "New York", "?"],
        "day": [pd.Timestamp("2024-02-01"), None, None],
    }
    with pytest.raises(ValueError, match="line 10 has 2 of 4 values"):
        read_arff((text + "1,b").splitlines())


def test_an_spss_file_that_names_the_wrong_encoding(fruit, run):
    WRITERS["sav"](fruit.assign(farm="cafXs"), "fruit.sav")
    Path("fruit.sav").write_bytes(Path("fruit.sav").read_bytes().replace(b"cafXs", b"caf\xe9s"))
    assert "--encoding cp1252" in run("select fruit.sav --target ripe").err
    outcome = run("select fruit.sav --target ripe --encoding cp1252 --carry farm --subset out.csv")
    assert "attrs" not in outcome.err
    assert set(pd.read_csv("out.csv")["farm"]) == {"caf\u00e9s"}


def test_an_old_stata_file_in_another_encoding(fruit, run):
    farm = "\u0441\u0430\u0434"
    as_saved = farm.encode("cp1251").decode("latin-1")
    fruit.assign(farm=as_saved).to_stata("fruit.dta", write_index=False, version=114)
    run("select fruit.dta --target ripe --encoding cp1251 --carry farm --subset out.csv")
    assert set(pd.read_csv("out.csv")["farm"]) == {farm}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_advice_on_a_repeated_name_works(suffix, fruit, run, capsys):
    table = fruit.set_axis(["girth", "tilt", "girth", "ripe"], axis=1)
    getattr(table, "to_csv" if suffix == "csv" else "to_excel")(f"twice.{suffix}", index=False)
    line = f"select twice.{suffix} --target ripe"
    advice = shlex.split(run(line).err.partition(" with ")[2])
    assert advice == ["--drop", "girth (2)"]
    assert main([*line.split(), *advice, "--save", "kept.json"]) == 0
    capsys.readouterr()
    assert "The first is taken" in run(f"apply kept.json twice.{suffix} --subset small.csv").err
    assert pd.read_csv("small.csv")["girth"].equals(fruit["girth"])


@pytest.mark.parametrize("form", ["part-*.parquet", "file://{}/part-*.parquet"])
def test_parquet_by_a_pattern_or_a_url_and_no_part_is_overwritten(form, fruit, run, tmp_path):
    fruit[:50].to_parquet("part-1.parquet")
    fruit[50:].to_parquet("part-2.parquet")
    source = form.format(tmp_path)
    outcome = run(f"select {source} --target ripe --save kept.json --report report.html")
    assert outcome.selected == ["girth"]
    assert run(f"apply kept.json {source} --subset small.csv").status == 0
    assert pd.read_csv("small.csv")["girth"].equals(fruit["girth"])

    assert "overwrite the input" in run(f"apply kept.json {source} --subset part-2.parquet").err
    assert pd.read_parquet("part-2.parquet").shape == (30, 4)


def test_a_pattern_of_other_files_says_what_can_read_them(fruit, run):
    fruit.to_csv("part-1.csv")
    err = run("select part-*.csv --target ripe").err
    assert "part-1.csv is not a Parquet file. The command line reads other formats from one" in err
