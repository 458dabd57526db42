"""What differs in the way that the three kinds of result are shown.

A method measures importances in trials, or gains in a held-out score, or the score along a path of
elimination. The rest of the display asks `presentation_of` rather than looking at the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gpusel._display.elimination import leaves_out_useful_columns, path_lines
from gpusel._display.error_rate import lacks_rate
from gpusel._findings import FORCED
from gpusel._run.result import Result

_CLAIM_WITHOUT_RATE = ("appears to carry information", "appear to carry information")


@dataclass(frozen=True, kw_only=True)
class Presentation:
    """How one kind of result is shown.

    Attributes
    ----------
    claim : callable
        Takes the result, the number of columns that were found, and the number that were forced
        in. Returns the words between "3 of 7 columns" and the name of the target.
    none_found : callable
        Takes a result in which no column was found, and returns the sentence on what that means.
    score_lines : callable
        Takes the result, and returns the sentences on its scores that follow the answer.
    listed_measure : str
        The column of the results that a listing shows beside each name.
    picture : str
        The name of the report's main picture.
    history_axis : str
        What the plot of the history runs over.
    history_by_size : bool
        Whether that plot has a point for each size of the set, and not for each trial.
    counts_trials : bool
        Whether the line about the run says how many trials there were.
    tells_direction : bool
        Whether a column's reason ends with the way in which it acts by itself.
    selects_by_p_value : bool
        Whether the reasons of selected columns may cite p-values, which the report then explains.
    has_thresholds : bool
        Whether each column had to beat a `threshold` of importance.
    tries_all_candidates : bool
        Whether every column that passed the screen is in a trial, so that any other failed it.
    """

    claim: Callable[[Result, int, int], str]
    none_found: Callable[[Result], str]
    score_lines: Callable[[Result], list[str]]
    listed_measure: str
    picture: str
    history_axis: str
    history_by_size: bool
    counts_trials: bool
    tells_direction: bool
    selects_by_p_value: bool
    has_thresholds: bool
    tries_all_candidates: bool


def presentation_of(result: Result) -> Presentation:
    return _BY_MEASURE[result.wording.measure]


def _claim_of_information(result: Result, n_found: int, n_forced: int) -> str:
    singular, plural = _CLAIM_WITHOUT_RATE if lacks_rate(result) else result.wording.claim
    return f"{plural if n_found > 1 else singular} about"


def _claim_of_prediction(result: Result, n_found: int, n_forced: int) -> str:
    if n_found > 1:
        return "are chosen to predict"
    if n_found == 1 or leaves_out_useful_columns(result):
        return "is chosen to predict"
    if n_forced:
        return "is needed to predict"  # This follows "none of 7 other columns".
    if len(result.interactions):
        return "is chosen to predict"  # They do carry information, but found no room.
    return _claim_of_information(result, n_found, n_forced)


def _no_link_found(result: Result) -> str:
    reasons = result.results["reason"]
    if (result.results["decision"] == "tentative").any() or (reasons == "nuisance").any():
        return ""  # Those columns have a link of some kind, and their own words.
    whose = " of the other columns" if reasons.isin(FORCED).any() else ""
    return f"Any link{whose} is too faint to show in these rows."


def _no_gain_found(result: Result) -> str:
    """Columns that add nothing may be related to the target all the same."""
    if leaves_out_useful_columns(result) or (result.results["decision"] == "tentative").any():
        return ""
    if result.results["reason"].isin(FORCED).any():
        return "The others may be related to the target, but none was seen to add anything."
    return "A column may be related to the target, and yet not be seen to improve a model."


def _no_lines(result: Result) -> list[str]:
    return []


_IMPORTANCES = Presentation(
    claim=_claim_of_information,
    none_found=_no_link_found,
    score_lines=_no_lines,
    listed_measure="importance",
    picture="boxes",
    history_axis="trial",
    history_by_size=False,
    counts_trials=True,
    tells_direction=True,
    selects_by_p_value=True,
    has_thresholds=True,
    tries_all_candidates=False,
)
_GAINS = Presentation(
    claim=_claim_of_information,
    none_found=_no_gain_found,
    score_lines=_no_lines,
    listed_measure="gain",
    picture="gains",
    history_axis="fold",
    history_by_size=False,
    counts_trials=False,
    tells_direction=False,  # Beside the known columns, a column may act the other way.
    selects_by_p_value=True,
    has_thresholds=False,
    tries_all_candidates=False,
)
_PATH = Presentation(
    claim=_claim_of_prediction,
    none_found=_no_gain_found,
    score_lines=path_lines,
    listed_measure="importance",
    picture="path",
    history_axis="number of columns",
    history_by_size=True,
    counts_trials=True,
    tells_direction=True,
    selects_by_p_value=False,
    has_thresholds=False,
    tries_all_candidates=True,
)
_BY_MEASURE = {"importance": _IMPORTANCES, "gain": _GAINS, "path": _PATH}
