"""A table that fits one worker: the trials run side by side."""

import json
import os
import pickle
import socket

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import KFold

from gpusel import Boruta, BorutaShap, PowerShap, ShadowFDR, stability
from gpusel._cli.main import main
from tests.clusters import distributed, kill_a_worker_after, start_cluster
from tests.tables import SELECTORS, make_frame, quick

X, Y = make_frame(n_columns=12)
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")


def assert_same(one, other):
    for name in ("results_", "history_"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)
    assert one.stop_reason_ == other.stop_reason_


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in SELECTORS),
        (BorutaShap, {"early_rejection": True, "time_ordered": True, "cv": KFold(3, shuffle=True)}),
        (PowerShap, {"force_convergence": True, "max_trials": 12}),
        (Boruta, {"model": ExtraTreesClassifier(5)}),
    ],
)
def test_the_result_is_the_serial_one(client, kind, options):
    weights = np.arange(400) % 5
    spread = quick(kind, client=client, **options).fit(X, Y, sample_weight=weights)
    assert_same(spread, quick(kind, **options).fit(X, Y, sample_weight=weights))
    assert spread.n_workers_ == 2
    assert spread.device_ == "cpu"
    assert spread.timings_["train"] > 0
    assert "2 Dask workers" in spread.summary()


@pytest.mark.parametrize("n_workers", [1, 3])
def test_the_number_of_workers_or_threads_does_not_matter(n_workers):
    groups = np.arange(400) % 40
    with start_cluster(n_workers, processes=False, threads_per_worker=2) as cluster:
        spread = quick(client=cluster, n_jobs=None).fit(X, Y, groups=groups)
    assert_same(spread, quick().fit(X, Y, groups=groups))


def test_the_table_goes_to_each_worker_once_and_both_work(client, monkeypatch):
    recipients = []
    scatter = client.scatter

    def recorded_scatter(data, **options):
        recipients.extend(options["workers"])
        return scatter(data, **options)

    monkeypatch.setattr(client, "scatter", recorded_scatter)
    with distributed.get_task_stream(client) as stream:
        quick(ShadowFDR, client=client).fit(X, Y)
    assert sorted(recipients) == sorted({task["worker"] for task in stream.data})
    assert len(recipients) == 2


def test_stability_repeats_spread_too(client):
    spread = stability(quick(client=client, n_trials=8), X, Y, 3)
    assert spread.selections.equals(stability(quick(n_trials=8), X, Y, 3).selections)


def test_a_killed_worker_changes_nothing_and_a_checkpoint_moves_freely(
    client, tmp_path, monkeypatch
):
    path = tmp_path / "run.jsonl"
    quick(n_trials=2).fit(X, Y, checkpoint=path)
    victim = kill_a_worker_after(4, client, monkeypatch)
    spread = quick(client=client).fit(X, Y, checkpoint=path)
    assert victim not in client.nthreads()
    assert_same(spread, quick().fit(X, Y))
    assert_same(spread, quick().fit(X, Y, checkpoint=path))


def test_the_clusters_record_of_its_workers_is_left_alone(client):
    """A cluster whose record is replaced as a worker dies raises when it is closed."""
    record = client.cluster.scheduler_info
    quick(client=client, n_trials=2).fit(X, Y)
    assert client.cluster.scheduler_info is record


def test_a_cluster_without_workers_is_named(monkeypatch):
    monkeypatch.setattr("gpusel._distributed.client._WORKER_SECONDS", 0.1)
    with start_cluster(0) as cluster, pytest.raises(RuntimeError, match="has had no worker"):
        quick(client=cluster).fit(X, Y)


def test_a_trials_own_error_reaches_the_caller(client):
    with pytest.raises(ValueError, match="one score for each"):
        quick(client=client, importance=lambda *_, **__: [1.0]).fit(X, Y)


def test_a_trial_that_kills_every_worker_is_given_up(client, monkeypatch):
    monkeypatch.setattr("gpusel._distributed.speculation._MAX_LOSSES", 2)
    with pytest.raises(RuntimeError, match="2 workers in turn were lost"):
        quick(client=client, n_trials=1, importance=lambda *_, **__: os._exit(1)).fit(X, Y)


def test_a_selector_with_a_client_clones_and_pickles(client):
    selector = quick(client=client, n_trials=2)
    assert clone(selector).client is client
    restored = pickle.loads(pickle.dumps(selector.fit(X, Y)))
    assert restored.client == client.scheduler.address
    assert_same(restored.fit(X, Y), selector)
    assert selector.client is client


def test_the_command_line_takes_a_scheduler(client, tmp_path, capsys):
    path = tmp_path / "table.parquet"
    X.assign(y=Y).to_parquet(path)
    flags = f"--target y --seed 0 --json --trials 12 --scheduler {client.scheduler.address}"
    assert main(["select", str(path), *flags.split()]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["selected"] == quick().fit(X, Y).selected_
    assert "2 Dask workers" in err


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("gpusel._distributed.client._CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"No Dask scheduler answers at {address}"):
            quick(client=address).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "cuda:1"}, ValueError, "each worker uses its own GPU"),
        ({"client": 8786}, ValueError, "client must be"),
    ],
)
def test_bad_settings_are_named(client, options, error, message):
    with pytest.raises(error, match=message):
        quick(**{"client": client} | options).fit(X, Y)


def test_the_cuda_path_runs_on_workers(double):
    """The workers are threads here, so that they see the doubles."""
    with start_cluster(2, processes=False) as cluster:
        spread = quick(client=cluster, explainer="fused").fit(double.asarray(X.to_numpy()), Y)
    assert spread.device_ == "cuda"
    assert_same(spread, quick(device="cuda", explainer="fused").fit(X.to_numpy(), Y))
