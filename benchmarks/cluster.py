"""Times fits on local Dask clusters of one-thread CPU workers: `python -m benchmarks.cluster`."""

import argparse
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import distributed
import numpy as np
import psutil

import gpusel
from benchmarks import generated
from benchmarks.markdown import to_markdown
from benchmarks.speed import Runs, table_of, take_turns
from benchmarks.store import Store

_PARTITION_ROWS = 50_000
_COLUMNS = 100
_SIGNALS = 20


@contextmanager
def warm_cluster(n_workers: int) -> Iterator[Any]:
    with distributed.Client(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        small = generated.independent(0, 1000, 10)
        for kind in (gpusel.ShadowFDR, gpusel.BorutaShap):  # each worker loads every kernel
            kind(client=client, explain_rows=500).fit(small.X, small.y)
        yield client


def trials(options: argparse.Namespace) -> dict[str, Runs]:
    problem = generated.independent(0, 100_000, _COLUMNS, _SIGNALS)

    def fit(method: str, n_workers: int, seed: int) -> dict[str, Any]:
        # One cluster at a time: even an idle one takes time from two busy cores.
        with warm_cluster(n_workers) as client:
            selector = getattr(gpusel, method)(client=client, random_state=seed)
            started = time.perf_counter()
            selector.fit(problem.X, problem.y)
            return {"seconds": time.perf_counter() - started, "trials": selector.n_trials_}

    return {
        f"{method} on 100,000 x 100, trials spread": take_turns(
            {"two workers": partial(fit, method, 2), "one": partial(fit, method, 1)},
            options.repeats,
        )
        for method in options.methods
    }


def _partition(block_id: tuple[int, int]) -> Any:
    """The target is the last column."""
    problem = generated.independent(block_id[0], _PARTITION_ROWS, _COLUMNS, _SIGNALS)
    return np.column_stack([problem.X, problem.y.astype(np.float32)])


def rows(options: argparse.Namespace) -> dict[str, Runs]:
    """The table is made partition by partition, as a file's would be read."""
    chunks = (_PARTITION_ROWS,) * (options.rows // _PARTITION_ROWS), (_COLUMNS + 1,)
    table = dask.array.map_blocks(_partition, chunks=chunks, meta=np.empty((0, 0), np.float32))
    with warm_cluster(2) as client:
        processes = [
            psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()
        ]
        resident = list[list[int]]()
        done = threading.Event()

        def poll() -> None:
            while not done.wait(0.05):
                resident.append([process.memory_info().rss for process in processes])

        threading.Thread(target=poll, daemon=True).start()
        time.sleep(0.2)
        selector = gpusel.BorutaShap(client=client, random_state=0).fit(table[:, :-1], table[:, -1])
        done.set()
    runs = [
        {
            "contender": f"worker {number}",
            "seconds": selector.duration_,
            "found": int(selector.support_[:_SIGNALS].sum()),
            "false": int(selector.support_[_SIGNALS:].sum()),
            "MB at the start": int(sizes[0]) // 10**6,
            "MB at the peak": int(sizes.max()) // 10**6,
        }
        for number, sizes in enumerate(np.transpose(resident), 1)
    ]
    return {f"BorutaShap on {options.rows:,} x {_COLUMNS}, rows spread": runs}


def main() -> None:
    parts = {"trials": trials, "rows": rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the table that is spread")
    parser.add_argument("--methods", nargs="+", default=["ShadowFDR", "BorutaShap"])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    store = Store(options.results / "cluster.jsonl")
    for part in map(parts.__getitem__, options.parts):
        store.once({"part": part.__name__}, partial(lambda run: {"tables": run(options)}, part))
    for record in store.records():
        for title, runs in record["tables"].items():
            print(f"\n{title}\n\n{to_markdown(table_of(runs))}")


if __name__ == "__main__":
    main()
