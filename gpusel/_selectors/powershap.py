"""PowerShap."""

from dataclasses import dataclass

from gpusel._methods.powershap import PowerShapMethod
from gpusel._run.result import Result, Row, Wording
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._types import Floats


def _reason(result: Result, row: Row, _: Floats) -> str:
    """Return the share of the trials that a column won, against the share that it needed."""
    p_value = row.get("trial_p_value", row["p_value"])  # Without screens, the two are one.
    needed = 1 - result.settings["alpha"]
    text = (
        f"its impact beat a random column's mean in {1 - p_value:.0%} of the trials, where it "
        f"takes more than {100 * needed:g}%"
    )
    if row["decision"] == "tentative":
        text += ", but a warning tells why that is not enough"
    return text


@dataclass(kw_only=True, repr=False, eq=False)
class PowerShap(Selector):
    """Select the columns whose SHAP importance on held-out rows beats that of a random column.

    This is the method of Verhaeghe et al. (2022). Without `cv`, each trial holds out a new fifth of
    the rows. With several classes or targets, each row counts with its largest absolute SHAP value.

    Parameters
    ----------
    {parameters}
    alpha : float, default=0.01
        A column is selected if it lies below the random column's mean in less than this share
        of the trials. It is also the level of the power calculation, and the chance that the
        screens select any noise. The result as a whole has no error rate.
    power : float, default=0.99
        The power of the t-test that ``n_trials="auto"`` aims for.
    n_trials : int or "auto", default="auto"
        "auto" starts with 10 trials, and adds more until every selected column has `power`.
    max_trials : int, default=40
        The most trials in one round, with ``n_trials="auto"``.
    stratify : bool, optional
        Whether splits keep the shares of the classes; by default they do.
    force_convergence : bool, default=False
        Whether to remove the selected columns and run again, until a round selects nothing.
    max_rounds : int, optional
        The most rounds of `force_convergence`, including the first.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import PowerShap
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = PowerShap(n_trials=10, random_state=0).fit(X, y)
    >>> selector.results_.loc[["a", "b"], "decision"].tolist()
    ['selected', 'selected']
    """

    alpha: float = 0.01
    power: float = 0.99
    n_trials: int | str = "auto"
    max_trials: int = 40
    stratify: bool | None = None
    force_convergence: bool = False
    max_rounds: int | None = None

    _method = PowerShapMethod
    _wording = Wording(
        how=(
            "A model was trained to predict the target several times; each time is a trial. Beside "
            "the real columns it got one of random numbers. A column is selected if its impact on "
            "the predictions nearly always exceeds that one's. A few may be there by chance."
        ),
        reason=_reason,
        threshold_name="random column",
    )

    def _check_method(self) -> None:
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("power", self.power, 0, 1)
        params.check_count("n_trials", self.n_trials, "auto", least=2)
        params.check_count("max_trials", self.max_trials, least=2)
        params.check_flag("stratify", self.stratify, None)
        params.check_flag("force_convergence", self.force_convergence)
        params.check_count("max_rounds", self.max_rounds, None)
