"""The sentences about a whole result, which the report, `summary` and the command line share.

A function that returns one line returns an empty one if there is nothing to say.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpusel._display.error_rate import lacks_rate
from gpusel._display.names import MAX_LENGTH_IN_TEXT, printable
from gpusel._display.presentation import presentation_of
from gpusel._display.prose import score_meaning
from gpusel._findings import FORCED, GIVEN, KEEP
from gpusel._run.result import Comparison, Result, spare_duplicates
from gpusel._words import counted, in_words

_WHY_IT_STOPPED = {
    "decided": "every column was decided",
    "undecidable": "no tentative column was likely to be confirmed",
    "n_trials": "it reached n_trials",
    "max_trials": "it reached max_trials, short of the required power",
    "max_rounds": "it reached max_rounds",
    "max_duration": "it reached max_duration",
}
_FORCED_AS_ADJECTIVE = {GIVEN: "given", KEEP: "kept"}
_MAX_NAMED_TARGETS = 3

# A selected column that fewer of the repeats chose is named as doubtful. The value is a judgement,
# and changes no decision.
_MIN_STEADY_FREQUENCY = 0.7


def target_of(result: Result) -> str:
    """Return what a sentence calls the target."""
    name = result.target_name
    if name is None:
        return "the target"
    if isinstance(name, list):
        return in_words([printable(one_name) for one_name in name], _MAX_NAMED_TARGETS)
    return printable(name)


def answer(result: Result) -> str:
    """Return the sentence that says how many columns were found.

    Columns that were forced in are no finding, and those that `max_features` left out are one.
    """
    reasons = result.results["reason"]
    is_forced = reasons.isin(FORCED)
    n_forced = int(is_forced.sum())
    n_selected = int(((result.results["decision"] == "selected") & ~is_forced).sum())
    n_capped = int((reasons == "max_features").sum())
    n_found = n_selected + n_capped

    how_many = f"{n_found:,}" if n_found else "none"
    candidates = counted(len(reasons) - n_forced, "other column" if n_forced else "column")
    claim = presentation_of(result).claim(result, n_found, n_forced)
    sentence = f"{how_many} of {candidates} {claim} {target_of(result)}"

    if n_forced:
        ways = [_FORCED_AS_ADJECTIVE[reason] for reason in sorted(set(reasons[is_forced]))]
        forced_columns = counted(n_forced, f"{' or '.join(ways)} column")
        sentence = f"beside {forced_columns}, {sentence}"
    if n_capped:
        sentence += f"; a limit on the size leaves {n_selected:,} of them selected"
    return as_sentence(sentence)


def as_sentence(text: str) -> str:
    """Begin the text with a capital and end it with a full stop. Names in it keep their case."""
    return f"{text[0].upper()}{text[1:]}."


def data_line(result: Result) -> str:
    """Return the sentence that names the number of rows and the file, as far as they are known."""
    if result.n_rows is None:
        return ""
    of_file = f" of {printable(result.file)}" if result.file else ""
    return f"From {counted(result.n_rows, 'row')}{of_file}."


def run_line(result: Result) -> str:
    """Return the sentence that says what ran, where and for how long, and why it stopped."""
    details = result.task
    if result.explainer:
        details += f", {result.explainer} SHAP"

    ran = "ran"
    if presentation_of(result).counts_trials:
        ran += f" {counted(len(result.history), 'trial')}"

    place = result.device
    if result.n_workers:
        place = f"{counted(result.n_workers, 'Dask worker')} ({result.device})"
    return (
        f"{result.method} ({details}) {ran} on {place} in {result.duration:.1f} s, "
        f"and stopped as {_WHY_IT_STOPPED[result.stop_reason]}."
    )


def rule_line(result: Result) -> str:
    """Return the sentence on what finally decides, where screens and trials share an error rate."""
    if not result.has_screens or lacks_rate(result) or not result.has_rate:
        return ""
    level = result.settings[result.wording.level_name]
    return (
        "All that evidence is joined in a column's adjusted p-value, which must be "
        f"{level:g} or less. Winning every trial is not enough, as noise that is lucky in these "
        "rows can do that too."
    )


def duplicates_line(result: Result) -> str:
    """Return the sentence that counts the selected columns for which another one can stand."""
    n_spare = int(spare_duplicates(result.results).sum())
    if not n_spare:
        return ""
    columns_duplicate = counted(
        n_spare, "selected column nearly duplicates", "selected columns nearly duplicate"
    )
    return f"{columns_duplicate} another, and could be left out."


def stability_line(result: Result) -> str:
    """Return the sentence on how often repeats chose the selected columns, if there were any."""
    if "frequency" not in result.results:
        return ""
    frequencies = result.ranked.query("decision == 'selected'")["frequency"]
    if frequencies.empty:
        return ""

    opening = "When the selection was repeated on parts of the rows,"
    doubtful = frequencies[frequencies < _MIN_STEADY_FREQUENCY]
    if doubtful.empty:
        lowest = frequencies.min()
        return f"{opening} each selected column came up at least {lowest:.0%} of the time."

    names = [
        f"{printable(name, MAX_LENGTH_IN_TEXT)} ({frequency:.0%})"
        for name, frequency in doubtful.items()
    ]
    return (
        f"{opening} {counted(len(doubtful), 'selected column')} came up less than "
        f"{_MIN_STEADY_FREQUENCY:.0%} of the time, and may owe much to luck: {in_words(names)}."
    )


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    """Yield the sentences on how the selected columns score on unseen rows, against all.

    The last is the plain conclusion.
    """
    yield (
        f"On rows that the selection never saw, {comparison.score_name} is "
        f"{comparison.score_selected:.4g} with the columns that each fold selected for itself, and "
        f"{comparison.score_all:.4g} with all {comparison.n_columns}."
    )
    yield _difference_line(comparison)

    score_kept = comparison.score_kept
    if score_kept is not None:
        yield (
            f"The kept or given columns alone score {score_kept:.4g}, so the selected ones add "
            f"{comparison.score_selected - score_kept:+.2g}."
        )
    if comparison.falls_with_time:
        scores = comparison.folds["score_selected"]
        yield (
            f"The scores fall with time, from {scores.iloc[0]:.3g} in the first fold to "
            f"{scores.iloc[-1]:.3g} in the last: expect new rows to score like the later folds, "
            "and not like the mean."
        )
    yield _fold_sizes_line(comparison.folds)
    yield score_meaning(comparison.score_name)
    yield _conclusion(comparison)


def _difference_line(comparison: Comparison) -> str:
    """Return the difference of the two scores, with its interval."""
    opening = f"The difference is {comparison.difference:+.2g}"
    low, high = comparison.difference_interval
    if np.isnan(low):
        return f"{opening}."
    if low == high == 0:
        return f"{opening} in every fold."
    return f"{opening}, with a 95% interval from {low:+.2g} to {high:+.2g}."


def _conclusion(comparison: Comparison) -> str:
    """Return what the interval of the difference allows one to conclude."""
    low, high = comparison.difference_interval
    score = comparison.score_name
    if np.isnan(low):
        return "In short, it is open. One fold cannot tell whether that difference is chance."
    if low == high == 0:
        return "In short, columns selected this way predict just as well as all."
    if low > 0:
        return (
            "In short, columns selected this way predict better than all: leaving out the others "
            f"gains about {comparison.difference:.2g} of {score}."
        )
    if high < 0:
        return (
            "In short, columns selected this way predict worse than all: leaving out the others "
            f"costs about {-comparison.difference:.2g} of {score}."
        )
    return (
        "In short, leaving out the other columns makes no clear difference. The folds rule out "
        f"neither a cost of {-low:.2g} nor a gain of {high:.2g} of {score}."
    )


def _fold_sizes_line(folds: pd.DataFrame) -> str:
    fewest = min(folds["n_selected"])
    largest = max(folds["n_selected"])
    selected = counted(largest, "column")
    if fewest < largest:
        selected = f"{fewest} to {selected}"
    if len(folds) > 1:
        in_every_fold = set.intersection(*map(set, folds["selected"]))
        selected += f", and {len(in_every_fold)} in common"
    return f"The {counted(len(folds), 'fold')} selected {selected}."
