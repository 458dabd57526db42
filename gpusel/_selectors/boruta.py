"""Boruta and BorutaShap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gpusel._display.prose import SHUFFLED
from gpusel._display.reasons import evidence_text
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import CORRECTIONS, TESTS
from gpusel._methods.shadow_pool import SHADOW_POOLS
from gpusel._probes.design import SHADOWS
from gpusel._run.over_time import worn_out_in
from gpusel._run.result import Result, Row, Wording, may_have_duplicates
from gpusel._run.settle import settle
from gpusel._selectors import params
from gpusel._selectors.base import Selector, result_of
from gpusel._types import Floats
from gpusel._words import counted, format_distinctly


def _reason(result: Result, row: Row, importances: Floats) -> str:
    """Return what decided on a column: its hits and its p-value, or else the rough fix."""
    decision = row["decision"]
    is_significant = row["has_rate"] and row["p"] <= result.settings["alpha"]
    if decision != "tentative" and pd.isna(row["decided_at"]) and not is_significant:
        median, threshold = format_distinctly(float(np.median(importances)), row["threshold"])
        return (
            f"the rough fix settled it, by a median importance of {median} against shadows' "
            f"{threshold}"
        )

    hits = f"it beat the shuffled columns in {row['hits']} of {counted(row['trials'], 'trial')}"
    evidence = evidence_text(result, row) if row["has_rate"] else ""
    if decision == "tentative":
        return f"{hits}, and the evidence does not yet rule out chance{evidence}"
    if decision == "rejected" and 2 * row["hits"] > row["trials"]:
        return f"{hits}, but by no more than noise that is lucky in these rows can{evidence}"
    if decision == "rejected":
        return f"{hits}, and the evidence does not rule out chance{evidence}"
    if is_significant:
        return f"{hits}, and its link to the target is beyond chance{evidence}"
    return hits


@dataclass(kw_only=True, repr=False, eq=False)
class _ShadowHitSelector(Selector):
    """What Boruta and BorutaShap share, which is all but the default importance."""

    n_trials: int = 100
    alpha: float = 0.05
    percentile: float | str = "auto"
    rough_fix: bool = False
    test: str = "auto"
    correction: str = "auto"
    shadows: str = "auto"
    shadow_pool: str = "sampled"
    null_guard: bool | str = "auto"
    early_rejection: bool | str = "auto"
    early_stopping: bool | str = "auto"
    by_margin: bool = True

    _method = BorutaMethod
    _wording = Wording(
        how=f"{SHUFFLED} Beating the shadows again and again speaks for a column.",
        reason=_reason,
        threshold_name="shadow threshold",
        if_nothing="a larger alpha, or ShadowFDR, which finds weaker signals",
    )

    def apply_rough_fix(self) -> Self:
        """Settle the tentative columns of a finished fit, as `rough_fix=True` would have."""
        result = result_of(self)
        duplicate_of = result.duplicates_once_settled
        if duplicate_of is None:  # The fit left nothing to settle.
            duplicate_of = result.results["duplicate_of"]
        results = settle(
            result.results.assign(duplicate_of=duplicate_of),
            result.history.to_numpy(),
            rough_fix=True,
            max_features=self.max_features,
            partners=result.partners,
            is_worn_out=worn_out_in(result.results),
        )
        is_compared = may_have_duplicates(results)
        self._adopt(results.assign(duplicate_of=duplicate_of.where(is_compared, None)))
        return self

    def _check_method(self) -> None:
        params.check_count("n_trials", self.n_trials)
        params.check_range("alpha", self.alpha, 0, 1)
        params.check_range("percentile", self.percentile, 0, 100, "auto", closed=True)
        params.check_flag("rough_fix", self.rough_fix)
        params.check_option("test", self.test, ("auto", *TESTS))
        params.check_option("correction", self.correction, ("auto", *CORRECTIONS))
        params.check_option("shadows", self.shadows, ("auto", *SHADOWS))
        params.check_option("shadow_pool", self.shadow_pool, SHADOW_POOLS)
        params.check_flag("null_guard", self.null_guard, "auto")
        params.check_flag("early_rejection", self.early_rejection, "auto")
        params.check_flag("early_stopping", self.early_stopping, "auto")
        params.check_flag("by_margin", self.by_margin)


@dataclass(kw_only=True, repr=False, eq=False)
class Boruta(_ShadowHitSelector):
    """Select the columns that are related to the target, by the model's own importances.

    This is the method of Kursa and Rudnicki (2010). It differs from `BorutaShap` only in its
    default `importance`, so it also suits models that have no SHAP values.

    Parameters
    ----------
    {parameters}
    {boruta}

    Attributes
    ----------
    {attributes}

    Notes
    -----
    {published_rule}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import Boruta
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = Boruta(random_state=0).fit(X, y)
    >>> selector.results_.loc[["a", "b"], "decision"].tolist()
    ['selected', 'selected']
    """

    importance: str | Callable[..., Any] = "model"


class BorutaShap(_ShadowHitSelector):
    """Select the columns that are related to the target, by their SHAP importances.

    Each trial trains a model on the real columns and on shuffled copies of them, called shadows.
    A column is selected if it clearly beats the shadows, or if a direct test, called a screen,
    finds it. The importance is the mean absolute SHAP value, summed over classes or targets, as
    in Keany (2020).

    Parameters
    ----------
    {parameters}
    {boruta}

    Attributes
    ----------
    {attributes}

    Notes
    -----
    {published_rule}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import BorutaShap
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = BorutaShap(max_features=2, random_state=0).fit(X, y)
    >>> selector.selected_
    ['a', 'b']
    >>> selector.transform(X).shape
    (300, 2)
    """
