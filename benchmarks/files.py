"""Reads CSV, Parquet and queries beside pyarrow: `python -m benchmarks.files`.

Each read has its own process.
"""

import argparse
import io
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet

from benchmarks.markdown import to_markdown
from benchmarks.speed import table_of, take_turns
from gpusel import BorutaShap, Table
from gpusel._cli.main import main as command_line
from gpusel._files.columns import Conventions
from gpusel._files.read import FileOptions, open_table, without_extra_rows

SHAPES = {
    "csv": [(200, 20_000), (1_000_000, 100)],
    "parquet": [(400_000, 200), (4_000_000, 200)],
}
_GROUP_ROWS = 122_880  # as DuckDB writes them


def write(path: Path, shape: tuple[int, int], group_rows: int = _GROUP_ROWS) -> None:
    """Normal numbers: in text with four decimals. The first column depends on the next twenty."""
    rng = np.random.default_rng(0)
    names = [f"x{at}" for at in range(shape[1])]
    kind = pyarrow.float64() if path.suffix == ".csv" else pyarrow.float32()
    opened = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    schema = pyarrow.schema(dict.fromkeys(names, kind))
    with opened(path, schema) as file:
        for first in range(0, shape[0], group_rows):
            cells = rng.normal(size=(shape[1], min(group_rows, shape[0] - first)))
            cells[0] = cells[:21].sum(axis=0) > 0
            cells = cells.round(4) if path.suffix == ".csv" else cells
            file.write_table(pyarrow.table(list(cells), names).cast(schema))


def _read_text(path: Path) -> None:
    file = open_table(path, "x0", "--target", FileOptions())
    without_extra_rows(file.read(file.names, Conventions()))


def _select(path: Path) -> None:
    with redirect_stdout(io.StringIO()):
        command_line(["select", str(path), "--target", "x0", "--seed", "0"])


def _fit_on(source_of: Callable[[Path], Any], path: Path) -> None:
    BorutaShap(random_state=0).fit(source_of(path), "x0")


def _polars(path: Path) -> Any:
    return import_module("polars").scan_parquet(path)


def _duckdb(path: Path) -> Any:
    return import_module("duckdb").read_parquet(str(path))


def _stream(path: Path) -> Any:
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16)
    return pyarrow.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(2**14))


_SOURCES = {
    "path": str,
    "stream": _stream,
    "dataset": pyarrow.dataset.dataset,
    "polars": _polars,
    "DuckDB": _duckdb,
}
READERS: dict[str, dict[str, Callable[[Path], Any]]] = {
    "csv": {"pyarrow": pyarrow.csv.read_csv, "pandas": pd.read_csv, "gpusel": _read_text},
    "parquet": {
        "read_table": pyarrow.parquet.read_table,
        "Table": Table,
        "gpusel select": _select,
        **{f"fit on {name}": partial(_fit_on, source_of) for name, source_of in _SOURCES.items()},
    },
}


def read(reader: str, path: Path) -> dict[str, Any]:
    """A small file comes first, to load the libraries and kernels. The peak includes those."""
    work = READERS[path.suffix[1:]][reader]
    work(path.with_stem("small"))
    started = time.perf_counter()
    work(path)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak GB": peak * (1024 if sys.platform == "linux" else 1) / 1e9}


def in_own_process(work: Any, *_: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--group-rows", type=int, default=_GROUP_ROWS, help="of a Parquet file")
    options = parser.parse_args()
    for kind, shape in [(part, shape) for part in options.parts for shape in SHAPES[part]]:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, f"small.{kind}"), (10_000, 40))
            path = Path(folder, f"table.{kind}")
            in_own_process(partial(write, path, shape, options.group_rows))
            works = {
                name: partial(in_own_process, partial(read, name, path)) for name in READERS[kind]
            }
            runs = take_turns(dict(works), options.repeats)
            print(f"\n{shape}, {path.stat().st_size / 1e6:.0f} MB\n\n{to_markdown(table_of(runs))}")


if __name__ == "__main__":
    main()
