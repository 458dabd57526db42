"""The sentences about a whole result, which the report, `summary` and the command line share."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpusel._display.names import printable
from gpusel._display.prose import score_meaning
from gpusel._findings import FORCED
from gpusel._run.result import Comparison, Result, spare_duplicates
from gpusel._stats import q_values
from gpusel._words import counted, in_words

_WHY_IT_STOPPED = {
    "decided": "every column was decided",
    "undecidable": "no tentative column was likely to be confirmed",
    "n_trials": "it reached n_trials",
    "max_trials": "it reached max_trials, short of the required power",
    "max_rounds": "it reached max_rounds",
    "max_duration": "it reached max_duration",
}
_STEADY_SHARE = 0.7  # of the repeats
_RELEVANT = 0.05  # a false discovery rate


def target_of(result: Result) -> str:
    name = result.target_name
    if isinstance(name, list):
        return in_words(list(map(printable, name)), 3)
    return "the target" if name is None else printable(name)


def answer(result: Result) -> str:
    """Columns that were forced in are no finding, and those that a cap left out are one."""
    results, target = result.results, target_of(result)
    is_forced, is_selected = results["reason"].isin(FORCED), results["decision"] == "selected"
    n_forced, n_capped = int(is_forced.sum()), int((results["reason"] == "max_features").sum())
    n_selected = int((is_selected & ~is_forced).sum())
    n_found, among = (
        n_selected + n_capped,
        counted(len(results) - n_forced, "other column" if n_forced else "column"),
    )
    how = " or ".join(
        {"keep": "kept", "given": "given"}[each]
        for each in sorted(set(results["reason"][is_forced]))
    )
    beside = f"Beside {counted(n_forced, how + ' column')}, " if n_forced else ""
    share = f"{n_found:,} of {among}" if n_found else f"none of {among}"
    if result.path is not None and n_found:
        claim = f"{'is' if n_found == 1 else 'are'} chosen to predict {target}"
    elif result.path is not None and n_forced:
        claim = f"is needed to predict {target}"
    else:
        claim = f"{result.wording.claim[n_found > 1]} about {target}"
    cap = f"; a limit on the size leaves {n_selected:,} of them selected" if n_capped else ""
    sentence = f"{beside}{share} {claim}{cap}."
    return sentence[0].upper() + sentence[1:]


def data_line(result: Result) -> str:
    if result.n_rows is None:
        return ""
    file = f" of {printable(result.file)}" if result.file else ""
    return f"From {counted(result.n_rows, 'row')}{file}."


def run_line(result: Result) -> str:
    explainer = f", {result.explainer} SHAP" if result.explainer else ""
    device, n_workers = result.device, result.n_workers
    where = f"{counted(n_workers, 'Dask worker')} ({device})" if n_workers else device
    work = "" if "gain" in result.results else f" {counted(len(result.history), 'trial')}"
    return (
        f"{result.method} ({result.task}{explainer}) ran{work} on {where} in "
        f"{result.duration:.1f} s, and stopped as {_WHY_IT_STOPPED[result.stop_reason]}."
    )


def duplicates_line(result: Result) -> str:
    n_spare = int(spare_duplicates(result.results).sum())
    some = counted(
        n_spare, "selected column nearly duplicates", "selected columns nearly duplicate"
    )
    return f"{some} another, and could be left out." * bool(n_spare)


def stability_line(result: Result) -> str:
    if "frequency" not in result.results:
        return ""
    shares = result.ranked.query("decision == 'selected'")["frequency"]
    again = "When the selection was repeated on parts of the rows,"
    if not len(shaky := shares[shares < _STEADY_SHARE]):
        return (
            f"{again} each selected column came up at least {shares.min():.0%} of the time."
            * bool(len(shares))
        )
    names = in_words([f"{printable(name, 60)} ({share:.0%})" for name, share in shaky.items()])
    return (
        f"{again} {counted(len(shaky), 'selected column')} came up less than {_STEADY_SHARE:.0%} "
        f"of the time, and may owe much to luck: {names}."
    )


def path_lines(result: Result) -> Iterator[str]:
    path, size = result.path, int((result.results["decision"] == "selected").sum())
    if path is None or size not in path.index:
        return
    scores, best, name = path["score"], path["score"].idxmax(), result.score_name
    yield (
        f"Cross-validated {name}: {scores[size]:.4g} with {counted(size, 'column')}, and at best "
        f"{scores[best]:.4g}, with {best} of the {path.index[0]} candidates. These scores guided "
        "the choice, so they are optimistic; evaluate gives an honest one."
    )
    if best < size:
        yield (
            "They flatter small sets most, so a larger one was selected. To take them as they "
            "are, set the tolerance to 0."
        )
    if at := path.index.tolist().index(size):
        names = in_words([printable(each, 60) for each in path["removed"].iloc[at]])
        rise = scores.iloc[at - 1] - scores.iloc[at]
        yield f"Adding {names} next would change {name} by {rise:+.2g}."


def left_out_of_the_set(result: Result) -> dict[str, pd.DataFrame]:
    """A minimal set's rejected columns, by what is known of them."""
    rejected = result.ranked.query("decision == 'rejected'")
    if rejected["p_value"].isna().all():
        return {"Not needed": rejected}
    is_relevant = q_values(rejected["p_value"].fillna(1).to_numpy()) <= _RELEVANT
    is_relevant &= rejected["reason"].isin(["", "duplicate"]).to_numpy()
    return {
        "Relevant, but not needed": rejected[is_relevant],
        "No clear evidence": rejected[~is_relevant],
    }


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    folds, name, gap = comparison.folds, comparison.score_name, comparison.difference
    (low, high), sizes = comparison.difference_interval, sorted(set(folds["n_selected"]))
    yield (
        f"On rows that the selection never saw, {name} is {comparison.score_selected:.4g} with the "
        f"columns that each fold selected for itself, and {comparison.score_all:.4g} with all "
        f"{comparison.n_columns}."
    )
    if np.isnan(low):
        verdict = ". One fold cannot tell whether that is chance."
    elif low == high == 0:
        verdict = " in every fold."
    elif low > 0 or high < 0:
        verdict = (
            f", and from {low:+.2g} to {high:+.2g} at 95%. Columns selected this way predict "
            f"{'better' if gap > 0 else 'worse'} than all."
        )
    else:
        verdict = f". The folds rule out neither a cost of {-low:.2g} nor a gain of {high:.2g}."
    yield f"The difference is {gap:+.2g}{verdict}"
    if (kept := comparison.score_kept) is not None:
        yield (
            f"The kept or given columns alone score {kept:.4g}, so the selected ones add "
            f"{comparison.score_selected - kept:+.2g}."
        )
    if comparison.falls_with_time:
        yield (
            f"The scores fall with time, from {folds['score_selected'].iloc[0]:.3g} in the first "
            f"fold to {folds['score_selected'].iloc[-1]:.3g} in the last: expect new rows to score "
            "like the later folds, and not like the mean."
        )
    span = f"{sizes[0]} to " * (len(sizes) > 1) + counted(sizes[-1], "column")
    n_common = len(set.intersection(*map(set, folds["selected"])))
    shared = f", and {n_common} in common" * (len(folds) > 1)
    yield f"The {counted(len(folds), 'fold')} selected {span}{shared}."
    yield score_meaning(name)
