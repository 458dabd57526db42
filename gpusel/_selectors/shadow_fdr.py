"""ShadowFDR."""

from collections.abc import Callable, Mapping
from typing import Any

from gpusel._methods.shadow_fdr import ShadowFdrMethod
from gpusel._selectors import params
from gpusel._selectors.base import Selector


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
        "auto" pools enough shadows for a lone signal to be selected: ``1 / fdr``, and at least 10.

    Attributes
    ----------
    {attributes}
    """

    _method = ShadowFdrMethod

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
        fdr: float = 0.1,
        n_trials: int | str = "auto",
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
        params.check_range("fdr", self.fdr, 0, 1)
        params.check_count("n_trials", self.n_trials, "auto")
