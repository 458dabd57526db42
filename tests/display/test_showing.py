"""The summary, the reasons and the plots."""

import re
import time
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from gpusel import BorutaShap, MinimalSet, PowerShap, ShadowFDR, Table, load
from gpusel._display.names import labels_for
from gpusel._display.reasons import p_text
from gpusel._plan import Plan
from gpusel._run.loop import progress_bar, seconds_left
from tests.tables import SELECTORS, make_frame, quick

Figure = pytest.importorskip("matplotlib.figure").Figure
ODD_NAMES = ["<img src=x onerror=document.title='run'>", "</script>$\\frac$ & ${x}", "long " * 40]
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")


@pytest.fixture(scope="module")
def odd():
    """A selector that was fitted on columns whose names are hard to show."""
    X, y = make_frame()
    X.columns = [*ODD_NAMES, ("a", 1), 7, "line\nbreak\x1b[2J", "constant"]
    return quick().fit(X.assign(constant=1), y)


def drawn(plot, **options):
    """Call a selector's plot method on new axes, and return them once they are laid out."""
    figure = Figure(figsize=(8.5, 14), layout="constrained")
    ax = figure.subplots()
    assert plot(ax=ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def y_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_summary_says_what_why_where_and_how_long(odd):
    summary = odd.summary()
    assert re.search(r"trials on cpu in \d+\.\d s, and stopped as", summary)
    assert "3 selected" in summary
    assert repr(summary) == summary
    assert "<img" in summary
    assert "<img" not in summary._repr_html_()


def test_the_summary_ends_with_the_warnings():
    X, y = make_frame()
    name = "\u7d50\u679c\u3000\u5f8c"  # It holds a full-width space.
    with pytest.warns(UserWarning, match="possible leak"):
        selector = quick(n_trials=2).fit(X.assign(**{name: y}), y)
    assert f"\nWarning: Column '{name}' alone nearly determines" in selector.summary()


@pytest.mark.parametrize(("kind", "advice"), [(ShadowFDR, "larger fdr"), (PowerShap, "ShadowFDR")])
def test_an_empty_selection_gets_advice(kind, advice):
    X, y = make_frame()
    assert advice in quick(kind).fit(X[["f", "g"]], y).summary()


@pytest.mark.parametrize("kind", SELECTORS)
def test_plots_show_each_column_with_its_evidence_and_the_yardstick(kind):
    selector = quick(kind).fit(*make_frame())
    ranked = selector.results_.sort_values("rank")

    ax = drawn(selector.plot)
    assert y_labels(ax) == ranked.index.tolist()
    evidence_axis = ax.child_axes[0]
    assert re.fullmatch(r"p [=<] .+|100% of trials", y_labels(evidence_axis)[0])
    assert len({box.get_facecolor() for box in ax.patches[:7]}) == ranked["decision"].nunique()

    history = drawn(selector.plot_history)
    heights_of_names = {label.get_text(): label.xy[1] for label in history.texts}
    assert heights_of_names == dict(selector.history_.ffill().iloc[-1])
    lines = [line.get_ydata() for line in history.lines]
    for values in (selector.history_["a"], selector.threshold_history_):
        assert any(np.array_equal(line, values) for line in lines)


@pytest.mark.parametrize("kind", SELECTORS)
def test_the_plot_draws_each_columns_own_threshold_and_agrees_with_its_decision(kind):
    X, y = make_frame()
    X["g"] = X["g"].cumsum()
    selector = quick(kind, time_ordered=True, screens=False).fit(X, y + np.arange(400) / 400)
    ranked = selector.results_.sort_values("rank")

    marks = drawn(selector.plot).collections[0].get_segments()

    assert [mark[0, 0] for mark in marks] == ranked["threshold"].tolist()
    assert [mark[:, 1].mean() for mark in marks] == [1, 2, 3, 4, 5, 6, 7]
    assert ranked["threshold"].nunique() > 1
    above = selector.history_.median()[ranked.index] > ranked["threshold"]
    assert above[ranked["decision"] == "selected"].all()
    if kind is ShadowFDR:
        assert not above[ranked["decision"] == "rejected"].any()


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_every_decision_is_explained_in_one_sentence_with_its_numbers(kind):
    X, y = make_frame()
    X = X.assign(twin=X["a"] * 2, constant=1)
    selector = kind(keep=["g"], blocks={"pair": ["c", "d"]}, random_state=0, n_jobs=1).fit(X, y)

    sentences = {name: selector.explain(name) for name in X}

    for name, decision in selector.results_["decision"].items():
        verb = decision.replace("tentative", "undecided")
        assert re.fullmatch(rf"'{name}' is {verb}: [^\n]+\.", sentences[name])
        assert not re.search(r"\. |\bnan\b", sentences[name])
    assert "named in keep" in sentences["g"]
    assert "same value in every row" in sentences["constant"]
    assert "block 'pair'" in sentences["d"]
    assert re.search("duplicates|very same", sentences["a"] + sentences["twin"])

    if kind is MinimalSet:
        assert re.search(r"AUC .*0\.\d", sentences["b"])
    elif kind is PowerShap:
        assert "100% of the trials" in sentences["b"]
    else:
        assert p_text(selector.results_.loc["b", "adjusted_p_value"]) in sentences["b"]
    for sentence in sentences.values():
        assert len(re.findall(r"\bp [=<]", sentence)) <= 1
    assert "the share of y = 1 rises with it" in sentences["b"]
    with pytest.raises(ValueError, match="no column 'z'"):
        selector.explain("z")


def test_a_column_that_only_a_screen_found_says_so_and_gets_no_threshold():
    X, y = make_frame()
    selector = quick(BorutaShap, XGBClassifier(n_estimators=1, max_depth=1), screens=True).fit(X, y)
    assert "by itself, though the model does without it (adjusted p " in selector.explain("b")
    n_screened = (selector.results_["found_by"] == "association").sum()
    assert len(drawn(selector.plot).collections[0].get_segments()) == 7 - n_screened


def test_the_summary_says_what_to_do_about_duplicates_and_undecided_columns():
    X, y = make_frame()
    summary = quick(n_trials=2).fit(X.assign(twin=-X["a"]), y).summary()
    assert re.search(r"1 selected column nearly duplicates.*duplicates=False", summary)
    assert re.search(r"4 columns are undecided.*more trials.*tentative=True", summary)


def test_the_time_left_respects_max_duration(capsys):
    assert seconds_left(44, 2, 100, None) == 2156
    assert seconds_left(44, 2, 100, 80) == 58

    endless = SimpleNamespace(progress=lambda: ([1], 10**6))
    with progress_bar(True, "", endless, 0) as show:
        time.sleep(0.11)  # the bar is not drawn more often
        show(Plan(0, (), ()))
    assert "at most 00:00 left" in capsys.readouterr().err


def test_five_hundred_columns_stay_readable(rng):
    X = rng.normal(size=(300, 500))
    ax = drawn(quick(n_trials=3).fit(X, X[:, 0] + X[:, 1] > 0).plot)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))

    n_columns = 0
    for label in y_labels(ax):
        shared_box = re.match(r"(\d+) more", label)
        n_columns += int(shared_box[1]) if shared_box else 1
    assert n_columns == 500


