"""Boruta and BorutaShap."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from gpusel._plan import Seeds
from gpusel._probes import SHADOWS
from gpusel._results import capped, decision_numbers, standing
from gpusel._rules.boruta import CORRECTIONS, TESTS, BorutaRule, BorutaSettings, rough_fix
from gpusel._rules.shadow_pool import FEWEST_SAMPLED, SHADOW_POOLS
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._types import Ints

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
    shadow_pool : {"sampled", "all", "active"}, default="sampled"
        "all" shadows every column in every trial. "sampled" does so up to 64 columns, and beyond
        that estimates the same threshold from a sample. "active" is the classic rule, under which
        the threshold sinks as columns are rejected, and lucky noise gets in.
    null_guard : bool, default=True
        Confirm nothing until some column's mean importance is far above its thresholds, which
        keeps a target without signal from selecting its luckiest column.
    early_rejection : bool or "auto", default="auto"
        Reject a column once it has almost no chance of being confirmed. "auto" does so on tables
        of more than 64 columns or 20,000 rows.
    early_stopping : bool or "auto", default="auto"
        Stop once no tentative column is likely to be confirmed in the trials left.
        "auto" does so on the same tables."""
_MOST_ROWS_WITHOUT_SHORTCUTS = 20_000


class _ShadowHitSelector(Selector):
    n_trials: int
    alpha: float
    percentile: float
    rough_fix: bool
    test: str
    correction: str
    shadows: str
    shadow_pool: str
    null_guard: bool
    early_rejection: bool | str
    early_stopping: bool | str

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{boruta}", _BORUTA_PARAMETERS)

    def apply_rough_fix(self) -> Self:
        """Settle the tentative columns of a finished fit, as `rough_fix=True` would have."""
        check_is_fitted(self)
        history, results = self.history_.to_numpy(), self.results_
        settled = rough_fix(decision_numbers(results), history, results["threshold"].to_numpy())
        self._adopt(
            capped(results.assign(**standing(history, settled)), history, self.max_features)
        )
        return self

    def _check_method(self) -> None:
        params.check_count("n_trials", self.n_trials)
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("percentile", self.percentile, 0, 100, closed=True)
        params.check_flag("rough_fix", self.rough_fix)
        params.check_choice("test", self.test, TESTS)
        params.check_choice("correction", self.correction, CORRECTIONS)
        params.check_choice("shadows", self.shadows, SHADOWS)
        params.check_choice("shadow_pool", self.shadow_pool, SHADOW_POOLS)
        params.check_flag("null_guard", self.null_guard)
        params.check_flag("early_rejection", self.early_rejection, "auto")
        params.check_flag("early_stopping", self.early_stopping, "auto")

    def _automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        large = n_columns > FEWEST_SAMPLED or n_rows > _MOST_ROWS_WITHOUT_SHORTCUTS
        return {"early_rejection": large, "early_stopping": large}

    def _rule(self, levels: Ints, seeds: Seeds) -> BorutaRule:
        settings = BorutaSettings(
            self.n_trials,
            self.alpha,
            self.percentile,
            self.rough_fix,
            self.test,
            self.correction,
            self.shadow_pool,
            self.null_guard,
            bool(self.early_rejection),
            bool(self.early_stopping),
        )
        return BorutaRule(levels, settings, seeds)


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
        train_rows: int | str | None = "auto",
        cv: Any = None,
        time_ordered: bool = False,
        n_trials: int = 100,
        alpha: float = 0.05,
        percentile: float = 100,
        rough_fix: bool = False,
        test: str = "binomial",
        correction: str = "two-step",
        shadows: str = "independent",
        shadow_pool: str = "sampled",
        null_guard: bool = True,
        early_rejection: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_features: int | None = None,
        device: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        max_duration: float | None = None,
        client: Any = None,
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
        train_rows: int | str | None = "auto",
        cv: Any = None,
        time_ordered: bool = False,
        n_trials: int = 100,
        alpha: float = 0.05,
        percentile: float = 100,
        rough_fix: bool = False,
        test: str = "binomial",
        correction: str = "two-step",
        shadows: str = "independent",
        shadow_pool: str = "sampled",
        null_guard: bool = True,
        early_rejection: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_features: int | None = None,
        device: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        max_duration: float | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> None:
        self._keep(locals())
