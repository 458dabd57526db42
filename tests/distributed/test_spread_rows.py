"""A Dask table whose rows stay spread over the workers."""

import os
import threading
from contextlib import nullcontext
from itertools import cycle, pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import KFold
from xgboost import XGBClassifier, XGBRegressor, callback, collective

from gpusel import PowerShap, SelectionWarning, ShadowFDR, stability
from gpusel._distributed.spread_rows import executor, partitions
from gpusel._distributed.spread_rows.collective import _mean_report
from gpusel._log import Report
from gpusel._models import binned
from gpusel._plan import Outcome
from tests.clusters import (
    assert_holds_nothing,
    kill_a_worker_after,
    start_cluster,
    wait_for_both_workers,
)
from tests.doubles import cudf
from tests.tables import SELECTORS, assert_finds_signals, make_frame, quick

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")

N_ROWS = 1200
UNEVEN_BORDERS = (0, 0, 30, 700, 700, 1200)  # Two of these partitions are empty.


def in_pieces(table, borders=UNEVEN_BORDERS):
    """Return a pandas frame or series as a Dask one, divided at these row numbers."""
    pieces = [dask.delayed(table.iloc[start:stop]) for start, stop in pairwise(borders)]
    return dd.from_delayed(pieces, meta=table.iloc[:0], verify_meta=False)


def sorted_by_target(task="binary"):
    X, y = make_frame(task, n_rows=N_ROWS)
    order = np.argsort(y.to_numpy(), kind="stable")
    return X.iloc[order], y.iloc[order]


def small_selector(client, **options):
    return quick(model=XGBClassifier(n_estimators=5, subsample=0.7), client=client, **options)


@pytest.mark.parametrize(
    ("kind", "task"),
    list(zip(SELECTORS, ["binary", "multiclass", "binary", "regression"], strict=True)),
)
def test_sorted_uneven_and_empty_partitions_give_the_right_columns(client, kind, task):
    X, y = sorted_by_target(task)
    if task == "multiclass":
        y = y.map("class {}".format)
    elif task == "regression":
        y = y * 1e-9
    selector = quick(kind, client=client).fit(in_pieces(X), in_pieces(y))
    assert_finds_signals(selector)
    assert selector.n_workers_ == 2


def test_the_workers_train_one_model_and_their_sums_are_those_of_all_rows(client):
    """Stumps without sampling are the same however the rows are dealt."""
    X, y = sorted_by_target("regression")
    X = X.round(1)
    weights = pd.Series(np.arange(N_ROWS) % 4 * np.linspace(1, 9, N_ROWS), X.index)
    options = {"model": XGBRegressor(n_estimators=6, max_depth=1), "n_trials": 1}
    spread = quick(client=client, **options).fit(in_pieces(X), in_pieces(y), in_pieces(weights))
    serial = quick(**options).fit(X, y, weights)
    assert serial.history_.to_numpy().max() > 0.1
    pd.testing.assert_frame_equal(spread.history_, serial.history_, rtol=1e-4)


def test_awkward_columns_agree_between_partitions(client, rng, monkeypatch):
    monkeypatch.setattr(partitions, "CUT_SAMPLE_ROWS", 300)
    region = np.sort(rng.integers(12, size=N_ROWS))
    a, b, c = rng.normal(size=(3, N_ROWS))
    X = pd.DataFrame(
        {
            "region": [f"r{number:02}" for number in region],
            "shop": np.where(a > 0, "big", np.where(region < 6, "west", "east")),
            "when": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(b, "s"),
            "huge": np.uint64(2**63 - 500) + ((c + 5) * 100).astype(np.uint64),
            "noise": rng.normal(size=N_ROWS),
            "constant": 1,
            "empty": np.nan,
            "once": np.arange(N_ROWS) == 1000,
        }
    )
    y = pd.Series(2.0 * (region % 2) + 2 * (a > 0) + b + c + 0.3 * rng.normal(size=N_ROWS))
    table = in_pieces(X).astype({"shop": "category"})
    selector = quick(client=client).fit(table, in_pieces(y))
    assert selector.selected_ == ["region", "shop", "when", "huge"]
    assert selector.results_["reason"].tolist()[-3:] == ["constant", "empty", ""]