def test_odd_names_are_drawn_as_text(odd):
    labels = y_labels(drawn(odd.plot))
    assert {ODD_NAMES[1], "('a', 1)", "line\\nbreak\\x1b[2J"} < set(labels)
    assert max(map(len, labels)) <= 36


def test_a_run_without_trials_can_be_shown(tmp_path):
    with pytest.warns(UserWarning, match="nothing to select"):
        selector = quick().fit(np.ones((9, 2)), np.arange(9) % 2)
    selector.report(tmp_path / "report.html")
    assert "nothing to select" in (tmp_path / "report.html").read_text()


def test_capped_and_forced_columns_are_counted_apart(rng):
    X, y = make_frame()
    summary = quick(max_features=2).fit(X, y).summary()
    assert "3 of 7 columns carry clear information about y; a limit on the size leaves 2" in summary

    summary = quick(keep=["a"]).fit(X, rng.normal(size=400)).summary()
    assert "Beside 1 kept column, none of 6 other columns carries" in summary


def test_what_was_predicted_is_kept_with_the_result(tmp_path):
    X, y = make_frame()
    X.to_parquet(tmp_path / "staff.parquet")
    weights = np.arange(400) % 4  # A row of weight 0 does not count.
    quick().fit(Table(tmp_path / "staff.parquet"), y, weights).save(tmp_path / "s.json")

    loaded = load(tmp_path / "s.json")

    assert loaded.target_name_ == "y"
    assert loaded.n_rows_ == 300
    assert "about y. From 300 rows of staff.parquet." in loaded.summary()
    assert quick().fit(X, y.to_numpy()).target_name_ is None
    assert quick().fit(X, X[["a", "b"]]).target_name_ == ["a", "b"]


