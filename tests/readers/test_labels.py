"""An argument with X's index labels in another order could be paired in two ways."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from gpusel import Table, compat, evaluate, mean_abs_shap, stability
from gpusel._run.data import FitData
from tests.doubles import cudf
from tests.tables import make_frame, quick

N_ROWS = 60
NUMBERS = np.arange(N_ROWS)
ORDER = np.random.default_rng(0).permutation(N_ROWS)
REFUSAL = "has the index labels of .* in another order"

INDEXES = {
    "range": pd.RangeIndex(N_ROWS),
    "shuffled": pd.Index(ORDER[::-1]),
    "text": pd.Index([f"row {number}" for number in NUMBERS]),
    "mixed": pd.Index(["first", None, *NUMBERS[2:].tolist()], object),
    "tuples": pd.Index([(number, "a") for number in NUMBERS], tupleize_cols=False),
    "times": pd.date_range("2024-01-01", periods=N_ROWS, tz="UTC"),
    "periods": pd.period_range("2024-01", periods=N_ROWS, freq="M"),
    "intervals": pd.interval_range(0, N_ROWS),
    "categories": pd.CategoricalIndex(NUMBERS % 7),
    "repeated": pd.Index(NUMBERS // 3),
    "missing": pd.Index(np.where(NUMBERS < 4, np.nan, NUMBERS)),
    "levels": pd.MultiIndex.from_product([range(N_ROWS // 3), ["a", "b", None]], names=[1, 0]),
}


def labelled(index=INDEXES["range"]):
    X, y = make_frame(n_rows=N_ROWS)
    return X.set_axis(index), y.set_axis(index)


def read(X, y, **arguments):
    """Return the target's values as a fit pairs them with the rows."""
    settings = quick(task="count" if "exposure" in arguments else "auto")._settings()
    return FitData(X, y, **arguments).target(settings).values[:, 0].tolist()


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "exposure", "offset"])
def test_the_same_labels_in_another_order_are_refused_with_both_remedies(name):
    X, y = labelled()
    values = y if name == "y" else pd.Series(1 + NUMBERS // 2)
    shuffled = values.iloc[ORDER]
    for table in (X, Table(X)):
        with pytest.raises(ValueError, match=f"^{name} {REFUSAL}") as refusal:
            quick().fit(table, **{"y": y, name: shuffled})
        assert f"{name}.loc[X.index]" in str(refusal.value)
        assert f"{name}.to_numpy()" in str(refusal.value)
        for accepted in (shuffled.loc[X.index], shuffled.to_numpy(), values.set_axis(ORDER + 7)):
            read(table, **{"y": y, name: accepted})


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_any_kind_of_index_is_compared(index):
    X, y = labelled(index)
    assert read(X, y) == y.tolist()
    for table, target in ((X, y.iloc[ORDER]), (X.iloc[ORDER], y.to_frame())):
        with pytest.raises(ValueError, match=REFUSAL):
            read(table, target)

    for others in INDEXES.values():
        if others is not index:
            first_repeated = others[[0, *NUMBERS[:-1]]]
            assert read(X, y.set_axis(first_repeated)) == y.tolist()


@pytest.mark.parametrize("dtype", ["int32", "Int64", "float64", "category", object])
def test_labels_are_the_same_in_any_type(dtype):
    X, y = labelled(pd.Index(NUMBERS - 9))
    y = y.set_axis(y.index.astype(dtype))
    assert read(X, y) == y.tolist()
    with pytest.raises(ValueError, match=REFUSAL):
        read(X, y.iloc[ORDER])


def test_cudf_and_its_proxies_are_compared_too(double):
    X, y = labelled(INDEXES["shuffled"])
    table = cudf.from_pandas(X)
    shuffled = cudf.from_pandas(y.sort_index())
    for pair in ((table, shuffled), (X, shuffled), (cudf.Proxy(table), cudf.Proxy(shuffled))):
        with pytest.raises(ValueError, match=REFUSAL):
            read(*pair)

    held = Table(cudf.from_pandas(X.assign(y=y))).take(ORDER)
    assert read(held.drop("y"), held.read("y")) == y.iloc[ORDER].tolist()


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_column_of_a_table_is_never_out_of_order(index):
    X, y = labelled(index)
    whole = Table(X.assign(y=y)).with_columns(y.to_numpy()[:, None])
    for rows in (NUMBERS, ORDER, ORDER[:40]):
        table = whole.take(rows)
        expected = y.iloc[rows].tolist()
        assert read(table, table.read("y")) == read(table, table.read(8)) == expected
        assert read(X.iloc[rows], table.read("y")) == read(table, y.iloc[rows]) == expected
        assert len(table.with_columns(table.read("a").rename("again"))) == len(rows)
        assert len(table.take(table.read("y") > 0)) == sum(expected)
    with pytest.raises(ValueError, match=rf"{REFUSAL}.* read\(column\)"):
        read(whole.take(ORDER), y)


def test_every_other_way_in_refuses_too():
    X, y = labelled()
    shuffled = y.iloc[ORDER]
    tree = DecisionTreeClassifier(max_depth=2).fit(X, y)
    calls = [
        lambda: evaluate(quick(), X, shuffled),
        lambda: stability(quick(), X, shuffled),
        lambda: mean_abs_shap(tree, X, sample_weight=shuffled),
        lambda: Table(X).take(shuffled > 0),
        lambda: Table(X).with_columns(shuffled),
        lambda: compat.BorutaPy(tree, n_estimators=1).fit(X, shuffled),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=REFUSAL):
            call()


def test_a_pipeline_is_refused_only_if_a_step_resets_the_index():
    X, y = labelled(INDEXES["shuffled"])
    for output in ("default", "pandas"):
        scaler = StandardScaler().set_output(transform=output)
        make_pipeline(scaler, quick(n_trials=1, max_order=1)).fit(X, y)

    resetting = FunctionTransformer(lambda frame: frame.reset_index(drop=True))
    with pytest.raises(ValueError, match="only one of the indexes was reset"):
        make_pipeline(resetting, quick()).fit(X, y)
