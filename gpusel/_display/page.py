"""The report: one self-contained HTML page, which `templates/page.html` lays out."""

import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

import jinja2
from markupsafe import Markup

from gpusel import __version__
from gpusel._display import answers, elimination, over_time, partners, prose
from gpusel._display.error_rate import no_rate_line
from gpusel._display.fields import fields_of
from gpusel._display.names import printable
from gpusel._display.output import replacing
from gpusel._display.pictures import effect_pictures, pair_pictures, period_pictures, pictures_of
from gpusel._display.presentation import presentation_of
from gpusel._display.reasons import explained, p_text
from gpusel._findings import FORCED
from gpusel._run.result import Comparison, Result
from gpusel._words import counted

# The libraries whose versions the report lists. A family has packages such as cupy-cuda12x.
_LIBRARIES = {"numba", "numpy", "pandas", "scikit-learn", "scipy", "shap", "lightgbm", "catboost"}
_LIBRARY_FAMILIES = ("xgboost", "cupy", "cudf", "cuml")

_MAX_UNBROKEN_NAME_LENGTH = 28
_MAX_DESCRIBED_COLUMNS = 24  # These get a paragraph and a plot. The others are in the table.
_MAX_LISTED_SETS = 20
_MAX_HEAT_MAPS = 6
_MAX_PERIOD_PLOTS = 12


def write_report(result: Result, path: Path, comparison: Comparison | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(result, comparison), encoding="utf-8", errors="replace")


def report_page(result: Result, comparison: Comparison | None = None) -> str:
    """Return the HTML of the report. `comparison` is what `gpusel.evaluate` found, if it ran."""
    rows = list(explained(result, result.ranked))
    selected = [row for row in rows if row["decision"] == "selected"]
    found = [row for row in selected if row["reason"] not in FORCED]
    described = enumerate(found[:_MAX_DESCRIBED_COLUMNS], start=1)
    settings = result.settings | {"random_state": result.seed, "client": None}
    return _template().render(
        result=result,
        presentation=presentation_of(result),
        comparison=comparison,
        # Modules whose sentences the template asks for.
        answers=answers,
        elimination=elimination,
        over_time=over_time,
        partners=partners,
        prose=prose,
        # A row for each column, best first, and some parts of that list.
        rows=rows,
        found=found,
        forced=[row for row in selected if row["reason"] in FORCED],
        capped=[row for row in rows if row["reason"] == "max_features"],
        undecided=[row for row in rows if row["decision"] == "tentative"],
        # Everything else.
        card_ids={row["name"]: f"column-{number}" for number, row in described},
        no_rate=no_rate_line(result),
        fields=fields_of(result, rows),
        effects=effect_pictures(result, _MAX_DESCRIBED_COLUMNS),
        interactions=result.interactions.iloc[:_MAX_LISTED_SETS].to_dict("records"),
        heat_maps=pair_pictures(result, _MAX_HEAT_MAPS),
        ginis=period_pictures(result, _MAX_PERIOD_PLOTS),
        pictures=pictures_of(result, comparison),
        settings=[f"{name}={value!r}" for name, value in settings.items()],
        versions=_versions(),
        max_unbroken_name_length=_MAX_UNBROKEN_NAME_LENGTH,
        max_described_columns=_MAX_DESCRIBED_COLUMNS,
    )


@cache
def _template() -> jinja2.Template:
    """Return the page's template. It escapes all that it is given, but for the plots' `Markup`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpusel._display", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "as_sentence": answers.as_sentence,
        "breakable": _breakable,
        "counted": counted,
        "p_text": p_text,
        "printable": printable,
    }
    return environment.get_template("page.html")


def _breakable(name: str) -> str:
    """Let a browser break a long name after each underscore, dot or slash."""
    if len(name) <= _MAX_UNBROKEN_NAME_LENGTH:
        return name
    return Markup("<wbr>").join(re.split("(?<=[_./])", name))


def _versions() -> list[str]:
    """Return the names and versions of gpusel, Python and the libraries that may bear on a run."""
    installed = {
        (package.name or "").lower().replace("_", "-"): package
        for package in metadata.distributions()
    }
    versions = [f"gpusel {__version__}", f"Python {platform.python_version()}"]
    for name in sorted(installed):
        if name in _LIBRARIES or name.startswith(_LIBRARY_FAMILIES):
            versions.append(f"{name} {installed[name].version}")
    return versions