def test_only_a_sample_reaches_the_caller_and_it_has_every_class(client, monkeypatch):
    monkeypatch.setattr(partitions, "CUT_SAMPLE_ROWS", 100)
    X, y = sorted_by_target()
    y.iloc[777] = 5
    sample = partitions.Partitions.of(client, in_pieces(X), in_pieces(y), None).sample(7)
    assert 60 < len(sample.X) < 140
    assert set(sample.y["y"]) == {0, 1, 5}


def test_containers_and_partitioning_have_no_say_and_transform_is_lazy(client):
    X, y = sorted_by_target()
    frame = in_pieces(X)
    array = da.from_array(X.to_numpy(), chunks=(500, 3))
    on_frame = small_selector(client).fit(frame, y.to_numpy())
    on_array = small_selector(None).fit(array, da.from_array(y.to_numpy(), chunks=130))
    np.testing.assert_array_equal(on_frame.history_, on_array.history_)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("transform computed")):
        reduced_frame = on_frame.transform(frame)
        reduced_array = on_array.transform(array)
    assert list(reduced_frame.columns) == on_frame.selected_ != []
    np.testing.assert_array_equal(reduced_frame.compute(), X[on_frame.selected_])
    np.testing.assert_array_equal(reduced_array.compute(), X[on_frame.selected_])
    with pytest.raises(ValueError, match="same order"):
        on_frame.transform(frame[list(frame.columns[::-1])])


@pytest.mark.parametrize("rank", [0, 1])
def test_a_lost_worker_fails_the_fit_and_the_checkpoint_continues(
    client, tmp_path, monkeypatch, rank
):
    X, y = map(in_pieces, sorted_by_target())
    path = tmp_path / "run.jsonl"
    with monkeypatch.context() as patch:
        kill_a_worker_after(2, client, patch, rank)
        with pytest.raises(RuntimeError, match="A worker was lost"):
            small_selector(client, n_trials=5).fit(X, y, checkpoint=path)
    assert len(path.read_text().splitlines()) == 4
    wait_for_both_workers(client)
    assert_holds_nothing(client)
    resumed = small_selector(client, n_trials=5).fit(X, y, checkpoint=path)
    assert resumed.history_.equals(small_selector(client, n_trials=5).fit(X, y).history_)


def test_a_worker_that_dies_in_training_does_not_hang_the_others(client):
    class Dies(callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if collective.get_rank() == 1:
                os._exit(1)

    X, y = sorted_by_target()
    selector = quick(model=XGBClassifier(callbacks=[Dies()]), client=client)
    with pytest.raises(RuntimeError, match="A worker was lost"):
        selector.fit(in_pieces(X), in_pieces(y))


def test_a_checkpoint_sees_every_cell(client, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "CUT_SAMPLE_ROWS", 50)
    X, y = sorted_by_target()
    path = tmp_path / "run.jsonl"
    X = X.assign(text=np.where(X["a"] > 0, "up", "down"))
    small_selector(client, n_trials=1).fit(in_pieces(X), in_pieces(y), checkpoint=path)
    halves = (0, 600, 1200)
    small_selector(client, n_trials=1).fit(
        in_pieces(X, halves), in_pieces(y, halves), checkpoint=path
    )
    X.iloc[901, 7] = "sideways"
    with pytest.raises(ValueError, match="differs in the values in X"):
        small_selector(client, n_trials=1).fit(in_pieces(X), in_pieces(y), checkpoint=path)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"time_ordered": True}, {}, "time_ordered=True cannot"),
        ({}, {"groups": np.arange(N_ROWS)}, "groups cannot"),
        ({"cv": KFold()}, {}, "splitter as cv"),
        ({"importance": len}, {}, "function as importance"),
        ({"model": ExtraTreesClassifier()}, {}, "not XGBoost"),
        ({"model": XGBClassifier(tree_method="exact")}, {}, "tree_method='exact'"),
        ({}, {"y": np.r_[np.nan, np.nan, np.arange(N_ROWS - 2)]}, "missing .* in 2 of 1200"),
        ({}, {"y": np.zeros(N_ROWS, int)}, "only one class"),
        ({}, {"y": np.arange(5)}, "lengths differ"),
        ({}, {"y": in_pieces(pd.Series(np.arange(N_ROWS)), (0, 1200))}, "partition them alike"),
        ({}, {"sample_weight": np.r_[-1, np.ones(N_ROWS - 1)]}, "negative"),
        ({}, {"sample_weight": np.zeros(N_ROWS)}, "zero in every row"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, options, arguments, message):
    X, y = sorted_by_target()
    with pytest.raises(ValueError, match=message):
        quick(client=client, **options).fit(in_pieces(X), **{"y": in_pieces(y)} | arguments)


