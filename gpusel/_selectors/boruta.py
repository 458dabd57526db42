"""Boruta and BorutaShap."""

from collections.abc import Callable
from typing import Any

from gpusel._probes import SHADOWS
from gpusel._rules.boruta import CORRECTIONS, SHADOW_POOLS, TESTS, BorutaRule, BorutaSettings
from gpusel._selectors import params
from gpusel._selectors.base import Selector

_BORUTA_PARAMETERS = """n_trials : int, default=100
        Most trials; the run ends sooner once every column is decided.
    alpha : float, default=0.05
        Level of the test on hits. Trials share their rows, so it is not an error rate.
    percentile : float, default=100
        The percentile of the shadows' importances that a column must beat for a hit.
    rough_fix : bool, default=False
        Settle tentative columns by their median importance against the median threshold.
    test : {"binomial", "t"}, default="binomial"
        Test the hits, or run a two-sided paired t-test of importances against thresholds.
    correction : {"two-step", "bonferroni", "bonferroni-active", "none"}, default="two-step"
        How the test allows for many columns.
    shadows : {"independent", "joint"}, default="independent"
        Shuffle each column alone, or all with one permutation.
    shadow_pool : {"all", "active"}, default="all"
        Which columns have shadows. "active" is the classic rule: faster, but the bar sinks as
        columns are rejected, and lucky noise gets in."""


class _ShadowHitSelector(Selector):
    n_trials: int
    alpha: float
    percentile: float
    rough_fix: bool
    test: str
    correction: str
    shadows: str
    shadow_pool: str

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{boruta}", _BORUTA_PARAMETERS)

    def _check_method(self) -> None:
        params.check_count("n_trials", self.n_trials)
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("percentile", self.percentile, 0, 100, closed=True)
        params.check_flag("rough_fix", self.rough_fix)
        params.check_choice("test", self.test, TESTS)
        params.check_choice("correction", self.correction, CORRECTIONS)
        params.check_choice("shadows", self.shadows, SHADOWS)
        params.check_choice("shadow_pool", self.shadow_pool, SHADOW_POOLS)

    def _rule(self, n_columns: int) -> BorutaRule:
        settings = BorutaSettings(
            self.n_trials,
            self.alpha,
            self.percentile,
            self.rough_fix,
            self.test,
            self.correction,
            self.shadow_pool,
        )
        return BorutaRule(n_columns, settings)


class Boruta(_ShadowHitSelector):
    """Keep the columns whose model importance beats their shuffled copies, trial after trial.

    The method of Kursa and Rudnicki (2010).

    Parameters
    ----------
    {parameters}
    {boruta}

    Attributes
    ----------
    {attributes}
    """

    def __init__(
        self,
        model: Any = None,
        *,
        task: str = "auto",
        importance: str | Callable[..., Any] = "model",
        explainer: str = "auto",
        explain_rows: int | str | None = "auto",
        cv: Any = None,
        n_trials: int = 100,
        alpha: float = 0.05,
        percentile: float = 100,
        rough_fix: bool = False,
        test: str = "binomial",
        correction: str = "two-step",
        shadows: str = "independent",
        shadow_pool: str = "all",
        device: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        max_duration: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self._keep(locals())


class BorutaShap(_ShadowHitSelector):
    """Boruta with mean absolute SHAP values, summed over outputs, as the importance.

    The method of Keany (2020).

    Parameters
    ----------
    {parameters}
    {boruta}

    Attributes
    ----------
    {attributes}
    """

    def __init__(
        self,
        model: Any = None,
        *,
        task: str = "auto",
        importance: str | Callable[..., Any] = "shap",
        explainer: str = "auto",
        explain_rows: int | str | None = "auto",
        cv: Any = None,
        n_trials: int = 100,
        alpha: float = 0.05,
        percentile: float = 100,
        rough_fix: bool = False,
        test: str = "binomial",
        correction: str = "two-step",
        shadows: str = "independent",
        shadow_pool: str = "all",
        device: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        max_duration: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self._keep(locals())
