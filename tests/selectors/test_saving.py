"""`subset`, `save` and `load`, and other libraries' ways of saving."""

import datetime
import json
import pickle
from dataclasses import fields
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import gpusel
from gpusel import ConditionalFDR, MinimalSet, PowerShap
from gpusel._readers.lazy import LazyReader
from gpusel._run.result import Result
from gpusel._selectors.base import result_of
from tests.release import cases
from tests.release.test_release import stored
from tests.tables import SELECTORS, make_frame, quick

SAMPLE = Path(__file__).with_name("selection-format-1.json")


@cache
def table():
    X, y = make_frame()
    return X.assign(twin=X["a"] + X["g"] / 100, flat=0), y


@cache
def fitted(kind=gpusel.BorutaShap):
    return quick(kind, blocks={"ef": ["e", "f"]}).fit(*table())


def reloaded(selector, tmp_path):
    selector.save(tmp_path / "selection.json")
    return gpusel.load(tmp_path / "selection.json")


def assert_same(loaded, selector):
    assert type(loaded) is type(selector)
    for name, value in vars(selector).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, name), value, check_exact=True)
        elif isinstance(value, pd.Series):
            pd.testing.assert_series_equal(getattr(loaded, name), value, check_exact=True)
        elif name.endswith("_"):
            np.testing.assert_equal(getattr(loaded, name), value)
    assert loaded.summary() == selector.summary()


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_a_loaded_selector_is_the_saved_one(kind, tmp_path):
    selector = fitted(kind)
    X, y = table()
    loaded = reloaded(selector, tmp_path)
    assert_same(loaded, selector)
    assert loaded.get_params() == selector.get_params()
    pd.testing.assert_frame_equal(loaded.transform(X), selector.transform(X))
    json.loads((tmp_path / "selection.json").read_text(), parse_constant=pytest.fail)
    assert loaded.fit(X, y).results_.equals(selector.results_)


def assert_same_value(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True)
    else:
        assert actual == expected


def test_every_field_of_a_result_survives_saving_and_pickling(tmp_path):
    X, y = table()
    reader = LazyReader(list(X), len(X), lambda names: X[names], "table.csv")
    with pytest.warns(gpusel.SelectionWarning, match="copies"):
        with_copies = quick(n_trials=1).fit(pd.concat([X, X]), np.tile(y, 2))
    selectors = [
        fitted(MinimalSet),
        fitted(ConditionalFDR),
        quick(n_trials=1, screens=False).fit(reader, y),  # It has tentative columns, and a file.
        stored("ShadowFDR"),
        with_copies,
        quick(n_trials=1).fit(X, np.column_stack([y, 1 - y])),  # It has tests by output.
        quick(n_trials=1).fit(X.assign(year=np.arange(len(y)) % 2), y, periods="year"),
        # Its effects are weighted, and its path removes several columns at once.
        quick(MinimalSet, screen=None, n_features=12, cv=2).fit(
            *make_frame(n_columns=16), sample_weight=1 + np.arange(len(y)) % 2
        ),
    ]
    filled = set()
    for selector in selectors:
        original = result_of(selector)
        for copy in (reloaded(selector, tmp_path), pickle.loads(pickle.dumps(selector))):
            for field in fields(Result):
                expected = getattr(original, field.name)
                assert_same_value(getattr(result_of(copy), field.name), expected)
                if expected is not None:
                    filled.add(field.name)
    assert filled == {field.name for field in fields(Result)}


@pytest.mark.parametrize("kind", [PowerShap, MinimalSet])
def test_its_report_and_so_its_plots_are_the_same(kind, tmp_path):
    fitted(kind).report(tmp_path / "first.html")
    reloaded(fitted(kind), tmp_path).report(tmp_path / "second.html")
    assert (tmp_path / "first.html").read_text() == (tmp_path / "second.html").read_text()


@pytest.mark.parametrize(
    "names",
    [
        None,
        [5, "5", ("a", 1), 2.5, '\u00e9\n"', pd.Timestamp("2024-01-02", tz="UTC"), "z"],
        pd.MultiIndex.from_product([["x"], range(7)]),
        [datetime.date(2024, 1, day) for day in range(1, 8)],
    ],
)
def test_any_names(names, tmp_path):
    X, y = make_frame()
    X = X.to_numpy() if names is None else X.set_axis(names, axis=1)
    selector = quick(n_trials=2, random_state=None).fit(X, y)
    loaded = reloaded(selector, tmp_path)
    assert_same(loaded, selector)
    np.testing.assert_array_equal(loaded.subset(X), selector.transform(X))
    assert loaded.apply_rough_fix().results_.equals(selector.apply_rough_fix().results_)


def test_a_selector_without_trials_and_one_of_the_release(tmp_path):
    for kind in (gpusel.Boruta, MinimalSet):
        with pytest.warns(gpusel.SelectionWarning, match="constant or empty"):
            selector = quick(kind).fit(np.ones((20, 2)), np.arange(20) % 2)
        assert_same(reloaded(selector, tmp_path), selector)
    for name in cases.SELECTORS:
        assert reloaded(stored(name), tmp_path).summary() == stored(name).summary()


def test_code_is_saved_as_text_and_must_be_given_again_to_fit(tmp_path):
    model = XGBClassifier(n_estimators=3)
    selector = quick(MinimalSet, model, screen=PowerShap(n_trials=2), cv=KFold(2)).fit(*table())
    loaded = reloaded(selector, tmp_path)
    assert (repr(loaded.model), loaded.screen.n_trials) == (repr(model), 2)
    with pytest.raises(ValueError, match=r"cv was KFold.*set_params"):
        loaded.fit(*table())
    assert loaded.set_params(model=model, cv=KFold(2)).fit(*table()).path_.equals(selector.path_)


