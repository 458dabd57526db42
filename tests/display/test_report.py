"""The report, as text and in a real browser."""

import re
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest

from benchmarks import targets
from benchmarks.browser import chromium, in_browser
from gpusel import ConditionalFDR, MinimalSet, Stability, evaluate
from tests.display.test_showing import ODD_NAMES
from tests.tables import SELECTORS, make_frame, quick

NAMES = [*ODD_NAMES, "\u5e74\u9f62", "two  spaces", *(f"n{at}" for at in range(145))]
in_a_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
HELPERS = """
const rows = (on = page) =>
  [...on.querySelectorAll("#columns tbody tr")].filter(row => row.offsetHeight);
const shown = at => rows().map(row => row.cells[at].textContent);
const filter = text => {
  page.querySelector("input").value = text;
  page.querySelector("input").dispatchEvent(new Event("input"));
  return [page.querySelector("output").textContent, ...shown(0)];
};
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 150)), columns=NAMES)
    path = tmp_path_factory.mktemp("report") / "report.html"
    quick(shortlist=False).fit(X, X.iloc[:, :4].sum(axis=1).rename("<b>pay</b>")).report(path)
    return path


def text_of(selector, folder, **options):
    selector.report(folder / "r.html", **options)
    return unescape((folder / "r.html").read_text("utf-8"))


def test_the_answer_comes_first_and_the_method_last(tmp_path):
    X, y = make_frame()
    selector = quick().fit(X := X.assign(twin=-X["b"]), y)
    shaky = Stability(pd.DataFrame([X.columns != "c"] * 3 + [[True] * 8] * 2, columns=X.columns))
    page = text_of(selector, tmp_path, evaluation=evaluate(selector, X, y, cv=2), stability=shaky)
    marks = [
        *("<h1>4 of 8 columns carry clear information about y.", "<li>twin</li>", "From 400 rows."),
        *("may owe much to luck: c (40%)", "each fold selected for itself", "0.5 is guessing"),
        *(
            "which way does it act?",
            "<dt>correlation</dt>",
            "How was this decided?",
            "random_state=0",
        ),
    ]
    assert sorted(marks, key=page.index) == marks
    assert all(selector.explain(name).partition(": ")[2][1:] in page for name in X)
    assert not re.search(r"\(s\)|<button>(gain|partial correlation)", page)
    with pytest.raises(ValueError, match="stability is of other columns"):
        selector.report(tmp_path / "r.html", stability=Stability(shaky.selections.iloc[:, 1:]))


def test_a_minimal_set_shows_its_curve_and_why_the_others_are_out(tmp_path):
    page = text_of(
        quick(MinimalSet, cv=2, n_features=None, max_features=2).fit(*make_frame()), tmp_path
    )
    assert re.search(r"Adding [abc] next would change AUC by \+0\.\d", page)
    assert re.search(r"<td>1</td>.*<td>2 \(chosen\)</td>.*<td>3</td>", page, re.DOTALL)
    needless, unrelated = re.search(
        r"not needed</h3>(.*)No clear evidence</h3>(.*?)</ul>", page, re.DOTALL
    ).groups()
    assert (needless.count("<li>"), unrelated.count("<li>")) == (1, 4)


@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
@pytest.mark.parametrize(
    ("kind", "case"), list(zip([*SELECTORS, ConditionalFDR] * 9, targets.CASES, strict=False))[::3]
)
def test_each_kind_of_target_has_a_report_with_effects(kind, case, tmp_path):
    case = targets.CASES[case](0, 600)
    page = text_of(quick(kind, task=case.task).fit(case.X, case.y, **case.per_row), tmp_path)
    assert re.search(r'role="img" aria-label="[^"]+ by ', page)
    assert not re.search(r"\bnan\b", re.sub("<script>.*", "", page, flags=re.DOTALL))


@in_a_browser
def test_names_stay_text_and_the_table_sorts_filters_and_turns_its_pages(wide):
    assert not re.search(r"https?:|@import|<link", wide.read_text("utf-8"))
    seen = in_browser(
        wide,
        HELPERS
        + """
        const seen = { first: shown(0), title: page.title };
        seen.drawn = [...page.querySelectorAll("svg text")].map(each => each.textContent);
        seen.fetched = frame.contentWindow.performance.getEntriesByType("resource").length;
        page.querySelector("[data-step='1']").click(); seen.second = shown(0);
        rows().at(-1).scrollIntoView();
        const importance = page.querySelectorAll("th button")[2];
        importance.click(); seen.rising = shown(2);
        seen.top = rows()[0].getBoundingClientRect().top;
        importance.click(); seen.falling = shown(2);
        seen.filtered = ["SELECTED", "two  spaces", "two spaces", "zzz", "beyond chance"]
          .map(filter);
        return seen;""",
    )
    assert (len(seen["first"]), sorted(seen["first"] + seen["second"])) == (100, sorted(NAMES))
    assert (seen["title"], seen["fetched"]) == ("Which columns matter for <b>pay</b>", 0)
    assert {NAMES[1], NAMES[3]} < set(seen["drawn"])
    rising, falling = (list(map(float, seen[way])) for way in ("rising", "falling"))
    assert (rising, falling) == (sorted(rising), sorted(falling)[::-1])
    assert falling[0] > rising[-1]
    assert 0 < seen["top"] < 800
    selected, spaces, space, nothing, by_reason = seen["filtered"]
    assert (selected[0], sorted(selected[1:])) == ("4 of 150 columns", sorted(NAMES[:4]))
    assert spaces == space == ["1 of 150 columns", "two  spaces"]
    assert nothing == ["No match among 150 columns"]
    assert set(selected[1:]) >= set(by_reason[1:]) != set()


@in_a_browser
def test_after_back_the_filter_and_the_table_agree(wide):
    wide.with_name("other.html").write_text("Another page")
    text, count, n_rows = in_browser(
        wide,
        HELPERS
        + """
        const after = act =>
          new Promise(done => { frame.onload = () => setTimeout(done, 100); setTimeout(act); });
        filter("selected");
        await after(() => frame.contentWindow.location.assign("other.html"));
        await after(() => frame.contentWindow.history.back());
        const now = frame.contentDocument;
        return [now.querySelector("input").value, now.querySelector("output").textContent,
                rows(now).length];""",
        waits=True,
    )
    assert (count, n_rows) == (("4 of 150 columns", 4) if text else ("150 columns", 100))


@in_a_browser
def test_in_a_narrow_window_nothing_lies_out_of_sight(wide):
    overflow, n_plots, smallest = in_browser(
        wide,
        """
        const seen = [...page.querySelectorAll("svg, svg text, td, th, li")]
          .map(each => [each, each.getBoundingClientRect()]).filter(([, box]) => box.width);
        const of = tag => seen.filter(([each]) => each.tagName === tag).map(([, box]) => box);
        return [Math.max(...seen.map(([, box]) => Math.max(box.right - 390, -box.left))),
                of("svg").length, Math.min(...of("text").map(box => box.height))];""",
        width=390,
    )
    assert (overflow <= 0, n_plots) == (True, 5)
    assert smallest > 8


@in_a_browser
def test_printing_gives_every_row_whole(wide):
    pypdf = pytest.importorskip("pypdf")
    chromium(wide, f"print-to-pdf={wide.with_suffix('.pdf')}")
    text = " ".join(
        " ".join(
            page.extract_text() for page in pypdf.PdfReader(wide.with_suffix(".pdf")).pages
        ).split()
    )
    assert set(NAMES[5:]) <= set(text.split())
    assert text.count("above the limit of 0.05)") == 146
