"""Tables that are not in memory, and arguments that name their columns."""

import gc
import pickle
import tempfile
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

import gpusel
from gpusel import Table
from gpusel._readers import streams
from tests.tables import make_frame, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def selector():
    return quick(n_trials=1, max_order=1)


@cache
def rows():
    X, y = make_frame(n_rows=300, n_columns=4)
    return X.assign(
        town=np.array(["x", "y", "z"])[np.arange(300) // 100],
        count=pd.array([None, *range(299)], "Int64"),
        day=pd.date_range("2024", periods=300)[::-1],
        y=y,
    )


@cache
def in_memory():
    return selector().fit(rows().drop(columns="y"), rows()["y"])


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """A folder of three files. Streams are kept in many files, in a folder of this test's own."""
    monkeypatch.setattr(streams, "_FILE_BYTES", 2000)
    monkeypatch.setattr(streams, "_BATCH_CELLS", 400)
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spool"))
    (tmp_path / "data").mkdir()
    for number in range(3):
        rows()[100 * number :][:100].to_parquet(tmp_path / f"data/{number}.parquet", index=False)
    return tmp_path / "data"


class OneOffStream:
    """It offers nothing but Arrow's protocol, and only once."""

    def __init__(self, table):
        self.tables = [table]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.tables.pop().to_reader(max_chunksize=70).__arrow_c_stream__()


def in_fsspec(folder):
    pytest.importorskip("fsspec").filesystem("memory").put(str(folder), "/tables", recursive=True)
    return "memory://tables/*.parquet"


SOURCES = {
    "glob": lambda folder: f"{folder.parent}/d*/**/*.parquet",
    "list": lambda folder: [str(folder / "0.parquet"), folder / "[12].parquet"],
    "file URL": lambda folder: folder.as_uri(),
    "fsspec": in_fsspec,
    "dataset": pa.dataset.dataset,
    "scanner": lambda folder: pa.dataset.dataset(folder).scanner(),
    "polars": lambda folder: pytest.importorskip("polars").scan_parquet(folder),
    "DuckDB": lambda folder: pytest.importorskip("duckdb").sql(f"from '{folder}/*.parquet'"),
    "stream": lambda folder: OneOffStream(pa.parquet.read_table(folder)),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_each_source_gives_the_result_of_its_rows_in_memory(source, parts):
    fitted = selector().fit(source(parts), "y")
    pd.testing.assert_frame_equal(fitted.results_, in_memory().results_)
    assert fitted.target_name_ == "y"

    table = Table(source(parts), columns=["town", "a"])
    assert table.columns == ["town", "a"]
    assert table.read("a").tolist() == rows()["a"].tolist()
    with pytest.raises(ValueError, match="Did you mean 'town'"):
        Table(source(parts), columns=["a", "towm"])


def test_a_stream_that_has_been_read_says_so(parts):
    stream = pa.parquet.read_table(parts).to_reader()
    Table(stream)
    with pytest.raises(ValueError, match=r"no rows.* only once.* gpusel.Table"):
        Table(stream)


def test_intervals_of_a_query_are_the_durations_that_its_frame_has(parts):
    query = pytest.importorskip("duckdb").sql(
        "select to_months(count::int % 3) - to_days(count::int) + to_microseconds(count) as wait, "
        f"count::bignum as large from '{parts}/*.parquet'"
    )
    expected = query.select("wait").df()["wait"]
    assert Table(query).read("wait").tolist() == expected.tolist()


def test_a_query_that_repeats_a_name_is_refused_with_that_name():
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        Table(pytest.importorskip("duckdb").sql("select 1 as a, 2 as b, 3 as a"))


def test_fit_transform_reads_a_stream_once_and_gives_a_table(parts):
    reduced = selector().fit_transform(SOURCES["stream"](parts), "y")
    assert reduced.columns == in_memory().selected_
    assert reduced.read("a").tolist() == rows()["a"].tolist()


def test_a_web_server_is_asked_once_and_its_secret_is_not_kept(parts):
    pytest.importorskip("aiohttp")
    fetched = []

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            fetched.append(self.path)
            super().copyfile(source, output)

    rows().to_parquet(parts / "all.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=parts)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            table = Table(f"{url}/all.parquet?token=secret")
            with pytest.raises(FileNotFoundError, match="no file http"):
                Table(f"{url}/none.parquet")
        finally:
            server.shutdown()

    fitted = selector().fit(table, "y")
    pd.testing.assert_frame_equal(fitted.results_, in_memory().results_)
    assert len(fetched) == 1
    assert b"secret" not in pickle.dumps((fitted, table))


def test_a_query_runs_once_however_often_its_values_are_needed(parts):
    polars = pytest.importorskip("polars")
    runs = []

    def shuffled(frame):
        runs.append(len(frame))
        return frame.sample(fraction=1, shuffle=True, seed=len(runs))

    query = polars.scan_parquet(parts).select("a", "b", "d", "y").map_batches(shuffled)
    evaluation = gpusel.evaluate(selector(), query, "y", cv=2)
    assert [n_rows for n_rows in runs if n_rows] == [300]
    assert evaluation.score_selected > 0.8


def test_a_streams_files_go_with_the_last_table_or_with_a_failure(parts):
    spool = parts.parent / "spool"
    table = Table(SOURCES["stream"](parts)).drop("a")
    copy = pickle.loads(pickle.dumps(table))
    assert copy.read("b").equals(table.read("b"))
    del table
    gc.collect()
    assert not list(spool.iterdir())
    assert selector().fit(copy.drop("y"), rows()["y"]).support_[:2].all()

    def failing():
        yield from pa.parquet.read_table(parts).to_batches()
        raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost"):
        Table(pa.RecordBatchReader.from_batches(pa.parquet.read_table(parts).schema, failing()))
    assert not list(spool.iterdir())


def test_a_dataset_keeps_its_own_scan_options(parts):
    options = pa.dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
    file_format = pa.dataset.ParquetFileFormat(default_fragment_scan_options=options)
    dataset = pa.dataset.dataset(parts, format=file_format)
    assert Table(dataset).shape == rows().shape
    after = dataset.format.default_fragment_scan_options
    assert after.equals(pa.dataset.ParquetFragmentScanOptions(page_checksum_verification=True))


def test_select_each_bins_a_source_on_its_own_device_and_threads(parts, monkeypatch):
    asked = []

    def recording_table(source, **options):
        asked.append(options)
        return Table(source, **options)

    monkeypatch.setattr("gpusel._run.data.Table", recording_table)
    gpusel.select_each(parts, rows()[["y"]], device="cpu", n_jobs=1)
    assert asked == [{"device": "cpu", "n_jobs": 1}]


def test_categories_keep_their_order_through_a_query(parts):
    polars = pytest.importorskip("polars")
    town = polars.col("town")
    query = polars.scan_parquet(parts).select(
        ordered=town.cast(polars.Enum(["z", "x", "y"])), plain=town.cast(polars.Categorical)
    )
    table = Table(query)
    assert table.read("ordered").cat.categories.tolist() == ["z", "x", "y"]
    assert table.read("plain").tolist() == rows()["town"].tolist()


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/a"])
@pytest.mark.parametrize("pattern", ["", "/data", "/**/*.parquet"])
def test_the_folder_of_a_table_format_is_refused_with_the_remedy(log, pattern, parts):
    (parts.parent / log).parent.mkdir()
    (parts.parent / log).write_text("{}")
    with pytest.raises(ValueError, match=r"(Delta|Iceberg|Hudi) table, .* through its log"):
        Table(f"{parts.parent}{pattern}")
    assert len(Table([parts / "0.parquet"])) == 100  # Such a list may come from the log.


def test_a_partitions_value_is_a_number_only_if_that_keeps_its_spelling(tmp_path):
    for folder in ("zip=00501/year=2023", "zip=10001/year=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / folder).mkdir(parents=True)
        pd.DataFrame({"a": [1]}).to_parquet(tmp_path / folder / "part.parquet")
    for source in (tmp_path, tmp_path / "*/*/*.parquet", sorted(tmp_path.glob("*/*/*"))):
        table = Table(source)
        assert table.read("zip").tolist() == ["00501", "10001"]
        assert table.read("year").tolist() == [2023, None]


@pytest.mark.parametrize("form", ["Arrow", "polars", "file", "stream"])
def test_each_field_of_a_struct_is_a_column(form, tmp_path):
    frame = rows()
    nested = [{"a": a, "deep": {"b": b}} for a, b in zip(frame["a"], frame["b"], strict=True)]
    X = pa.table({"s": [None, *nested[1:]], "d": frame["d"], "y": frame["y"]})
    pa.parquet.write_table(X, tmp_path / "nested.parquet")
    forms = {"Arrow": X, "file": tmp_path / "nested.parquet", "stream": OneOffStream(X)}
    source = pytest.importorskip("polars").from_arrow(X) if form == "polars" else forms[form]

    fitted = selector().fit(source, "y")

    assert fitted.selected_ == ["s.a", "s.deep.b"]
    for small in (fitted.transform(X), fitted.subset(X)):
        assert small["s.deep.b"].to_pylist() == [None, *frame["b"][1:]]


@pytest.mark.parametrize("form", ["pandas", "polars", "Table", "file"])
def test_any_argument_may_name_a_column_which_is_then_no_candidate(form, tmp_path, rng):
    X = rows()[["a", "b", "d"]]
    arguments = {
        "y": rng.poisson(np.exp(X["a"])),
        "sample_weight": rng.random(300),
        "groups": np.arange(300) // 3,
        "exposure": rng.uniform(1, 2, 300),
        "offset": rng.random(300),
        "periods": np.arange(300) // 150,
    }
    whole = X.assign(**arguments)
    whole.set_index("groups").to_parquet(tmp_path / "t.parquet")
    forms = {"pandas": whole, "Table": Table(whole), "file": tmp_path / "t.parquet"}
    source = pytest.importorskip("polars").from_pandas(whole) if form == "polars" else forms[form]

    fitted = selector().fit(source, **{name: name for name in arguments})

    pd.testing.assert_frame_equal(fitted.results_, selector().fit(X, **arguments).results_)
    assert list(fitted.transform(X)) == fitted.selected_
    assert list(fitted.transform(whole.set_index("groups"))) == fitted.selected_
    with pytest.raises(ValueError, match="y names 'of', which is no column"):
        selector().fit(source, "of")


def test_a_list_of_names_is_told_from_a_label_for_each_row():
    X = rows()[["a", "b", "d", "y"]]
    for table in (X, Table(X), pa.table(X)):
        assert selector().fit(table, ["y", "d"]).target_name_ == ["y", "d"]
    labels = np.where(X["y"], "a", "b").tolist()
    assert selector().fit(X.drop(columns="y"), labels).selected_[:2] == ["a", "b"]
    assert gpusel.stability(selector(), X, "y", 2).frequency.index.tolist() == ["a", "b", "d"]


def test_a_dask_frame_gives_its_named_columns(client):
    frame = pytest.importorskip("dask.dataframe").from_pandas(rows()[["a", "b", "y"]], 2)
    assert selector().set_params(client=client).fit(frame, "y").selected_ == ["a", "b"]


def test_a_mask_of_zeros_and_ones_is_refused():
    table = Table(rows()[["a"]])
    with pytest.raises(ValueError, match="pass booleans"):
        table.take(rows()["y"])
    assert len(table.take([0, 1, 1])) == 3
