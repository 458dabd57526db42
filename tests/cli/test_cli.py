"""The commands `select`, `apply` and `demo`, run as a user runs them."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpusel import _METHODS as METHODS
from gpusel import BorutaShap
from gpusel._cli.main import main
from gpusel._files.compression import open_bytes
from tests.tables import make_frame

pytest.importorskip("python_calamine")


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Save table.csv in an empty working folder. Of its columns, a, b and c bear on the label."""
    monkeypatch.chdir(tmp_path)
    X, y = make_frame(n_columns=5)
    table = X.round(4).assign(label=y.map({0: "stays", 1: "leaves"}))
    table.to_csv("table.csv", index=False)
    return table


@pytest.fixture
def select(capsys):
    """Return a function that runs `gpusel select`, and gives its status, output and errors."""

    def run(*arguments, file="table.csv"):
        status = main(["select", file, "--seed", "0", "--target", "label", *arguments])
        out, err = capsys.readouterr()
        return status, out, err

    return run


@pytest.mark.parametrize("method", METHODS)
def test_each_method_prints_json(table, select, method):
    status, out, err = select("--method", method, "--json")
    answer = json.loads(out)
    assert status == 0
    assert list(answer) == ["selected", "tentative", "rejected"]
    assert answer["selected"][:3] == ["a", "b", "c"]
    assert sorted(name for names in answer.values() for name in names) == list("abcde")
    assert f"{METHODS[method]} (classification" in err


def test_columns_that_act_together_are_listed_up_to_the_order(table, select):
    table.assign(label=table["a"] * table["b"] > 0).to_csv("table.csv", index=False)
    (found,) = json.loads(select("--max-order", "2", "--trials", "2", "--json")[1])["interactions"]
    assert (found["columns"], found["order"]) == (["a", "b"], 2)
    assert "interactions" not in select("--max-order", "1", "--trials", "2", "--json")[1]
    for flags in ("--max-order 0", "--max-order 2 --no-screens"):
        status, _, err = select(*flags.split())
        assert status == 2
        assert "--max-order" in err


def test_csv_and_parquet_give_the_same_text(table, select):
    table.to_parquet("table.parquet")
    out = select()[1]
    assert out.startswith("3 selected")
    assert select(file="table.parquet")[1] == out.replace("table.csv", "table.parquet")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "feather", "xlsx"])
def test_outputs_hold_the_results_and_the_reduced_table(table, select, suffix):
    assert select("--output", f"results.{suffix}", "--subset", f"small.{suffix}")[0] == 0
    read = {
        "csv": pd.read_csv,
        "tsv": pd.read_table,
        "parquet": pd.read_parquet,
        "feather": pd.read_feather,
        "xlsx": lambda path: pd.read_excel(path, engine="calamine"),
    }[suffix]
    results = read(f"results.{suffix}")
    assert results.query("decision == 'selected'")["column"].tolist() == ["a", "b", "c"]
    pd.testing.assert_frame_equal(
        read(f"small.{suffix}"), table[["a", "b", "c", "label"]], check_dtype=False
    )
    assert len(list(Path().iterdir())) == 3


def test_named_columns_reach_fit_and_are_not_candidates(table, select, monkeypatch):
    seen = {}
    fit = BorutaShap.fit

    def recording(selector, X, y, **options):
        seen.update(options, columns=list(X.columns), **selector.get_params())
        return fit(selector, X, y, **options)

    monkeypatch.setattr(BorutaShap, "fit", recording)
    table.assign(shop=np.arange(400) % 40, w=2).to_csv("table.csv", index=False)
    flags = "--drop d,E --group SHOP --weight w --time-ordered --task classification --device cpu"
    assert select(*flags.split())[0] == 0
    assert seen["columns"] == ["a", "b", "c"]
    assert seen["groups"].nunique() == 40
    assert seen["sample_weight"].sum() == 800
    assert seen["time_ordered"] is True
    assert seen["task"] == "classification"
    assert seen["device"] == "cpu"


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["--target", "lable"], None, "Did you mean 'label'?"),
        (["--drop", "zzz"], None, "--drop: there is no column 'zzz'"),
        (["--drop", "label"], None, "is the target"),
        (["--weight", "a"], None, "--weight is negative"),
        (["--device", "tpu"], None, "device must be"),
        (["--device", "cuda:99"], None, "CuPy"),
        (["--task", "regression"], None, "target of numbers"),
        (["--separator", ";;"], None, "one character"),
        (["--encoding", "klingon"], None, "--encoding klingon is unknown"),
        (["--seed", "-1"], None, "random_state"),
        (["--subset", "table.csv"], None, "overwrite the input"),
        (["--subset", "kept.csv"], None, "overwrite another output"),
        (["--subset", "nowhere/small.csv"], None, "writable folder"),
        (["--subset", "small.docx"], None, "format"),
        ([], "", "empty"),
        ([], "a,label\n", "no rows"),
        ([], "a,label\n1,x\n2,x\n", "only one class"),
        ([], "a,a,label\n1,2,x\n2,3,y\n", "duplicate column names"),
        ([], "a,label\n1,x\n2,\n3,y\n", "missing (NaN) in 1 of 3 rows, first in row 3"),
    ],
)
def test_bad_input_gets_one_line_and_overwrites_nothing(table, select, arguments, content, message):
    if content is not None:
        Path("table.csv").write_text(content)
    Path("kept.csv").write_text("earlier results")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = select("--output", "kept.csv", *arguments)
    assert status == 2
    assert out == ""
    assert err.count("\n") == 1
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "file", ["absent.csv", "damaged.parquet", "damaged.xlsx", "damaged.feather"]
)
def test_an_unreadable_file_is_named(table, select, file):
    if file.startswith("damaged"):
        Path(file).write_bytes(b"PAR1 and then nothing")
    status, _, err = select(file=file)
    assert status == 2
    assert file in err


