"""One self-contained HTML page. Everything from the user's data is escaped, and stays text."""

import base64
import io
import platform
from collections.abc import Callable, Iterable
from html import escape
from importlib import metadata, resources
from numbers import Real
from pathlib import Path
from string import Template
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gpusel import __version__
from gpusel._display import plots
from gpusel._display.output import replacing
from gpusel._display.style import printable
from gpusel._display.summary import summarise
from gpusel._run.result import Result

_LIBRARIES = {"numba", "numpy", "pandas", "scikit-learn", "scipy", "shap", "lightgbm", "catboost"}
_LIBRARY_FAMILIES = ("xgboost", "cupy", "cudf", "cuml")
_MAX_COLUMNS = 60


def write_report(result: Result, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(result), encoding="utf-8")


def report_page(result: Result) -> str:
    settings = result.settings | {"random_state": result.seed, "client": None}
    rows = plots.own_rows(result, _MAX_COLUMNS) + 2
    page = Template(resources.files("gpusel._display").joinpath("report.html").read_text("utf-8"))
    return page.substitute(
        method=escape(result.method),
        summary=_each("p", summarise(result).splitlines()),
        warnings=_each("li", result.warnings or ["None."]),
        boxes=_picture(lambda ax: plots.plot_boxes(result, ax, _MAX_COLUMNS), plots.size_for(rows)),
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
