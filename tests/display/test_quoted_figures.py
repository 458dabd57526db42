"""What is said and drawn of an effect is worked out again from the source table, with pandas."""

import re
from functools import cache
from html import unescape

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

import gpusel
from gpusel._cli.main import main
from gpusel._display import page
from gpusel._display.effect_plots import plot_effect
from gpusel._display.fields import Field
from gpusel._selectors.base import result_of
from tests.display.test_showing import Figure
from tests.tables import make_frame, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")

N_ROWS = 2400
GRADES = ["poor", "fair", "good", "best"]
FIGURE = r"(-?[\d,.]+(?:e[-+]\d+)?%?)( times [a-z ]+?)?"
TREND = re.compile(
    rf"the ([^;:]+?) (rises|falls) with it, from {FIGURE} \(where it is (.+?)\) "
    rf"to {FIGURE} \(where it is (.+?)\)"
)
CONTRAST = re.compile(
    rf"the ([^;:]+?) (is) {FIGURE} where the column is (.+?), and {FIGURE} where it is ([^;,]+)"
)


@cache
def table():
    """Return columns of every kind, and a score to which each of them adds."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "area": rng.lognormal(size=N_ROWS).astype(np.float32),
            "age": rng.integers(18, 70, N_ROWS),
            "bend": rng.normal(size=N_ROWS),
            "spent": rng.exponential(size=N_ROWS) * (rng.random(N_ROWS) < 0.5),
            "grade": pd.Categorical(rng.choice(GRADES, N_ROWS), GRADES, ordered=True),
            "shop": rng.choice(["north", "south", "west", None], N_ROWS),
            "member": rng.random(N_ROWS) < 0.4,
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.uniform(0, 700, N_ROWS), "D"),
        }
    )
    parts = [
        np.log(X["area"]),
        -X["age"],
        X["bend"].abs(),
        X["spent"] > 0,
        X["grade"].cat.codes,
        X["shop"].isna() * 2 + (X["shop"] == "west"),
        X["member"],
        X["day"].rank(),
    ]
    score = sum((part - part.mean()) / part.std() for part in (each * 1.0 for each in parts))
    return X, (score + 0.5 * rng.normal(size=N_ROWS)) / 3


def target_case(kind):
    """Return `y`, the other arguments of `fit`, and by each output's name what its mean is made of.

    That is a total and a divisor for each row: the mean is the ratio of their sums.
    """
    _, score = table()
    rng = np.random.default_rng(1)
    ones = np.ones(N_ROWS)
    exposure = rng.uniform(5, 50, N_ROWS)
    offset = 0.3 * rng.normal(size=N_ROWS)
    counts = pd.Series(rng.poisson(0.1 * exposure * np.exp(score + offset)), name="y")

    if kind in ("quantity", "near 250", "tiny"):
        y = {"quantity": 1e4 * score, "near 250": 250 + score / 100, "tiny": score * 1e-9}[kind]
        return y, {}, {"mean y": (y, ones)}
    if kind == "weights":
        return score, {"sample_weight": exposure}, {"mean y": (score * exposure, exposure)}
    if kind == "offset":
        return score + offset, {"offset": offset}, {"mean y less the offset": (score, ones)}
    if kind == "duration":
        y = pd.to_timedelta(5 + score, "h")
        return y, {}, {"mean y in seconds": (3600 * (5 + score), ones)}
    if kind == "rarer first class":
        y = pd.Series(np.where(score > 0.5, "gone", "stayed"))
        return y, {}, {"share of y = gone": (y == "gone", ones)}
    if kind == "nine classes":
        y = pd.qcut(score, 9, list("abcdefghi")).astype(str)
        return y, {}, {f"share of y = {label}": (y == label, ones) for label in set(y)}
    if kind == "targets with gaps":
        Y = pd.DataFrame({"p": score, "q": -score}).mask(rng.random((N_ROWS, 2)) < 0.3)
        return Y, {}, {f"mean {name}": (Y[name].fillna(0), Y[name].notna()) for name in Y}
    if kind == "counts":
        return counts, {"task": "count"}, {"mean y": (counts, ones)}
    if kind == "exposure":
        return counts, {"exposure": exposure}, {"mean y per unit of exposure": (counts, exposure)}
    if kind == "counts with an offset":
        expected = exposure * np.exp(offset)
        expected *= counts.sum() / expected.sum()
        means = {"rate of y relative to what the offset predicts": (counts, expected)}
        return counts, {"exposure": exposure, "offset": offset}, means
    if kind == "survival":
        Y = pd.DataFrame({"time": rng.exponential(np.exp(-score)), "event": offset > -0.2})
        in_time = Y.sort_values("time")["event"]
        hazard = (in_time / np.arange(N_ROWS, 0, -1)).cumsum().sort_index()  # Nelson and Aalen's
        means = {"rate of events relative to the average": (Y["event"], hazard)}
        return Y, {"task": "survival"}, means

    assert kind == "ranking"
    queries = np.arange(N_ROWS) // 20
    y = pd.qcut(score, 4, labels=False)
    z_scores = (y - y.groupby(queries).transform("mean")) / y.groupby(queries).transform("std", 0)
    means = {"mean z-score of y within a query": (z_scores, ones)}
    return y, {"task": "ranking", "groups": queries}, means


def described(X, y, task="auto", device="cpu", **per_row):
    """Return a selector that keeps every column, and so has the effect of each."""
    y = y.rename("y") if y.ndim == 1 else y
    selector = quick(n_trials=1, screens=False, keep=list(X.columns), task=task, device=device)
    return selector.fit(X, y, **per_row)


def rows_where(column, words):
    """Return the rows that a reader takes these words to mean."""
    if words.strip("()") == "missing":
        return column.isna()
    if column.dtype.kind not in "iufM":
        return column.astype(str) == words.strip("'")

    value = pd.Timestamp if column.dtype.kind == "M" else float
    if found := re.fullmatch("(?:below|before) (.+)", words):
        return column < value(found[1])
    if found := re.fullmatch("(.+) or (?:more|later)", words):
        return column >= value(found[1])
    if found := re.fullmatch("(.+) to (<?)(.+)", words):
        return column.between(value(found[1]), value(found[3]), "left" if found[2] else "both")
    return column == value(words)


def mean_in(rows, totals, divisors):
    return np.asarray(totals)[rows].sum() / np.asarray(divisors)[rows].sum()


def assert_rounds_to(value, text):
    digits, _, exponent = text.rstrip("%").replace(",", "").partition("e")
    scale = 10.0 ** int(exponent or 0) / (100 if text.endswith("%") else 1)
    last_place = 10.0 ** -len(digits.partition(".")[2])
    assert abs(value / scale - float(digits)) <= 0.5001 * last_place, (value, text)


def assert_true(sentence, column, means):
    """Check both figures of a sentence about an effect, and its verb."""
    found = TREND.search(sentence) or CONTRAST.search(sentence)
    assert found, sentence
    name, verb, first, unit, first_rows, second, _, second_rows = found.groups()
    name = name.removeprefix("on average, the ") + (unit or "").replace("times", "relative to")
    one, other = (mean_in(rows_where(column, w), *means[name]) for w in (first_rows, second_rows))
    assert_rounds_to(one, first)
    assert_rounds_to(other, second)
    assert first != second
    assert (other > one) == (verb == "rises")


@pytest.mark.parametrize(
    "kind",
    [
        "quantity",
        "near 250",
        "tiny",
        "weights",
        "offset",
        "duration",
        "rarer first class",
        "nine classes",
        "targets with gaps",
        "counts",
        "exposure",
        "counts with an offset",
        "survival",
        "ranking",
    ],
)
def test_each_quoted_and_plotted_mean_is_that_of_the_rows_which_its_words_name(kind):
    X, _ = table()
    y, arguments, means = target_case(kind)
    selector = described(X, y, **arguments)
    result = result_of(selector)

    for name in X:
        assert_true(selector.explain(name), X[name], means)
    assert "with it" not in selector.explain("bend")  # It falls, and then rises.
    assert ("with the rows' weights" in selector.explain("age")) == (kind == "weights")

    for (position, output), bands in result.effects.groupby(["position", "output"]):
        rows = [rows_where(X.iloc[:, position], label) for label in bands["label"]]
        assert (np.sum(rows, axis=0) == 1).all()
        expected = [mean_in(each, *means[result.output_names[output]]) for each in rows]
        np.testing.assert_allclose(bands["mean"], expected, rtol=1e-6)

    pair = result.pair_effects.iloc[0]
    for first, row_of_means in zip(pair["first_labels"], pair["means"], strict=True):
        for second, mean in zip(pair["second_labels"], row_of_means, strict=True):
            rows = rows_where(X.iloc[:, pair["first"]], first)
            rows &= rows_where(X.iloc[:, pair["second"]], second)
            assert mean is None or mean == pytest.approx(mean_in(rows, *means[pair["output_name"]]))


def test_a_straight_line_is_drawn_straight_and_a_sample_is_called_one(device, monkeypatch):
    monkeypatch.setattr("gpusel._describe.sample._MAX_SAMPLED_ROWS", 1000)
    X = table()[0][["area"]]
    selector = described(device.put_frame(X), 10.0 * X["area"], device=device.name)

    places, means = plot_effect(result_of(selector), 0, Figure().subplots()).lines[0].get_xydata().T

    np.testing.assert_allclose(means, 10 * places, rtol=1e-6)
    assert "in a sample of 1,000 rows" in selector.explain("area")


def test_the_classes_and_levels_that_differ_most_are_shown(rng):
    sizes = np.array([15] + [1000] * 10 + [100] * 59)
    X = pd.DataFrame({"town": [f"t{number}" for number in np.arange(70).repeat(sizes // 3)]})
    X = pd.concat([X, X[:5], X[:5]], ignore_index=True).assign(heat=lambda X: rng.random(len(X)))
    fruit = rng.choice(["apple", "berry", "cherry", "date", "fig", "grape", "kiwi"], len(X))
    y = pd.Series(np.where(X["heat"] ** 3 > rng.random(len(X)), "melon", fruit))
    assert "the share of y = melon rises" in described(X, y).explain("heat")

    y = pd.Series(rng.random(len(X)) < np.where(X["town"] == "t50", 0.95, 0.2))
    sentence = described(X, y).explain("town")
    assert "where the column is 't50'" in sentence
    assert_true(sentence, X["town"], {"share of y = True": (y, np.ones(len(y)))})


@pytest.mark.parametrize(
    ("levels", "declared", "effects"),
    [
        (GRADES, "ordered", [0, 3, 1, 2]),
        (GRADES, "category", [0, 3, 1, 2]),
        (["<1 year", "1 year", "2-9 years", "10+ years"], None, [0, 3, 1, 2]),
        (["low", "medium", "high", "extreme"], None, [0, 1, 2, 3]),
    ],
)
def test_levels_are_plotted_in_their_own_order(levels, declared, effects):
    codes = np.arange(200) % 4
    column = pd.Categorical.from_codes(codes, levels, ordered=declared == "ordered")
    X = pd.DataFrame({"level": column if declared else column.astype(str)})
    selector = described(X, pd.Series(np.take(effects, codes) + np.arange(200) / 1000))
    ax = plot_effect(result_of(selector), 0, Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == levels


def test_a_conditional_direction_names_what_is_held_equal(rng):
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["age", "size", "rooms"])
    X["rooms"] = X["size"] + 0.5 * X["rooms"]
    y = (X["age"] + 3 * X["size"] - X["rooms"] + rng.normal(size=600) > -1.5).rename("y")

    def direction(given):
        selector = gpusel.ConditionalFDR(given=given, cv=2, random_state=0, n_jobs=1).fit(X, y)
        return re.search("selected: ([^;]+);", selector.explain("rooms"))[1]

    assert direction(["age"]) == "with 'age' held equal, the share of y = False falls with it"
    assert direction("others") == (
        "with the other columns held equal, the share of y = False rises with it"
    )


@pytest.fixture
def text_of_report(monkeypatch):
    """Return a function that gives the words of a selector's report, without drawing it."""
    monkeypatch.setattr("gpusel._display.pictures.svg_of", lambda *_, **__: "")
    return lambda selector: unescape(page.report_page(result_of(selector)))


