"""A column is cut again where the rows of a fit crowd into few of the whole table's bins."""

import numpy as np
import pandas as pd
import pytest

from gpusel import SelectionWarning, Table
from gpusel._backend.cpu import CpuBackend
from gpusel._run.checkpoint import open_checkpoint
from tests.setups import cells_of, setup_of
from tests.tables import quick

N_ROWS = 20_000


def segmented(form, seed=0):
    """Return a table, a target that `x` drives within a segment of 1.5%, and that segment."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"noise": rng.normal(size=N_ROWS), "flag": rng.random(N_ROWS) < 0.1})
    order = rng.permutation(N_ROWS)
    first = {"low": 0, "high": N_ROWS - 300}.get(form, 9100)
    segment = (first <= order) & (order < first + 300)
    X["x"] = order.astype(float)
    if form == "time":
        X["x"] = pd.to_datetime(order, unit="m")
    elif form == "two values":
        X["x"] = order // 200
    elif form == "text":
        X["x"] = [f"{place // 100:03}" for place in order]
    return X, (order >= first + 100) ^ (rng.random(N_ROWS) < 0.1), segment


@pytest.mark.parametrize("form", ["low", "middle", "high", "time", "two values", "text"])
def test_a_segment_gets_the_codes_of_its_own_rows(form, device):
    X, y, segment = segmented(form)
    selector = quick(device=device.name, screens=False)
    expected = cells_of(setup_of(selector, X[segment], y[segment]).table)[2]
    table = setup_of(selector, Table(X, device=device.name).take(segment), y[segment]).table
    np.testing.assert_array_equal(cells_of(table)[2], expected)
    assert not table.constant[2]


def test_so_do_the_queries_that_are_left_to_rank():
    X, y, segment = segmented("middle")
    queries = X["x"] // 300 + 1000 * segment * (1 + X["x"] % 30)
    selector = quick(task="ranking", screens=False)
    expected = setup_of(selector, X[segment], y[segment], groups=queries[segment]).table
    for source in (X, Table(X)):
        table = setup_of(selector, source, y * segment, groups=queries).table
        assert table.n_rows == expected.n_rows
        assert table.n_bins[2] == expected.n_bins[2] == 16


def test_a_segment_gives_its_signal():
    X, y, segment = segmented("middle")
    assert quick().fit(Table(X).take(segment), y[segment]).selected_ == ["x"]


@pytest.mark.parametrize("n_taken", [5, 40, 5000])
def test_random_rows_and_a_flag_that_is_constant_in_them_are_not_cut_again(
    n_taken, rng, monkeypatch
):
    X = np.round(rng.lognormal(size=(N_ROWS, 40)) * np.geomspace(0.1, 1e4, 40))
    X[:, 20:] *= rng.random((N_ROWS, 20)) < np.linspace(0.02, 0.9, 20)
    X[:, 0] = np.arange(N_ROWS) < n_taken
    table = Table(X).take(np.arange(n_taken))
    monkeypatch.setattr(CpuBackend, "find_cuts", lambda *_: pytest.fail("It cut again."))
    assert setup_of(quick(), table, np.arange(n_taken) % 2).table.constant[0]


def test_without_its_source_a_segment_gets_the_finest_codes_and_a_warning(device, rng):
    X = rng.normal(size=(N_ROWS, 2))
    segment = np.flatnonzero(X[:, 1] > 2)
    y = X[segment, 1] > 2.4
    table = Table(X, device=device.name).take(segment)
    X[:] = 0
    with pytest.warns(SelectionWarning, match="few of the Table's bins in 1 column, such as 1"):
        assert quick().fit(table, y).selected_ == [1]


def test_a_checkpoint_that_began_with_the_cuts_of_all_rows_keeps_them(tmp_path):
    X, y, segment = segmented("middle")
    table = Table(X).take(segment)
    selector = quick(screens=False, n_trials=2)
    selector.fit(table, y[segment], checkpoint=tmp_path / "today")
    assert selector.results_.loc["x", "reason"] != "constant"

    with open_checkpoint(tmp_path / "today") as today:
        header = today.header
    del header["choices"]["cuts_again"]
    with open_checkpoint(tmp_path / "earlier") as earlier:
        earlier.start(header)
    selector.fit(table, y[segment], checkpoint=tmp_path / "earlier")
    assert selector.results_.loc["x", "reason"] == "constant"
