"""Boruta and BorutaShap."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from gpusel._methods.boruta import CORRECTIONS, TESTS, BorutaMethod, rough_fix
from gpusel._methods.shadow_pool import SHADOW_POOLS
from gpusel._plan import MODEL
from gpusel._probes.design import SHADOWS
from gpusel._run.result import evidence
from gpusel._run.tabulate import capped, decision_numbers, ranking
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._selectors.showing import result_of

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
        keeps a target without signal from selecting its luckiest column. With `screens`, every
        column that they did not select must be that far above.
    early_rejection : bool or "auto", default="auto"
        Reject a column once it has almost no chance of being confirmed. "auto" does so on tables
        of more than 64 columns or 20,000 rows.
    early_stopping : bool or "auto", default="auto"
        Stop once no tentative column is likely to be confirmed in the trials left.
        "auto" does so on the same tables.
    by_margin : bool, default=True
        Let those two also judge by how far a column lies from the threshold, after two and four
        trials. False judges by hits, which takes about eight."""


class _ShadowHitSelector(Selector):
    _method = BorutaMethod

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{boruta}", _BORUTA_PARAMETERS)

    def apply_rough_fix(self) -> Self:
        """Settle the tentative columns of a finished fit, as `rough_fix=True` would have."""
        check_is_fitted(self)
        history, results = self.history_.to_numpy(), self.results_
        settled = rough_fix(decision_numbers(results), history, results["threshold"].to_numpy())
        results = capped(results.assign(**ranking(history, settled)), history, self.max_features)
        leaders = result_of(self).duplicates_once_settled  # which release 0.1.0 did not store
        leaders = results["duplicate_of"] if leaders is None else leaders
        selected = results["decision"] == "selected"
        found_by = evidence(results).replace("", MODEL).where(selected, "")
        self._adopt(results.assign(duplicate_of=leaders.where(selected, None), found_by=found_by))
        return self

    def _check_method(self) -> None:
        params.check_count("n_trials", self.n_trials)
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("percentile", self.percentile, 0, 100, closed=True)
        params.check_flag("rough_fix", self.rough_fix)
        params.check_option("test", self.test, TESTS)
        params.check_option("correction", self.correction, CORRECTIONS)
        params.check_option("shadows", self.shadows, SHADOWS)
        params.check_option("shadow_pool", self.shadow_pool, SHADOW_POOLS)
        params.check_flag("null_guard", self.null_guard)
        params.check_flag("early_rejection", self.early_rejection, "auto")
        params.check_flag("early_stopping", self.early_stopping, "auto")
        params.check_flag("by_margin", self.by_margin)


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
        screens: bool | str = "auto",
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
        by_margin: bool = True,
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
        screens: bool | str = "auto",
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
        by_margin: bool = True,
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
