"""The methods that show a fitted selector. matplotlib is loaded only by those that draw."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from gpusel._display.reasons import explain
from gpusel._display.summary import Summary, summarise
from gpusel._methods.base import Method
from gpusel._run.result import Comparison, Result
from gpusel._selectors import params

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PUBLIC = "results history threshold_history stop_reason task device n_workers explainer seed"
FITTED = {field: f"{field}_" for field in [*_PUBLIC.split(), "timings", "duration", "warnings"]}
FITTED |= {"names": "_names", "duplicates_once_settled": "_duplicates_once_settled"}
"""The attribute in which a selector keeps each field of its result."""


def result_of(selector: Any) -> Result:
    check_is_fitted(selector)
    kept: dict[str, Any] = {
        field: vars(selector).get(name) for field, name in selector._fitted.items()
    }
    settings = selector.get_params(deep=False)
    return Result(type(selector).__name__, selector._method.threshold_name, settings, **kept)


class ShowingMixin:
    _method: type[Method]
    _fitted: ClassVar = FITTED

    def summary(self) -> str:
        """What was selected, why the run stopped, and where and how long it ran."""
        return summarise(result_of(self))

    def explain(self, column: Hashable) -> str:
        """One sentence, with the numbers, on why the column (or position) got its decision."""
        return Summary(explain(result_of(self), column))

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """A box of importances for each column, best first, against its own threshold.

        Columns past `max_columns`, or past the ten best rejected ones, share a box by decision.
        """
        from gpusel._display.plots import plot_boxes

        params.check_count("max_columns", max_columns)
        return plot_boxes(result_of(self), ax, max_columns)

    def plot_history(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each column's importance over the trials, with a mark where it was decided."""
        from gpusel._display.plots import plot_history

        return plot_history(result_of(self), ax)

    def report(self, path: str | os.PathLike[str], *, evaluation: Comparison | None = None) -> None:
        """Write one self-contained HTML page, for a reader who does not know the methods.

        It includes an `evaluation`, which is what `gpusel.evaluate` returns.
        """
        from gpusel._display.report import write_report

        write_report(result_of(self), Path(path), evaluation)
