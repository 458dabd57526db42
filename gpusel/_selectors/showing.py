"""The methods that show a fitted selector. matplotlib is loaded only by those that draw."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from gpusel._atomic import replacing
from gpusel._display.finding import Finding
from gpusel._display.summary import summarise
from gpusel._selectors import params

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def finding_of(selector: Any) -> Finding:
    check_is_fitted(selector)
    return Finding(
        type(selector).__name__,
        selector._yardstick,
        selector.results_,
        selector.history_,
        selector.threshold_history_,
        selector.stop_reason_,
        selector.task_,
        f"{selector.n_workers_} Dask workers ({selector.device_})"
        if selector.n_workers_
        else selector.device_,
        selector.explainer_,
        selector.duration_,
        selector.warnings_,
        selector.get_params(deep=False) | {"random_state": selector.seed_, "client": None},
    )


class ShowingMixin:
    _yardstick = "shadow threshold"

    def summary(self) -> str:
        """What was selected, why the run stopped, and where and how long it ran."""
        return summarise(finding_of(self))

    def plot(self, *, ax: "Axes | None" = None, max_columns: int = 50) -> "Axes":
        """A box of importances for each column, best first, against the yardstick.

        Columns past `max_columns`, or past the ten best rejected ones, share a box by decision.
        """
        from gpusel._display.plots import plot_boxes

        params.check_count("max_columns", max_columns)
        return plot_boxes(finding_of(self), ax, max_columns)

    def plot_history(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each column's importance over the trials, with a mark where it was decided."""
        from gpusel._display.plots import plot_history

        return plot_history(finding_of(self), ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: summary, plots, results, warnings and settings."""
        write_report(finding_of(self), Path(path))


def write_report(finding: Finding, path: Path) -> None:
    from gpusel._display.report import report_page

    page = report_page(finding)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
