"""What each release stored and promised still holds."""

import json
import pickle
import re
import shutil
import tarfile
from functools import cache
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from sklearn.base import clone

from gpusel import BorutaShap, load
from gpusel._backend.containers import to_host
from gpusel._cli.main import main
from gpusel._display import effect_plots, pictures
from gpusel._run.checkpoint import open_checkpoint
from tests.release import cases


@cache
def stored_runs(release):
    """Return the contents of each file in a release's archive, by its name."""
    with tarfile.open(release / "runs.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


FIRST, SECOND, THIRD = [cases.FOLDER / commit for commit in cases.RELEASES]
PROMISED = {
    release: json.loads(stored_runs(release)["expected.json"]) for release in (FIRST, SECOND, THIRD)
}
# These former defaults are "auto" today, so that setting one can be told from leaving it out.
NOW_AUTO = {
    "percentile": "100",
    "test": "'binomial'",
    "correction": "'two-step'",
    "null_guard": "True",
    "shadows": "'independent'",
    "tolerance": "'1se'",
}
pytestmark = [
    pytest.mark.full_learner,
    pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning"),
]


def stored(name, release=FIRST):
    return pickle.loads(stored_runs(release)[f"{name}.pickle"])


def unpacked(release, name, folder):
    """Decompress a stored file into `folder`, and return its path."""
    (folder / name).write_bytes(stored_runs(release)[name])
    return folder / name


def in_each_release(part, releases=PROMISED):
    """Run a test for each name in one part of each release's expected.json."""
    listed = [(release, name) for release in releases for name in PROMISED[release][part]]
    ids = [f"{release.name}-{name}" for release, name in listed]
    return pytest.mark.parametrize(("release", "name"), listed, ids=ids)


@cache
def todays_fit(name):
    """Return a fit with the options of a stored run. Tests share it, and so must only read it."""
    return cases.fit_stored_run(name, max_duration=0)


EFFECT_PICTURES = {}


@pytest.fixture
def equal_effects_drawn_once(monkeypatch):
    """The stored runs share a table, so most of their effects are the same to the last bit.

    The narrow copy of a picture is made by the same code as the wide one, and so is not drawn.
    """
    svg_of = pictures.svg_of

    def once(draw, size, key):
        if key.endswith(str(pictures.NARROW)):
            return "<svg></svg>"
        if getattr(draw, "func", None) is not effect_plots.plot_effect:
            return svg_of(draw, size, key)
        result, position = draw.args
        effect = result.effects[result.effects["position"] == position]
        names = result.target_name, *result.output_names
        content = effect.to_csv(index=False), str(effect.dtypes), names, size, key
        if content not in EFFECT_PICTURES:
            EFFECT_PICTURES[content] = svg_of(draw, size, key)
        return EFFECT_PICTURES[content]

    monkeypatch.setattr(pictures, "svg_of", once)


def trial_record(path, index):
    line = Path(path).read_text().splitlines()[1 + index]
    return json.loads(line.partition("\t")[0])


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_half_finished_checkpoint_goes_on_with_the_trial_that_the_release_ran(name, tmp_path):
    """New importances depend on the version of XGBoost, so the next plan is compared instead."""
    path = shutil.copy(FIRST / f"{name}.jsonl", tmp_path)
    resumed = cases.fit_selector(name, cases.WHOLE, path)
    released = stored(name)
    pd.testing.assert_frame_equal(resumed.history_[: cases.HALF], released.history_[: cases.HALF])
    assert resumed.selected_[:2] == released.selected_ == ["a", "b"]
    new_trial = trial_record(path, cases.HALF)
    released_trial = trial_record(FIRST / f"{name}-whole.jsonl", cases.HALF)
    assert new_trial["columns"] == released_trial["columns"]
    assert new_trial["probes"] == released_trial["probes"]


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_finished_checkpoint_gives_the_releases_decisions(name, tmp_path):
    path = shutil.copy(FIRST / f"{name}-whole.jsonl", tmp_path)
    resumed = cases.fit_selector(name, cases.WHOLE, path)
    released = stored(name)
    pd.testing.assert_frame_equal(resumed.history_, released.history_)
    assert resumed.results_["decision"].equals(released.results_["decision"])


@in_each_release("selectors", [SECOND, THIRD])
@pytest.mark.parametrize("cut_short", [False, True])
def test_a_checkpoint_keeps_every_stored_trial_and_runs_none_again(
    release, name, cut_short, tmp_path
):
    path = unpacked(release, f"{name}.jsonl", tmp_path)
    released = load(unpacked(release, f"{name}.json", tmp_path))
    lines = path.read_bytes().splitlines(keepends=True)
    before = b"".join(lines[:-1] if cut_short else lines)
    path.write_bytes(before)
    resumed = cases.fit_stored_run(name, path)
    assert path.read_bytes().startswith(before)

    n_stored = released.n_trials_ - 1 if cut_short else released.n_trials_
    n_added = path.read_bytes().count(b"\n") - before.count(b"\n")
    if release == SECOND:
        n_for_next_column = 0 if resumed._next_addition is None else resumed.cv
        assert n_added == resumed.n_trials_ - n_stored + n_for_next_column
    elif cut_short:  # A race's fits and the refits for the gains are no rows of the history.
        assert n_added or resumed.stop_reason_ == "decided"
    else:
        assert not n_added
    pd.testing.assert_frame_equal(resumed.history_[:n_stored], released.history_[:n_stored])
    assert {"x0", "x1"} <= set(resumed.selected_)
    if name.startswith("MinimalSet") and not cut_short:
        pd.testing.assert_frame_equal(resumed.path_[["score"]], released.path_[["score"]])
        assert resumed.selected_ == released.selected_
    if release == THIRD and not cut_short:
        # The tests before the trials are today's, so only what the trials gave must be the same.
        compared = released.results_.columns.intersection(["hits", "trials", "gain"])
        pd.testing.assert_frame_equal(
            resumed.results_[compared], released.results_[compared], rtol=1e-3
        )
        was_clear = released.results_["adjusted_p_value"] < 1e-3
        assert resumed.support_[was_clear & released.support_].all()


@in_each_release("selectors", [SECOND, THIRD])
@pytest.mark.usefixtures("equal_effects_drawn_once")
def test_a_saved_and_a_pickled_selection_open_whole(release, name, tmp_path):
    expected = PROMISED[release]["selectors"][name]
    X = cases.wide_table()[0]
    saved = load(unpacked(release, f"{name}.json", tmp_path))
    pickled = pickle.loads(unpacked(release, f"{name}.pickle", tmp_path).read_bytes())
    pd.testing.assert_frame_equal(saved.results_, pickled.results_)
    for selector in (saved, pickled):
        assert set(expected["attributes"]) <= set(vars(selector))
        assert list(selector.results_)[: len(expected["columns"])] == list(expected["columns"])
        assert list(selector.subset(X)) == expected["selected"]
        assert getattr(selector, "tolerance", "auto") == "auto"
        assert selector.summary().splitlines()[:3] == expected["summary"].splitlines()[:3]
        assert all(selector.explain(column).startswith(repr(column)) for column in X.columns[:70:5])
    saved.report(tmp_path / "report.html")
    assert "<td>x69</td>" in (tmp_path / "report.html").read_text()
    if hasattr(saved, "apply_rough_fix"):
        assert set(saved.apply_rough_fix().selected_) >= set(expected["selected"])


@in_each_release("digests")
def test_a_generator_gives_the_same_cuts_layouts_probes_splits_and_samples(
    device, release, name, tmp_path
):
    path = tmp_path / "run.jsonl"
    released_path = shutil.copy(release / f"seeded-{name.replace(' ', '-')}.jsonl", tmp_path)
    with open_checkpoint(released_path) as released:
        header = released.header | {"device": device.name.partition(":")[0]}
    with open_checkpoint(path) as checkpoint:
        checkpoint.start(header)
    cases.fit_seeded(name, path, resumed=False, device=device.name)
    with cases.digests_of_matrices(to_host) as digests:
        cases.fit_seeded(name, path, resumed=True, device=device.name)
    assert digests == PROMISED[release]["digests"][name]


@pytest.mark.parametrize("name", cases.SELECTORS)
def test_a_pickled_selector_transforms_summarises_plots_reports_and_fits(name, tmp_path):
    selector = stored(name)
    X, y = cases.table()
    expected = PROMISED[FIRST]["selectors"][name]
    pd.testing.assert_frame_equal(selector.transform(X), X[expected["selected"]])
    facts, _, advice = selector.summary().partition("\n2 columns are undecided")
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


@pytest.mark.parametrize("release", PROMISED, ids=cases.RELEASES)
def test_pickled_stand_ins_and_stability_open(release):
    others = stored("others", release)
    X = cases.table()[0][["a", "noise"]]
    for name in ("BorutaShap", "PowerShap", "BorutaPy"):
        assert list(others[name].transform(X).columns) == ["a"]
    others["BorutaShap"].TentativeRoughFix()
    assert others["BorutaShap"].accepted == ["a"]
    assert others["Stability"].frequency["a"] == 1


@pytest.mark.parametrize("release", [SECOND, THIRD], ids=cases.RELEASES[1:])
def test_a_pickled_evaluation_summary_and_loaded_selection_open(release):
    others = stored("others", release)
    assert f"{others['Evaluation'].score_all:.4g} with all 7" in others["Evaluation"].summary()
    # That selector had a user's model and no screens, so today's words claim less for it.
    facts, _, caveat = others["loaded"].summary().partition("\nNoise that is lucky")
    assert facts == others["summary"].replace("carries clear", "appears to carry")
    assert bool(caveat) == (release == THIRD)
    assert repr(others["loaded"].model) == "LogisticRegression()"


def test_a_pickled_table_gives_the_same_values_and_selection_as_a_new_one():
    released = stored("table", THIRD)
    table, y = cases.table_view()
    assert (released.columns, released.shape) == (table.columns, table.shape)
    assert released.read("level").equals(table.read("level"))
    selector = BorutaShap(random_state=0)
    expected = clone(selector).fit(table, y)
    pd.testing.assert_frame_equal(selector.fit(released, y).results_, expected.results_)


@in_each_release("signatures")
def test_a_call_that_the_release_took_means_the_same(release, name):
    """Each parameter is listed by its name, its kind and its default."""
    released = PROMISED[release]["signatures"][name]
    if name in ("Boruta", "BorutaShap", "MinimalSet"):
        released = [
            [parameter, kind, "'auto'" if NOW_AUTO.get(parameter, "") == default else default]
            for parameter, kind, default in released
        ]
    todays = cases.signatures()[name]
    by_position = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]
    assert todays[: len(by_position)] == by_position
    assert all(parameter in todays for parameter in released)
    added = [parameter for parameter in todays if parameter not in released]
    assert all(default or kind.startswith("VAR") for _, kind, default in added)


