"""Whether a result holds its noise to an error rate, and what is said of one that does not."""

from gpusel._findings import FORCED
from gpusel._run.result import Result

NO_RATE = "this result has no error rate"


def lacks_rate(result: Result) -> bool:
    """Tell whether the result has decided on columns without holding them to `alpha` or `fdr`.

    It may have adjusted p-values all the same, as a rough fix selects columns in spite of theirs.
    """
    results = result.results
    if not result.has_rate:
        return not results["reason"].isin(FORCED).all()
    level = result.settings[result.wording.level_name]
    return bool((results["adjusted_p_value"][results["decision"] == "selected"] > level).any())


def no_rate_line(result: Result) -> str:
    """Return the sentence that says why the result has no error rate, or nothing if it has one."""
    if not lacks_rate(result):
        return ""
    if result.has_rate:
        cause = "The rough fix let in columns whose evidence does not rule out chance"
    elif result.path is not None:
        cause = "The columns are chosen by their score, and not by a test"
    else:
        cause = "Noise that is lucky in these rows can win trial after trial"
    return f"{cause}, so {NO_RATE}."
