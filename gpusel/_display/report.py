"""One self-contained HTML page. Everything from the user's data is escaped, and stays text."""

import base64
import io
import platform
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from html import escape
from importlib import metadata, resources
from numbers import Real
from pathlib import Path
from string import Template
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gpusel import __version__
from gpusel._display import plots, prose
from gpusel._display.output import replacing
from gpusel._display.prose import printable
from gpusel._display.reasons import reasons
from gpusel._display.summary import path_lines, run_line, summarise_comparison
from gpusel._run.result import Comparison, Result

_LIBRARIES = {"numba", "numpy", "pandas", "scikit-learn", "scipy", "shap", "lightgbm", "catboost"}
_LIBRARY_FAMILIES = ("xgboost", "cupy", "cudf", "cuml")
_MAX_COLUMNS = 60
_MOST_OPEN, _MOST_OPEN_DUPLICATES = 25, 3


def write_report(result: Result, path: Path, comparison: Comparison | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(result, comparison), encoding="utf-8")


def report_page(result: Result, comparison: Comparison | None = None) -> str:
    settings = result.settings | {"random_state": result.seed, "client": None}
    page = Template(resources.files("gpusel._display").joinpath("report.html").read_text("utf-8"))
    warnings = f'<ul class="warnings">{_each("li", result.warnings)}</ul>'
    return page.substitute(
        method=escape(result.method),
        answer=escape(prose.answer(result)),
        about=_each("p", prose.about_the_answer(result)),
        cost="\n".join(_cost(result, comparison)),
        warnings=warnings if result.warnings else "<p>None.</p>",
        columns="\n".join(_columns(result)),
        how=_each("p", [*prose.how_it_was_decided(result), run_line(result)]),
        pictures="\n".join(_pictures(result, comparison)),
        head="".join(
            f"<th><button>{escape(name)}</button></th>" for name in ["column", *result.results]
        ),
        rows="\n".join(
            _row(*row) for row in result.results.sort_values("rank").itertuples(name=None)
        ),
        settings=_each("li", (f"{name}={value!r}" for name, value in settings.items())),
        versions=escape(", ".join(_versions())),
    )


def _cost(result: Result, comparison: Comparison | None) -> Iterator[str]:
    if comparison is not None:
        yield "<h2>On unseen rows: what it costs</h2>"
        yield _each("p", [*summarise_comparison(comparison).splitlines(), prose.LARGER_IS_BETTER])
    else:
        yield _each("p", [*path_lines(result), prose.NOT_EVALUATED])


def _columns(result: Result) -> Iterator[str]:
    ranked = result.ranked
    for decision, title in (("selected", "Selected columns"), ("tentative", "Undecided columns")):
        groups: dict[Hashable, list[str]] = {}
        for row, reason in reasons(result, ranked["position"][ranked["decision"] == decision]):
            name, leader = result.names[row["position"]], row["duplicate_of"]
            entry = f"<b>{escape(printable(name))}</b>: {escape(printable(reason))}."
            groups.setdefault(name if leader is None else leader, []).append(entry)
        items = [_with_duplicates(*entries) for entries in groups.values()]
        if items:
            yield f"<h2>{title}, strongest first</h2>"
            yield _each("p", [prose.TERMS] * (result.path is None and decision == "selected"))
            yield f"<ol>{''.join(items[:_MOST_OPEN])}</ol>"
        if rest := items[_MOST_OPEN:]:
            more = f'<ol start="{_MOST_OPEN + 1}">{"".join(rest)}</ol>'
            yield f"<details><summary>{len(rest)} more</summary>{more}</details>"


def _with_duplicates(best: str, *others: str) -> str:
    if not others:
        return f"<li>{best}</li>"
    state, listed = " open" * (len(others) <= _MOST_OPEN_DUPLICATES), "<li>".join(others)
    title = f"<summary>{len(others)} near-duplicate(s), with nearly the same information</summary>"
    return f"<li>{best}<details{state}>{title}<ul><li>{listed}</ul></details></li>"


def _pictures(result: Result, comparison: Comparison | None) -> Iterator[str]:
    if result.path is None:
        size = plots.size_for(plots.own_rows(result, _MAX_COLUMNS) + 2)
        yield _figure(lambda ax: plots.plot_boxes(result, ax, _MAX_COLUMNS), size, prose.BOXES)
    else:
        yield _figure(partial(plots.plot_path, result), plots.SCORES_SIZE, prose.PATH)
    if comparison is not None:
        draw = partial(plots.plot_comparison, comparison)
        yield _figure(draw, plots.SCORES_SIZE, prose.FOLDS)
    yield _figure(partial(plots.plot_history, result), (8.5, 4.5), prose.HISTORY)


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _row(name: object, *values: Any) -> str:
    cells = [_each("td", [printable(name)])]
    for value in values:
        if not isinstance(value, tuple) and pd.isna(value):
            cells.append("<td></td>")
        elif isinstance(value, Real):
            shown = f"{value:.4g}" if isinstance(value, float) else value
            cells.append(f'<td data-number="{min(float(value), 1e308)}">{shown}</td>')
        else:
            cells.append(_each("td", [printable(value)]))
    return f"<tr>{''.join(cells)}</tr>"


def _figure(draw: Callable[[Any], Any], size: tuple[float, float], caption: str) -> str:
    figure, image = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(image, format="png", dpi=130)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    picture = f'<div><img alt="A plot, as its caption says." src="{source}"></div>'
    return f"<figure><figcaption>{escape(caption)}</figcaption>{picture}</figure>"


def _versions() -> list[str]:
    installed = {
        (each.name or "").lower().replace("_", "-"): each for each in metadata.distributions()
    }
    wanted = (
        name
        for name in sorted(installed)
        if name in _LIBRARIES or name.startswith(_LIBRARY_FAMILIES)
    )
    own = [f"gpusel {__version__}", f"Python {platform.python_version()}"]
    return own + [f"{name} {installed[name].version}" for name in wanted]
