"""An option of Boruta's published rule chooses that rule, and the result says what it lacks."""

import json
import pickle
from pathlib import Path

import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from gpusel import Boruta, BorutaShap, MinimalSet, PowerShap, ShadowFDR, load
from gpusel._cli.main import main
from gpusel._run.checkpoint import open_checkpoint
from tests.release.test_release import stored_runs
from tests.tables import make_frame, quick

X, Y = make_frame(n_rows=200, n_columns=5)
AT_AUTO = {"percentile": 100, "test": "binomial", "correction": "two-step", "null_guard": True}
OTHERS = {"percentile": 90, "test": "t", "correction": "none", "null_guard": False}
RELEASE = Path(__file__).parents[1] / "release" / "9115bb8"
NO_RATE = "this result has no error rate"


def linear(kind=Boruta, **options):
    return quick(kind, LogisticRegression(), importance="model", **options)


@pytest.mark.parametrize(("name", "value"), [*AT_AUTO.items(), *OTHERS.items()])
def test_each_option_chooses_the_rule_and_is_refused_beside_screens(name, value):
    chosen = linear(**{name: value}).fit(X, Y)
    same = {} if value == AT_AUTO[name] else {name: value}
    assert chosen.results_.equals(linear(screens=False, **same).fit(X, Y).results_)
    assert not chosen.warnings_
    for setting, wanted in {"screens": True, "shortlist": True, "max_order": 2}.items():
        with pytest.raises(ValueError, match=f"{setting}={wanted} cannot go with {name}="):
            linear(**{name: value, setting: wanted}).fit(X, Y)


def test_it_does_so_with_the_own_learner_and_for_a_screen():
    assert "screen_p_value" not in quick(percentile=90, n_trials=1).fit(X, Y).results_
    with pytest.raises(ValueError, match="max_order=2 cannot go with test='t'"):
        MinimalSet(screen=BorutaShap(test="t"), max_order=2).fit(X, Y)


@pytest.mark.parametrize("options", [{}, AT_AUTO | {"shadows": "independent"}], ids=["auto", "set"])
def test_the_choice_survives_cloning_pickling_and_saving(options, tmp_path):
    selector = MinimalSet(screen=Boruta(**options))
    fitted = quick(n_trials=1, **options).fit(X, Y)
    fitted.save(tmp_path / "saved.json")
    assert load(tmp_path / "saved.json").get_params() == fitted.get_params()
    for copied in (clone(selector), pickle.loads(pickle.dumps(selector))):
        assert copied.screen.get_params() == selector.screen.get_params()


def test_the_defaults_that_a_release_stored_choose_nothing(tmp_path):
    path = tmp_path / "saved.json"
    path.write_bytes(stored_runs(RELEASE)["BorutaShap.json"])
    assert json.loads(path.read_bytes())["parameters"]["percentile"] == 100
    pickled = pickle.loads(stored_runs(RELEASE)["BorutaShap.pickle"])
    for selector in (load(path), pickled):
        assert selector.get_params() == BorutaShap(random_state=7, n_jobs=1).get_params()


def as_a_release_stored_it(path, choices, **settings):
    """Rewrite a checkpoint's header as 0.2.0 wrote it, which is with its defaults spelt out."""
    with open_checkpoint(path) as checkpoint:
        header, trials = checkpoint.header, checkpoint.trials
    former = AT_AUTO | {"shadows": "independent", "screens": "auto"}
    header["settings"] |= former | settings
    header["left_at_default"] = list({*header["left_at_default"], *former} - set(settings))
    for name in ("balances_targets", "shadows_active", "lowers_train_rows", *former):
        header["choices"].pop(name, None)
    header["choices"] |= choices
    path.unlink()
    with open_checkpoint(path) as checkpoint:
        checkpoint.start(header)
        for plan, outcome in trials:
            checkpoint.add(plan, outcome)


@pytest.mark.parametrize("options", [{}, {"screens": False}, {"percentile": 100}], ids=str)
def test_a_releases_checkpoint_of_a_users_model_goes_on_by_the_published_rule(options, tmp_path):
    path = tmp_path / "run.jsonl"
    linear(screens=False, n_trials=2).fit(X, Y, checkpoint=path)
    as_a_release_stored_it(path, {"screens": False})
    with pytest.raises(ValueError, match="was made with screens=False, not True"):
        linear(screens=True).fit(X, Y, checkpoint=path)
    resumed = linear(**options).fit(X, Y, checkpoint=path)
    assert resumed.results_.equals(linear(screens=False).fit(X, Y).results_)


def test_a_releases_checkpoint_with_screens_goes_on_without_its_idle_option(tmp_path):
    path = tmp_path / "run.jsonl"
    first = linear(screens=True, shadows="independent", n_trials=2).fit(X, Y, checkpoint=path)
    with pytest.raises(ValueError, match="was made with shadows="):
        linear(screens=True).fit(X, Y, checkpoint=path)
    as_a_release_stored_it(path, {}, screens=True, test="t")
    resumed = linear(screens=True).fit(X, Y, checkpoint=path)
    assert resumed.history_[:2].equals(first.history_)
    assert "screen_p_value" in resumed.results_


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (Boruta, {}, None),
        (Boruta, {"rough_fix": True, "keep": ["e"]}, None),
        (ShadowFDR, {"screens": False}, None),
        (Boruta, {"percentile": 100}, "Noise that is lucky"),
        (PowerShap, {"n_trials": 2}, "Noise that is lucky"),
        (Boruta, {"rough_fix": True, "alpha": 1e-200, "n_trials": 2}, "The rough fix"),
        (MinimalSet, {"cv": 2}, "The columns are chosen by their score"),
    ],
)
@pytest.mark.filterwarnings("ignore:PowerShap stopped short")
def test_a_result_says_if_it_has_no_error_rate(kind, options, cause):
    selector = linear(kind, **options).fit(X, Y)
    summary = selector.summary()
    assert "a" in selector.selected_
    assert ("clear information" in summary) == (cause is None)
    assert (NO_RATE in summary) == (NO_RATE in selector.explain("a")) == (cause is not None)
    assert cause is None or f"\n{cause}" in summary


def test_so_do_the_command_line_and_its_report(tmp_path, capsys):
    X.assign(y=Y).to_parquet(tmp_path / "t.parquet")
    arguments = ["select", str(tmp_path / "t.parquet"), "--target", "y", "--seed", "0"]
    assert main([*arguments, "--no-screens", "--report", str(tmp_path / "r.html")]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text()):
        assert "3 of 5 columns appear to carry information about y." in text
        assert NO_RATE in text
        assert "clear information" not in text
    for flags in ([], ["--no-screens"]):
        assert main([*arguments, *flags, "--trials", "1", "--json"]) == 0
        assert (NO_RATE in capsys.readouterr().err) == bool(flags)
