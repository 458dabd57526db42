"""The summary, the plots and the report."""

import json
import os
import re
import shutil
import subprocess
import time
from html import unescape
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from xgboost import XGBClassifier

from gpusel import BorutaShap, MinimalSet, PowerShap, ShadowFDR, evaluate
from gpusel._plan import Plan
from gpusel._run.loop import progress_bar, seconds_left
from tests.tables import SELECTORS, make_frame, quick

Figure = pytest.importorskip("matplotlib.figure").Figure
ODD_NAMES = ["<img src=x onerror=document.title='run'>", "</script>$\\frac$ & ${x}", "long " * 40]
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")


@pytest.fixture(scope="module")
def odd():
    X, y = make_frame()
    X.columns = [*ODD_NAMES, ("a", 1), 7, "line\nbreak\x1b[2J", "constant"]
    return quick().fit(X.assign(constant=1), y)


def drawn(plot, **options):
    figure = Figure(figsize=(8.5, 14), layout="constrained")
    ax = figure.subplots()
    assert plot(ax=ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def test_the_summary_says_what_why_where_and_how_long(odd):
    summary = odd.summary()
    assert re.search(r"trials on cpu in \d+\.\d s, and stopped as", summary)
    assert "3 selected" in summary
    assert repr(summary) == summary
    assert "<img" in summary
    assert "<img" not in summary._repr_html_()


@pytest.mark.parametrize(("kind", "advice"), [(ShadowFDR, "larger fdr"), (PowerShap, "ShadowFDR")])
def test_an_empty_selection_gets_advice(kind, advice):
    X, y = make_frame()
    assert advice in quick(kind).fit(X[["f", "g"]], y).summary()


@pytest.mark.parametrize("kind", SELECTORS)
def test_plots_show_each_column_with_its_evidence_and_the_yardstick(kind):
    selector = quick(kind).fit(*make_frame())
    ax, ranked = drawn(selector.plot), selector.results_.sort_values("rank")
    assert [label.get_text() for label in ax.get_yticklabels()] == ranked.index.tolist()
    assert re.fullmatch(r"\d+/\d+ hits|[pq] = .+", ax.child_axes[0].get_yticklabels()[0].get_text())
    assert len({box.get_facecolor() for box in ax.patches[:7]}) == ranked["decision"].nunique()
    history = drawn(selector.plot_history)
    assert {label.get_text(): label.xy[1] for label in history.texts} == dict(
        selector.history_.ffill().iloc[-1]
    )
    lines = [line.get_ydata() for line in history.lines]
    for values in (selector.history_["a"], selector.threshold_history_):
        assert any(np.array_equal(line, values) for line in lines)


@pytest.mark.parametrize("kind", SELECTORS)
def test_the_plot_draws_each_columns_own_threshold_and_agrees_with_its_decision(kind):
    X, y = make_frame()
    X["g"] = X["g"].cumsum()
    selector = quick(kind, time_ordered=True, screens=False).fit(X, y + np.arange(400) / 400)
    ranked = selector.results_.sort_values("rank")
    marks = drawn(selector.plot).collections[0].get_segments()
    assert [(mark[0, 0], mark[:, 1].mean()) for mark in marks] == list(
        zip(ranked["threshold"], range(1, 8), strict=True)
    )
    assert ranked["threshold"].nunique() > 1
    above = selector.history_.median()[ranked.index] > ranked["threshold"]
    assert above[ranked["decision"] == "selected"].all()
    assert kind is not ShadowFDR or not above[ranked["decision"] == "rejected"].any()


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_every_decision_is_explained_in_one_sentence_with_its_numbers(kind):
    X, y = make_frame()
    X = X.assign(twin=X["a"] * 2, constant=1)
    selector = kind(keep=["g"], blocks={"pair": ["c", "d"]}, random_state=0, n_jobs=1).fit(X, y)
    said = {name: selector.explain(name) for name in X}
    for name, decision in selector.results_["decision"].items():
        verb = decision.replace("tentative", "undecided")
        assert re.fullmatch(rf"'{name}' is {verb}: [^\n]+\.", said[name])
        assert not re.search(r"\. |\bnan\b", said[name])
    assert "named in keep" in said["g"]
    assert "same value in every row" in said["constant"]
    assert "block 'pair'" in said["d"]
    assert re.search("duplicates|very same", said["a"] + said["twin"])
    row = selector.results_.loc["b"]
    if kind is MinimalSet:
        assert re.search(r"AUC .*0\.\d", said["b"])
    else:
        figure = row["impact"] if kind is PowerShap else selector.history_["b"].median()
        assert f"{figure:.3g}" in said["b"]
    with pytest.raises(ValueError, match="no column 'z'"):
        selector.explain("z")


def test_a_column_that_only_a_screen_found_says_so_and_gets_no_threshold():
    X, y = make_frame()
    selector = quick(BorutaShap, XGBClassifier(n_estimators=1, max_depth=1), screens=True).fit(X, y)
    assert re.search(r"by itself \(p [=<] .*though in the model .* 0 of", selector.explain("b"))
    n_screened = (selector.results_["found_by"] == "association").sum()
    assert len(drawn(selector.plot).collections[0].get_segments()) == 7 - n_screened


def test_the_summary_says_what_to_do_about_duplicates_and_undecided_columns():
    X, y = make_frame()
    summary = quick(n_trials=2).fit(X.assign(twin=-X["a"]), y).summary()
    assert re.search(r"1 selected column\(s\) nearly duplicate.*duplicates=False", summary)
    assert re.search(r"4 column\(s\) are undecided.*more trials.*tentative=True", summary)


def test_the_time_left_respects_max_duration(capsys):
    assert (seconds_left(44, 2, 100, None), seconds_left(44, 2, 100, 80)) == (2156, 58)
    endless = SimpleNamespace(progress=lambda: ([1], 10**6))
    with progress_bar(True, "", endless, 0) as show:
        time.sleep(0.11)  # the bar is not drawn more often
        show(Plan(0, (), ()))
    assert "at most 00:00 left" in capsys.readouterr().err


def test_the_report_opens_with_the_answer_and_groups_duplicates(tmp_path):
    X, y = make_frame()
    selector = quick().fit(X := X.assign(twin=-X["b"]), y)
    selector.report(tmp_path / "r.html", evaluation=evaluate(selector, X, y, cv=2))
    page = unescape((tmp_path / "r.html").read_text())
    marks = ["<h1>4 of 8 columns", "what it costs", "Warnings", "Selected columns", "Settings"]
    assert sorted(marks, key=page.index) == marks
    assert re.search(r"<b>(b|twin)</b>([^<]|< )*<details open>.*?<li><b>(b|twin)</b>", page)
    assert selector.explain("a").partition(": ")[2] in page


def test_five_hundred_columns_stay_readable(rng):
    X = rng.normal(size=(300, 500))
    ax = drawn(quick(n_trials=3).fit(X, X[:, 0] + X[:, 1] > 0).plot)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))
    counts = [re.match(r"(\d+) more|", label.get_text())[1] for label in ax.get_yticklabels()]
    assert sum(int(count or 1) for count in counts) == 500


