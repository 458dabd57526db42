"""MinimalSet."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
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
from gpusel._selectors.conditional import ConditionalFDR
from gpusel._stats import benjamini_hochberg
from gpusel._types import Floats, Mask
from gpusel._user_table import Table
from gpusel._words import counted, format_distinctly

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The parameters that any screen of gpusel's takes from the MinimalSet, unless it sets them itself.
_PASSED_TO_ANY_SCREEN = (
    "task",
    "time_ordered",
    "max_order",
    "keep",
    "blocks",
    "device",
    "random_state",
    "n_jobs",
    "max_duration",
    "client",
    "progress",
)
_PASSED_TO_DEFAULT_SCREEN = (
    *_PASSED_TO_ANY_SCREEN,
    "model",
    "importance",
    "explainer",
    "explain_rows",
    "train_rows",
    "screens",
    "shortlist",
)

# The false discovery rate at which columns that the default screen rejects still become candidates.
# It is a judgement: a higher rate passes more faint signals, and more noise for the elimination to
# remove.
_FDR_OF_FAINT_CANDIDATES = 0.25


def _reason(result: Result, row: Row, _: Floats) -> str:
    """Return what a column adds to the score, reading the path from the fewest columns up."""
    path = result.path
    assert path is not None
    is_selected = row["decision"] == "selected"
    n_selected = (result.results["decision"] == "selected").sum()
    scores = path["score"]
    score_name = f"the cross-validated {result.score_name}"

    # The first step has no larger set before it that its score could be compared with.
    for step in range(1, len(path)):
        if row["name"] not in path["removed"].iloc[step]:
            continue
        change = _change_at(path, step, score_name)
        if not is_selected:
            return f"it is left out of the set of {n_selected}; {change}"
        if scores.iloc[step - 1] <= scores.iloc[step]:
            return f"{change}, but smaller sets do worse on new rows than such scores suggest"
        return change

    if is_selected and len(path):
        n_others = path.index[-1] - 1
        company = f"with {counted(n_others, 'other')}" if n_others else "alone"
        return (
            f"it was never removed, and {company} it brings {score_name} to {scores.iloc[-1]:.3g}"
        )
    return f"it ranks {row['rank']}, and the set holds {n_selected}"


def _change_at(path: pd.DataFrame, step: int, score_name: str) -> str:
    """Return how the score changes if the columns that were removed at `step` are added back."""
    n_others = len(path["removed"].iloc[step]) - 1
    company = f" with {counted(n_others, 'other')}" if n_others else ""
    size = path.index[step]
    smaller_set = "column" if size == 1 else f"{size} columns"
    before, after = format_distinctly(path["score"].iloc[step], path["score"].iloc[step - 1])
    return (
        f"adding it{company} to the best {smaller_set} takes {score_name} from {before} to {after}"
    )


def _likely_to_help(p_values: Floats, rejected: Mask) -> Mask:
    """Return the rejected columns that pass Benjamini-Hochberg among themselves, at a lax rate.

    Many faint signals add up in a model, though none is sure enough to be called relevant.
    """
    likely = np.zeros(len(p_values), bool)
    if rejected.any():
        likely[rejected] = benjamini_hochberg(p_values[rejected], _FDR_OF_FAINT_CANDIDATES)
    return likely


@dataclass(kw_only=True, repr=False, eq=False)
class MinimalSet(Selector):
    """Select the fewest columns that predict as well as all relevant ones.

    A first selector, the `screen`, removes the irrelevant columns. The rest are removed step by
    step under cross-validation. Those go first whose SHAP values can be taken out of the
    prediction with the least rise in held-out loss. Columns that act mainly together stay or go
    together. The scores in `path_` guided the choice, so they are optimistic. Use `evaluate` for
    an unbiased score.

    Parameters
    ----------
    {parameters}
    screen : selector, "auto" or None, default="auto"
        The selector that runs first. The columns that it does not reject are the candidates.
        "auto" is `BorutaShap` with the same settings, and with early rejection and stopping. It
        also passes faint columns that are likely to help, and it passes all columns if only many
        together predict the target. None starts from all columns.
    n_features : int, optional
        Select exactly this many columns, or all that passed the screen if they are fewer.
    tolerance : "auto", "1se" or float, default="auto"
        How much score may be given up for a smaller set. A number is in the score's units. "1se"
        is one standard error of the paired difference from the best size. "auto" is that standard
        error but at most 0.004 (0.4% of a score above 1), and it first corrects the optimism of
        small sets' scores.
    scoring : str or scorer, optional
        A scikit-learn scorer or its name. By default it is the task's own score: AUC, R2, negative
        Poisson deviance, concordance or NDCG.

    Attributes
    ----------
    {attributes}
    path_ : DataFrame
        A row for each size of set. It holds the mean ``score`` over the folds, the standard error
        ``score_se`` of its difference from the best, and the columns ``removed`` to get there.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from gpusel import MinimalSet
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", "b", "c", "d", "e"])
    >>> y = 2 * X["a"] + X["b"] + 0.3 * rng.normal(size=300)
    >>> selector = MinimalSet(n_features=2, random_state=0).fit(X, y)
    >>> selector.selected_
    ['a', 'b']
    >>> selector.path_.columns.tolist()
    ['score', 'score_se', 'removed']
    """

    screen: Any = "auto"
    n_features: int | None = None
    tolerance: float | str = "auto"
    scoring: Any = None
    cv: Any = 5

    _method = MinimalMethod
    _wording = Wording(
        how=(
            "Columns with no link to the target may have been screened out first. Then the least "
            "useful ones were removed step by step, and each smaller set was scored on rows that "
            "its model had not been trained on, which is called cross-validation."
        ),
        reason=_reason,
        threshold_name="no change in loss",
        importance="How much worse the model's predictions got without the column's part in them.",
        measure="path",
    )

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """Draw the score by number of columns, with its standard error and the chosen size."""
        from gpusel._display.score_plots import plot_path

        return plot_path(result_of(self), ax)

    def _check_method(self) -> None:
        if isinstance(self.screen, type) or not hasattr(self.screen, "get_support"):
            params.check_option("screen, unless it is a selector,", self.screen, ("auto", None))
        if isinstance(self.screen, MinimalSet):
            raise ValueError("screen must be a selector of relevant columns, not a MinimalSet")
        if self.max_order not in ("auto", 1) and not isinstance(self.screen, Selector | str):
            raise ValueError(
                f"max_order={self.max_order} needs one of gpusel's selectors as the screen, which "
                "makes the search."
            )
        params.check_count("n_features", self.n_features, None)
        params.check_range("tolerance", self.tolerance, 0, np.inf, "auto", "1se", closed=True)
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
            screen = self._screening_selector()
            # The screen sees all columns, so it gives the measures. Its effects are not shown.
            screen_result, _ = screen._select(
                screen._settings(), data, checkpoint, details & ~Details.EFFECTS, started
            )
            details &= ~Details.MEASURES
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
        # Relevant columns get the benefit of the doubt. An addition must show its own gain.
        asks_what_to_add = isinstance(screen, ConditionalFDR)
        return Candidates(
            passed=passed,
            relevant=relevant & (not asks_what_to_add),
            reasons=result.results["reason"].to_numpy(object).astype(str),
            may_widen=is_default_screen,
            seed=result.seed if screen.random_state is self.random_state else None,
            partners=result.partners,
        )

    def _screening_selector(self) -> Selector:
        """Return the screen, with this selector's values for what it leaves at its default."""
        passed_on: tuple[str, ...]
        if isinstance(self.screen, str):
            screen = BorutaShap(early_rejection=True, early_stopping=True)
            passed_on = _PASSED_TO_DEFAULT_SCREEN
        else:
            screen = clone(self.screen)
            passed_on = _PASSED_TO_ANY_SCREEN

        defaults = screen._defaults()
        for name in passed_on:
            if params.is_among(getattr(screen, name), [defaults[name]]):
                setattr(screen, name, getattr(self, name))
        return screen