def test_noise_that_wins_every_trial_gets_its_real_reason(text_of_report):
    selector = quick().fit(*make_frame())
    selector.results_.loc["g", ["hits", "trials"]] = 18
    assert "18 of 18 trials, but by no more than noise that is lucky" in selector.explain("g")
    assert "Winning every trial is not enough" in text_of_report(selector)


def test_relevant_columns_that_add_nothing_to_a_kept_one_are_not_called_unrelated(text_of_report):
    X, y = make_frame("regression")
    selector = quick(gpusel.MinimalSet, LinearRegression(), keep=["sum"], tolerance=0.002, cv=2)
    text = text_of_report(selector.fit(X.assign(sum=X["a"] + X["b"] + X["c"]), y))
    assert selector.selected_ == ["sum"]
    assert "Relevant, but not needed" in text
    assert "too faint" not in text


def test_a_large_minimal_set_tells_what_the_next_single_column_adds(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x")
    y = X @ np.arange(1.0, 21) + rng.normal(size=300)
    folds = KFold(2)
    selector = quick(gpusel.MinimalSet, LinearRegression(), screen=None, n_features=14, cv=folds)
    selector.fit(X, y, checkpoint=tmp_path / "run.jsonl").save(tmp_path / "kept.json")
    pattern = r"Adding (x\d+) next would change R2 by (\S+)\."

    name, gain = re.search(pattern, gpusel.load(tmp_path / "kept.json").summary()).groups()

    before, after = (
        cross_val_score(LinearRegression(), X[columns], y, cv=folds).mean()
        for columns in (selector.selected_, [*selector.selected_, name])
    )
    assert selector.path_.index.tolist() == [20, 14]
    assert gain == f"{after - before:+.2g}"
    resumed = selector.fit(X, y, checkpoint=tmp_path / "run.jsonl")
    assert re.search(pattern, resumed.summary()).groups() == (name, gain)


def test_the_command_line_keeps_the_files_own_words_for_yes_and_no(tmp_path):
    X, score = table()
    words = {True: "Yes", False: "No"}
    file = pd.DataFrame({"member": X["member"], "left": score + X["member"] > 1})
    file = file.apply(lambda column: column.map(words))
    file.to_csv(tmp_path / "staff.csv", index=False)
    arguments = ["select", str(tmp_path / "staff.csv"), "--target", "left", "--trials", "2"]

    main([*arguments, "--save", str(tmp_path / "kept.json")])

    sentence = gpusel.load(tmp_path / "kept.json").explain("member")
    means = {"share of left = Yes": (file["left"] == "Yes", np.ones(N_ROWS))}
    assert_true(sentence, file["member"], means)
    assert "where the column is 'Yes'" in sentence
    assert re.search(r"selected: the share .*; .*\(adjusted p [^;]*\)\.$", sentence)


def test_a_figure_that_rounds_to_zero_has_no_sign():
    field = Field("correlation", "", "", "+.2f")
    texts = [field.text({"correlation": value}) for value in (-0.001, 0.001, -0.01)]
    assert texts == ["0.00", "0.00", "-0.01"]
