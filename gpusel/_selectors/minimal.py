"""MinimalSet."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from gpusel._methods.minimal import MinimalMethod
from gpusel._readers.base import Reader
from gpusel._run.checkpoint import CheckpointPath
from gpusel._run.data import FitData
from gpusel._run.describe import after_screen
from gpusel._run.result import Result, Row, Wording
from gpusel._run.run import Details
from gpusel._run.settings import Settings
from gpusel._run.setup import Candidates
from gpusel._selectors import params
from gpusel._selectors.base import Selector, result_of
from gpusel._selectors.boruta import BorutaShap
from gpusel._stats import benjamini_hochberg
from gpusel._types import Floats, Mask
from gpusel._user_table import Table
from gpusel._words import counted, told_apart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PASSED_ON = (
    *("task", "time_ordered", "keep", "blocks"),
    *("device", "random_state", "n_jobs", "max_duration", "client", "progress"),
)
_PASSED_ON_TO_OWN = ("model", "importance", "explainer", "explain_rows", "train_rows")
_NOISE_AMONG_FAINT = 0.25
_OF_ITS_SCREENS = ("screens", "shortlist")


def _on_the_path(result: Result, row: Row, _: Floats) -> str:
    """The path, read from the fewest columns up."""
    path, is_selected = result.path, row["decision"] == "selected"
    assert path is not None
    size, scores = (result.results["decision"] == "selected").sum(), path["score"]
    score = f"the cross-validated {result.score_name}"
    for step, removed in enumerate(path["removed"]):
        if step and row["name"] in removed:
            company = f" with {counted(len(removed) - 1, 'other')}" * (len(removed) > 1)
            before, after = told_apart(scores.iloc[step], scores.iloc[step - 1])
            best = "column" if path.index[step] == 1 else f"{path.index[step]} columns"
            change = f"adding it{company} to the best {best} takes {score} from {before} to {after}"
            if is_selected and scores.iloc[step - 1] <= scores.iloc[step]:
                return f"{change}, but smaller sets do worse on new rows than such scores suggest"
            return change if is_selected else f"the set of {size} does without it; {change}"
    if is_selected and len(path):
        alone = "alone" if path.index[-1] == 1 else f"with {counted(path.index[-1] - 1, 'other')}"
        return f"it was never removed, and {alone} it brings {score} to {scores.iloc[-1]:.3g}"
    return f"it ranks {row['rank']}, and the set holds {size}"


def _likely_to_help(p_values: Floats, rejected: Mask) -> Mask:
    """Many faint signals add up in a model, though none is sure enough to be called relevant."""
    likely = np.zeros(len(p_values), bool)
    if rejected.any():
        likely[rejected] = benjamini_hochberg(p_values[rejected], _NOISE_AMONG_FAINT)
    return likely


@dataclass(kw_only=True, repr=False, eq=False)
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
        with the same settings and its early options on; it also passes columns that are faint
        but likely to help, and all where only many together tell. None starts from all columns.
    n_features : int, optional
        Exactly this many columns, or all that passed the screen if they are fewer. Where the last
        steps lose much, new fits settle which columns go.
    tolerance : "1se" or float, default="1se"
        The score that may be given up: one standard error of the paired difference from the best
        size, but at most 0.004 (0.4% of a score past 1), and allowing for how the scores flatter
        small sets; or a number in the score's units, which takes the scores as they are.
    scoring : str or scorer, optional
        scikit-learn's. By default the task's own: AUC, R2, Poisson deviance, concordance or NDCG.

    Attributes
    ----------
    {attributes}
    path_ : DataFrame
        By number of columns: the mean ``score`` over the folds, the ``score_se`` of its difference
        from the best, and the columns ``removed`` to get there.
    """

    screen: Any = "auto"
    n_features: int | None = None
    tolerance: float | str = "1se"
    scoring: Any = None
    cv: Any = 5

    _method = MinimalMethod
    _wording = Wording(
        "Columns with no link to the target may have been screened out first. Then the least "
        "useful ones were removed step by step, and each smaller set was scored on rows that its "
        "model had not been trained on, which is called cross-validation.",
        _on_the_path,
        "no change in loss",
        importance="How much worse the model's predictions got without the column's part in them.",
        measure="path",
    )

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """The score against the number of columns, with its standard error and the chosen size."""
        from gpusel._display.score_plots import plot_path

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
        settings: Settings,
        data: FitData,
        checkpoint: CheckpointPath,
        details: Details,
        started: float,
        candidates: Candidates | None = None,
    ) -> tuple[Result, Reader]:
        """Run the screen, if there is one, and then the elimination among its candidates."""
        if self.screen is None:
            return super()._select(settings, data, checkpoint, details, started)

        screen_result = None
        if isinstance(self.screen, Selector | str):
            screen = self._first_selector()
            # The screen sees all columns, so it gives the correlations. Its effects are not shown.
            screen_result, _ = screen._select(
                screen._settings(), data, checkpoint, details & ~Details.EFFECTS, started
            )
            details &= ~Details.CORRELATIONS
            candidates = self._candidates(screen, screen_result)
            if screen_result.stop_reason == "max_duration":
                checkpoint = None  # A later call must go on with the screen, so nothing follows it.
        else:
            X = data.reader.to_frame() if isinstance(data.X, Table | Reader) else data.X
            passed = clone(self.screen).fit(X, data.y).get_support()
            candidates = Candidates(passed=passed, relevant=passed)

        result, reader = super()._select(settings, data, checkpoint, details, started, candidates)
        return after_screen(result, candidates.passed, screen_result), reader

    def _candidates(self, screen: Selector, result: Result) -> Candidates:
        """Return what one of gpusel's selectors leaves, once it has run as the screen."""
        relevant = (result.results["decision"] != "rejected").to_numpy()
        is_default_screen = isinstance(self.screen, str) and result.has_screens
        passed = relevant
        if is_default_screen and relevant.any():
            passed = relevant | _likely_to_help(result.results["p_value"].to_numpy(), ~relevant)
        return Candidates(
            passed=passed,
            relevant=relevant,
            reasons=result.results["reason"].to_numpy(object).astype(str),
            may_widen=is_default_screen,
            seed=result.seed if screen.random_state is self.random_state else None,
        )

    def _first_selector(self) -> Selector:
        """What a given one leaves at its default, it takes from here."""
        is_own = isinstance(self.screen, str)
        own = BorutaShap(early_rejection=True, early_stopping=True)
        screen = own if is_own else clone(self.screen)
        defaults = screen._defaults()
        for name in _PASSED_ON + (_PASSED_ON_TO_OWN + _OF_ITS_SCREENS) * is_own:
            given = getattr(screen, name)
            if given is defaults[name] or (isinstance(given, str) and given == defaults[name]):
                setattr(screen, name, getattr(self, name))
        return screen