@pytest.mark.parametrize("model", [None, Ridge()], ids=repr)
def test_the_correlation_is_spearmans_and_missing_without_an_order(model, device):
    X, y = make_frame("regression")
    X = X.assign(b=-np.exp(X["b"]), c=X["c"].mask(X["d"] > 1), text=list("wxyz") * 100)
    X["answer"] = np.where(X["a"] > 0, "yes", "no")
    if model is None:
        selector = quick(n_trials=2, device=device.name)
    else:
        selector = quick(model=make_pipeline(SimpleImputer(), model), n_trials=2)

    correlations = selector.fit(X, y).results_["correlation"]

    expected = X.assign(answer=X["a"] > 0, text=np.nan).corrwith(y, method="spearman")
    np.testing.assert_allclose(correlations, expected, atol=0.02)
    assert quick(n_trials=2).fit(*make_frame("multiclass")).results_["correlation"].isna().all()


def test_effects_show_the_targets_means_at_real_values(device, rng):
    pytest.importorskip("matplotlib").use("agg")
    X = pd.DataFrame(
        {
            "income": 5e4 + 1e4 * rng.normal(size=2000),
            "shift": rng.choice(["day", "late", "night"], 2000),
        }
    )
    y = 300 - X["income"] / 1000 + 20 * (X["shift"] == "night") + rng.normal(size=2000)
    X.loc[:199, "income"] = np.nan
    selector = quick(device=device.name).fit(device.put_frame(X), y.rename("days"))

    income, shift = selector.plot_effects(["income", "shift"])

    places, means = income.lines[0].get_xydata().T
    np.testing.assert_allclose(means, 306.7 - places / 1000, atol=4)
    assert income.get_legend().get_texts()[0].get_text() == "(missing)"

    by_mean = y.groupby(X["shift"]).mean().sort_values().index
    assert [label.get_text() for label in shift.get_xticklabels()] == by_mean.tolist()
    by_shift = y.groupby(pd.Categorical(X["shift"], by_mean), observed=True)
    shift_means = np.array(shift.lines[0].get_ydata(), float)
    np.testing.assert_allclose(shift_means, by_shift.mean(), rtol=1e-5)
    half_widths = [np.ptp(bar[:, 1]) / 2 for bar in shift.collections[0].get_segments()]
    np.testing.assert_allclose(half_widths, 1.96 * by_shift.sem(), rtol=0.01)

    assert "the mean days falls with it" in selector.explain("income")
    at_night = by_shift.mean()["night"]
    assert f"is {at_night:.0f} where the column is 'night'" in selector.explain("shift")
    assert len(selector.plot_effects()) == 2


def test_an_effect_that_is_not_stored_is_named(odd):
    with pytest.raises(ValueError, match=r"No effect is stored for \['constant'\]"):
        odd.plot_effects("constant")


def test_long_names_that_differ_in_the_middle_get_labels_that_differ():
    names = [
        f"{'left_' * 9}{middle}{'_right' * 9}"
        for middle in ("17", "18", "18" + "x" * 50 + "1", "18" + "x" * 50 + "2")
    ]
    labels = labels_for(names, 20)
    assert len(set(labels)) == 4
    assert max(map(len, labels)) == 20
    assert "17" in labels[0]


def test_a_paths_history_has_one_point_for_each_size():
    selector = quick(MinimalSet, screen=None, cv=3).fit(*make_frame())
    assert max(len(line.get_xdata()) for line in drawn(selector.plot_history).lines) == 7
