"""Reads CSV files beside pandas: `python -m benchmarks.files`. Each read has its own process."""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow
import pyarrow.csv

from benchmarks.markdown import to_markdown
from benchmarks.speed import table_of, take_turns
from gpusel._files.columns import Conventions
from gpusel._files.read import FileOptions, open_table, without_extra_rows

SHAPES = {(200, 20_000): 3, (1_000_000, 100): 1}  # and the turns


def write(path: Path, shape: tuple[int, int]) -> None:
    cells = np.random.default_rng(0).normal(size=shape[::-1]).round(4)
    names = [f"x{at}" for at in range(len(cells))]
    pyarrow.csv.write_csv(pyarrow.table(list(cells), names), path)


def read(reader: str, path: Path) -> dict[str, Any]:
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    if reader == "pandas":
        pd.read_csv(path)
    else:
        file = open_table(path, "x0", "--target", FileOptions())
        without_extra_rows(file.read(file.names, Conventions()))
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1024 if sys.platform == "linux" else 1
    )
    return {
        "seconds": seconds,
        "memory over the file's size": (peak - before) / path.stat().st_size,
    }


def in_own_process(work: Any, *_: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def main() -> None:
    for shape, turns in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            in_own_process(partial(write, path := Path(folder, "table.csv"), shape))
            readers = {name: partial(read, name, path) for name in ("pandas", "gpusel")}
            runs = take_turns(
                {name: partial(in_own_process, work) for name, work in readers.items()}, turns
            )
            print(f"\n{shape}, {path.stat().st_size / 1e6:.0f} MB\n\n{to_markdown(table_of(runs))}")


if __name__ == "__main__":
    main()
