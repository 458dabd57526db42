"""One self-contained HTML page. Everything from the user's data is escaped, and stays text."""

import base64
import io
import platform
from collections.abc import Callable, Iterable, Iterator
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
from gpusel._display import plots, score_plots
from gpusel._display.output import replacing
from gpusel._display.style import printable
from gpusel._display.summary import summarise, summarise_comparison
from gpusel._run.comparison import Comparison
from gpusel._run.result import Result

_LIBRARIES = {"numba", "numpy", "pandas", "scikit-learn", "scipy", "shap", "lightgbm", "catboost"}
_LIBRARY_FAMILIES = ("xgboost", "cupy", "cudf", "cuml")
_MAX_COLUMNS = 60


def write_report(result: Result, path: Path, comparison: Comparison | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(result, comparison), encoding="utf-8")


def report_page(result: Result, comparison: Comparison | None = None) -> str:
    settings = result.settings | {"random_state": result.seed, "client": None}
    page = Template(resources.files("gpusel._display").joinpath("report.html").read_text("utf-8"))
    return page.substitute(
        method=escape(result.method),
        summary=_each("p", summarise(result).splitlines()),
        warnings=_each("li", result.warnings or ["None."]),
        sections="\n".join(_sections(result, comparison)),
        history=_picture(lambda ax: plots.plot_history(result, ax), (8.5, 4.5)),
        head="".join(
            f"<th><button>{escape(name)}</button></th>" for name in ["column", *result.results]
        ),
        rows="\n".join(
            _row(*row) for row in result.results.sort_values("rank").itertuples(name=None)
        ),
        settings=_each("li", (f"{name}={value!r}" for name, value in settings.items())),
        versions=escape(", ".join(_versions())),
    )


def _sections(result: Result, comparison: Comparison | None) -> Iterator[str]:
    if comparison is not None:
        yield "<h2>On unseen rows</h2>"
        yield _each("p", summarise_comparison(comparison).splitlines())
        picture = _picture(partial(score_plots.plot_comparison, comparison), score_plots.SIZE)
        yield f'<img alt="The two scores of each fold." src="{picture}">'
    if result.path is None:
        size = plots.size_for(plots.own_rows(result, _MAX_COLUMNS) + 2)
        picture = _picture(lambda ax: plots.plot_boxes(result, ax, _MAX_COLUMNS), size)
        yield "<h2>Importance against the threshold</h2>"
        yield f'<img alt="A box of importances for each column, as in the table." src="{picture}">'
    else:
        picture = _picture(partial(score_plots.plot_path, result), score_plots.SIZE)
        yield "<h2>Score against the number of columns</h2>"
        yield f'<img alt="The score of each size, and the chosen one." src="{picture}">'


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


def _picture(draw: Callable[[Any], Any], size: tuple[float, float]) -> str:
    figure, image = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(image, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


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
