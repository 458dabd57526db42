"""MinimalSet."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from gpusel._methods.minimal import MinimalMethod
from gpusel._run.result import Result
from gpusel._run.spec import CheckpointPath, Earlier, FitData, RunSpec
from gpusel._run.tabulate import after_first_run
from gpusel._selectors import params
from gpusel._selectors.base import Selector
from gpusel._selectors.boruta import BorutaShap
from gpusel._selectors.showing import FITTED, result_of
from gpusel._table.source import Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PASSED_ON = (
    *("task", "time_ordered", "keep", "blocks"),
    *("device", "random_state", "n_jobs", "max_duration", "client", "progress"),
)
_PASSED_ON_TO_OWN = ("model", "importance", "explainer", "explain_rows", "train_rows", "screens")


class MinimalSet(Selector):
    """Keep the fewest columns that predict as well as all relevant ones.

    After a screen, columns are removed step by step under cross-validation, by the rise in
    held-out loss when their SHAP values are taken out of the prediction. The scores in `path_`
    guided the choice, and so are optimistic: `gpusel.evaluate` gives an honest one.

    Parameters
    ----------
    {parameters}
    screen : selector, "auto" or None, default="auto"
        Runs first; the columns that it does not reject are the candidates. "auto" is `BorutaShap`
        with the same settings and its early options on, and None starts from all columns.
    n_features : int, optional
        Exactly this many columns, or all that passed the screen if they are fewer.
    tolerance : "1se" or float, default="1se"
        The score that may be given up: one standard error of the paired difference from the best
        size, or a number in the score's units.
    scoring : str or scorer, optional
        scikit-learn's. By default the task's own: AUC, R2, Poisson deviance, concordance or NDCG.

    Attributes
    ----------
    {attributes}
    path_ : DataFrame
        By number of columns: the mean ``score`` over the folds, the ``score_se`` of its difference
        from the best, and the columns ``removed`` to get there.
    """

    _method = MinimalMethod
    _fitted = FITTED | {"path": "path_"}

    def __init__(
        self,
        model: Any = None,
        *,
        screen: Any = "auto",
        n_features: int | None = None,
        tolerance: float | str = "1se",
        scoring: Any = None,
        task: str = "auto",
        importance: str | Callable[..., Any] = "shap",
        explainer: str = "auto",
        explain_rows: int | str | None = "auto",
        train_rows: int | str | None = "auto",
        cv: Any = 5,
        time_ordered: bool = False,
        screens: bool | str = "auto",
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

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """The score against the number of columns, with its standard error and the chosen size."""
        from gpusel._display.plots import plot_path

        return plot_path(result_of(self), ax)

    def _check_method(self) -> None:
        if isinstance(self.screen, type) or not hasattr(self.screen, "get_support"):
            params.check_option("screen, unless it is a selector,", self.screen, ("auto", None))
        if isinstance(self.screen, MinimalSet):
            raise ValueError("screen must be a selector of relevant columns, not a MinimalSet")
        params.check_count("n_features", self.n_features, None)
        params.check_range("tolerance", self.tolerance, 0, np.inf, "1se", closed=True)
        params.check_scoring(self.scoring)
        params.check_folds(self.cv)

    def _select(
        self,
        spec: RunSpec,
        data: FitData,
        path: CheckpointPath,
        started: float,
        earlier: Earlier | None = None,
    ) -> tuple[Result, Source]:
        if self.screen is None:
            return super()._select(spec, data, path, started)
        first = None
        if isinstance(self.screen, Selector | str):
            selector = self._first_selector()
            first = selector._select(selector._spec(), data, path, started)[0]
            decisions, reasons = first.results[["decision", "reason"]].to_numpy(str).T
            earlier = Earlier(decisions != "rejected", reasons)
            if selector.random_state is self.random_state:
                spec = replace(spec, random_state=first.seed)
            # A run that time cut short must be able to go on, so nothing is stored after it.
            path = None if first.stop_reason == "max_duration" else path
        else:
            earlier = Earlier(clone(self.screen).fit(data.X, data.y).get_support())
        result, source = super()._select(spec, data, path, started, earlier)
        return after_first_run(result, earlier.passed, first), source

    def _first_selector(self) -> Selector:
        """What a given one leaves at its default, it takes from here."""
        is_own = isinstance(self.screen, str)
        own = BorutaShap(early_rejection=True, early_stopping=True)
        screen = own if is_own else clone(self.screen)
        defaults = screen._defaults()
        for name in _PASSED_ON + _PASSED_ON_TO_OWN * is_own:
            given = getattr(screen, name)
            if given is defaults[name] or (isinstance(given, str) and given == defaults[name]):
                setattr(screen, name, getattr(self, name))
        return screen
