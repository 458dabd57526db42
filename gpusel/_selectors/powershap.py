"""PowerShap."""

from collections.abc import Callable, Mapping
from typing import Any

from gpusel._methods.powershap import PowerShapMethod
from gpusel._selectors import params
from gpusel._selectors.base import Selector


class PowerShap(Selector):
    """Keep the columns whose SHAP impact on held-out rows beats a random column's mean.

    The method of Verhaeghe et al. (2022). Without `cv`, each trial holds out a fresh fifth of the
    rows. With several outputs, each row counts with its largest absolute value.

    Parameters
    ----------
    {parameters}
    alpha : float, default=0.01
        A column is selected if it lies below the random column's mean in less than this share
        of the trials. It is also the level of the power calculation, and not an error rate.
    power : float, default=0.99
        The t-test power that automatic mode aims for.
    n_trials : int or "auto", default="auto"
        "auto" starts with 10 trials, and adds more until every selected column has `power`.
    max_trials : int, default=40
        Most trials of a round in automatic mode.
    stratify : bool, optional
        Whether splits keep the shares of the classes; by default they do.
    force_convergence : bool, default=False
        Remove the selected columns and run again, until a round selects nothing.
    max_rounds : int, optional
        Most rounds of `force_convergence`, the first included.

    Attributes
    ----------
    {attributes}
    """

    _method = PowerShapMethod

    def __init__(
        self,
        model: Any = None,
        *,
        task: str = "auto",
        importance: str | Callable[..., Any] = "shap",
        explainer: str = "auto",
        explain_rows: int | str | None = "auto",
        train_rows: int | str | None = "auto",
        cv: Any = None,
        time_ordered: bool = False,
        screens: bool | str = "auto",
        alpha: float = 0.01,
        power: float = 0.99,
        n_trials: int | str = "auto",
        max_trials: int = 40,
        stratify: bool | None = None,
        force_convergence: bool = False,
        max_rounds: int | None = None,
        keep: Any = None,
        blocks: Mapping[Any, Any] | None = None,
        max_features: int | None = None,
        device: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        max_duration: float | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> None:
        self._keep(locals())

    def _check_method(self) -> None:
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("power", self.power, 0, 1)
        params.check_count("n_trials", self.n_trials, "auto", least=2)
        params.check_count("max_trials", self.max_trials, least=2)
        params.check_flag("stratify", self.stratify, None)
        params.check_flag("force_convergence", self.force_convergence)
        params.check_count("max_rounds", self.max_rounds, None)
