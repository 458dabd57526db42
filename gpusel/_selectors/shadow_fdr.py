"""ShadowFDR."""

from dataclasses import dataclass

from gpusel._display.prose import SHUFFLED
from gpusel._display.reasons import evidence_text
from gpusel._methods.shadow_fdr import ShadowFdrMethod
from gpusel._run.result import Result, Row, Wording
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._types import Floats


def _by_rate(result: Result, row: Row, _: Floats) -> str:
    verdict = "stands out from" if row["decision"] == "selected" else "cannot be told from"
    return f"it {verdict} the shuffled columns{evidence_text(result, row)}"


@dataclass(kw_only=True, repr=False, eq=False)
class ShadowFDR(Selector):
    """Select columns at a stated false discovery rate.

    All shadows of a trial share one row permutation, so they keep their correlations. The shadows
    of all trials form one null distribution, and Benjamini-Hochberg is applied to each column's
    p-value against it. The rate is measured, not proved. A noise column that is correlated with
    a signal counts as relevant.

    Parameters
    ----------
    {parameters}
    fdr : float, default=0.1
        The share of false selections that is accepted on average.
    n_trials : int or "auto", default="auto"
        "auto" is 10; without `screens`, at least the ``1 / fdr`` that a lone signal needs.

    Attributes
    ----------
    {attributes}
    """

    fdr: float = 0.1
    n_trials: int | str = "auto"

    _method = ShadowFdrMethod
    _wording = Wording(
        f"{SHUFFLED} A column is selected if shadows seldom do as well. The false discovery rate "
        "is the share of the selected columns that are expected to be there by chance.",
        _by_rate,
        "best shadow",
        "fdr",
        "a larger fdr",
    )

    def _check_method(self) -> None:
        params.check_range("fdr", self.fdr, 0, 1)
        params.check_count("n_trials", self.n_trials, "auto")
