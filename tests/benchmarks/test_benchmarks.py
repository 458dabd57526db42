import json
import sys

import pandas as pd
import pytest

from benchmarks import generated, quality
from benchmarks.charts import draw_scores
from benchmarks.markdown import read_tables, summary
from benchmarks.store import Store


def test_tables_read_back_as_means_and_deviations_under_one_name_per_method():
    records = pd.DataFrame(
        {
            "data": "a|b (big)",
            "method": ["Boruta_Py", "Boruta_Py", "Default"],
            "AUC": [0.8, 0.9, 0.7],
        }
    )
    typed = "| Method | R2 |\r\n|:--|--:|\r\n| boruta py | **-0.25 (0.5)** |\r\n"
    table = read_tables(
        f"{summary(records, ['data', 'method'], ['AUC', 'R2'])}\n\nText.\n\n{typed}"
    )
    assert table["method"].tolist() == ["BorutaPy", "all columns", "BorutaPy"]
    assert table.loc[0, ["data", "AUC mean", "AUC std"]].tolist() == ["a|b (big)", 0.85, 0.071]
    assert table.loc[2, ["R2 mean", "R2 std"]].tolist() == [-0.25, 0.5]


def test_a_store_resumes_after_a_line_cut_short(tmp_path):
    (tmp_path / "store").write_text('{"seed": 0, "found": 3}\n{"seed": 1, "fou')
    store = Store(tmp_path / "store")
    for seed in (0, 1):
        store.once({"seed": seed}, lambda: {"found": 9})
    assert store.frame()["found"].tolist() == [3, 9]


def test_the_quality_benchmark_scores_a_selection_that_never_saw_the_test_rows(
    tmp_path, monkeypatch
):
    seen = []

    def first_eight(X, y, seed):
        seen.append(len(X))
        return X.columns.astype(int) < 8

    problems = {
        "labels": lambda seed: generated.independent(seed, 200, 10),
        "quantity": generated.regression,
    }
    monkeypatch.setattr(quality, "problems", lambda _: problems)
    monkeypatch.setitem(quality.CONTENDERS, "BorutaPy", first_eight)
    arguments = ["--results", str(tmp_path), "--seeds", "1", "--methods", "BorutaPy"]
    monkeypatch.setattr(sys, "argv", ["quality", "--parts", "scores", *arguments])
    quality.main()
    quality.main()
    assert seen == [150, 750]

    table = read_tables((tmp_path / "quality.md").read_text())
    assert all(table[f"{score} mean"].count() == 2 for score in quality.SCORES)
    assert table.loc[0, ["found mean", "false mean"]].tolist() == [8, 0]
    tested = json.loads((tmp_path / "quality.jsonl").read_text().split("\n")[-1])["test"]
    panels = draw_scores(table).axes
    assert (len(panels), panels[-1].get_title()) == (4, "quantity: R2, test")
    assert panels[-1].patches[0].get_width() == pytest.approx(tested["R2"], abs=1e-3)


def test_the_quality_benchmark_counts_what_is_found_beside_shuffled_copies(tmp_path, monkeypatch):
    monkeypatch.setitem(quality.CONTENDERS, "BorutaPy", lambda X, *_: X.columns != "bmi")
    arguments = ["--results", str(tmp_path), "--seeds", "2", "--parts", "relevance"]
    arguments += ["--only", "diabetes", "--methods", "BorutaPy", "gpusel Boruta"]
    monkeypatch.setattr(sys, "argv", ["quality", *arguments])
    quality.main()
    assert "| diabetes | 80%, 2 of 2 | 100%, 0 of 2 |" in (tmp_path / "relevance.md").read_text()
