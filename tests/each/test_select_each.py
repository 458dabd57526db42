"""`select_each`: what it finds, what it must not, and what it takes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import gpusel
from benchmarks import each as benchmark
from gpusel import SelectionWarning, select_each
from gpusel._backend.cpu import CpuBackend
from gpusel._screens.pairs import rounds, scan
from gpusel._screens.pairs.covariates import Covariates
from gpusel._screens.pairs.outputs import without_keys
from gpusel._stats import q_values, q_values_among
from gpusel._user_table import reader_of

STRICT = 1e-3


def tables(rng, n_rows=600):
    """Return six columns, and three targets that follow a, b and nothing."""
    X = pd.DataFrame(rng.normal(size=(n_rows, 6)), columns=list("abcdef"))
    Y = pd.DataFrame({"line": -X["a"], "curve": X["b"] ** 2, "noise": 0.0})
    return X, Y + rng.normal(size=Y.shape)


EXPECTED = {"line": ["a"], "curve": ["b"], "noise": []}


def test_every_shape_of_effect_and_kind_of_target_is_found(device, rng):
    n_rows = 1500
    X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
    X["code"] = np.where(rng.random(n_rows) < 0.01, -999, rng.normal(size=n_rows))
    X["flag"] = np.arange(n_rows) % 150 == 0
    X["town"] = rng.choice(list("pqrst"), n_rows)
    X["gappy"] = np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows))
    noise = iter(rng.normal(size=(9, n_rows)))
    targets = {
        "x0": 0.2 * X["x0"] + next(noise),
        "x1": 0.5 * np.sin(5 * X["x1"]) + next(noise),
        "x2": np.exp(0.4 * X["x2"]) * next(noise),
        "x3": rng.poisson(np.exp(X["x3"] - 2)),
        "x4": np.array(["low", "mid", "high"])[np.digitize(X["x4"] + next(noise), [-1, 1])],
        "x5": pd.Series(X["x5"] + next(noise) > 2).astype("boolean").mask(X["x6"] > 0.5),
        "code": 3 * (X["code"] == -999) + next(noise),
        "flag": 3 * X["flag"] + next(noise),
        "town": 0.7 * (X["town"] == "r") + next(noise),
        "gappy": 0.6 * X["gappy"].isna() + next(noise),
    }
    links = select_each(X, pd.DataFrame(targets), fdr=STRICT, device=device.name)
    assert links.selected == {name: [name] for name in targets}
    assert links.device == device.name
    has_no_direction = links.pairs.set_index("target")["correlation"].isna()
    assert has_no_direction[has_no_direction].index.tolist() == ["x4", "town"]


def test_a_strong_column_hides_no_faint_one(device, rng):
    X = rng.normal(size=(800, 30))
    y = X[:, 0] + 0.05 * X[:, 1] + 0.1 * rng.normal(size=800)
    links = select_each(device.put(X), device.put(y), fdr=STRICT)
    assert links.selected == {0: [0, 1]}
    assert links.pairs["correlation"][1] == pytest.approx(np.corrcoef(X[:, 1], y)[0, 1], abs=0.01)


def test_a_target_is_judged_on_the_rows_that_it_has(rng):
    X, Y = tables(rng, 4000)
    only_at_the_top = (6 * X["c"] + rng.normal(size=len(X))).where(X["c"].between(1, 1.3))
    links = select_each(X, Y.assign(top=only_at_the_top), fdr=STRICT)
    assert links.selected == EXPECTED | {"top": ["c"]}


def test_figures_agree_with_a_weighted_partial_correlation(device, rng):
    n_rows = 1200
    age, x, noise = rng.normal(size=(3, n_rows))
    x += 1.5 * age
    y = np.where(rng.random(n_rows) < 0.3, np.nan, age - 0.3 * x + noise)
    weights = rng.uniform(0.5, 1.5, n_rows)
    X = pd.DataFrame({"age": age, "x": x, "proxy": age + 0.5 * rng.normal(size=n_rows)})
    links = select_each(X, y, given="age", sample_weight=weights, fdr=STRICT, device=device.name)
    assert links.selected == {0: ["x"]}

    has = ~np.isnan(y)
    precision = np.linalg.inv(np.cov([x[has], y[has], age[has]], aweights=weights[has]))
    partial = -precision[0, 1] / (precision[0, 0] * precision[1, 1]) ** 0.5
    (pair,) = links.pairs.itertuples()
    assert pair.correlation == pytest.approx(partial, abs=0.03)
    assert pair.adjusted_p_value == pytest.approx(2 * pair.p_value)


def test_the_regression_with_gaps_is_least_squares(rng):
    given = pd.DataFrame({"age": rng.normal(size=300), "batch": rng.choice(list("abc"), 300)})
    table = without_keys(reader_of(given), CpuBackend(1))
    covariates = Covariates(table, np.ones((1, 300), np.float32))
    values = (rng.normal(size=(2, 300)) + given["age"].to_numpy()).astype(np.float32)
    weights = np.array([rng.random(300) < 0.5, given["batch"] != "a"], np.float32)
    residuals = covariates.residualize(values, weights)
    for found, own, has in zip(residuals, values, weights > 0, strict=True):
        basis = covariates.basis.T[has].astype(float)
        expected = own[has] - basis @ np.linalg.lstsq(basis, own[has], rcond=1e-4)[0]
        assert np.abs(found[has] - expected).max() < 0.05


@pytest.mark.parametrize("traits", ["gaps, weights", "gaps, covariates", "groups", "time"])
def test_hard_noise_is_rejected_where_a_correlation_scan_selects_it(traits):
    problem = benchmark.generated(traits, None, 1, has_signals=True)
    is_selected = benchmark.own(problem, 0)
    assert (is_selected & problem.is_planted).sum() >= 8
    assert (is_selected & problem.is_false).sum() <= 0.15 * is_selected.sum()
    by_correlation = benchmark.correlation_scan(problem, 0)
    assert (by_correlation & problem.is_false).sum() > 0.15 * by_correlation.sum()


def test_one_rare_event_in_a_rare_flag_is_no_discovery(rng):
    X = rng.random((3000, 300)) < 0.002
    Y = rng.random((3000, 100)) < 0.003
    assert (X.T.astype(int) @ Y).max() >= 1
    assert select_each(X, Y).pairs.empty


def test_groups_are_allowed_for_whether_named_or_found(device, rng):
    groups = np.arange(70).repeat(10)
    X = pd.DataFrame(rng.normal(size=(70, 12))[groups]).assign(x=rng.normal(size=700))
    Y = 2 * rng.normal(size=(70, 4))[groups] + rng.normal(size=(700, 4))
    Y[:, 0] += X["x"]
    expected = {0: ["x"], 1: [], 2: [], 3: []}
    options = {"fdr": 0.01, "device": device.name, "random_state": 0}
    assert select_each(X, Y, groups=groups, **options).selected == expected
    if device.name == "cpu":
        with pytest.warns(SelectionWarning, match="only 2 groups"):
            assert select_each(X[["x"]], Y, groups=groups % 2, **options).selected == expected
        with pytest.warns(SelectionWarning, match="treated as 70 groups"):
            assert select_each(X, Y, **options).selected == expected
        with pytest.warns(SelectionWarning, match="pass time_ordered=True"):
            assert len(select_each(X.cumsum(), Y.cumsum(axis=0), **options).pairs) > 8


def test_without_targets_each_column_is_one_of_the_others(rng):
    X, _ = tables(rng)
    X["f"] += X["a"]
    X["d"] += X["e"]
    X["c"] += X["e"]
    links = select_each(X, given=["e"], fdr=STRICT)
    assert links.selected == {"a": ["f"], "b": [], "c": [], "d": [], "f": ["a"]}
    assert links.n_tested_pairs == 20


def test_unusable_targets_are_named_and_the_rest_go_on(rng):
    X, Y = tables(rng)
    rows = np.arange(len(X))
    faulty = {
        "empty": (np.nan, "no value"),
        "constant": (1, "only one value"),
        "constant or missing": (np.where(rows % 2, 1, np.nan), "only one value"),
        "few": (np.where(rows < 5, rows, np.nan), "value in 5 rows"),
        "id": (rows.astype(str), "too many for classes"),
        "lists": ([[row] for row in rows], "neither numbers"),
        "covariate": (2 * X["f"], "given leaves nothing"),
    }
    Y = Y.assign(**{name: values for name, (values, _) in faulty.items()})
    with pytest.warns(SelectionWarning, match="7 targets were skipped: 'empty', as it has no"):
        links = select_each(X, Y, given=X["f"], fdr=STRICT)
    assert links.selected == EXPECTED | {name: [] for name in faulty}
    assert list(links.skipped) == list(faulty)
    assert all(reason in links.skipped[name] for name, (_, reason) in faulty.items())
    assert "7 targets were skipped" in links.summary()


def test_every_container_and_size_of_block_gives_the_same_pairs(rng, monkeypatch):
    X, Y = (np.maximum(frame.to_numpy(), 0) for frame in tables(rng))
    expected = select_each(X, Y).pairs
    assert len(expected) >= 2

    def check(*arguments, **options):
        pd.testing.assert_frame_equal(select_each(*arguments, **options).pairs, expected, rtol=1e-3)

    check(gpusel.Table(X), gpusel.Table(Y), n_jobs=1)
    check(sparse.csr_matrix(X), sparse.coo_array(Y))
    weights = np.repeat([1, 0], [len(X), 50])
    check(np.vstack([X, X[:50] + 9]), np.vstack([Y, Y[:50] + 9]), sample_weight=weights)
    monkeypatch.setattr(rounds.PairTests, "outputs_per_block", lambda *_: 1)
    monkeypatch.setattr(scan, "_TILE_SUMS", 1)
    check(X, Y, n_jobs=2)


def test_workers_give_the_pairs_of_one_process(client, rng):
    X, Y = tables(rng)
    Y["class"] = np.array(list("pqr"))[np.digitize(X["c"] + Y["noise"], [-1, 1])]
    options = {"given": ["f"], "groups": np.arange(len(X)) // 3, "random_state": 0}
    spread = select_each(X, Y, client=client, **options)
    assert spread.device == "2 Dask workers (cpu)"
    pd.testing.assert_frame_equal(spread.pairs, select_each(X, Y, **options).pairs, rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, Y: {"fdr": 1.5}, "fdr must be"),
        (lambda X, Y: {"Y": Y[:-1]}, "X has 600 rows but Y has 599"),
        (lambda X, Y: {"Y": Y[[]]}, "Y has no columns"),
        (lambda X, Y: {"Y": Y[["line", "line"]]}, "Y has duplicate column names"),
        (lambda X, Y: {"Y": Y[::-1]}, "order"),
        (lambda X, Y: {"given": ["z"]}, "given names 'z'"),
        (lambda X, Y: {"given": X[1:]}, "given has 599"),
        (lambda X, Y: {"given": (np.arange(600) * 2 // 3).astype(str)}, "too many for 600 rows"),
        (lambda X, Y: {"sample_weight": -np.ones(600)}, "negative"),
    ],
)
def test_bad_input_is_refused_by_name(rng, change, message):
    X, Y = tables(rng)
    with pytest.raises(ValueError, match=message):
        select_each(**{"X": X, "Y": Y} | change(X, Y))


def test_the_result_is_told_drawn_and_pickled(rng, capsys):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, Y = tables(rng)
    links = select_each(X.rename(columns={"a": "$a\x1b"}), Y, fdr=STRICT, progress=True)
    assert "of 3 targets" in capsys.readouterr().err
    summary = pickle.loads(pickle.dumps(links)).summary()
    assert "2 of the 18 pairs were selected" in summary
    assert "'$a\\x1b' for 'line' (correlation -0.7" in summary

    ax = links.plot(max_targets=1)
    assert ax.get_title() == "1 of 2 selected pairs"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["line"]
    nothing = select_each(X, Y["noise"], fdr=STRICT)
    assert "None of the 6 pairs" in nothing.summary()
    assert nothing.plot().texts[0].get_text() == "No pair was selected."
    pyplot.close("all")


def test_pairs_that_were_left_out_count_as_p_values_of_1(rng):
    p_values = rng.random(20) ** 4
    expected = q_values(np.append(p_values, np.ones(80)))[:20]
    np.testing.assert_allclose(q_values_among(p_values, 100), expected)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 4, 45])
def test_the_rough_tails_are_close_to_chi_squared(degrees_of_freedom):
    tails = np.logspace(-2, -30, 8)
    rough = scan._log_tails(special.chdtri(degrees_of_freedom, tails), degrees_of_freedom)
    assert stats.tmax(np.abs(rough - np.log(tails))) < np.log(1.25)
