"""A selection over periods: what gives way, what is told, and how it is validated."""

import json
import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import gpusel
from gpusel._backend.cpu import CpuBackend
from gpusel._cli.main import main
from gpusel._plan import Seeds
from gpusel._target.reading import read_target
from gpusel._trial.splits import Splitter
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")

VERDICTS = {
    "dead": "faded",
    "turned": "reversed",
    "steady": "steady",
    "cents": "steady",
    "lapsed": "unsteady",
    "noise": "steady",
}
WORKING = ["steady", "cents", "lapsed"]


@cache
def feeds():
    """Return four quarters in random order. The columns that fail are the strongest overall."""
    rng = np.random.default_rng(0)
    quarter = rng.integers(4, size=2400)
    y = rng.random(2400) < 0.4
    is_last = quarter == 3
    strengths = [3 * ~is_last, np.where(is_last, -1, 3), 0.9, 0.9, 1.2 * (quarter != 1), 0]
    X = pd.DataFrame(
        {
            name: each * y + rng.normal(size=2400)
            for name, each in zip(VERDICTS, strengths, strict=True)
        }
    )
    X["cents"] = (X["cents"] + 5) * np.where(is_last, 100, 1)
    return X, y, pd.Series(pd.period_range("2024Q1", periods=4, freq="Q")[quarter])


def fit(selector, **arguments):
    X, y, quarters = feeds()
    return selector.fit(X, y, periods=quarters, **arguments)


@cache
def fitted():
    return fit(quick(max_order=1))


@pytest.mark.parametrize("kind", [gpusel.PowerShap, gpusel.ShadowFDR, gpusel.ConditionalFDR])
def test_every_selector_gives_the_verdicts(kind):
    options = {} if kind is gpusel.ConditionalFDR else {"max_order": 1}
    assert fit(quick(kind, max_duration=0, **options)).results_["over_time"].to_dict() == VERDICTS


def test_columns_that_no_longer_work_rank_last_and_lose_their_places(device):
    assert set(fitted().results_["rank"].nsmallest(3).index) == set(WORKING)
    selector = fit(quick(n_trials=2, max_order=1, max_features=3, device=device.name))
    assert selector.selected_ == selector.apply_rough_fix().selected_ == WORKING
    assert re.search(
        "all but stopped working since 2024Q4.*room for only 3", selector.explain("dead")
    )


def test_a_block_goes_by_its_strongest_column_and_a_kept_column_stays():
    options = {"blocks": {"feed": ["dead", "noise"]}, "keep": "turned", "max_features": 4}
    assert fit(quick(n_trials=2, max_order=1, **options)).selected_ == ["turned", *WORKING]


@pytest.mark.parametrize("screen", ["auto", None])
def test_a_minimal_set_leaves_them_out_unless_they_are_kept(screen):
    options = {"screen": screen, "max_order": 1, "n_features": 5, "keep": "turned"}
    selector = fit(quick(gpusel.MinimalSet, **options))
    assert set(selector.selected_) - {"noise"} == {"turned", *WORKING}
    assert selector.results_["reason"][["dead", "turned"]].tolist() == ["faded", "keep"]
    assert selector.results_["over_time"].to_dict() == VERDICTS
    assert selector.results_["gini"].equals(fitted().results_["gini"])
    assert re.search(
        "all but stopped working.*still work were candidates", selector.explain("dead")
    )
    assert selector.n_trials_ == 3 * len(selector.path_)  # Four periods give three folds.


def test_each_change_has_its_own_warning_with_its_period():
    warning_of = {warning.split("'")[1]: warning for warning in fitted().warnings_}
    assert len(fitted().warnings_) == 4
    assert "stopped working since 2024Q4" in warning_of["dead"]
    assert "reversed its effect since 2024Q4" in warning_of["turned"]
    assert "unsteady: it failed in 2024Q2" in warning_of["lapsed"]
    assert "shifted in 2024Q4" in warning_of["cents"]
    assert "Faded: dead (since 2024Q4). Reversed: turned (since 2024Q4)." in fitted().summary()


def test_by_period_has_a_row_for_each_selected_column_and_period(tmp_path):
    selector = fitted()
    table = selector.by_period_
    assert list(table) == ["column", "period", "rows", "missing", "gini", "gini_se", "psi"]
    assert table["column"][::4].tolist() == selector.results_["rank"].nsmallest(5).index.tolist()
    assert table[:4].set_index("period")["rows"].to_dict() == feeds()[2].value_counts().to_dict()
    largest = table.groupby("column")["psi"].max()
    assert largest.to_dict() == selector.results_["psi"][selector.selected_].to_dict()

    assert b"pandas._libs" not in pickle.dumps(selector)
    selector.save(tmp_path / "saved.json")
    for again in (gpusel.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(selector))):
        pd.testing.assert_frame_equal(again.by_period_, table)
        pd.testing.assert_frame_equal(again.results_, selector.results_)
        assert again.explain("dead") == selector.explain("dead")


