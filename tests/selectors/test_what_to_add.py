"""The recipe for which few columns to add to those of a model."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from gpusel import ConditionalFDR, MinimalSet
from gpusel._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")

BASE = ["income", "age"]


@pytest.fixture
def table(rng):
    """Of the target's variance, the base explains 2, `debt` 4, `tenure` 1 and nothing else 1.

    Three gauges of the debt each add to the base too, but not to the debt.
    """
    X = pd.DataFrame(rng.normal(size=(1500, 5)), columns=[*BASE, "tenure", "debt", "noise"])
    gauges = {f"gauge {number}": X["debt"] + rng.normal(size=1500) for number in range(3)}
    y = X["income"] + X["age"] + 2 * X["debt"] + X["tenure"] + rng.normal(size=1500)
    return X.assign(**gauges, twice=2 * X["income"]), y


@pytest.mark.parametrize("model", [None, LinearRegression()])
def test_it_gives_the_order_and_each_gain(table, model):
    screen = ConditionalFDR(given=BASE, cv=3)
    selector = MinimalSet(model, keep=BASE, screen=screen, cv=3, random_state=0).fit(*table)
    assert selector.selected_ == [*BASE, "tenure", "debt"]
    assert selector.results_.loc[["noise", "twice"], "reason"].tolist() == ["screen", "screen"]

    pattern = r"alone score (\S+)\. Add, in this order: debt \((\S+)\); tenure \((\S+)\)\."
    figures = re.search(pattern, selector.summary()).groups()
    np.testing.assert_allclose(np.array(figures, float), [2 / 8, 4 / 8, 1 / 8], atol=0.05)


def test_the_command_line_gives_them_too(table, tmp_path, capsys):
    X, y = table
    X.assign(y=y).to_csv(tmp_path / "loans.csv", index=False)
    command = ["select", str(tmp_path / "loans.csv"), "--target", "y", "--seed", "0"]
    command += ["--method", "minimal", "--given", *BASE]

    assert main([*command, "--fdr", "0.05", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["selected"] == [*BASE, "tenure", "debt"]
    first, second, *others = answer["additions"]
    assert (first["columns"], second["columns"]) == (["debt"], ["tenure"])
    assert second["score"] == pytest.approx(first["score"] + second["gain"])
    assert [step["selected"] for step in answer["additions"]] == [True, True] + [False] * len(
        others
    )

    assert main([*command, "--alpha", "0.05"]) != 0
    assert "with --given takes --fdr" in capsys.readouterr().err