def test_format_1():
    loaded = gpusel.load(SAMPLE)
    assert isinstance(loaded, MinimalSet)
    assert loaded.selected_ == list(loaded.subset(table()[0])) == ["a", "b", "c", "g"]
    assert loaded.path_["removed"].iloc[0] == ["twin"]
    assert loaded.results_.loc["g", "reason"] == "keep"
    assert loaded.history_.shape == (loaded.n_trials_, 9)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_another_tool_laid_out_anew(encoding, tmp_path):
    path = tmp_path / "again.json"
    document = json.loads(SAMPLE.read_text())
    path.write_text(json.dumps(document, indent=4, sort_keys=True), encoding, newline="\r\n")
    assert gpusel.load(path).results_.equals(gpusel.load(SAMPLE).results_)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: '{"a": 1}', "is not a saved gpusel selection"),
        (lambda text: text.replace('"rejected"', '"selected"', 1), "is damaged or was edited"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has format 2, of a later"),
    ],
)
def test_a_damaged_or_later_file_is_refused_by_name(damage, reason, tmp_path):
    (tmp_path / "bad.json").write_text(damage(SAMPLE.read_text()))
    with pytest.raises(ValueError, match=f"bad.json {reason}"):
        gpusel.load(tmp_path / "bad.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "selection.json"
    path.write_text("old")

    def full_disk(draft, text):
        draft.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("library", ["pandas", "polars", "lazy", "arrow", "dask"])
def test_subset_finds_its_columns_in_any_table(library):
    X = table()[0][["twin", "c", "b", "a"]].assign(other="text")
    other_table = {
        "pandas": lambda: X.join(X[["other"]].add_suffix("2")).rename(columns={"other2": "other"}),
        "polars": lambda: pytest.importorskip("polars").from_pandas(X),
        "lazy": lambda: pytest.importorskip("polars").from_pandas(X).lazy(),
        "arrow": lambda: pytest.importorskip("pyarrow").table(X),
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(X, 2),
    }[library]()
    small = fitted().subset(other_table)
    assert type(small) is type(other_table)
    for step in ("collect", "compute", "to_pandas"):
        if hasattr(small, step):
            small = getattr(small, step)()
    pd.testing.assert_frame_equal(small, X[["a", "b", "c", "twin"]])


def test_subset_on_the_device(cuda):
    X = table()[0]
    assert list(fitted().subset(cuda.put_frame(X.iloc[:, ::-1])).columns) == fitted().selected_
    assert fitted().subset(cuda.put(X.to_numpy())).shape == (400, 4)


def test_subset_options_and_faults():
    X, y = table()
    without_duplicates = fitted().subset(X, duplicates=False).columns
    assert len({"a", "twin"} & set(without_duplicates)) == 1
    assert list(without_duplicates.difference(["a", "twin"])) == ["b", "c"]
    for kept in ("a", "twin"):
        assert set(quick(keep=kept).fit(X, y).subset(X, duplicates=False)) == {kept, "b", "c"}
    undecided = quick(n_trials=1, screens=False).fit(X, y)
    assert undecided.subset(X).shape == (400, 0)
    assert list(undecided.subset(X, tentative=True)) == undecided.tentative_
    with pytest.raises(ValueError, match=r"lacks 2 of the selected columns: \['a', 'c'\]"):
        fitted().subset(X.drop(columns=["a", "c"]))
    with pytest.raises(ValueError, match=r"more than one column named \['a'\]"):
        fitted().subset(X.rename(columns={"g": "a"}))
    with pytest.raises(ValueError, match="must have the 9 columns seen in fit"):
        fitted().subset(np.ones((2, 3)))


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_skops_need_trust_only_the_selectors_class(kind):
    skops = pytest.importorskip("skops.io")
    trusted = [f"gpusel.{kind.__name__}"]
    data = skops.dumps(fitted(kind))
    assert skops.get_untrusted_types(data=data) == trusted
    assert_same(skops.loads(data, trusted=trusted), fitted(kind))


@pytest.mark.parametrize("form", ["skops", "cloudpickle"])
def test_a_pipeline_saves_with_mlflow(form, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow.sklearn")
    X, y = table()
    pipeline = make_pipeline(quick(MinimalSet), LogisticRegression()).fit(X, y)
    options = {"pip_requirements": [], "skops_trusted_types": ["gpusel.MinimalSet"]}
    mlflow.save_model(pipeline, tmp_path / "model", serialization_format=form, **options)
    loaded = mlflow.load_model(str(tmp_path / "model"))
    np.testing.assert_array_equal(loaded.predict_proba(X), pipeline.predict_proba(X))


@pytest.mark.parametrize(
    "name",
    [
        None,
        np.nan,
        pd.NA,
        np.datetime64("2024-01-31", "ns"),
        np.datetime64("2024-01-31"),
        ("a", None),
    ],
    ids=repr,
)
def test_an_unusual_name_is_found_again(name, tmp_path):
    X, y = make_frame()
    X.columns = pd.Index([name, *X.columns[1:]], object, tupleize_cols=False)
    loaded = reloaded(quick().fit(X, y), tmp_path)
    np.testing.assert_array_equal(loaded.subset(X.iloc[:, ::-1]), X.iloc[:, :3])
    np.testing.assert_array_equal(loaded.transform(X), X.iloc[:, :3])


def test_an_error_in_writing_names_the_users_path(tmp_path):
    selector = quick().fit(*make_frame())
    for path in (tmp_path / "absent" / "selection.json", tmp_path):
        with pytest.raises(OSError, match=f"'{path}'$"):
            selector.save(path)
