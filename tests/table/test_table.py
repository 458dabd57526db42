"""`gpusel.Table`: binned once, and the same results as its source."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_selection import SelectKBest
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks import generated, targets
from gpusel import MinimalSet, Table, evaluate, stability
from gpusel._backend.cpu import CpuBackend
from gpusel._readers import lazy
from gpusel._readers.memory import MemoryReader
from gpusel._run.data import FitData
from gpusel._table.binning import Encoding
from gpusel._target.reading import read_target
from gpusel._user_table import reader_of
from tests.setups import cells_of
from tests.tables import SELECTORS, make_table, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def mixed(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    places = rng.integers(70, size=n_rows)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=n_rows),
            "place": [f"p{place}" for place in places],
            "gaps": np.where(rng.random(n_rows) < 0.3, np.nan, rng.exponential(size=n_rows)),
            "tied": (rng.normal(size=n_rows) * (rng.random(n_rows) < 0.4)).astype("f4"),
            "count": rng.poisson(40, n_rows) + 2**55,
            "flag": rng.random(n_rows) < 0.1,
            "colour": pd.Categorical(rng.choice(["red", "green"], n_rows)),
            "day": pd.to_datetime(rng.integers(25, size=n_rows), unit="D"),
            "same": 1,
            "none": np.nan,
        }
    )
    return X, (X["a"] + 2 * (places % 2) + rng.normal(size=n_rows) > 1).astype(int)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.results_, other.results_, check_exact=True)
    assert one.history_.equals(other.history_)
    assert one.warnings_ == other.warnings_


def codes_of(X, bins=32, backend=None):
    opened = reader_of(X)
    rows = read_target(np.arange(opened.n_rows) % 2, None, None, opened.n_rows, "auto", None)
    built = FitData(X, None).table(rows, Encoding(bins), backend or CpuBackend(2))
    return cells_of(built), built.n_bins, built.kinds


@pytest.fixture
def binned(monkeypatch):
    """The number of columns in each block that is binned on the CPU."""
    widths = []
    apply = CpuBackend.apply_cuts
    monkeypatch.setattr(
        CpuBackend, "apply_cuts", lambda *given: widths.append(given[1].shape[1]) or apply(*given)
    )
    return widths


@pytest.mark.parametrize("n_rows", [600, 70_000])
def test_coarser_codes_by_look_up_are_those_of_binning_afresh(n_rows, device, rng):
    frame = mixed(n_rows)[0]
    array = rng.integers(np.geomspace(2, 400, 12).astype(int), size=(n_rows, 12)).astype("f4")
    for X in (frame, array, sparse.csr_array(array)):
        table = Table(X, device=device.name)
        assert table.device.startswith(device.name)
        for bins in (16, 32, 128, 200):
            for found, expected in zip(codes_of(table, bins), codes_of(X, bins), strict=True):
                np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_a_table_gives_exactly_its_sources_result(kind, device):
    X, y = mixed()
    table = Table(X, device=device.name)
    selector = quick(kind, device=device.name)
    assert_same(quick(kind).fit(table, y), selector.fit(X, y))
    assert {"a", "place"} <= set(selector.selected_)


@pytest.mark.parametrize("name", list(targets.CASES)[::2])
def test_other_targets_need_no_values(name):
    case = targets.CASES[name](0, 1000)
    X = np.array(case.X, float)
    table = Table(X)
    expected = quick(task=case.task).fit(X, case.y, **case.per_row)
    X[:] = 0
    assert_same(quick(task=case.task).fit(table, case.y, **case.per_row), expected)


def test_groups_time_weights_and_copies(rng):
    problem = generated.DEPENDENT_PROBLEMS["groups in time order"](0)
    per_row = {"groups": problem.groups, "sample_weight": rng.integers(3, size=len(problem.y))}
    once = mixed(200)
    for X, y, options, given in (
        (problem.X, problem.y, problem.options, per_row),
        (*(pd.concat([each] * 3) for each in once), {}, {}),
    ):
        assert_same(*(quick(**options).fit(each, y, **given) for each in (X, Table(X))))


MODELS = [DecisionTreeClassifier(max_depth=3), XGBClassifier(n_estimators=3)]


@pytest.mark.parametrize("model", MODELS)
def test_other_models_get_real_values_unless_the_source_has_changed(model, device):
    X, y = make_table()
    table = Table(X, device=device.name)
    part = table.take(np.arange(1, 400, 2))
    columns = [2, 1, 0]
    assert_same(quick(model=model, device="cpu").fit(table, y), quick(model=model).fit(X, y))
    on_part = quick(model=model, device="cpu").fit(part.select(columns), y[1::2])
    assert on_part.history_.values.tolist() == (
        quick(model=model).fit(X[1::2, columns], y[1::2]).history_.values.tolist()
    )
    before = quick().fit(table, y)
    X[7, 1] = np.nextafter(X[7, 1], 9)
    with pytest.raises(ValueError, match="column 1 has changed"):
        quick(model=model, device="cpu").fit(table, y)
    X[:] = 0
    assert_same(quick().fit(table, y), before)


def test_a_frame_may_lose_columns_after_its_table_is_made():
    X, y = mixed()
    table = Table(X)
    expected = quick(model=MODELS[0]).fit(X, y)
    del X["a"]
    assert_same(quick(model=MODELS[0]).fit(table, y), expected)


def test_select_drop_take_and_with_columns(binned):
    X, y = mixed()
    table = Table(X, columns=["place", "a", "tied"])
    assert (table.columns, table.shape, len(table)) == (["place", "a", "tied"], (600, 3), 600)
    assert "600 rows x 3 columns" in repr(table)
    whole = codes_of(X)[0]
    mask = X["a"] > 0
    binned.clear()
    made = table.take(mask).with_columns(X["gaps"][mask]).drop("tied").select(["gaps", "a"])
    made = made.take([-1, 0, 0])
    found = codes_of(made)[0]
    assert (binned, made.columns, table.shape) == ([1], ["gaps", "a"], (600, 3))
    np.testing.assert_array_equal(found[1], whole[0][mask][[-1, 0, 0]])
    np.testing.assert_array_equal(found[0], codes_of(X[["gaps"]][mask])[0][0][[-1, 0, 0]])
    joined = Table(X.iloc[:, :4]).with_columns(Table(X.iloc[:, 4:]))
    assert_same(quick().fit(joined, y), quick().fit(X, y))
    assert_same(quick().fit(pickle.loads(pickle.dumps(joined)), y), quick().fit(X, y))


def test_it_holds_about_a_byte_for_each_cell(rng):
    table = Table(rng.normal(size=(20_000, 10)))
    assert 200_000 <= table.nbytes < 205_000
    assert table.select([1]).nbytes == table.nbytes
    assert Table(np.ones((0, 3))).read(1).empty


def test_an_arrays_columns_keep_their_positions():
    X, y = make_table()
    table = Table(X).drop([0]).with_columns(X[:, 0])
    assert table.columns == list(range(1, X.shape[1] + 1))
    assert quick().fit(table, y).selected_ == [1, 2, X.shape[1]]
    assert quick().fit(Table(X).drop([0]), y).subset(Table(X)).columns == [1, 2]
    assert list(Table(sparse.csr_array(X)).drop([0]).read(2)) == list(X[:, 2])


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda table: table.select(["plaec"]), ValueError, "Did you mean 'place'"),
        (lambda table: table.drop("nothing"), ValueError, "no column"),
        (lambda table: table.take([600]), IndexError, "no row 600"),
        (lambda table: table.take([True]), ValueError, "1 entries for 600 rows"),
        (lambda table: table.take([0.5]), TypeError, "positions"),
        (lambda table: table.with_columns(np.ones(5)), ValueError, "600 rows but X has 5"),
        (lambda table: table.with_columns(table), ValueError, "duplicate column names"),
        (lambda table: quick().fit(table.take([]), []), ValueError, "no rows"),
        (lambda table: quick().fit(table.select([]), [0] * 600), ValueError, "no columns"),
        (lambda table: quick().fit(table, [0, 1]), ValueError, "lengths differ"),
        (lambda table: quick().fit("t.parquet", [0, 1]), FileNotFoundError, "no file t.parquet"),
        (lambda _: quick().fit(*mixed()).transform("t.parquet"), TypeError, "gpusel.Table"),
        (lambda _: Table(sparse.csr_array((10**6, 10**6))), MemoryError, "931.3 GiB"),
        (lambda _: Table("absent.parquet"), FileNotFoundError, "no file absent"),
        (np.asarray, TypeError, "pass its source"),
    ],
)
def test_bad_input(act, error, words):
    with pytest.raises(error, match=words):
        act(Table(mixed()[0]))


def test_transform_and_subset_give_tables():
    X, y = mixed()
    table = Table(X)
    for selector in (quick().fit(X, y), quick().fit(table, y)):
        assert selector.transform(table).columns == selector.selected_
        assert selector.subset(table.select(table.columns[::-1])).columns == selector.selected_
        assert list(selector.transform(X)) == selector.selected_
    with pytest.raises(ValueError, match="lacks 1"):
        selector.subset(table.drop("a"))
    X, y = make_table()
    assert quick().fit_transform(Table(X), y).columns == [0, 1, 2]
    assert quick().fit(X, y).subset(Table(X)).shape == (400, 3)


@pytest.mark.parametrize("kind", [SELECTORS[0], MinimalSet])
def test_folds_and_repeats_bin_nothing_again(kind, binned):
    X, y = make_table()
    table = Table(X)
    selector = quick(kind)
    for assess, field in (
        (lambda X: evaluate(selector, X, y, cv=2), "folds"),
        (lambda X: stability(selector, X, y, 2), "selections"),
    ):
        binned.clear()
        assert getattr(assess(table), field).equals(getattr(assess(X), field))
        assert binned == [X.shape[1]]


def test_a_screen_of_another_library_gets_the_values():
    X, y = make_table()
    selector = quick(MinimalSet, screen=SelectKBest(k=4))
    assert_same(quick(MinimalSet, screen=SelectKBest(k=4)).fit(Table(X), y), selector.fit(X, y))


def test_a_checkpoint_moves_between_a_table_and_its_source_but_not_to_other_rows(tmp_path):
    X, y = mixed()
    quick(max_duration=0).fit(X, y, checkpoint=tmp_path / "run")
    assert_same(quick().fit(Table(X), y, checkpoint=tmp_path / "run"), quick().fit(X, y))
    with pytest.raises(ValueError, match="values in X"):
        quick().fit(Table(X).take(np.arange(600)[::-1]), y.to_numpy(), checkpoint=tmp_path / "run")


def test_threads_and_workers_share_one_table(client):
    X, y = mixed()
    table = Table(X)
    ys = [y, X["a"], X["tied"], 1 - y]
    with ThreadPoolExecutor(4) as pool:
        fitted = list(pool.map(lambda target: quick().fit(table, target), ys))
    for selector, target in zip(fitted, ys, strict=True):
        assert_same(selector, quick().fit(X, target))
    assert_same(quick(client=client).fit(table, y), fitted[0])


def test_checksums_are_the_same_on_a_device(double):
    X = np.array([[0.0, -0.0, np.nan], [1e-42, -np.inf, -np.nan], [1, 2, 3]])
    for values in (X, X.astype("f4"), np.asfortranarray(X), X.view("i8")):
        sums = (MemoryReader(each).checksums() for each in (values, double.asarray(values)))
        np.testing.assert_array_equal(*sums)


class TestParquet:
    @pytest.fixture(autouse=True)
    def in_small_batches(self, monkeypatch):
        pytest.importorskip("pyarrow")
        monkeypatch.setattr(lazy, "_BATCH_CELLS", 1500)

    @pytest.fixture
    def folder(self, tmp_path):
        """Sorted, with levels and gaps that come late."""
        X, y = mixed()
        X = X.assign(y=y, late=pd.array([1] * 599 + [None]), part=np.arange(600) // 50)
        X = X.rename(columns={"tied": "t.ied"}).assign(a=np.sort(X["a"]), place=np.sort(X["place"]))
        X.to_parquet(tmp_path / "parts", partition_cols=["part"], row_group_size=20)
        return tmp_path / "parts", X

    def test_a_folder_gives_the_codes_and_results_of_the_frame(self, folder, device):
        path, X = folder
        with pytest.warns(UserWarning, match="order of their numbers"):
            table = Table(path, device=device.name)
        assert list(table.take([599, 120]).read("a")) == list(X["a"][[599, 120]])
        assert table.columns == list(X)
        np.testing.assert_array_equal(codes_of(table)[0], codes_of(X)[0])
        table = Table(str(path), columns=["t.ied", "place", "a"])
        y = X["y"]
        for model in (None, MODELS[0]):
            assert_same(*(quick(model=model).fit(each, y) for each in (table, X[table.columns])))

    def test_a_file_that_has_changed_or_gone_gives_no_values(self, tmp_path):
        X, y = mixed()
        path = tmp_path / "t.parquet"
        X.set_axis(X.index * 7 % 601).to_parquet(path)
        table = Table(path)
        for change in (lambda: X[::-1].to_parquet(path), path.unlink):
            change()
            assert_same(quick().fit(table, y), quick().fit(X, y))
            with pytest.raises(ValueError, match=r"t\.parquet has changed"):
                quick(model=MODELS[0]).fit(table, y)

    @pytest.mark.parametrize("fault", ["cut short", "garbled", "lacks a column", "another type"])
    @pytest.mark.parametrize("part", [0, 7])
    def test_a_bad_part_is_named(self, folder, fault, part):
        file = next((folder[0] / f"part={part}").iterdir())
        content = file.read_bytes()
        frame = pd.read_parquet(file)
        if fault == "cut short":
            file.write_bytes(content[:-50])
        elif fault == "garbled":
            file.write_bytes(content[:4] + b"\xff" * 200 + content[204:])
        else:
            (frame.drop(columns="a") if "lacks" in fault else frame.assign(a="x")).to_parquet(file)
        with pytest.raises(ValueError, match=f"part={part}/"):
            Table(folder[0])

    def test_it_shows_progress(self, folder, monkeypatch, capsys):
        monkeypatch.setattr(lazy, "is_watched", lambda: True)
        Table(folder[0])
        assert "Reading" in capsys.readouterr().err

    @pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
    def test_the_command_line_holds_only_some_columns_or_rows(
        self, folder, suffix, monkeypatch, capsys
    ):
        from gpusel._cli.main import main
        from gpusel._readers import parquet

        path, X = folder
        widths = []
        frame = parquet.Parts.frame
        monkeypatch.setattr(parquet, "_BATCH_CELLS", 50)
        monkeypatch.setattr(
            parquet.Parts, "frame", lambda *given: widths.append(len(given[1])) or frame(*given)
        )
        flags = ["--target", "t.ied", "--keep", "colour,place,late", "--trials", "2", "--seed", "0"]
        out = path.with_name(f"out.{suffix}")
        assert main(["select", str(path), *flags, "--subset", str(out), "--evaluate"]) == 0
        assert max(widths) == 2
        written = getattr(pd, f"read_{suffix}")(out)
        for name in ("colour", "place"):
            assert list(written[name]) == list(X[name])
        assert written["late"].isna().sum() == 1
        assert "none" not in written


def test_a_table_on_a_device_can_be_pickled(cuda):
    X, y = make_table()
    table = Table(X, device=cuda.name).take(np.arange(300))
    restored = pickle.loads(pickle.dumps(table))
    assert restored.device == table.device
    assert_same(quick().fit(restored, y[:300]), quick().fit(table, y[:300]))


def test_a_fit_needs_no_room_for_the_codes_that_a_table_holds(monkeypatch):
    X, y = make_table(n_rows=5000, n_columns=20)
    table = Table(X)
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: X.size // 2)
    selector = quick(train_rows=500)
    assert selector.fit(table, y).selected_ == [0, 1, 2]
    with pytest.raises(MemoryError, match="Pass fewer rows or columns"):
        selector.fit(X, y)
