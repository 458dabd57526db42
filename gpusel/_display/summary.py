"""A result in a few lines, for a terminal or a notebook."""

import html
from collections.abc import Callable

import pandas as pd

from gpusel._display.answers import (
    answer,
    data_line,
    duplicates_line,
    path_lines,
    run_line,
    stability_line,
)
from gpusel._display.names import labels_for, printable
from gpusel._display.prose import ECHO, category_of
from gpusel._run.result import Result
from gpusel._words import counted

_MAX_NAMES = 20
_FOR_UNDECIDED = {
    "undecidable": "bring more rows, as more trials would hardly help",
    "max_duration": "allow more time (a checkpoint continues a run)",
    "n_trials": "allow more trials (a checkpoint continues a run)",
}


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self)}</pre>'


def counts_line(result: Result) -> str:
    decisions = result.results["decision"]
    return ", ".join(
        f"{(decisions == name).sum()} {name}" for name in ("selected", "tentative", "rejected")
    )


def advice(result: Result) -> list[str]:
    """What to do about duplicates, undecided columns or an empty selection."""
    counts, lines = result.results["decision"].value_counts(), []
    if duplicates := duplicates_line(result):
        lines.append(
            f"{duplicates} subset(X, duplicates=False) keeps one of each group; MinimalSet finds "
            "how few will do."
        )
    if "tentative" in counts:
        step = _FOR_UNDECIDED.get(result.stop_reason, "allow more trials")
        lines.append(
            f"{counted(counts['tentative'], 'column is', 'columns are')} undecided (tentative), "
            f"and left out. To settle that, {step}; subset(X, tentative=True) includes those."
        )
    elif "selected" not in counts:
        other = result.wording.if_nothing
        lines.append(
            f"Nothing was selected. Check the target and the task, bring more rows, or try {other}."
        )
    return lines


def summarise(result: Result) -> Summary:
    lines, ranked = [run_line(result), f"{counts_line(result)}."], result.ranked
    kept = ranked[ranked["decision"] != "rejected"]
    categories = [category_of(row) for row in kept.to_dict("records")]
    titles = {
        "selected": "Selected, and relied on by the model" if ECHO in categories else "Selected",
        ECHO: "Selected by a screen, though the model does without them",
        "tentative": "Tentative",
    }
    for category, title in titles.items():
        names = kept.index[[each == category for each in categories]]
        if len(names):
            more = f", and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
            listed = ", ".join(labels_for(names[:_MAX_NAMES], 60))
            lines.append(f"{title}, best first: {listed}{more}")
    return Summary("\n".join(lines + _findings(result)))


def _findings(result: Result, reworded: Callable[[str], str] = str) -> list[str]:
    about = f"{answer(result)} {data_line(result)}" if result.n_rows else ""
    return list(
        filter(
            None,
            [about, *path_lines(result), stability_line(result), *map(reworded, advice(result))],
        )
    )


def listing(result: Result, reworded: Callable[[str], str] = str) -> str:
    """The counts, then every selected and tentative column, best first."""
    shown = result.ranked.query("decision != 'rejected'")
    repeated, measure = "frequency" in shown, "gain" if "gain" in shown else "importance"
    lines = [counts_line(result)]
    if len(shown):
        lines += [
            "",
            f"rank  decision   {measure:>10}  found by     {'frequency  ' * repeated}column",
        ]
    for name, row in shown.iterrows():
        frequency = f"{row['frequency']:9.0%}  " if repeated else ""
        leader = row["duplicate_of"]
        copy = (
            "" if leader is None or leader == name else f"  (near-duplicate of {printable(leader)})"
        )
        size = "" if pd.isna(row[measure]) else f"{row[measure]:.4g}"
        figures = f"{row['rank']:4}  {row['decision']:9}  {size:>10}"
        figures += f"  {row['found_by']:11}"
        lines.append(f"{figures}  {frequency}{printable(name)}{copy}")
    return "\n".join(lines + [f"\n{line}" for line in _findings(result, reworded)])
