"""What is told of the columns over the periods."""

from collections.abc import Hashable

import pandas as pd

from gpusel._describe.by_period import failure_text, period_text, when_it_failed
from gpusel._display.names import MAX_LENGTH_IN_TEXT, printable
from gpusel._findings import FADED, REVERSED, UNSTEADY
from gpusel._run.result import Result
from gpusel._words import counted, in_words


def unsteady_rows(result: Result) -> dict[int, pd.DataFrame]:
    """Return by position, best first, the periods of each stored column that failed in any."""
    table = result.period_table
    if table is None:
        return {}
    failed = table.loc[table["has_failed"], "position"]
    rows_of: dict[Hashable, pd.DataFrame] = dict(
        iter(table[table["position"].isin(failed)].groupby("position"))
    )
    return {each: rows_of[each] for each in result.ranked["position"] if each in rows_of}


def failure_clauses(result: Result) -> dict[int, str]:
    """Return by position a clause such as "it has reversed its effect since 2024, ..."."""
    verdicts = result.results["over_time"]
    labels = result.period_labels or []
    return {
        position: printable(f"it {failure_text(verdicts.iloc[position], own, labels)}")
        for position, own in unsteady_rows(result).items()
    }


def failure_times(result: Result) -> dict[int, str]:
    """Return by position words such as "since 2024"."""
    return {
        position: printable(when_it_failed(own, result.period_labels or []))
        for position, own in unsteady_rows(result).items()
    }


def periods_line(result: Result) -> str:
    """Return the sentence that names the periods and the columns that failed, if there are any."""
    labels = result.period_labels
    if labels is None or len(labels) < 2:
        return ""
    span = f"{period_text(labels[0])} to {period_text(labels[-1])}"
    opening = f"Over {counted(len(labels), 'period')}, from {printable(span)}"

    times = failure_times(result)
    verdicts = result.results["over_time"]
    parts = []
    for verdict in (FADED, REVERSED, UNSTEADY):
        entries = [
            f"{printable(result.names[position], MAX_LENGTH_IN_TEXT)} ({when})"
            for position, when in times.items()
            if verdicts.iloc[position] == verdict
        ]
        if entries:
            parts.append(f"{verdict.capitalize()}: {in_words(entries)}.")
    if not parts:
        return f"{opening}, no column was seen to fade or reverse."
    return f"{opening}, not every column kept working. {' '.join(parts)}"
