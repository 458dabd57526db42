"""ShadowFDR."""

from dataclasses import dataclass

from gpusel._display.prose import SHUFFLED
from gpusel._display.reasons import evidence_text
from gpusel._methods.shadow_fdr import ShadowFdrMethod
from gpusel._run.result import Result, Row, Wording
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._types import Floats


def _reason(result: Result, row: Row, _: Floats) -> str:
    """Return whether a column stands out from the shadows, with its p-value."""
    verdict = "stands out from" if row["decision"] == "selected" else "cannot be told from"
    return f"it {verdict} the shuffled columns{evidence_text(result, row)}"


@dataclass(kw_only=True, repr=False, eq=False)
class ShadowFDR(Selector):
    """Select the columns that are related to the target, at a stated false discovery rate.

    Each trial trains a model on the real columns and on shuffled copies of them, called shadows.
    The shadows share one permutation of the rows, so they keep their correlations. Those of all
    trials form a null distribution that gives each column a p-value, and the Benjamini-Hochberg
    procedure decides. The rate is measured, not proved. A column that is merely correlated with
    a signal counts as relevant.

    Parameters
    ----------
    {parameters}
    fdr : float, default=0.1
        The share of false selections that is accepted on average.
    n_trials : int or "auto", default="auto"
        The number of trials. "auto" is 10, or as few as 2 if the trials hold hundreds of columns.
        Without `screens`, it is at least 10, and at least the ``1 / fdr`` that one signal needs.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import ShadowFDR
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = ShadowFDR(fdr=0.05, random_state=0).fit(X, y)
    >>> selector.results_.loc["a", "decision"]
    'selected'
    >>> bool(selector.results_.loc["a", "adjusted_p_value"] <= 0.05)
    True
    """

    fdr: float = 0.1
    n_trials: int | str = "auto"

    _method = ShadowFdrMethod
    _wording = Wording(
        how=(
            f"{SHUFFLED} A column is selected if shadows seldom do as well. The false discovery "
            "rate is the share of the selected columns that are expected to be there by chance."
        ),
        reason=_reason,
        threshold_name="best shadow",
        level_name="fdr",
        if_nothing="a larger fdr",
    )

    def _check_method(self) -> None:
        params.check_range("fdr", self.fdr, 0, 1)
        params.check_count("n_trials", self.n_trials, "auto")