def test_odd_names_are_drawn_as_text(odd):
    labels = [label.get_text() for label in drawn(odd.plot).get_yticklabels()]
    assert {ODD_NAMES[1], "('a', 1)", "line\\nbreak\\x1b[2J"} < set(labels)
    assert max(map(len, labels)) <= 36


def test_a_run_without_trials_can_be_shown(tmp_path):
    with pytest.warns(UserWarning, match="nothing to select"):
        selector = quick().fit(np.ones((9, 2)), np.arange(9) % 2)
    selector.report(tmp_path / "report.html")
    assert "nothing to select" in (tmp_path / "report.html").read_text()


USE_THE_PAGE = """<script>
addEventListener("load", () => {
  const shown = at => [...document.querySelectorAll("tbody tr")]
    .filter(row => row.offsetHeight).map(row => row.cells[at].textContent);
  const seen = { names: shown(0), title: document.title, text: document.body.innerText };
  seen.pictures = [...document.images].map(image => image.naturalWidth > 500);
  seen.fetched = performance.getEntriesByType("resource").map(entry => entry.name);
  const importance = [...document.querySelectorAll("th button")][2];
  importance.click(); seen.rising = shown(2);
  importance.click(); seen.falling = shown(2);
  const filter = document.querySelector("input");
  filter.value = "SELECTED"; filter.dispatchEvent(new Event("input"));
  seen.filtered = shown(1);
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


def test_the_report_works_in_a_browser_and_keeps_names_as_text(odd, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    path = tmp_path / "report.html"
    odd.report(path)
    page = path.read_text("utf-8")
    assert not re.search(r"https?:|@import|<link", page)
    path.write_text(page.replace("</body>", f"{USE_THE_PAGE}</body>"), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    command += [f"--{flag}" for flag in flags.split()]
    dumped = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))

    assert sorted(seen["names"][:3]) == sorted(ODD_NAMES)
    assert (seen["title"], seen["pictures"], seen["fetched"]) == (
        "BorutaShap selection",
        [True] * 2,
        [],
    )
    rising = list(map(float, seen["rising"]))
    assert rising == sorted(rising) == list(map(float, seen["falling"]))[::-1]
    assert len(rising) == 7
    assert seen["filtered"] == ["selected"] * 3
    for words in ("3 selected", "random_state=0", "xgboost", "gpusel 0"):
        assert words in seen["text"]
