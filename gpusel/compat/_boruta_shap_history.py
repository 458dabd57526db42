"""Lays out the trials of a fit as the BorutaShap package does, as tables and as a plot.

As in the original, every history starts with a row of zeros, so that row `t` belongs to trial `t`.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._plan import Outcome, Plan
from gpusel._selectors.base import Selector
from gpusel._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TrialRecord = list[tuple[Plan, Outcome]]

# The last columns of `history_x`, in their order. Each sums up one trial's shadows.
_SHADOW_STATISTICS: dict[Hashable, Any] = {
    "Max_Shadow": np.max,
    "Min_Shadow": np.min,
    "Mean_Shadow": np.mean,
    "Median_Shadow": np.median,
}

# The original's words and looks. They change no answer.
_DECISION_LABELS = {"selected": "Accepted", "tentative": "Tentative", "rejected": "Rejected"}
_BOX_COLOURS = {"Accepted": "green", "Tentative": "yellow", "Rejected": "red", "Shadow": "blue"}
_LOWEST_ON_LOG_SCALE = 0.01


def importance_histories(
    results: pd.DataFrame, record: TrialRecord, normalize: bool
) -> tuple[pd.DataFrame, Floats]:
    """Return `history_x` and `history_shadow`, each with n_trials + 1 rows.

    The first holds each column's importances, and then the statistics of the shadows. The second
    holds each shadow's importances, in the place of the column that it was shuffled from. A column
    is NaN where it was in no trial. `normalize` turns each trial's importances into z-scores, over
    its columns and shadows together.
    """
    shape = (len(record) + 1, len(results))
    column_history = np.full(shape, np.nan)
    shadow_history = np.full(shape, np.nan)
    column_history[0] = 0
    shadow_history[0] = 0
    shadow_statistics = np.zeros((len(record) + 1, len(_SHADOW_STATISTICS)))

    # Plans number only the columns that were not set aside before the trials.
    usable = np.flatnonzero(results["reason"] == "")
    for trial, (plan, outcome) in enumerate(record, start=1):
        importances = np.concatenate([outcome.real, outcome.probes])
        if normalize:
            importances = (importances - importances.mean()) / (importances.std() or 1)
        of_columns, of_shadows = np.split(importances, [len(plan.columns)])
        column_history[trial, usable[list(plan.columns)]] = of_columns
        shadow_history[trial, usable[list(plan.probes)]] = of_shadows
        shadow_statistics[trial] = [
            statistic(of_shadows) for statistic in _SHADOW_STATISTICS.values()
        ]

    names = pd.Index([*results.index.to_numpy(), *_SHADOW_STATISTICS], tupleize_cols=False)
    history_x = pd.DataFrame(np.hstack([column_history, shadow_statistics]), columns=names)
    return history_x, shadow_history


def cumulative_hits(selector: Selector) -> Floats:
    """Return each column's hits up to each trial, of shape (n_trials + 1, n_columns)."""
    thresholds = selector.threshold_history_.to_numpy()
    is_hit = selector.history_.to_numpy() > thresholds[:, None]
    return np.vstack([np.zeros(is_hit.shape[1]), is_hit.cumsum(axis=0)])


def decided_by_trial(results: pd.DataFrame, decision: str, n_trials: int) -> list[NDArray[Any]]:
    """Return for each trial the names of the columns that had got `decision` by its end."""
    names = results.index.to_numpy()
    has_decision = results["decision"] == decision
    return [
        names[has_decision & (results["decided_at"] <= trial)] for trial in range(1, n_trials + 1)
    ]


def importance_table(history_x: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, standard deviation and decision of each column of `history_x`.

    The largest mean comes first, and the index holds the positions in `history_x`.
    """
    history = history_x.iloc[1:]
    decisions = results["decision"].map(_DECISION_LABELS).tolist()
    table = pd.DataFrame(
        {
            "Features": history.columns,
            "Average Feature Importance": history.mean().to_numpy(),
            "Standard Deviation Importance": history.std().to_numpy(),
            "Decision": decisions + ["Shadow"] * len(_SHADOW_STATISTICS),
        }
    )
    return table.sort_values("Average Feature Importance", ascending=False)


def draw_boxes(
    ax: "Axes",
    history_x: pd.DataFrame,
    table: pd.DataFrame,
    *,
    y_scale: str,
    label_rotation: float,
    label_size: float,
) -> None:
    """Draw a box of importances for each row of `table`, which is part of an `importance_table`."""
    importances = history_x.to_numpy()[1:, table.index]
    if y_scale == "log" and np.nanmin(importances) <= 0:
        importances = importances - np.nanmin(importances) + _LOWEST_ON_LOG_SCALE

    finite_importances = [column[np.isfinite(column)] for column in importances.T]
    boxes = ax.boxplot(finite_importances, patch_artist=True)["boxes"]
    for box, decision in zip(boxes, table["Decision"], strict=True):
        box.set_facecolor(_BOX_COLOURS[decision])

    ax.set_xticks(
        range(1, len(table) + 1),
        table["Features"].map(str),
        rotation=label_rotation,
        size=label_size,
        parse_math=False,
    )
    ax.set(yscale=y_scale, title="Feature Importance", xlabel="Features", ylabel="Importance")