def test_the_demo_finds_its_planted_columns():
    done = subprocess.run(
        [sys.executable, "-m", "gpusel", "demo"],
        capture_output=True,
        text=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert "Found 6 of the 6 relevant columns, and kept 0 of the 94" in done.stdout
    assert "On rows that the selection never saw, AUC is 0.8" in done.stdout
    assert "100 columns became 5" in done.stdout


def test_a_wide_tolerance_leaves_one_column(table, select):
    table.to_csv("table.csv", index=False)
    status, out, _ = select("--method", "minimal", "--tolerance", "1", "--json")
    assert status == 0
    assert len(json.loads(out)["selected"]) == 1


def test_the_whole_job(table, select, capsys):
    table.assign(id=[f"{row:05}" for row in range(400)]).to_csv("table.csv", index=False)
    flags = "--method minimal --n-features 4 --keep E --block ad=a,D --carry id --evaluate --json"
    files = "--save kept.json --subset subset.csv --report report.html"
    status, out, _ = select(*flags.split(), *files.split())
    answer = json.loads(out)
    assert status == 0
    assert len(answer["selected"]) == 4
    assert {"a", "d", "e"} < set(answer["selected"])
    assert [len(names) for names in answer["evaluation"]["selected"]] == [4] * 5
    assert answer["evaluation"]["difference"] < 0
    page = Path("report.html").read_text("utf-8")
    assert "On rows that the selection never saw" in page
    assert "From 400 rows of table.csv." in page
    assert list(pd.read_csv("subset.csv")) == [*answer["selected"], "label", "id"]

    new = pd.read_csv("table.csv", dtype=str).drop(columns="label").iloc[:3, ::-1]
    new.assign(other="1/2/2020").to_csv("new.csv", index=False, sep=";")
    assert main(["apply", "kept.json", "new.csv", "--subset", "small.csv", "--carry", "id"]) == 0
    assert pd.read_csv("small.csv", dtype=str, sep=";").equals(
        new[["id", *answer["selected"][::-1]]]
    )

    new.drop(columns=["a", "e"]).to_csv("lacking.csv", index=False)
    for arguments, message in (
        ("kept.json lacking.csv --subset no.csv", "lacks 2 of the selected columns: ['a', 'e']"),
        ("table.csv new.csv --subset no.csv", "table.csv is damaged, or is not a saved"),
        ("kept.json new.csv --subset new.csv", "would overwrite the input"),
    ):
        assert main(["apply", *arguments.split()]) == 2
        assert message in capsys.readouterr().err
    assert not Path("no.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--keep z", "--keep: there is no column 'z'"),
        ("--block a,b", "--block takes NAME=COLUMN,COLUMN"),
        ("--block x=a,b --block y=b", "'b' is in two blocks"),
        ("--n-features 2", "needs --method minimal"),
        ("--tolerance 0", "needs --method minimal"),
        ("--method minimal --tolerance -1", "tolerance must"),
        ("--method minimal --tolerance 2se", "'1se'"),
        ("--carry a --drop a", "both --carry and --drop"),
    ],
)
def test_faults_of_keep_and_block(table, select, flags, message):
    status, _, err = select(*flags.split())
    assert status == 2
    assert message in err


def test_repeats_a_cap_and_the_report(table, select):
    flags = (
        "--trials 9 --repeats 2 --max-features 2 --report report.html --output results.csv --json"
    )
    status, out, _ = select(*flags.split())
    answer = json.loads(out)
    assert status == 0
    assert len(answer["selected"]) == 2
    assert sum(answer["frequency"].values()) == 2
    assert pd.read_csv("results.csv")["frequency"].tolist() == list(answer["frequency"].values())
    assert "<button>repeats</button>" in Path("report.html").read_text("utf-8")


