"""Checkpoints: a run that is stopped in any way resumes to the result of an unbroken one."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from xgboost import XGBClassifier

from gpusel import Boruta, BorutaShap
from gpusel._plan import Plan
from gpusel._run import choices
from gpusel._run.checkpoint import CheckpointError, open_checkpoint
from gpusel._trial.trials import Trials
from tests.tables import SELECTORS, make_frame, quick

SAMPLE = Path(__file__).parents[1] / "release" / "88f8b71" / "checkpoint-format-1.jsonl"
X, Y = make_frame()
pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def trained(monkeypatch):
    """Return a list that collects the index of each trial that really runs."""
    indices = []
    run = Trials.run

    def recording_run(self, plan, log):
        indices.append(plan.index)
        return run(self, plan, log)

    monkeypatch.setattr(Trials, "run", recording_run)
    return indices


def assert_same_run(one, other):
    pd.testing.assert_frame_equal(one.history_, other.history_, check_exact=True)
    pd.testing.assert_frame_equal(one.results_, other.results_, check_exact=True)


@pytest.mark.parametrize("kind", SELECTORS)
def test_an_unseeded_run_continues_to_the_unbroken_result(device, kind, path, trained):
    options = {
        "device": device.name,
        "explainer": "fused",
        "cv": KFold(3, shuffle=True),
        "n_trials": 5,
    }
    table = device.put_frame(X)
    for _ in range(2):
        first = quick(kind, random_state=None, max_duration=0, **options).fit(
            table, Y, checkpoint=path
        )
    resumed = quick(kind, random_state=None, n_jobs=2, progress=False, **options).fit(
        X, Y, checkpoint=path
    )
    assert first.n_trials_ == 2
    assert sorted(trained) == [0, 1, 2, 3, 4]
    assert_same_run(resumed, quick(kind, random_state=first.seed_, **options).fit(X, Y))


@pytest.mark.parametrize(("screens", "n_tentative"), [(False, 7), (True, 4)])
def test_more_trials_continue_and_the_rough_fix_needs_no_training(
    screens, n_tentative, path, trained
):
    selector = partial(quick, screens=screens)
    short = selector(n_trials=3).fit(X, Y, checkpoint=path)
    fixed = selector(n_trials=3, rough_fix=True).fit(X, Y, checkpoint=path)
    assert len(short.tentative_) == n_tentative
    assert fixed.selected_[:3] == ["a", "b", "c"]
    assert sorted(trained) == [0, 1, 2]  # Trials may start side by side.
    assert_same_run(short.apply_rough_fix(), fixed)
    assert short.selected_ == fixed.selected_
    assert short.tentative_ == []
    assert_same_run(selector().fit(X, Y, checkpoint=path), selector().fit(X, Y))


def test_a_release_with_other_defaults_goes_on_as_the_run_began(path, monkeypatch):
    expected = quick().fit(X, Y)
    quick(n_trials=2).fit(X, Y, checkpoint=path)
    monkeypatch.setattr(choices, "default_settings", lambda *_: {"n_estimators": 1})
    monkeypatch.setattr("gpusel._methods.base.AUTO_TRAIN_ROWS", 50)
    monkeypatch.setitem(BorutaShap.__init__.__kwdefaults__, "alpha", 1e-200)
    assert_same_run(quick().fit(X, Y, checkpoint=path), expected)


def sample_table():
    """Return the data of SAMPLE. It uses no generator, whose stream a later NumPy may change."""
    rows = np.arange(300)[:, None]
    values = (rows * rows * [7, 13, 29, 31] + rows * [3, 5, 11, 17]) % [101, 103, 107, 109]
    return pd.DataFrame(values, columns=list("abcd")), values[:, 0] + values[:, 1] > 100


def test_format_1_resumes(path, trained):
    shutil.copy(SAMPLE, path)
    # In several threads, the trials would start in any order.
    selector = BorutaShap(n_trials=9, n_jobs=1).fit(*sample_table(), checkpoint=path)
    assert selector.selected_ == ["a", "b"]
    assert selector.seed_ == 7
    assert trained[0] == 3
    assert path.read_bytes().startswith(SAMPLE.read_bytes())


@given(st.integers(0, SAMPLE.stat().st_size if SAMPLE.exists() else 0))
def test_a_file_cut_anywhere_keeps_its_whole_trials(tmp_path_factory, length):
    path = tmp_path_factory.mktemp("cut") / "run"
    content = SAMPLE.read_bytes()[:length]
    path.write_bytes(content)
    with open_checkpoint(path) as checkpoint:
        plans = [Plan(index, (0, 1, 2, 3), (0, 0, 1, 1, 2, 2, 3, 3)) for index in range(3)]
        whole = [checkpoint.header, *map(checkpoint.outcome_of, plans)]
    assert sum(record is not None for record in whole) == content.count(b"\n")


@given(st.data())
def test_any_changed_byte_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("changed") / "run"
    content = bytearray(SAMPLE.read_bytes())
    content[data.draw(st.integers(-1, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    with pytest.raises(CheckpointError, match="damaged"), open_checkpoint(path):
        pass
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, {"X": X.assign(g=X["g"].mask(X.index == 9, X["g"] + 1e-12))}, "values in X"),
        ({}, {"X": X.rename(columns=str.upper)}, "column names"),
        ({}, {"y": Y.to_numpy()[::-1]}, "target"),
        ({}, {"sample_weight": 1 + Y}, "sample_weight"),
        ({}, {"groups": X.index % 30}, "groups"),
        ({"kind": Boruta}, {}, "selector BorutaShap"),
        ({"random_state": 1}, {}, "random_state=0"),
        ({"alpha": 0.01}, {}, "alpha=0.05"),
        ({"model": XGBClassifier(n_estimators=3)}, {}, "n_estimators"),
        ({"model": LogisticRegression()}, {}, "model="),
    ],
)
def test_other_data_or_settings_are_refused_with_the_reason(path, options, data, message):
    model = XGBClassifier(n_estimators=2)
    quick(model=model, n_trials=1).fit(X, Y, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        quick(**{"model": model, **options}).fit(**{"X": X, "y": Y, **data}, checkpoint=path)
    assert path.read_bytes() == before


def test_another_file_a_lost_line_and_a_live_run_are_refused(path):
    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    for content, message in (
        (b"a,b", "not a gpusel checkpoint"),
        (lines[0] + lines[2], "trial 1 is missing"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            quick().fit(X, Y, checkpoint=path)
        assert path.read_bytes() == content
    path.unlink()
    with open_checkpoint(path), pytest.raises(ValueError, match="another run"):
        quick().fit(X, Y, checkpoint=path)


def test_a_full_disk_loses_no_earlier_trial(path, trained):
    resource = pytest.importorskip("resource")
    quick(n_trials=2, n_jobs=1).fit(X, Y, checkpoint=path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 40, limits[1]))
    try:
        with pytest.raises(OSError, match="stored so far are kept"):
            quick(n_jobs=1).fit(X, Y, checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    resumed = quick(n_jobs=1).fit(X, Y, checkpoint=path)
    assert trained[:4] == [0, 1, 2, 2]
    assert_same_run(resumed, quick().fit(X, Y))


def test_ctrl_c_keeps_the_trial_in_hand(path, monkeypatch):
    run = Trials.run
    handler = signal.getsignal(signal.SIGINT)

    def interrupted(self, plan, log):
        if plan.index == 1:
            signal.raise_signal(signal.SIGINT)
        return run(self, plan, log)

    monkeypatch.setattr(Trials, "run", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(KeyboardInterrupt):
            quick().fit(X, Y, checkpoint=path)
    finally:
        restored = signal.signal(signal.SIGINT, handler)
    assert path.read_bytes().count(b"\n") == 3
    assert restored == signal.default_int_handler


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.full_learner  # as in the other process
def test_the_command_line_survives_kill_9(path, tmp_path, capsys):
    pytest.importorskip("python_calamine")
    from gpusel._cli.main import main

    X.assign(y=Y).to_parquet(tmp_path / "t.parquet")
    arguments = [
        "select",
        str(tmp_path / "t.parquet"),
        "--target",
        "y",
        "--seed",
        "3",
        "--method",
        "shadow-fdr",
        "--trials",
        "40",
    ]
    stored = ["--checkpoint", str(path)]
    with subprocess.Popen(
        [sys.executable, "-m", "gpusel", *arguments, *stored], cwd=SAMPLE.parents[3]
    ) as process:
        while process.poll() is None and not (path.exists() and path.read_bytes().count(b"\n") > 2):
            time.sleep(0.005)
        process.kill()
    assert 2 < path.read_bytes().count(b"\n") < 41
    for name, more in (("resumed.csv", stored), ("unbroken.csv", [])):
        assert main([*arguments, *more, "--output", str(tmp_path / name)]) == 0
    assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "unbroken.csv").read_text()


def test_a_fit_that_fails_before_any_trial_can_be_corrected(path):
    with pytest.raises(ValueError, match="folds need"):
        quick(cv=10_000).fit(X, Y, checkpoint=path)
    assert_same_run(quick(cv=2).fit(X, Y, checkpoint=path), quick(cv=2).fit(X, Y))
    assert len(path.read_text().split("gpusel-checkpoint")) == 2


@pytest.mark.parametrize("container", [pd.Series, pd.Index, np.array])
def test_a_change_inside_any_collection_is_seen(container, path):
    def fit(last):
        model = XGBClassifier(n_estimators=2, feature_weights=container([1.0] * 6 + [last]))
        return quick(model=model, n_trials=1).fit(X, Y, checkpoint=path)

    assert_same_run(fit(1.0), fit(1.0))
    with pytest.raises(CheckpointError, match="was made with model"):
        fit(2.0)


def test_a_series_that_the_release_stored_as_nothing_still_matches(path, trained):
    model = XGBClassifier(n_estimators=2, feature_weights=pd.Series(np.ones(7)))
    quick(model=model, n_trials=1).fit(X, Y, checkpoint=path)
    with open_checkpoint(path) as stored:
        stored.header["settings"]["model"]["XGBClassifier"]["feature_weights"] = {"Series": {}}
        stored.start(stored.header)
        stored.add(*stored.trials[0])
    quick(model=model, n_trials=2).fit(X, Y, checkpoint=path)
    assert trained == [0, 1]
