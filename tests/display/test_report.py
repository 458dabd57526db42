"""The report, as text and in a real browser."""

import json
import re
import shutil
from html import unescape
from itertools import cycle

import numpy as np
import pandas as pd
import pytest

from benchmarks import targets
from benchmarks.browser import chromium, in_browser
from gpusel import ConditionalFDR, MinimalSet, Stability, evaluate
from tests.display.test_showing import ODD_NAMES
from tests.tables import SELECTORS, make_frame, quick

WIDE_SPACE = "\u5e74\u3000\u9f62"
NON_JOINER = "\u0645\u06cc\u200c\u0631\u0648\u062f"
NAMES = [*ODD_NAMES, WIDE_SPACE, "two  spaces", NON_JOINER, *(f"n{index}" for index in range(144))]
in_a_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

# Functions for the scripts below, which run in the browser with the report as `page`.
TABLE_SCRIPT = """
const rows = (on = page) =>
  [...on.querySelectorAll("#columns tbody tr")].filter(row => row.offsetHeight);
const shown = column => rows().map(row => row.cells[column].textContent);
const filter = text => {
  page.querySelector("input").value = text;
  page.querySelector("input").dispatchEvent(new Event("input"));
  return [page.querySelector("output").textContent, ...shown(0)];
};
"""


