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

_FINDINGS = {
    "trend": "",
    "shape": ", by its levels or a curve",
    "interaction": ", by acting together with one of them",
}


def _beyond(result: Result, row: Row, gains: Floats) -> str:
    of_others = isinstance(given := result.settings["given"], str) and given == OTHERS
    known, evidence = f"the {'other' if of_others else 'given'} columns", evidence_text(result, row)
    if row["decision"] != "selected":
        text = f"no test shows that it tells more than {known}{evidence}"
        if row["twin"] is None:
            return text
        remedy = ", and such twins hide each other, unless blocks has them tested as one"
        return f"{text}; it nearly duplicates {row['twin']!r}{remedy * of_others}"
    parts = [f"it tells something that {known} do not{_FINDINGS[row['found_by']]}{evidence}"]
    if pd.notna(row["gain"]):
        reach = half_width(row["gain_se"], len(gains))
        plausible = f" ({row['gain'] - reach:+.2g} to {row['gain'] + reach:+.2g} at 95%)"
        change = f"it changes the held-out {result.score_name} by {row['gain']:+.2g}"
        parts.append(change + plausible * (len(gains) > 1))
    if row["found_by"] == "trend" and result.output_names and pd.notna(row["partial_correlation"]):
        way = "rises" if row["partial_correlation"] > 0 else "falls"
        parts.append(f"other things being equal, the {result.output_names[0]} {way} with it")
    return "; ".join(parts)


@dataclass(kw_only=True, repr=False, eq=False)
class ConditionalFDR(Selector):
    """Select the columns that tell something new, at a stated false discovery rate.

    A model of the `given` columns is cross-fitted, and those columns are taken out of each
    candidate too. The products of the two residuals are tested, as in the generalised covariance
    measure of Shah and Peters (2020). Refits then tell what each selected column gains. No model
    is explained, so `importance`, `explainer`, `explain_rows`, `screens` and `shortlist` have no
    effect. A selected column need not be a cause.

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
    """

    given: Any = OTHERS
    fdr: float = 0.1
    scoring: Any = None
    cv: Any = 5

    _method = ConditionalMethod
    _wording = Wording(
        "A model predicted the target from the known columns, on rows that it had not been trained "
        "on. Whatever those columns explain was also taken out of each candidate. A column is "
        "selected if what is left of it is tied to the model's errors. The false discovery rate is "
        "the share of the selected candidates that are expected to be there by chance. Then the "
        "model was trained with each selected column and without it, to measure its gain.",
        _beyond,
        "no gain",
        "fdr",
        "a larger fdr",
        ("tells something new", "tell something new"),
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
