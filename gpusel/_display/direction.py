"""Puts a column's effect into words: which way the target goes with it."""

import numpy as np
import pandas as pd

from gpusel._describe.effect_bins import OTHER_LEVELS
from gpusel._types import Floats

# All are judgements, which choose words and change no decision.
_MIN_CONTRAST = 3  # Nothing is said unless two bins differ by more standard errors than this.
_MIN_CONTRAST_WITH_PARTNERS = 5  # Such a column may be selected with no effect of its own at all.
_MIN_TREND_SHARE = 0.6  # In a trend, so much of that difference lies between the first and last.


def direction_text(effect: pd.DataFrame, output_names: list[str], has_partners: bool) -> str:
    """Describe the output that differs most clearly between a column's bins, if any does.

    `effect` holds that column's rows of the table of effects. If the column `has_partners`, its
    effect may go another way at some of their values, and so is told only as an average.
    """
    text = ""
    best_contrast: float = _MIN_CONTRAST_WITH_PARTNERS if has_partners else _MIN_CONTRAST
    for output in np.unique(effect["output"]):
        bins = effect[effect["output"] == output]
        means = bins["mean"].to_numpy()
        errors = bins["se"].to_numpy()
        low, high = _extreme_bins(means, errors)
        contrast = (means[high] - means[low]) / (np.hypot(errors[high], errors[low]) + 1e-300)
        if contrast <= best_contrast:
            continue
        best_contrast = contrast
        text = _describe_bins(bins, low, high, output_names[output])
    return f"on average, {text}" if text and has_partners else text


def _extreme_bins(means: Floats, errors: Floats) -> tuple[int, int]:
    """Return the lowest and the highest bin. Each has its standard error counted against it."""
    return int((means + errors).argmin()), int((means - errors).argmax())


def _describe_bins(bins: pd.DataFrame, low: int, high: int, output_name: str) -> str:
    """Tell of a trend from the first number to the last, or else of the two extreme bins."""
    labels = bins["label"].tolist()
    means = bins["mean"].to_numpy()
    mean_texts = [_mean_text(mean, output_name) for mean in means]

    numeric_bins = np.flatnonzero(bins["value"].notna())
    if len(numeric_bins):
        first = numeric_bins[0]
        last = numeric_bins[-1]
        rise = means[last] - means[first]
        if abs(rise) > _MIN_TREND_SHARE * (means[high] - means[low]):
            verb = "rises" if rise > 0 else "falls"
            return (
                f"the {output_name} {verb} with it, from {mean_texts[first]} at {labels[first]} "
                f"to {mean_texts[last]} at {labels[last]}"
            )

    extremes = (
        f"the {output_name} is highest at {labels[high]} ({mean_texts[high]}), "
        f"and lowest at {labels[low]} ({mean_texts[low]})"
    )
    return f"among its commonest levels, {extremes}" if OTHER_LEVELS in labels else extremes


def _mean_text(mean: float, output_name: str) -> str:
    if output_name.startswith("share"):
        return "100%" if mean >= 0.995 else f"{100 * mean:.2g}%"  # Two digits would give 1e+02.
    return f"{mean:,.0f}" if 100 <= abs(mean) < 1e15 else f"{mean:.3g}"
