"""gpusel copes with its surroundings: forks, read-only disks, memory limits and file modes."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

import pytest

from gpusel._backend.host import compiled, free_host_bytes
from gpusel._display.output import replacing

FIT_BEFORE_AND_AFTER_A_FORK = """
import multiprocessing, numpy as np, xgboost, gpusel

X = np.random.default_rng(0).normal(size=(300, 4))
linear = xgboost.XGBRegressor(booster="gblinear", n_jobs=2).fit(X, X[:, 0])

def work():
    assert 0 in gpusel.ShadowFDR(n_trials=3, fdr=0.4, n_jobs=2).fit(X, X[:, 0]).selected_
    assert gpusel.mean_abs_shap(linear, X, n_jobs=2).argmax() == 0

work()
child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_fits_after_its_parent_has():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    process = subprocess.run([sys.executable, "-c", FIT_BEFORE_AND_AFTER_A_FORK], env=environment)
    assert process.returncode == 0


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)  # how Numba tries a folder
    doubled = compiled()(lambda value: 2 * value)
    assert doubled(4) == 8
    assert doubled.stats.cache_path is None


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "job/step/memory.max": "max",
            "job/memory.max": "1000",
            "job/memory.current": "700",
            "job/memory.stat": "anon 500\nactive_file 50\ninactive_file 150",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1",
            "memory/memory.limit_in_bytes": "1000",
            "memory/memory.usage_in_bytes": "700",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
        },
    ],
    ids=["cgroup version 2", "cgroup version 1"],
)
def test_a_containers_limit_counts_and_its_cached_files_are_free(files, tmp_path):
    assert free_host_bytes(tmp_path) > 2**20

    for name, content in files.items():
        folder = tmp_path if name.startswith("proc") else tmp_path / "sys/fs/cgroup"
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")
    assert free_host_bytes(tmp_path) == 500  # a limit of 1000, less 700 used, plus 200 cached


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(mode, tmp_path):
    path = tmp_path / "results.csv"
    path.touch()
    path.chmod(mode)
    with replacing(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == mode
