"""The command `each`, run as a user runs it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpusel._cli.main import main


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, rng):
    """y1 follows a, and =y2 follows b. All of a, c and y3 follow the batch."""
    monkeypatch.chdir(tmp_path)
    names = ["a", "b", "c", "y1", "w", "=y2", "y3"]
    table = pd.DataFrame(rng.normal(size=(400, 7)), columns=names)
    batch = rng.integers(3, size=400)
    table[["a", "c", "y3"]] += batch[:, None]
    table["y1"] += table["a"]
    table["=y2"] = (table["=y2"] + table["b"]).mask(rng.random(400) < 0.3)
    table = table.assign(w=rng.uniform(1, 2, 400), batch=np.array(list("pqr"))[batch]).round(4)
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_pairs_are_written(suffix, capsys):
    flags = ["--targets", "y1..y3", "--given", "batch", "--weight", "w", "--fdr", "0.001"]
    flags += ["--output", f"pairs.{suffix}"] + ["--plot", "map.svg"] * (suffix == "csv")
    assert main(["each", f"table.{suffix}", *flags]) == 0
    assert "3 columns against 3 targets in 400 rows, given 'batch'" in capsys.readouterr().out
    pairs = getattr(pd, f"read_{suffix}")(f"pairs.{suffix}")
    second = "'=y2" if suffix == "csv" else "=y2"  # A spreadsheet must not run it.
    assert pairs[["target", "column"]].to_numpy().tolist() == [["y1", "a"], [second, "b"]]
    assert Path("map.svg").exists() == (suffix == "csv")


def test_with_no_other_column_each_is_a_target_of_the_others(capsys):
    assert main(["each", "table.csv", "--targets", "a..batch", "--drop", "w"]) == 0
    assert "of the 42 pairs" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--targets", "y1..y9"], "there is no column 'y9'"),
        (["--targets", "y1", "--given", "y1"], "named by both --targets and --given"),
        (["--targets", "y1", "--output", "table.csv"], "overwrite the input"),
        (["--targets", "y1", "--plot", "map.doc"], "end it in .png"),
        (["--targets", "y1", "--fdr", "2"], "--fdr must be"),
    ],
)
def test_bad_flags_get_one_line(flags, message, capsys):
    assert main(["each", "table.csv", *flags]) == 2
    assert message in capsys.readouterr().err
