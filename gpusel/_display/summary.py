"""A result in a few lines, for a terminal or a notebook."""

import html
from collections.abc import Callable

import pandas as pd

from gpusel._display.answers import answer, data_line, duplicates_line, run_line, stability_line
from gpusel._display.categories import BY_A_SCREEN, WITH_PARTNERS, categories_of
from gpusel._display.error_rate import no_rate_line
from gpusel._display.names import MAX_LENGTH_IN_TEXT, labels_for, printable
from gpusel._display.over_time import periods_line
from gpusel._display.partners import Company, companies, interactions_line
from gpusel._display.presentation import presentation_of
from gpusel._findings import DECISION_NAMES
from gpusel._run.result import Result
from gpusel._words import counted

_MAX_NAMES_PER_LINE = 20

# What would settle the undecided columns, by the reason why the run stopped.
_REMEDIES = {
    "undecidable": "bring more rows, as more trials would hardly help",
    "max_duration": "allow more time (a checkpoint continues a run)",
    "n_trials": "allow more trials (a checkpoint continues a run)",
}


# Users' pickles name this class by its module, so it must stay here.
class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self)}</pre>'


def summarise(result: Result) -> Summary:
    """Return a selector's summary: the run, the best names, the conclusions and the warnings."""
    lines = [
        run_line(result),
        result.rows_note,
        f"{_counts_line(result)}.",
        *_name_lines(result),
        interactions_line(result),
        periods_line(result),
        *_conclusions(result),
        *_advice(result),
        *(f"Warning: {printable(warning)}" for warning in result.warnings),
    ]
    return Summary("\n".join(filter(None, lines)))


def listing(result: Result, reword: Callable[[str], str] = str) -> str:
    """Return the counts, a table of the selected and tentative columns, and the conclusions.

    The advice names Python's parameters, and `reword` can put it in other terms.
    """
    paragraphs = [_counts_line(result)]
    shown = result.ranked.query("decision != 'rejected'")
    if len(shown):
        paragraphs.append(_table(shown, presentation_of(result).listed_measure, companies(result)))
    paragraphs += [interactions_line(result), periods_line(result)]
    paragraphs += _conclusions(result)
    paragraphs += map(reword, _advice(result))
    return "\n\n".join(filter(None, paragraphs))


def _counts_line(result: Result) -> str:
    decisions = result.results["decision"]
    return ", ".join(f"{(decisions == name).sum()} {name}" for name in DECISION_NAMES)


def _name_lines(result: Result) -> list[str]:
    """Return a line of the best names for each category that has any, but for the rejected."""
    shown = result.ranked.query("decision != 'rejected'")
    categories = categories_of(shown)
    titles = {
        "selected": "Selected",
        BY_A_SCREEN: "Selected by a screen, though the model does without them",
        WITH_PARTNERS: "Selected by a screen, and acting together with others",
        "tentative": "Tentative",
    }
    if BY_A_SCREEN in categories or WITH_PARTNERS in categories:
        titles["selected"] = "Selected, and relied on by the model"

    lines = []
    for category, title in titles.items():
        names = shown.index[categories == category]
        if not len(names):
            continue
        listed = ", ".join(labels_for(names[:_MAX_NAMES_PER_LINE], MAX_LENGTH_IN_TEXT))
        if len(names) > _MAX_NAMES_PER_LINE:
            listed += f", and {len(names) - _MAX_NAMES_PER_LINE} more"
        lines.append(f"{title}, best first: {listed}")
    return lines


def _table(shown: pd.DataFrame, measure: str, company_of: dict[int, Company]) -> str:
    """Return a heading and a line for each of these rows of the results, in aligned columns."""
    has_frequencies = "frequency" in shown
    heading = ["rank", f"{'decision':9}", f"{measure:>10}", f"{'found by':11}"]
    if has_frequencies:
        heading.append("frequency")
    heading.append("column")

    lines = ["  ".join(heading)]
    for name, row in shown.iterrows():
        size = "" if pd.isna(row[measure]) else f"{row[measure]:.4g}"
        cells = [f"{row['rank']:4}", f"{row['decision']:9}", f"{size:>10}", f"{row['found_by']:11}"]
        if has_frequencies:
            cells.append(f"{row['frequency']:9.0%}")
        cells.append(printable(name))
        if row["has_partners"]:
            cells.append(f"(acts {company_of[row['position']].text(in_quotes=False)})")
        if row["duplicate_of"] is not None and row["duplicate_of"] != name:
            cells.append(f"(near-duplicate of {printable(row['duplicate_of'])})")
        lines.append("  ".join(cells))
    return "\n".join(lines)


def _conclusions(result: Result) -> list[str]:
    """Return the answer, and what is known of its error rate, its score and its stability."""
    lines = []
    if result.n_rows:
        lines.append(f"{answer(result)} {data_line(result)}")
        lines.append(no_rate_line(result))
    lines += presentation_of(result).score_lines(result)
    stability = stability_line(result)
    if stability:
        lines.append(stability)
    return lines


def _advice(result: Result) -> list[str]:
    """Return what to do about duplicates, undecided columns or an empty selection."""
    lines = []
    duplicates = duplicates_line(result)
    if duplicates:
        lines.append(
            f"{duplicates} subset(X, duplicates=False) keeps one of each group; MinimalSet finds "
            "how few will do."
        )

    counts = result.results["decision"].value_counts()
    if "tentative" in counts:
        remedy = _REMEDIES.get(result.stop_reason, "allow more trials")
        lines.append(
            f"{counted(counts['tentative'], 'column is', 'columns are')} undecided (tentative), "
            f"and left out. To settle that, {remedy}; subset(X, tentative=True) includes those."
        )
    elif "selected" not in counts and _found_no_room(result):
        lines.append("Nothing was selected, as the columns that belong together exceed the limit.")
    elif "selected" not in counts:
        lines.append(
            "Nothing was selected. Check the target and the task, bring more rows, or try "
            f"{result.wording.if_nothing}."
        )
    return lines


def _found_no_room(result: Result) -> bool:
    """Tell whether an empty selection is owed to a limit on its size."""
    return bool((result.results["reason"] == "max_features").any()) or len(result.interactions) > 0