def test_the_labels_of_all_partitions_in_another_order_are_refused(client):
    X, y = sorted_by_target()
    sorted_by_label = dd.from_pandas(X, npartitions=3)
    with pytest.raises(ValueError, match=r"y has the index labels of X .* from_pandas sorts"):
        quick(client=client).fit(sorted_by_label, y)
    with pytest.raises(ValueError, match="sample_weight has the index labels of X"):
        quick(client=client).fit(in_pieces(X), y, in_pieces(1 + y.sort_index()))

    # One partition has X's labels in another order, but the whole has other labels.
    others = y.set_axis([*y.index[:30][::-1], *(y.index[30:] + N_ROWS)])
    assert len(partitions.Partitions.of(client, in_pieces(X), others, None).sample(7).X) == N_ROWS


def test_a_dask_table_needs_a_client_and_has_no_repeats():
    X, y = map(in_pieces, sorted_by_target())
    with pytest.raises(ValueError, match="pass client="):
        quick(ShadowFDR).fit(X, y)
    with pytest.raises(ValueError, match="stability cannot"):
        stability(quick(PowerShap), X, y)


@pytest.mark.parametrize("n_gpus", [1, 2])
def test_cudf_partitions_take_the_cuda_path_with_a_worker_for_each_gpu(double, monkeypatch, n_gpus):
    """The workers are threads here, so that they see the doubles."""
    X, y = sorted_by_target()
    X = X.assign(text=np.where(X["d"] > 0, "up", "down"))
    delayed_partitions = partitions._delayed_partitions
    gpus = cycle(range(n_gpus))

    def on_device(data):
        return [dask.delayed(cudf.from_pandas)(piece) for piece in delayed_partitions(data)]

    def fit(cluster, device):
        return small_selector(cluster, device=device, n_trials=2).fit(in_pieces(X), in_pieces(y))

    monkeypatch.setattr(
        double.cuda.runtime, "getDeviceProperties", lambda _: {"uuid": b"%d" % next(gpus)}
    )
    with start_cluster(n_gpus, processes=False) as cluster:
        on_cpu = fit(cluster, "cpu")
    monkeypatch.setattr(partitions, "_delayed_partitions", on_device)
    warning = nullcontext()
    if n_gpus == 1:
        warning = pytest.warns(SelectionWarning, match="2 workers share 1 GPU.*LocalCUDACluster")
    with start_cluster(2, processes=False) as cluster, warning:
        on_cuda = fit(cluster, "cuda")
    assert on_cuda.device_ == "cuda"
    assert on_cuda.n_workers_ == n_gpus
    assert on_cuda.explainer_ == "fused"
    pd.testing.assert_frame_equal(on_cuda.history_, on_cpu.history_, rtol=1e-4)


def test_the_workers_connect_once_in_a_fit_and_part_at_its_end(monkeypatch):
    X, y = sorted_by_target()
    calls = []

    def recorded(function):
        def record_and_call(**arguments):
            calls.append(function.__name__)
            return function(**arguments)

        return record_and_call

    monkeypatch.setattr(collective, "init", recorded(collective.init))
    monkeypatch.setattr(collective, "finalize", recorded(collective.finalize))
    with start_cluster(2, processes=False, threads_per_worker=3) as cluster:
        assert small_selector(cluster, n_trials=4).fit(in_pieces(X), in_pieces(y)).n_trials_ == 4
    assert calls == ["init", "init", "finalize", "finalize"]