@in_each_release("selectors")
def test_fitted_attributes_and_result_columns_stay(release, name):
    expected = PROMISED[release]["selectors"][name]
    selector = cases.fit_selector(name, 2) if release == FIRST else todays_fit(name)
    assert set(expected["attributes"]) <= set(vars(selector))
    kinds = {column: kind.kind for column, kind in selector.results_.dtypes.items()}
    assert list(kinds.items())[: len(expected["columns"])] == list(expected["columns"].items())


@in_each_release("selectors")
def test_a_stored_selector_keeps_its_results_and_gains_todays_attributes_and_columns(
    release, name, tmp_path
):
    path = unpacked(release, f"{name}.pickle", tmp_path)
    if release == FIRST:
        todays = stored(name).set_params(screens=False, max_duration=0)
        todays = clone(todays).fit(*cases.table())
    else:
        todays = todays_fit(name)
    upgraded = pickle.loads(path.read_bytes())
    with mock.patch("gpusel._selectors.base.upgrade_pickled", lambda state, *_: state):
        as_stored = pickle.loads(path.read_bytes()).results_

    assert list(as_stored) == list(PROMISED[release]["selectors"][name]["columns"])
    added = [column for column in todays.results_ if column not in as_stored]
    assert list(upgraded.results_) == [*as_stored, *added]
    pd.testing.assert_frame_equal(upgraded.results_[list(as_stored)], as_stored, check_exact=True)
    assert upgraded.results_.dtypes[added].equals(todays.results_.dtypes[added])
    assert set(vars(upgraded)) == set(vars(todays))
    if "adjusted_p_value" in added:
        assert upgraded.results_["adjusted_p_value"].isna().all()