@pytest.fixture(scope="module")
def wide_report(tmp_path_factory):
    """The path of a report on 150 columns, of which the first four are selected."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 150)), columns=NAMES)
    y = X.iloc[:, :4].sum(axis=1).rename("<b>pay</b>")
    path = tmp_path_factory.mktemp("report") / "report.html"
    quick(shortlist=False).fit(X, y).report(path)
    return path


def report_text(selector, folder, **options):
    selector.report(folder / "r.html", **options)
    return unescape((folder / "r.html").read_text("utf-8"))


def test_the_answer_comes_first_and_the_method_last(tmp_path):
    X, y = make_frame()
    X = X.assign(twin=-X["b"])
    selector = quick().fit(X, y)
    repeats_without_c = [X.columns != "c"] * 3
    repeats_with_all = [[True] * 8] * 2
    shaky = Stability(pd.DataFrame(repeats_without_c + repeats_with_all, columns=X.columns))
    evaluation = evaluate(selector, X, y, cv=2)

    page = report_text(selector, tmp_path, evaluation=evaluation, stability=shaky)

    in_order = [
        "<h1>4 of 8 columns carry clear information about y.",
        ">twin</a></li>",
        "From 400 rows.",
        "may owe much to luck: c (40%)",
        "each fold selected for itself",
        "0.5 is guessing",
        "<strong>In short, ",
        "which way does it act?",
        "<dt>correlation</dt>",
        "How was this decided?",
        "random_state=0",
    ]
    assert sorted(in_order, key=page.index) == in_order
    for name in X:
        _, _, reason = selector.explain(name).partition(": ")
        assert reason[1:] in page  # The page gives its first letter as a capital.
    assert not re.search(r"\(s\)|<button>(gain|partial correlation)", page)
    with pytest.raises(ValueError, match="stability is of other columns"):
        selector.report(tmp_path / "r.html", stability=Stability(shaky.selections.iloc[:, 1:]))


def test_a_minimal_set_shows_its_curve_and_why_the_others_are_out(tmp_path):
    selector = quick(MinimalSet, cv=2, n_features=None, max_features=2).fit(*make_frame())

    page = report_text(selector, tmp_path)

    assert re.search(r"Adding [abc] next would change AUC by \+0\.\d", page)
    assert re.search(r"<td>1</td>.*<td>2 \(chosen\)</td>.*<td>3</td>", page, re.DOTALL)
    needless, unrelated = re.search(
        r"to keep the set small</h3>(.*)No clear evidence</h3>(.*?)</ul>", page, re.DOTALL
    ).groups()
    assert needless.count("<li>") == 1
    assert "not needed" not in page
    scores = selector.path_["score"]
    assert f"left out are worth {scores.max() - scores[2]:.2g} of AUC" in page
    assert "<code>--evaluate</code>" in page
    assert unrelated.count("<li>") == 4


# Every third kind of target, with the selectors taking turns.
SELECTORS_AND_TARGETS = list(zip(cycle([*SELECTORS, ConditionalFDR]), targets.CASES))[::3]


@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
@pytest.mark.parametrize(("kind", "case_name"), SELECTORS_AND_TARGETS)
def test_each_kind_of_target_has_a_report_with_effects(kind, case_name, tmp_path):
    case = targets.CASES[case_name](0, 600)
    selector = quick(kind, task=case.task).fit(case.X, case.y, **case.per_row)

    page = report_text(selector, tmp_path)

    assert re.search(r'role="img" aria-label="[^"]+ by ', page)
    before_script = page.partition("<script>")[0]
    assert not re.search(r"\bnan\b", before_script)


@in_a_browser
def test_names_stay_text_and_the_table_sorts_filters_and_turns_its_pages(wide_report):
    assert not re.search(r"https?:|@import|<link", wide_report.read_text("utf-8"))
    seen = in_browser(
        wide_report,
        TABLE_SCRIPT
        + """
        const seen = { first: shown(0), title: page.title };
        seen.drawn = [...page.querySelectorAll("svg text")].map(text => text.textContent);
        seen.fetched = frame.contentWindow.performance.getEntriesByType("resource").length;
        page.querySelector("[data-step='1']").click();
        seen.second = shown(0);
        rows().at(-1).scrollIntoView();
        const importance = page.querySelectorAll("th button")[2];
        importance.click();
        seen.rising = shown(2);
        seen.top = rows()[0].getBoundingClientRect().top;
        importance.click();
        seen.falling = shown(2);
        seen.filtered = ["SELECTED", "two  spaces", "two spaces", "zzz", "beyond chance"]
          .map(filter);
        return seen;""",
    )

    assert len(seen["first"]) == 100
    assert sorted(seen["first"] + seen["second"]) == sorted(NAMES)
    assert seen["title"] == "Which columns matter for <b>pay</b>"
    assert seen["fetched"] == 0
    assert {NAMES[1], NAMES[3]} < set(seen["drawn"])

    rising = [float(text) for text in seen["rising"]]
    falling = [float(text) for text in seen["falling"]]
    assert rising == sorted(rising)
    assert falling == sorted(falling, reverse=True)
    assert falling[0] > rising[-1]
    assert 0 < seen["top"] < 800

    # Each filter gave the text of the count, and then the names that it left.
    selected, spaces, space, nothing, by_reason = seen["filtered"]
    assert selected[0] == "4 of 150 columns"
    assert sorted(selected[1:]) == sorted(NAMES[:4])
    assert spaces == space == ["1 of 150 columns", "two  spaces"]
    assert nothing == ["No match among 150 columns"]
    assert by_reason[1:]
    assert set(by_reason[1:]) <= set(selected[1:])


@in_a_browser
def test_names_can_be_found_and_followed_and_the_keyboard_keeps_its_place(wide_report):
    typed = [WIDE_SPACE, NON_JOINER, NON_JOINER.replace("\u200c", "")]
    seen = in_browser(
        wide_report,
        TABLE_SCRIPT
        + f"const names = {json.dumps(typed)};"
        + """
        const seen = { found: names.map(filter), exact: filter("n1"), all: filter("") };
        seen.cards = [...page.querySelector(".names").querySelectorAll("a")].map(link =>
          [link.textContent, page.querySelector(link.hash + " h3").textContent]);
        const next = page.querySelector("[data-step='1']");
        next.focus();
        next.click();
        seen.focus = [next.disabled, page.activeElement === rows()[0]];
        seen.reasons = [];
        for (const width of [790, 801, 850, 900, 995, 1024, 1200]) {
          frame.width = width;
          const box = rows()[0].lastElementChild.getBoundingClientRect();
          seen.reasons.push([box.width, width - box.right]);
        }
        return seen;""",
    )

    assert [found[1:] for found in seen["found"]] == [[WIDE_SPACE], [NON_JOINER], [NON_JOINER]]
    assert seen["exact"][:2] == ["55 of 150 columns", "n1"]
    assert set(seen["all"][1:5]) == set(NAMES[:4])
    assert len(seen["cards"]) == 4
    for number, (name, title) in enumerate(seen["cards"], 1):
        assert title == f"{number}. {name}"
    assert seen["focus"] == [True, True]
    assert all(width >= 240 and margin >= 0 for width, margin in seen["reasons"])
    assert ">-0.00<" not in wide_report.read_text("utf-8")


@in_a_browser
def test_after_back_the_filter_and_the_table_agree(wide_report):
    wide_report.with_name("other.html").write_text("Another page")
    filter_text, count, n_rows = in_browser(
        wide_report,
        TABLE_SCRIPT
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

    if filter_text:  # A browser may restore it or not.
        assert count == "4 of 150 columns"
        assert n_rows == 4
    else:
        assert count == "150 columns"
        assert n_rows == 100


@in_a_browser
def test_in_a_narrow_window_nothing_lies_out_of_sight(wide_report):
    overflow, n_plots, smallest_text_height = in_browser(
        wide_report,
        """
        const seen = [...page.querySelectorAll("svg, svg text, td, th, li")]
          .map(node => [node, node.getBoundingClientRect()]).filter(([, box]) => box.width);
        const boxesOf = tag => seen.filter(([node]) => node.tagName === tag).map(([, box]) => box);
        return [Math.max(...seen.map(([, box]) => Math.max(box.right - 390, -box.left))),
                boxesOf("svg").length, Math.min(...boxesOf("text").map(box => box.height))];""",
        width=390,
    )

    assert overflow <= 0
    assert n_plots == 5
    assert smallest_text_height > 8


@in_a_browser
def test_printing_gives_every_row_whole(wide_report):
    pypdf = pytest.importorskip("pypdf")
    pdf = wide_report.with_suffix(".pdf")

    chromium(wide_report, f"print-to-pdf={pdf}")

    pages = [page.extract_text().split() for page in pypdf.PdfReader(pdf).pages]
    words = [word for page in pages for word in page]
    with_rows = [page for page in pages if page.count("rejected") > 5]
    assert len(with_rows) > 1
    assert all({"decision", "reason"} <= set(page) for page in with_rows)
    assert set(NAMES[6:]) <= set(words)
    assert " ".join(words).count("above the limit of 0.05)") == 146