@pytest.mark.parametrize("metric", ["mlogloss", "auc"])
def test_unlike_shards_make_the_same_calls_to_the_collective(monkeypatch, metric):
    """One shard alone has few held-out cells, a missing value, or a row of the third class."""
    X, y = sorted_by_target()
    X.iloc[5, 0] = np.nan
    y.iloc[9] = 2
    sizes = []
    fit = binned.BinnedLearner.fit
    all_have_come = threading.Barrier(2, timeout=30)

    def fit_with_the_line_between_the_shards(learner, layout, train, held_out, *others):
        sizes.append(held_out.cells.size)
        all_have_come.wait()
        binned._MAX_PLAIN_CELLS = min(sizes)
        return fit(learner, layout, train, held_out, *others)

    monkeypatch.setattr(binned, "_MAX_PLAIN_CELLS", None)
    monkeypatch.setattr(binned.BinnedLearner, "fit", fit_with_the_line_between_the_shards)
    model = XGBClassifier(n_estimators=3, early_stopping_rounds=2, eval_metric=metric)
    with start_cluster(2, processes=False) as cluster:  # Threads see the patches.
        selector = quick(model=model, client=cluster, cv=0.5, n_trials=1, screens=False)
        selector.fit(in_pieces(X), in_pieces(y))
    assert len(set(sizes)) == 2
    assert sorted(selector.history_.iloc[0].nlargest(3).index) == ["a", "b", "c"]


def test_a_model_that_fails_on_any_shard_has_failed():
    worked = Outcome(np.ones(2), np.empty(0), score=0.5)
    failed = Outcome(np.zeros(2), np.empty(0), failure="too few columns")
    reports = [Report(outcome, {}, set(), []) for outcome in (worked, failed)]
    assert _mean_report(reports, [1.0, 1.0]).outcome.failure == "too few columns"


def test_a_frame_sorted_by_an_ordered_category_keeps_its_signal(client):
    X, y = make_frame(n_rows=N_ROWS)
    X["a"] = pd.qcut(X["a"], 4, labels=["low", "mid", "high", "all"])
    order = X["a"].argsort()
    borders = range(0, N_ROWS + 1, N_ROWS // 4)
    X = in_pieces(X.iloc[order], borders)
    y = in_pieces(y.iloc[order], borders)
    assert_finds_signals(small_selector(client).fit(X, y))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_screens_add_up_all_rows_and_gather_no_codes(client, task, rng, monkeypatch):
    """The caller's sample is too small to show column 1, or the pair of columns 0 and 2."""
    monkeypatch.setattr(partitions, "CUT_SAMPLE_ROWS", 1100)
    monkeypatch.setattr(executor, "thinned", None)
    X = rng.normal(size=(30_000, 8))
    y = X[:, 0] * (1 + 0.1 * X[:, 2]) + X[:, 3] * X[:, 4] + 0.08 * X[:, 1] + rng.normal(size=len(X))
    y = y if task == "regression" else y > 0
    spread = pytest.importorskip("dask.array").from_array(X, (7000, -1))
    selector = quick(shortlist=True, n_trials=1, alpha=1e-3, client=client).fit(spread, y)
    assert selector.selected_ == [0, 1, 2, 3, 4]


def test_the_screens_and_the_warnings_see_the_callers_sample(client):
    X, y = make_frame("regression", n_rows=N_ROWS)
    X[list("hijklmnop")] = np.tile(X[["a"]], 9)
    y[900] = 1e6
    with pytest.warns(SelectionWarning, match="in row 900 "):
        selector = quick(client=client, n_trials=1).fit(in_pieces(X), in_pieces(y))
    assert selector.selected_ == list("abchijklmnop")