def test_a_name_that_the_terminal_cannot_show_is_escaped(table, select, monkeypatch):
    table.rename(columns={"a": "\u6e29"}).to_csv("table.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert select("--trials", "2")[0] == 0
    assert b"\\u6e29" in sys.stdout.buffer.getvalue()


ROWS = [
    ['"id"', "member", "noise", "sign", "fee", "label"],
    ["00001", "Yes", "1", "+", '"$3,886"', "Yes"],
    ["00002", " no ", "2", "-", "-1.50", "No"],
    ["89490000000000149384", "", "3", '"K\u00f6ln; ""a""\nb"', "NA", "No"],
]


def text_of(rows, separator, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.mark.parametrize(
    ("name", "separator", "encoding", "start", "end"),
    [
        ("t.csv", ",", "utf-8", "", "\n"),
        ("t.csv", ";", "utf-8", "\ufeff", "\r\n"),
        ("t.txt", "|", "cp1252", "", "\r\n"),
        ("t.tsv.gz", "\t", "utf-16", "", "\n"),
    ],
)
def test_a_subset_is_the_file_less_its_other_columns(
    table, select, name, separator, encoding, start, end
):
    with open_bytes(Path(name), "wb") as file:
        file.write((start + text_of(ROWS, separator, end)).encode(encoding))
    flags = f"--keep member sign fee --drop noise --carry id --save s.json --encoding {encoding}"
    assert select(*flags.split(), "--subset", f"selected.{name}", file=name)[0] == 0
    flags = f"--carry id label --subset applied.{name} --encoding {encoding}"
    assert main(["apply", "s.json", name, *flags.split()]) == 0
    expected = start + text_of([row[:2] + row[3:] for row in ROWS], separator, end)
    for written in ("selected", "applied"):
        with open_bytes(Path(f"{written}.{name}"), "rb") as file:
            assert file.read() == expected.encode(encoding)


@pytest.fixture
def apply_saved(table, select):
    """Save a selection of the column a, and return the start of the command that applies it."""
    assert select("--keep", "a", "--max-features", "1", "--save", "s.json")[0] == 0
    return ["apply", "s.json"]


def test_only_what_would_run_as_a_formula_gets_an_apostrophe(apply_saved):
    plain = ["+", "-", "--", "-5", '"-1,5"', "-2e-3", "-$4.50", "+3%", "a=b", '""']
    formulas = ["=1+1", "@x", "+a", "-1+1", "-2+cmd|'x'!A0"]
    Path("new.csv").write_text("a,z\n" + ",0\n".join([*plain, *formulas, '"=a,b"', ""]))
    assert main([*apply_saved, "new.csv", "--subset", "out.csv"]) == 0
    expected = ["a", *plain, *(f"'{formula}" for formula in formulas), '"\'=a,b"']
    assert Path("out.csv").read_text().split() == expected


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_typed_subset_of_text_loses_no_word_digit_or_row(apply_saved, suffix):
    Path("new.csv").write_text(f"a,id,z\nYes,007,0\n,,0\n-,{2**70},0\n")
    assert main([*apply_saved, "new.csv", "--carry", "id", "--subset", f"out.{suffix}"]) == 0
    if suffix == "parquet":
        written = pd.read_parquet("out.parquet")
    else:
        written = pd.read_excel("out.xlsx", engine="calamine", dtype=str)
    assert written.fillna("").to_dict("list") == {
        "a": ["Yes", "", "-"],
        "id": ["007", "", str(2**70)],
    }


def test_a_subset_of_parquet_keeps_its_types_and_its_index(apply_saved):
    frame = pd.DataFrame({"a": pd.array([1, None], "Int8"), "z": 0}, pd.Index(["p", "q"], name="i"))
    frame.to_parquet("new.parquet")
    assert main([*apply_saved, "new.parquet", "--subset", "out.parquet"]) == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame[["a"]])


def test_a_subset_of_a_workbook_keeps_numbers_among_text_and_carried_ones(apply_saved):
    frame = pd.DataFrame({"a": ["x", 2.5, "Yes"], "price": [0.125, 3.5, 7.0]})
    frame.to_excel("new.xlsx", index=False, engine="xlsxwriter")
    assert main([*apply_saved, "new.xlsx", "--carry", "price", "--subset", "out.csv"]) == 0
    assert Path("out.csv").read_text().split() == ["a,price", "x,0.125", "2.5,3.5", "Yes,7.0"]
