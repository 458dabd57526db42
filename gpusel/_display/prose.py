"""Words and names, as a reader who does not know the methods gets them."""

from typing import Any

from gpusel._plan import KEEP, MODEL
from gpusel._run.result import Result, spare_duplicates

LARGER_IS_BETTER = "A larger score is better."
NOT_EVALUATED = "How well these columns predict on unseen rows was not measured for this report."
TERMS = (
    "In each trial, a model got the real columns beside useless ones. A column's importance or "
    "impact is how much the model relied on it. The smaller p is, the less likely is mere chance."
)
BOXES = (
    "Each box shows how much the model relied on a column, over the trials. The orange mark in its "
    "row is the level that chance reaches for a column of its kind. A pale, dotted column was "
    "selected by a direct test, which is named on the right."
)
PATH = "The score as columns are removed, and the chosen size."
FOLDS = "The score with all columns and with the selected ones, on each part of the unseen rows."
HISTORY = "How much the model relied on each column in each trial. The strongest are named."

_NOTHING = "Nothing was selected: any links are too faint to show in these rows."
SHUFFLED = (
    "A model was trained to predict the target several times; each time is a trial. Beside the "
    "real columns it got shuffled copies, or shadows, which cannot tell it anything. A column's "
    "importance is how much the model relied on it."
)
_DIRECT_TESTS = (
    "A model passes over a column if others tell it the same. So each column was also tested "
    "directly against the target. A small p means that chance would seldom give so strong a link."
)
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"selected": "#0072b2", "tentative": "#e69f00", "rejected": "#999999"}
ECHO = "selected by a screen"  # relevant, though the model does without it
COLOURS[ECHO] = "#a6d8f5"


def answer(result: Result) -> str:
    n_selected, n_columns = (result.results["decision"] == "selected").sum(), len(result.results)
    if result.path is not None and n_selected:
        return f"{n_selected:,} of {n_columns:,} columns were chosen to predict the target"
    verb = "carries" if n_selected == 1 else "carry"
    share = f"{n_selected:,} of" if n_selected else "None of"
    return f"{share} {n_columns:,} columns {verb} clear information about the target"


def about_the_answer(result: Result) -> list[str]:
    counts, spare = (
        result.results["decision"].value_counts(),
        spare_duplicates(result.results).sum(),
    )
    selected, tentative = counts.get("selected", 0), counts.get("tentative", 0)
    parts = [
        f"{selected:,} selected, {tentative:,} undecided, {counts.get('rejected', 0):,} rejected."
    ]
    if spare:
        parts.append(
            f"Of those selected, {spare:,} nearly duplicate another, and could be left out."
        )
    if tentative:
        parts.append("An undecided column may matter a little; more rows or trials could tell.")
    parts.append("A link to the target need not be a cause." if selected else _NOTHING)
    return [" ".join(parts)]


def how_it_was_decided(result: Result) -> list[str]:
    return [result.wording.how] + [_DIRECT_TESTS] * result.has_screens


def category_of(row: Any) -> str:
    """A key of COLOURS for a row of the results."""
    return str(row["decision"]) if row["found_by"] in ("", MODEL, KEEP) else ECHO


def printable(name: object, most: int | None = None) -> str:
    """Control characters in a name must not drive a terminal. A long name keeps both its ends."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\u2026{text[-(most // 2 - 1) :]}"


def p_text(value: float) -> str:
    return "p < 1e-15" if value < 1e-15 else f"p = {value:.2g}"


def p_value_of(row: Any) -> float:
    """Of all the evidence. Older results kept that of the screens apart."""
    return float(row["p_value" if "adjusted_p_value" in row else "screen_p_value"])
