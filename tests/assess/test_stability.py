import pickle

import numpy as np
import pandas as pd
import pytest

from gpusel import Stability, stability
from gpusel._run import data
from gpusel._table.binned import BinnedTable
from tests.tables import SELECTORS, make_frame, quick

X, Y = make_frame()
pytestmark = pytest.mark.filterwarnings("ignore:In a repeat")


@pytest.mark.parametrize("kind", SELECTORS)
def test_signals_are_always_selected_and_the_selector_is_left_alone(kind):
    selector = quick(kind, n_trials=10)
    result = pickle.loads(pickle.dumps(stability(selector, X, Y, n_repeats=3)))
    assert result.frequency[["a", "b", "c"]].tolist() == [1, 1, 1]
    assert result.frequency.sum() < 4
    assert result.index > 0.6
    assert not hasattr(selector, "results_")


def test_the_table_is_binned_once(device, monkeypatch):
    built = []
    build = data.bin_table

    def recording(*arguments, **keywords):
        built.append(1)
        return build(*arguments, **keywords)

    monkeypatch.setattr(data, "bin_table", recording)
    result = stability(quick(n_trials=8), device.put_frame(X), Y, 2)
    assert (len(built), result.frequency["a"]) == (1, 1)


def test_subsamples_differ_and_keep_groups_and_stretches_of_time_whole(monkeypatch):
    kept = []
    subset = BinnedTable.take
    groups = np.arange(400) % 50

    def recording(table, rows):
        kept.append(rows)
        return subset(table, rows)

    monkeypatch.setattr(BinnedTable, "take", recording)
    stability(quick(n_trials=1), X, Y, 2, groups=groups, fraction=0.6)
    stability(quick(n_trials=1, time_ordered=True), X, Y, 2)
    assert [len(rows) for rows in kept] == [240, 240, 320, 320]
    assert len({rows.tobytes() for rows in kept}) == 4
    assert all(set(np.bincount(groups[rows])) == {0, 8} for rows in kept[:2])
    assert all((np.diff(rows) > 1).sum() <= 4 for rows in kept[2:])


def test_the_index_is_one_for_agreement_and_near_zero_for_chance(rng):
    assert Stability(pd.DataFrame([[True, False]] * 3)).index == 1
    assert Stability(pd.DataFrame([[True, False], [False, True]])).index == -1
    assert abs(Stability(pd.DataFrame(rng.random((200, 200)) < 0.2)).index) < 0.01


def test_the_plot_has_a_bar_for_each_column_ever_selected():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    result = Stability(
        pd.DataFrame([[False, False, True], [False, True, True]], columns=list("xyz"))
    )
    assert [bar.get_width() for bar in result.plot(ax=ax).patches] == [1, 0.5]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["z", "y"]


@pytest.mark.parametrize("wrong", [{"n_repeats": 1}, {"fraction": 1}, {"selector": "boruta"}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        stability(**{"selector": quick(), "X": X, "y": Y} | wrong)