def test_without_periods_there_are_no_verdicts():
    selector = quick(n_trials=1, max_order=1).fit(*feeds()[:2])
    assert selector.results_[["over_time", "psi"]].isna().all(axis=None)
    assert selector.by_period_.empty
    assert list(selector.by_period_) == list(fitted().by_period_)
    with pytest.raises(ValueError, match="fit with periods="):
        selector.plot_periods()


def test_the_plots_show_the_ginis_of_those_that_failed_first():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    axes = fitted().plot_periods()
    assert [ax.get_title("left") for ax in axes][2:] == ["reversed", "steady", "steady"]
    (ax,) = fitted().plot_periods("lapsed")
    ginis = fitted().by_period_.query("column == 'lapsed'")["gini"]
    assert ax.containers[0].lines[0].get_ydata().tolist() == ginis.tolist()
    assert ax.lines[-1].get_xdata().tolist() == [1]
    pyplot.close("all")
    with pytest.raises(ValueError, match=r"No periods are stored for \['noise'\]"):
        fitted().plot_periods("noise")


def test_the_command_line_takes_month_names_and_reports_on_them(tmp_path, capsys):
    X, y, quarters = feeds()
    months = quarters.dt.to_timestamp().dt.month_name()
    X[["dead", "steady"]].assign(y=y, month=months).to_csv(tmp_path / "in.csv", index=False)
    flags = ["--target", "y", "--period", "month", "--trials", "2", "--max-features", "1", "--json"]
    main(["select", str(tmp_path / "in.csv"), *flags, "--report", str(tmp_path / "report.html")])

    printed = json.loads(capsys.readouterr().out)
    assert printed["selected"] == ["steady"]
    assert printed["over_time"] == {"dead": "faded", "steady": "steady"}
    section = (tmp_path / "report.html").read_text().partition("keep working?</h2>")[2]
    assert "from January to October" in section
    assert "It has all but stopped working since October" in section
    assert 'aria-label="The gini of dead by period"' in section


def test_evaluate_scores_each_period_by_a_model_of_the_earlier_ones():
    X, y, quarters = feeds()
    X = X[["dead", "steady"]]
    selector = quick(n_trials=1, max_order=1)
    options = {"periods": quarters, "model": LogisticRegression(), "scoring": "accuracy"}

    scores = gpusel.evaluate(selector, X, y, **options).folds["score_all"]

    for score, quarter in zip(scores, sorted(set(quarters))[1:], strict=True):
        model = LogisticRegression().fit(X[quarters < quarter], y[quarters < quarter])
        assert score == pytest.approx(model.score(X[quarters == quarter], y[quarters == quarter]))
    assert gpusel.evaluate(selector, X, y, cv=KFold(2), **options).score_all > 0.75
    with pytest.raises(ValueError, match="same period"):
        gpusel.evaluate(selector, X, y, periods=np.ones(len(y)))


def test_stability_repeats_the_verdicts():
    X, y, quarters = feeds()
    selector = quick(n_trials=1, max_order=1, max_features=3)
    frequency = gpusel.stability(selector, X, y, 2, periods=quarters).frequency
    assert frequency[frequency > 0].index.tolist() == WORKING


def forward_splits(periods, cv, groups=None, y=None):
    y = np.linspace(0, 1, len(periods)) if y is None else y
    target = read_target(y, None, groups, len(y), "auto", None, periods=periods)
    splitter = Splitter(target, cv, None, False, Seeds(0), CpuBackend(1), goes_forward=True)
    return [[side.indices for side in splitter.split(fold)] for fold in range(splitter.n_splits)]


@pytest.mark.parametrize(
    ("cv", "firsts"), [(5, [2, 4, 6, 8, 10]), (2, [4, 8]), (50, range(1, 12)), (0.25, [9])]
)
def test_folds_hold_out_whole_periods_in_turn(cv, firsts, rng):
    periods = rng.permutation(np.arange(12).repeat(10))
    stops = [*firsts[1:], 12]
    for (train, held_out), first, stop in zip(
        forward_splits(periods, cv), firsts, stops, strict=True
    ):
        assert train.tolist() == np.flatnonzero(periods < first).tolist()
        assert held_out.tolist() == np.flatnonzero((first <= periods) & (periods < stop)).tolist()


def test_the_first_fold_waits_for_a_second_class():
    periods = np.arange(4).repeat(10)
    y = np.isin(np.arange(40), [15, 25, 35])
    assert [len(train) for train, _ in forward_splits(periods, 3, y=y)] == [20, 30]


def test_forward_folds_divide_no_group():
    periods = np.arange(3).repeat(50)
    groups = np.tile(np.arange(50), 3)
    for train, held_out in forward_splits(periods, 2, groups):
        assert periods[train].max() < periods[held_out].min()
        assert (len(set(groups[train])), len(set(groups[held_out]))) == (40, 10)
        assert set(groups[train]).isdisjoint(groups[held_out])


def test_a_checkpoint_knows_its_periods(tmp_path):
    path = tmp_path / "run.jsonl"
    selector = quick(n_trials=1, max_order=1)
    fit(selector, checkpoint=path)
    with pytest.raises(ValueError, match="differs in the periods"):
        selector.fit(*feeds()[:2], checkpoint=path)
