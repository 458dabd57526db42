"""ConditionalFDR."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpusel._describe.bands import ORDERED
from gpusel._display.reasons import evidence_text, p_text
from gpusel._findings import FORCED
from gpusel._methods.conditional import OTHERS, ConditionalMethod
from gpusel._run.result import Result, Row, Wording
from gpusel._selectors import params
from gpusel._selectors.base import Selector, result_of
from gpusel._types import Floats
from gpusel._words import in_words, quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_NAMED_COLUMNS = 6

_HOW_IT_WAS_FOUND = {
    "trend": "",
    "shape": ", by its levels or a curve",
    "interaction": ", by acting together with one of them",
    "window": ", in its most extreme values or at a single one",
}


def _reason(result: Result, row: Row, fold_gains: Floats) -> str:
    """Return what the tests say of a column and, if it passed them, its gain and direction."""
    given = result.settings["given"]
    is_given_others = isinstance(given, str) and given == OTHERS
    known = "the other columns" if is_given_others else "the given columns"
    evidence = evidence_text(result, row)

    if row["decision"] == "tentative":
        return "max_duration ended the run before its tests were done"
    if row["decision"] != "selected" and row["gain"] <= row["gain_se"]:
        return (
            f"it does not surely improve a model of {known}: {_gain_clause(result, row)}, though "
            f"it passed the tests ({p_text(row['p_value'])})"
        )

    clauses = []
    if row["decision"] == "selected":
        clauses.append(_direction_clause(result, row, is_given_others))
        if pd.notna(row["gain"]):
            clauses.append(_gain_clause(result, row))
        clauses.append(f"it adds to a model of {known}{_HOW_IT_WAS_FOUND[row['found_by']]}")
    else:
        if row["twin"] is not None:
            clauses.append(f"it nearly duplicates {quoted(row['twin'])}")
            if is_given_others:
                clauses[-1] += ", and such twins hide each other, unless blocks tests them as one"
        clauses.append(f"no test shows that it tells more than {known}")
    return "; ".join(filter(None, clauses)) + evidence


def _direction_clause(result: Result, row: Row, is_given_others: bool) -> str:
    """Return which way the target goes with a column, and what is held equal meanwhile."""
    effects = result.effects
    if row["found_by"] != "trend" or pd.isna(row["partial_correlation"]) or effects is None:
        return ""
    if not effects["kind"][effects["position"] == row["position"]].isin(ORDERED).any():
        return ""  # Nothing rises with levels that have no order.

    assert result.output_names is not None
    rises = (row["partial_correlation"] > 0) != bool(result.describes_first_class)
    clause = f"the {result.output_names[0]} {'rises' if rises else 'falls'} with it"
    if is_given_others:
        others = "the other columns" if row["block"] is None else "the columns outside its block"
        return f"with {others} held equal, {clause}"
    known = [quoted(name) for name in result.results.index[result.results["reason"].isin(FORCED)]]
    return f"with {in_words(known, _MAX_NAMED_COLUMNS)} held equal, {clause}" if known else clause


def _gain_clause(result: Result, row: Row) -> str:
    text = f"it changes the held-out {result.score_name} by {row['gain']:+.2g}"
    if pd.notna(row["gain_se"]):
        text += f", with an error of {row['gain_se']:.2g}"
    return text


@dataclass(kw_only=True, repr=False, eq=False)
class ConditionalFDR(Selector):
    """Select the columns that add information to known ones, at a stated false discovery rate.

    The `given` columns are regressed out of both the target and each candidate. What remains of
    the two is tested for a link, as in the generalised covariance measure of Shah and Peters
    (2020). A column that passes must also raise the held-out score by more than the error of that
    gain. A selected column need not be a cause.

    No importances are measured, so `importance`, `explainer`, `explain_rows`, `screens` and
    `shortlist` have no effect. No combinations are searched, so `max_order` cannot be above 1.

    Parameters
    ----------
    {parameters}
    given : list of names or "others", default="others"
        The columns (positions, for an array) that are known already. They are selected without a
        test. "others" tests each column given all the rest, so near-duplicates hide each other
        unless they are in one of `blocks`.
    fdr : float, default=0.1
        The share of false selections, among the candidates, that is accepted on average.
    scoring : str or scorer, optional
        The scikit-learn scorer that measures the gains. By default it is the task's own score.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import ConditionalFDR
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = ConditionalFDR(given=["a"], random_state=0).fit(X, y)
    >>> selector.results_.loc[["a", "b"], ["decision", "reason"]].values.tolist()
    [['selected', 'given'], ['selected', '']]
    >>> bool(selector.results_.loc["b", "gain"] > 0)
    True
    """

    given: Any = OTHERS
    fdr: float = 0.1
    scoring: Any = None
    cv: Any = 5

    _method = ConditionalMethod
    _wording = Wording(
        how=(
            "A model predicted the target from the known columns, on rows that it had not been "
            "trained on. Whatever those columns explain was also taken out of each candidate. A "
            "column is selected if what is left of it is tied to the model's errors, and if adding "
            "it raises the held-out score by more than the error of that gain. The false "
            "discovery rate is the share of the selected candidates that are expected to be there "
            "by chance."
        ),
        reason=_reason,
        threshold_name="no gain",
        level_name="fdr",
        if_nothing="a larger fdr",
        claim=("tells something new", "tell something new"),
        measure="gain",
    )

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """Draw each selected column's gain with its error, and return the axes."""
        from gpusel._display.score_plots import plot_gains

        params.check_count("max_columns", max_columns)
        return plot_gains(result_of(self), ax, max_columns)

    def _check_method(self) -> None:
        params.check_columns("given", self.given)
        params.check_range("fdr", self.fdr, 0, 1)
        params.check_scoring(self.scoring)
        params.check_folds(self.cv)
        if self.max_order not in ("auto", 1):
            raise ValueError(
                f"max_order={self.max_order} needs another selector: ConditionalFDR searches no "
                "combinations of columns."
            )
