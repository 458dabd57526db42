"""What is told about a path of elimination, which lists ever smaller sets with their scores."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from gpusel._display.names import MAX_LENGTH_IN_TEXT, labels_for, printable
from gpusel._findings import FORCED, WORN_OUT
from gpusel._methods.path_size import auto_tolerances
from gpusel._run.result import Result
from gpusel._stats import q_values
from gpusel._words import counted, in_words

# The false discovery rate at which a rejected column is called relevant. It is the conventional
# level, and changes no decision.
_RELEVANCE_FDR = 0.05


class GrowingStep(NamedTuple):
    """One set of a path that is read from the fewest columns up."""

    size: int
    score: float
    added: list[Hashable]  # The columns that the set before it lacks.
    is_chosen: bool


class Addition(NamedTuple):
    """One step of a path that is read from the kept columns up."""

    columns: list[Hashable]
    gain: float  # Beyond the kept columns and the earlier additions.
    score: float
    is_selected: bool


def chosen_size(result: Result) -> int:
    return int((result.results["decision"] == "selected").sum())


def path_lines(result: Result) -> list[str]:
    """Return the sentences on the chosen set's score, and on what one more step would add."""
    path = result.path
    assert path is not None
    size = chosen_size(result)
    if size not in path.index:
        return []

    scores = path["score"]
    best_size = scores.idxmax()
    lines = [
        f"Cross-validated {result.score_name}: {scores[size]:.4g} with {counted(size, 'column')}, "
        f"and at best {scores[best_size]:.4g}, with {best_size} of the {path.index[0]} candidates. "
        "These scores guided the choice, so they are optimistic; evaluate gives an honest one."
    ]
    lines += _additions_lines(result)
    if best_size < size:
        lines.append(
            "They flatter small sets most, so a larger one was selected. To take them as they "
            "are, set the tolerance to 0."
        )

    if leaves_out_useful_columns(result):
        lines.append(
            f"So the columns that were left out are worth {scores[best_size] - scores[size]:.2g} "
            f"of {result.score_name}, which is the price of so small a set."
        )
    if upcoming := next_addition(result):
        added, gain = upcoming
        names = in_words([printable(name, MAX_LENGTH_IN_TEXT) for name in added])
        lines.append(f"Adding {names} next would change {result.score_name} by {gain:+.2g}.")
    removed_later = path["removed"][path.index < best_size]
    return lines + _lost_partners_lines(result, {name for step in removed_later for name in step})


def leaves_out_useful_columns(result: Result) -> bool:
    """Tell whether a larger set scores better than the default tolerance would give up.

    That happens under a limit on the size, or with a wide tolerance.
    """
    path = result.path
    size = chosen_size(result)
    if path is None or path.empty:
        return False
    if size not in path.index:  # The limit is below even the smallest set that was scored.
        return True
    scores = path["score"].to_numpy()
    step = path.index.tolist().index(size)
    tolerance = auto_tolerances(scores, path["score_se"].to_numpy())[step]
    return bool(scores[: step + 1].max() - scores[step] > tolerance)


def next_addition(result: Result) -> tuple[list[Hashable], float] | None:
    """Return the columns that would join the chosen set next, and their gain in the score."""
    if result.next_addition is not None:
        return result.next_addition["added"].iloc[0], result.next_addition["gain"].iloc[0]
    path = result.path
    assert path is not None
    step = path.index.tolist().index(chosen_size(result))
    if not step:
        return None
    return path["removed"].iloc[step], path["score"].iloc[step - 1] - path["score"].iloc[step]


def additions(result: Result) -> list[Addition]:
    """Return what each step adds to the kept columns, in the order in which to add them.

    It is empty unless the path ends at the kept columns alone.
    """
    if result.path is None or not len(result.path):
        return []
    steps = growing_steps(result)
    if steps[0].size != result.results["reason"].isin(FORCED).sum():
        return []
    return [
        Addition(
            step.added, step.score - before.score, step.score, step.size <= chosen_size(result)
        )
        for before, step in pairwise(steps)
    ]


def _additions_lines(result: Result) -> list[str]:
    """Return a line on the selected columns that join the kept ones, with the gain of each."""
    chosen = [addition for addition in additions(result) if addition.is_selected]
    if not chosen:
        return []
    entries = [
        f"{in_words(labels_for(addition.columns, MAX_LENGTH_IN_TEXT))} ({addition.gain:+.2g})"
        for addition in chosen
    ]
    score_before = chosen[0].score - chosen[0].gain
    in_order = "; ".join(entries)
    return [f"The kept columns alone score {score_before:.4g}. Add, in this order: {in_order}."]


def _lost_partners_lines(result: Result, in_best_set: set[Hashable]) -> list[str]:
    """Return a line on the strongest pure set of which nothing was chosen, if there is one.

    If it is among the columns `in_best_set`, the scores did see its worth.
    """
    is_selected = (result.results["decision"] == "selected").to_numpy()
    for found in result.partners.sets:
        columns = [column for seat in found.seats for column in seat]
        if found.is_pure and not is_selected[columns].any():
            names = labels_for([result.names[at] for at in found.members], MAX_LENGTH_IN_TEXT)
            line = f"Left out are {in_words(names)}, which act mainly together."
            if in_best_set.isdisjoint(result.names[column] for column in columns):
                line += " A model can fail to learn such an effect, which then scores nothing."
            return [line]
    return []


def growing_steps(result: Result) -> list[GrowingStep]:
    """Return the sets of the path, from the smallest to the largest."""
    path = result.path
    assert path is not None
    n_chosen = chosen_size(result)

    steps = []
    for step in reversed(range(len(path))):
        size = int(path.index[step])
        if step == len(path) - 1:  # The columns that were never removed are the best-ranked.
            added = [result.names[position] for position in result.ranked["position"].iloc[:size]]
        else:
            added = path["removed"].iloc[step + 1]
        steps.append(GrowingStep(size, path["score"].iloc[step], added, size == n_chosen))
    return steps


def left_out_of_the_set(result: Result) -> dict[str, pd.DataFrame]:
    """Return the rejected rows of the results, under titles that say what is known of them."""
    rejected = result.ranked.query("decision == 'rejected'")
    verdict = "not needed"
    if leaves_out_useful_columns(result):
        verdict = "left out to keep the set small"
    if rejected["p_value"].isna().all():
        return {verdict.capitalize(): rejected}

    is_significant = q_values(rejected["p_value"].fillna(1).to_numpy()) <= _RELEVANCE_FDR
    was_a_candidate = rejected["reason"].isin(["", "duplicate"]).to_numpy()
    is_relevant = is_significant & was_a_candidate
    has_partners = rejected["has_partners"].to_numpy()  # The model may have failed to learn those.
    is_worn_out = rejected["reason"].isin(WORN_OUT).to_numpy()
    has_partners = has_partners & ~is_worn_out
    return {
        "No longer working": rejected[is_worn_out],
        "Acting together with others, but left out": rejected[has_partners],
        f"Relevant, but {verdict}": rejected[is_relevant & ~has_partners],
        "No clear evidence": rejected[~is_relevant & ~has_partners & ~is_worn_out],
    }