def test_a_column_that_a_screen_of_the_second_release_found_quotes_the_screens_p_value(tmp_path):
    """No stored run has such a column, so one is made by changing what `found_by` says."""
    path = unpacked(SECOND, "BorutaShap.pickle", tmp_path)
    with mock.patch("gpusel._selectors.base.upgrade_pickled", lambda state, *_: state):
        as_stored = pickle.loads(path.read_bytes())
    as_stored.results_.loc["x20", "found_by"] = "association"

    upgraded = pickle.loads(pickle.dumps(as_stored))
    upgraded.save(tmp_path / "again.json")
    for selector in (upgraded, load(tmp_path / "again.json")):
        assert "though the model does without it (p = 0.0006)" in selector.explain("x20")
        assert selector.results_["p_value"].equals(as_stored.results_["p_value"])


def test_effects_stored_by_typical_values_claim_no_more_than_that(tmp_path):
    selector = load(unpacked(THIRD, "BorutaShap.json", tmp_path))
    assert re.search(r"\(where it is around [\d.]+\) to ", selector.explain("x0"))


@in_each_release("flags")
def test_flags_stay(release, name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    shown = re.findall(r"--[a-z-]+", capsys.readouterr().out)
    assert set(PROMISED[release]["flags"][name]) <= set(shown)


def test_a_checkpoint_of_the_release_goes_on_without_screens(tmp_path):
    path = shutil.copy(FIRST / "BorutaShap.jsonl", tmp_path)
    assert "screen_p_value" not in cases.fit_selector("BorutaShap", cases.HALF, path).results_
    with pytest.raises(ValueError, match="was made with screens=False, not True"):
        BorutaShap(screens=True, random_state=7).fit(*cases.table(), checkpoint=path)
    BorutaShap(screens=False, n_trials=2, random_state=7).fit(*cases.table(), checkpoint=path)
