"""A result in a few lines, for a terminal or a notebook."""

import html

from gpusel._display.style import ECHO, printable, standing_of
from gpusel._run.result import Result

_MOST_NAMES = 20
_WHY_IT_STOPPED = {
    "decided": "every column was decided",
    "undecidable": "no tentative column was likely to be confirmed",
    "n_trials": "it reached n_trials",
    "max_trials": "it reached max_trials, short of the required power",
    "max_rounds": "it reached max_rounds",
    "max_duration": "it reached max_duration",
}


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self)}</pre>'


def run_line(result: Result) -> str:
    explainer = f", {result.explainer} SHAP" if result.explainer else ""
    device, n_workers = result.device, result.n_workers
    where = f"{n_workers} Dask workers ({device})" if n_workers else device
    return (
        f"{result.method} ({result.task}{explainer}) ran {len(result.history)} trials on "
        f"{where} in {result.duration:.1f} s, and stopped as "
        f"{_WHY_IT_STOPPED[result.stop_reason]}."
    )


def counts_line(result: Result) -> str:
    decisions = result.results["decision"]
    return ", ".join(
        f"{(decisions == name).sum()} {name}" for name in ("selected", "tentative", "rejected")
    )


def advice(result: Result) -> list[str]:
    decisions = set(result.results["decision"])
    if "selected" in decisions:
        return []
    if "tentative" in decisions:
        return [
            "Nothing was selected yet. Allow more trials or time; a checkpoint continues a run."
        ]
    other = (
        "a larger fdr" if "q_value" in result.results else "ShadowFDR, which finds weaker signals"
    )
    return [
        f"Nothing was selected. Check the target and the task, bring more rows, or try {other}."
    ]


def summarise(result: Result) -> Summary:
    lines, ranked = [run_line(result), f"{counts_line(result)}."], result.ranked
    kept = ranked[ranked["decision"] != "rejected"]
    standings = [standing_of(row) for row in kept.to_dict("records")]
    titles = {
        "selected": "Selected, and relied on by the model" if ECHO in standings else "Selected",
        ECHO: "Selected by a screen, though the model does without them",
        "tentative": "Tentative",
    }
    for standing, title in titles.items():
        names = kept.index[[each == standing for each in standings]]
        if len(names):
            more = f", and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            listed = ", ".join(printable(name, 60) for name in names[:_MOST_NAMES])
            lines.append(f"{title}, best first: {listed}{more}")
    return Summary("\n".join(lines + advice(result)))


def listing(result: Result) -> str:
    """The counts, then every selected and tentative column, best first."""
    shown = result.ranked.query("decision != 'rejected'")
    repeated = "frequency" in shown
    lines = [counts_line(result), *advice(result)]
    if len(shown):
        lines += ["", f"rank  decision   importance  found by     {'frequency  ' * repeated}column"]
    for name, row in shown.iterrows():
        frequency = f"{row['frequency']:9.0%}  " if repeated else ""
        leader = row["duplicate_of"]
        copy = (
            "" if leader is None or leader == name else f"  (near-duplicate of {printable(leader)})"
        )
        figures = f"{row['rank']:4}  {row['decision']:9}  {row['importance']:10.4g}"
        figures += f"  {row['found_by']:11}"
        lines.append(f"{figures}  {frequency}{printable(name)}{copy}")
    return "\n".join(lines)
