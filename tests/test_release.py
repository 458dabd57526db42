"""What release 0.1.0 stored and promised still holds."""

import json
import pickle
import re
import shutil

import pandas as pd
import pytest
import xgboost
from sklearn.base import clone

from gpusel import BorutaShap
from gpusel._backend.containers import to_host
from gpusel._cli.main import main
from gpusel._run.checkpoint import open_checkpoint
from tests.release import cases

EXPECTED = json.loads((cases.FOLDER / "expected.json").read_text())
pytestmark = [
    pytest.mark.full_learner,
    pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning"),
]


def stored(name):
    return pickle.loads((cases.FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_half_finished_checkpoint_resumes_to_the_releases_result(name, tmp_path):
    path = shutil.copy(cases.FOLDER / f"{name}.jsonl", tmp_path)
    resumed, released = cases.fit_selector(name, cases.WHOLE, path), stored(name)
    # Another XGBoost samples other rows and columns, so only the stored trials are the same.
    same = cases.WHOLE if xgboost.__version__ == EXPECTED["xgboost"] else cases.HALF
    pd.testing.assert_frame_equal(resumed.history_[:same], released.history_[:same], rtol=1e-5)
    assert resumed.selected_[:2] == released.selected_ == ["a", "b"]
    assert same == cases.HALF or resumed.results_["decision"].equals(released.results_["decision"])


@pytest.mark.parametrize("case", cases.SEEDED)
def test_generator_1_gives_the_same_cuts_layouts_probes_splits_and_samples(device, case, tmp_path):
    path = tmp_path / "run.jsonl"
    with open_checkpoint(
        shutil.copy(cases.FOLDER / f"seeded-{case.replace(' ', '-')}.jsonl", tmp_path)
    ) as released:
        header = released.header | {"device": device.name.partition(":")[0]}
    with open_checkpoint(path) as checkpoint:
        checkpoint.start(header)
    cases.fit_seeded(case, path, resumed=False, device=device.name)
    with cases.digests_of_matrices(to_host) as digests:
        cases.fit_seeded(case, path, resumed=True, device=device.name)
    assert digests == EXPECTED["digests"][case]


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_pickled_selector_transforms_summarises_plots_reports_and_fits(name, tmp_path):
    selector, (X, y), expected = stored(name), cases.table(), EXPECTED["selectors"][name]
    pd.testing.assert_frame_equal(selector.transform(X), X[expected["selected"]])
    facts, _, advice = selector.summary().partition("\n2 column(s) are undecided")
    assert (facts, bool(advice)) == (expected["summary"], bool(selector.tentative_))
    figure = pytest.importorskip("matplotlib.figure").Figure()
    labels = [label.get_text() for label in selector.plot(ax=figure.subplots()).get_yticklabels()]
    assert sorted(labels) == sorted(X.columns)
    assert len(selector.plot_history(ax=figure.subplots()).lines) > len(X.columns)
    selector.report(tmp_path / "report.html")
    assert "<td>of group</td>" in (tmp_path / "report.html").read_text()
    if hasattr(selector, "apply_rough_fix"):
        assert selector.apply_rough_fix().tentative_ == []
    assert clone(selector).fit(X, y).selected_[:2] == selector.fit(X, y).selected_[:2] == ["a", "b"]


def test_pickled_stand_ins_and_stability_open():
    others, X = stored("others"), cases.table()[0][["a", "noise"]]
    for name in ("BorutaShap", "PowerShap", "BorutaPy"):
        assert list(others[name].transform(X).columns) == ["a"]
    others["BorutaShap"].TentativeRoughFix()
    assert others["BorutaShap"].accepted == ["a"]
    assert others["Stability"].frequency["a"] == 1


@pytest.mark.parametrize("name", EXPECTED["signatures"])
def test_a_call_that_the_release_took_means_the_same(name):
    released, now = EXPECTED["signatures"][name], cases.signatures()[name]
    by_position = [each for each in released if each[1].startswith("POSITIONAL")]
    assert now[: len(by_position)] == by_position
    assert all(each in now for each in released)
    assert all(each[2] or each[1].startswith("VAR") for each in now if each not in released)


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_fitted_attributes_and_result_columns_stay(name):
    selector, expected = cases.fit_selector(name, 2), EXPECTED["selectors"][name]
    assert set(expected["attributes"]) <= set(vars(selector))
    kinds = {column: kind.kind for column, kind in selector.results_.dtypes.items()}
    assert list(kinds.items())[: len(expected["columns"])] == list(expected["columns"].items())


@pytest.mark.parametrize("command", EXPECTED["flags"])
def test_flags_stay(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(EXPECTED["flags"][command]) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))


def test_a_checkpoint_of_the_release_goes_on_without_screens(tmp_path):
    path = shutil.copy(cases.FOLDER / "BorutaShap.jsonl", tmp_path)
    assert "screen_p_value" not in cases.fit_selector("BorutaShap", cases.HALF, path).results_
    with pytest.raises(ValueError, match="was made with screens=False, not True"):
        BorutaShap(screens=True, random_state=7).fit(*cases.table(), checkpoint=path)
    BorutaShap(screens=False, n_trials=2, random_state=7).fit(*cases.table(), checkpoint=path)
