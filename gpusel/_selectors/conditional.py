"""ConditionalFDR."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpusel._display.reasons import evidence_text
from gpusel._methods.conditional import OTHERS, ConditionalMethod
from gpusel._run.result import Result, Row, Wording
from gpusel._selectors import params
from gpusel._selectors.base import Selector, result_of
from gpusel._stats import half_width
from gpusel._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HOW_IT_WAS_FOUND = {
    "trend": "",
    "shape": ", by its levels or a curve",
    "interaction": ", by acting together with one of them",
    "window": ", in its most extreme values or at a single one",
}


def _reason(result: Result, row: Row, fold_gains: Floats) -> str:
    """Return what the tests say of a column and, if it is selected, its gain and direction."""
    given = result.settings["given"]
    is_given_others = isinstance(given, str) and given == OTHERS
    known = "the other columns" if is_given_others else "the given columns"
    evidence = evidence_text(result, row)

    if row["decision"] != "selected":
        text = f"no test shows that it tells more than {known}{evidence}"
        if row["twin"] is not None:
            text += f"; it nearly duplicates {row['twin']!r}"
            if is_given_others:
                text += ", and such twins hide each other, unless blocks has them tested as one"
        return text

    how = _HOW_IT_WAS_FOUND[row["found_by"]]
    clauses = [f"it tells something that {known} do not{how}{evidence}"]
    if pd.notna(row["gain"]):
        clauses.append(_gain_clause(result, row, n_folds=len(fold_gains)))
    if row["found_by"] == "trend" and result.output_names and pd.notna(row["partial_correlation"]):
        moves = "rises" if row["partial_correlation"] > 0 else "falls"
        clauses.append(f"other things being equal, the {result.output_names[0]} {moves} with it")
    return "; ".join(clauses)


def _gain_clause(result: Result, row: Row, n_folds: int) -> str:
    gain = row["gain"]
    text = f"it changes the held-out {result.score_name} by {gain:+.2g}"
    if n_folds > 1:
        margin = half_width(row["gain_se"], n_folds)
        text += f" ({gain - margin:+.2g} to {gain + margin:+.2g} at 95%)"
    return text


@dataclass(kw_only=True, repr=False, eq=False)
class ConditionalFDR(Selector):
    """Select the columns that tell something new, at a stated false discovery rate.

    A model of the `given` columns is cross-fitted, and those columns are taken out of each
    candidate too. The products of the two residuals are tested, as in the generalised covariance
    measure of Shah and Peters (2020). Refits then tell what each selected column gains. No model
    is explained, so `importance`, `explainer`, `explain_rows`, `screens` and `shortlist` have no
    effect. No combinations are searched, so `max_order` cannot be above 1. A selected column need
    not be a cause.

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
        scikit-learn's, for the gains. By default the task's own.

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
            "column is selected if what is left of it is tied to the model's errors. The false "
            "discovery rate is the share of the selected candidates that are expected to be there "
            "by chance. Then the model was trained with each selected column and without it, to "
            "measure its gain."
        ),
        reason=_reason,
        threshold_name="no gain",
        level_name="fdr",
        if_nothing="a larger fdr",
        claim=("tells something new", "tell something new"),
        measure="gain",
    )

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """Each selected column's gain, with its 95% interval."""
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
