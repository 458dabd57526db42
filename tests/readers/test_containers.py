"""An ordinary table gives the same answer as its cleaned version."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from xgboost import XGBRegressor

from gpusel import BorutaShap, SelectionWarning
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._readers.memory import MemoryReader
from gpusel._table.binning import Encoding
from gpusel._table.values import table_of_values
from tests.setups import binned
from tests.tables import SELECTORS, assert_finds_signals, make_frame, make_table, quick

every_selector = pytest.mark.parametrize("kind", SELECTORS)


def cells_of(X, backend=None, bins=32):
    """Return a table as columns x rows on the host: byte codes, or real values without `bins`."""
    if bins is None:
        table = table_of_values(MemoryReader(X), Encoding(None), backend or CpuBackend(1))
    else:
        table = binned(X, backend, bins)
    return to_host(table.cells.array())


def gapped(values, dtype=None):
    """Return a series of three rising values and a gap, in the order 2, 0, missing, 1."""
    return pd.Series([values[2], values[0], None, values[1]], dtype=dtype)


NANOSECONDS = pd.Timestamp("2024-03-31 01:00") + pd.to_timedelta([0, 1, 2], "ns")
COLUMNS = {
    "text": gapped(["a", "b", "c"]),
    "category": gapped(["a", "b", "c"], pd.CategoricalDtype(["c", "unused", "a", "b"])),
    "ordered category": gapped(
        ["low", "mid", "high"], pd.CategoricalDtype(["low", "mid", "high"], True)
    ),
    "nullable small": gapped([-1, 0, 1], "Int8"),
    "past 2**53": gapped([2**60, 2**60 + 1, 2**60 + 2], "Int64"),
    "unsigned": gapped([5, 2**63 + 1, 2**63 + 2], "UInt64"),
    "offset": gapped([1.7e9, 1.7e9 + 1, 1.7e9 + 2]),
    "infinite": gapped([-np.inf, 0, np.inf], "Float32"),
    "time": gapped(NANOSECONDS),
    "zoned time": gapped(NANOSECONDS.tz_localize("UTC").tz_convert("Europe/Oslo")),
    "duration": gapped(NANOSECONDS - NANOSECONDS[0]),
}
HOST_COLUMNS = {
    "object numbers": gapped([1, 2.5, 10], object),
    "object integers": gapped([2**60, 2**60 + 1, 2**60 + 2], object),
    "20 digits": gapped([-(10**19), 10**20, 10**20 + 1], object),
    "decimals": gapped([decimal.Decimal(text) for text in ("2", "9.5", "10")]),
    "dates": gapped([datetime.date(2024, month, 1) for month in (1, 2, 11)]),
    "times of day": gapped([datetime.time(hour) for hour in (1, 2, 11)]),
    "periods": gapped(pd.period_range("2023-12", periods=3, freq="M")),
    "arrow text": gapped(["a", "b", "c"], pd.ArrowDtype(pa.string())),
    "arrow integers": gapped([2**60, 2**60 + 1, 2**60 + 2], "int64[pyarrow]"),
    "arrow time": gapped(NANOSECONDS, "timestamp[ns][pyarrow]"),
    "sparse": gapped([0, 1, 2], pd.SparseDtype(float, 0)),
    "mixed": gapped([1, "a", "b"]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column_keeps_its_order_and_gaps(device, name):
    frame = device.put_frame(COLUMNS[name].to_frame("v"))
    assert cells_of(frame, device.backend).tolist() == [[2, 0, 255, 1]]


@pytest.mark.parametrize("name", COLUMNS)
def test_polars_and_arrow_read_as_pandas_does(name):
    frame = COLUMNS[name].to_frame("v")
    assert cells_of(pa.Table.from_pandas(frame)).tolist() == [[2, 0, 255, 1]]
    polars = pytest.importorskip("polars")
    table = polars.from_pandas(frame)
    if name == "ordered category":
        table = table.cast(polars.String).cast(polars.Enum(["low", "mid", "high"]))
    assert cells_of(table).tolist() == [[2, 0, 255, 1]]


@pytest.mark.parametrize("name", HOST_COLUMNS)
def test_columns_that_only_pandas_has(name):
    assert cells_of(HOST_COLUMNS[name].to_frame()).tolist() == [[2, 0, 255, 1]]


@pytest.mark.parametrize("name", ["text", "infinite", "offset", "past 2**53", "time"])
def test_other_models_get_finite_values_in_the_same_order(device, name):
    (values,) = cells_of(device.put_frame(COLUMNS[name].to_frame("v")), device.backend, bins=None)
    assert np.isfinite(values).tolist() == [True, True, False, True]
    assert np.float32(values[1]) < np.float32(values[3]) < np.float32(values[0])


@given(
    st.sampled_from(["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", ">f8"]).flatmap(
        lambda dtype: arrays(dtype, st.tuples(st.integers(2, 80), st.integers(1, 3)))
    ),
    st.integers(2, 40),
)
def test_codes_of_any_array_follow_its_order(X, bins):
    for values, codes in zip(X.T, cells_of(X, bins=bins), strict=True):
        present = values == values
        np.testing.assert_array_equal(codes != 255, present)
        ranks = np.unique(values[present], return_inverse=True)[1]
        assert (np.diff(codes[present][np.argsort(ranks)].astype(int)) >= 0).all()
        assert codes[present].max(initial=0) < bins
        if ranks.max(initial=0) < bins:
            np.testing.assert_array_equal(codes[present], ranks)


CONTAINERS = {
    "fortran": lambda X: np.asfortranarray(X),
    "objects": lambda X: X.to_numpy(object),
    "masked": lambda X: np.ma.masked_invalid(X.to_numpy()),
    "csr": lambda X: sparse.csr_matrix(X.to_numpy()),
    "coo": lambda X: sparse.coo_array(X.to_numpy()),
    "arrow": pa.Table.from_pandas,
    "polars": lambda X: pytest.importorskip("polars").from_pandas(X),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_answer_and_comes_back(name):
    X, y = make_frame()
    table = CONTAINERS[name](X)
    expected = quick().fit(X, y)
    selector = quick().fit(table, y.tolist())
    np.testing.assert_array_equal(selector.history_, expected.history_)
    reduced = selector.transform(table)
    assert type(reduced) is type(table)
    np.testing.assert_array_equal(
        reduced.toarray() if sparse.issparse(table) else reduced, X[expected.selected_]
    )


def test_transform_keeps_names_index_and_dtypes_and_refuses_another_order(device):
    X, y = make_frame()
    X.columns = [7, ("a", 1), "a[<5]", "shadow_a", "", 0, "random_uniform_feature"]
    X = X.astype({7: "float32"}).set_axis(X.index[::-1] * 3)
    selector = quick(device=device.name).fit(X, y.to_frame())
    assert selector.selected_ == [7, ("a", 1), "a[<5]"]
    pd.testing.assert_frame_equal(selector.transform(X[:5]), X.iloc[:5, :3])
    with pytest.raises(ValueError, match="order"):
        selector.transform(X.iloc[:, ::-1])


@every_selector
@pytest.mark.full_learner
def test_awkward_signals_are_found_beside_awkward_noise(device, kind, rng):
    n_rows = 3000
    hidden = rng.normal(size=(3, n_rows))
    levels = rng.integers(40, size=n_rows)
    gaps = rng.random(n_rows) < 0.3
    flag = rng.random(n_rows) < 0.02
    X = pd.DataFrame(
        {
            "missingness": np.where(gaps, np.nan, hidden[0]),
            "only missingness": np.where(hidden[0] > 0.5, np.nan, 1),
            "offset": 1.7e9 + 10 * hidden[1],
            "huge": 2**60 + (10 * hidden[2]).astype(int),
            "flag": flag,
            "40 levels": [f"level {level}" for level in levels],
            "100 levels": pd.Categorical(rng.integers(100, size=n_rows)),
            "unique text": [f"id {number}" for number in rng.permutation(n_rows)],
            "constant": 3,
            "empty": None,
        }
    )
    y = (
        2 * gaps
        + 2 * (hidden[0] > 0.5)
        + hidden[1]
        + hidden[2]
        + 5 * flag
        + rng.normal(size=40)[levels]
    )
    selector = quick(kind, device=device.name).fit(X, y + rng.normal(size=n_rows))
    assert selector.selected_ == list(X.columns[:6])
    assert selector.results_["reason"].tolist()[-2:] == ["constant", "empty"]
    assert selector.results_["rank"].tolist()[-2:] == [9, 10]


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e10), (1e200, 0)])
def test_the_targets_units_do_not_matter(scale, offset):
    X, y = make_table("regression")
    plain = quick().fit(X, y)
    moved = quick().fit(X, y * scale + offset)
    assert moved.selected_ == plain.selected_ == [0, 1, 2]


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [3, 7], [0.0, 1.0], [1, "a"]], ids=str
)
def test_any_labels_give_the_same_answer(labels):
    X, y = make_table()
    selector = quick().fit(X, [labels[label] for label in y])
    pd.testing.assert_frame_equal(selector.history_, quick().fit(X, y).history_)


@every_selector
def test_a_class_of_one_row(kind):
    X, y = make_table()
    y[0] = 2
    assert_finds_signals(quick(kind).fit(X, y))


@every_selector
@pytest.mark.parametrize("task", ["regression", "labels", "classes"])
def test_several_targets(device, kind, task):
    X, _ = make_table()
    y = {
        "regression": X[:, :3] * [1, 1e3, 1e-3],
        "labels": X[:, :3] > 0,
        "classes": np.digitize(X[:, :3], [-1, 1]),
    }[task]
    # Every tenth row gets another row's target.
    noisy = np.where(np.arange(400)[:, None] % 10, y, y[::-1])
    assert_finds_signals(quick(kind, device=device.name).fit(X, noisy))


@pytest.mark.parametrize(
    "model", [None, RandomForestRegressor(5, max_depth=3)], ids=["own", "forest"]
)
def test_rows_of_weight_zero_have_no_say(device, model):
    if model is not None:
        pytest.importorskip("shap")
    X, y = make_table("regression")
    weights = (np.arange(400) % 4 > 0).astype(float)
    selector = quick(
        model=model,
        device=device.name if model is None else "cpu",
        explainer="fused" if model is None else "shap",
        n_trials=3,
    )
    expected = selector.fit(X[weights > 0], y[weights > 0], np.ones(300)).history_

    X[::4] = 1e6
    y[::4] = np.nan
    pd.testing.assert_frame_equal(selector.fit(X, y, weights / weights.sum()).history_, expected)


def test_task_follows_the_target(rng):
    X, y = make_table("regression")

    def task(target, **options):
        return quick(n_trials=1, **options).fit(X, target).task_

    assert task(np.arange(400) % 20) == "classification"
    assert task(y) == "regression"
    assert task(np.arange(400) % 2 / 2) == "regression"
    assert task(np.arange(400) % 21, task="classification") == "classification"
    with pytest.warns(SelectionWarning, match="look like class labels"):
        assert task(np.arange(400) % 21) == "regression"
    with pytest.warns(SelectionWarning, match="look like class labels"):
        assert task((y > 0).astype(int), model=XGBRegressor(n_estimators=1)) == "regression"
    with pytest.raises(ValueError, match="too many for classes"):
        task(y, task="classification")


@every_selector
@pytest.mark.parametrize(("columns", "expected"), [([0], [0]), ([0, 1, 2], [0, 1, 2]), ([7], [])])
def test_one_column_all_relevant_and_nothing_usable(kind, columns, expected):
    X, y = make_table("regression")
    selector = quick(kind).fit(np.column_stack([X, np.ones(400)])[:, columns], y)
    assert selector.selected_ == expected
    assert selector.tentative_ == []
    assert selector.stop_reason_ == "decided"
    assert selector.history_.shape == (selector.n_trials_, len(columns))


def test_a_model_that_makes_no_split_gets_a_warning():
    X, y = make_table("regression")
    with pytest.warns(SelectionWarning, match="no split"):
        selector = BorutaShap(XGBRegressor(n_estimators=2, gamma=1e9), screens=False).fit(X, y)
    assert len(selector.rejected_) == 7


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_an_id_in_a_sorted_file_is_a_possible_leak(device, task):
    X, y = make_frame(task)
    y = y.sort_values()
    X = X.loc[y.index].assign(flag=lambda X: X["a"] > 0)
    assert quick(n_trials=1, device=device.name).fit(X, y).warnings_ == []

    with_id = X.assign(id=[f"{row:03}" for row in range(400)])
    with pytest.warns(SelectionWarning, match="Column 'id' alone .* leak"):
        quick(n_trials=1, device=device.name).fit(with_id, y)


def test_work_that_cannot_fit_is_refused_before_it_starts(device):
    X = sparse.csr_array((1_000_000, 1_000_000), dtype=np.float32)
    for shortlist, needed in ((False, "1,280"), ("auto", "931")):
        with pytest.raises(MemoryError, match=rf"needs at least {needed}\.\d GiB .* fewer rows"):
            quick(device=device.name, shortlist=shortlist).fit(X, np.arange(1_000_000) % 2)


def test_input_past_the_limits_is_refused():
    for shape in ((2**31, 1), (2, 5_000_001)):
        with pytest.raises(ValueError, match="the limits are"):
            quick().fit(np.broadcast_to(0.0, shape), [0, 1])
    with pytest.raises(ValueError, match="1001 distinct values"):
        quick().fit(np.eye(1001, 2), [f"id {row}" for row in range(1001)])


@every_selector
def test_a_row_sample_for_each_trial_keeps_a_rare_class(device, kind, rng):
    X = rng.normal(size=(6000, 7))
    y = np.arange(6000) < 60
    X[y, :3] += 2
    assert_finds_signals(
        quick(kind, train_rows=2000, explain_rows=300, device=device.name).fit(X, y)
    )


def test_integers_past_64_bits_serve_in_lists_targets_and_groups():
    X, y = make_table("regression")
    big = [[10**20 + int(1000 * value) for value in row] for row in X]
    groups = [10**20 + row // 2 for row in range(len(X))]
    assert_finds_signals(quick().fit(big, [int(1e21 * value) for value in y], groups=groups))


def mixed_frame(rng):
    """Return runs of plain columns, long and short, with other columns between them."""
    dtypes = ["f8"] * 11 + ["str"] + ["i8"] * 9 + ["f4"] * 2 + ["bool"] * 8 + ["u8"] * 8
    dtypes += ["Int64"] * 8 + [">i2"] * 8 + ["f8"]
    columns = [pd.Series(rng.integers(0, 90, 60)).astype(dtype) for dtype in dtypes]
    frame = pd.concat(columns, axis=1)
    frame.iloc[::7, 3] = np.nan
    frame[14] += 2**60
    return frame


@pytest.mark.parametrize("rows", [slice(None), slice(5, 40), np.array([9, 2, 2, 50])], ids=str)
@pytest.mark.parametrize(
    "columns", [np.arange(56), np.r_[0, 2:12, 20:11:-1, 30:47]], ids=["all", "some"]
)
def test_runs_of_a_frames_columns_are_read_as_each_is_alone(rng, monkeypatch, rows, columns):
    monkeypatch.setattr("gpusel._readers.base.BLOCK_CELLS", 60 * 5)
    reader = MemoryReader(mixed_frame(rng))
    blocks = list(reader.only(columns).blocks(rows))
    assert np.concatenate([block.positions for block in blocks]).tolist() == [*range(len(columns))]
    for block in blocks:
        for place, values, kind in zip(block.positions, block.values.T, block.kinds, strict=True):
            expected, expected_kind = reader.read(columns[place])
            np.testing.assert_array_equal(values, expected[rows], strict=True)
            assert kind == expected_kind


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_frame_of_one_type_is_read_without_a_copy(rng, dtype):
    values = rng.normal(size=(50, 20)).astype(dtype)
    (block,) = MemoryReader(pd.DataFrame(values, copy=False)).blocks()
    assert np.shares_memory(block.values, values)
