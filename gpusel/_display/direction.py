"""Puts a column's effect into words: which way the target goes with it."""

import math
from typing import Any

import numpy as np
import pandas as pd

from gpusel._describe.bands import LEVEL, MISSING, NUMBERS, ORDERED, OTHER_LEVELS, RANKS
from gpusel._run.result import Result
from gpusel._types import Floats
from gpusel._words import quoted

# All are judgements, which choose words and change no decision.
_MIN_CONTRAST = 3  # Two bands surely differ if they are more standard errors apart than this.
_MIN_CONTRAST_WITH_PARTNERS = 5  # Such a column may be selected with no effect of its own at all.
_MIN_TREND_SHARE = 0.6  # In a trend, so much of the range lies between the first and last band.

_MAX_DIGITS = 15  # A float holds no more.


def direction_text(result: Result, effect: pd.DataFrame, has_partners: bool) -> str:
    """Describe the output that differs most clearly between a column's bands, if any does.

    `effect` holds that column's rows of the table of effects. If the column `has_partners`, its
    effect may go another way at some of their values, and so is told only as an average.
    """
    assert result.output_names is not None
    effect = effect[(effect["kind"] != OTHER_LEVELS) & effect["mean"].notna()]
    text = ""
    best_contrast: float = _MIN_CONTRAST_WITH_PARTNERS if has_partners else _MIN_CONTRAST
    for output in np.unique(effect["output"]):
        bands = effect[effect["output"] == output]
        means = bands["mean"].to_numpy()
        errors = bands["se"].to_numpy()

        # Each band has its standard error counted against it, so that a tiny one is not quoted.
        low = int((means + errors).argmin())
        high = int((means - errors).argmax())
        contrast = _contrasts(means, errors)[low, high]
        if contrast > best_contrast:
            best_contrast = contrast
            text = _describe_bands(bands, low, high, result.output_names[output])

    if text and result.effect_basis:
        text += f", {result.effect_basis}"
    return f"on average, {text}" if text and has_partners else text


def _contrasts(means: Floats, errors: Floats) -> Floats:
    """Return, at [i, j], by how many standard errors the mean of band j exceeds that of band i."""
    return (means - means[:, None]) / (np.hypot(errors, errors[:, None]) + 1e-300)


def _describe_bands(bands: pd.DataFrame, low: int, high: int, output_name: str) -> str:
    """Tell of a trend from the first band to the last, or else of the bands `high` and `low`."""
    # A rate without a unit of its own would read as a probability.
    name, unit = output_name, ""
    if output_name.startswith("rate of ") and " relative to " in output_name:
        name, _, yardstick = output_name.rpartition(" relative to ")
        unit = f" times {yardstick}"

    def figures(one: Any, other: Any) -> list[str]:
        if name.startswith("share"):
            texts = _distinct_texts(100 * one["mean"], 100 * other["mean"], are_percentages=True)
            return [f"{text}%" for text in texts]
        texts = _distinct_texts(one["mean"], other["mean"], are_percentages=False)
        return [text + unit for text in texts]

    ordered = bands[bands["kind"].isin(ORDERED)]
    if _is_trend(ordered, bands["mean"].iloc[high] - bands["mean"].iloc[low]):
        first = ordered.iloc[0]
        last = ordered.iloc[-1]
        verb = "rises" if last["mean"] > first["mean"] else "falls"
        start, end = figures(first, last)
        return (
            f"the {name} {verb} with it, from {start} (where it is {_band_text(first)}) "
            f"to {end} (where it is {_band_text(last)})"
        )

    higher, lower = figures(bands.iloc[high], bands.iloc[low])
    return (
        f"the {name} is {higher} where the column is {_band_text(bands.iloc[high])}, "
        f"and {lower} where it is {_band_text(bands.iloc[low])}"
    )


def _is_trend(ordered: pd.DataFrame, whole_range: float) -> bool:
    """Tell whether the means of these ordered bands go one way, and never surely turn back."""
    is_yes_or_no = len(ordered) == 2 and (ordered["kind"] != NUMBERS).all()
    if len(ordered) < 2 or is_yes_or_no:
        return False
    means = ordered["mean"].to_numpy()
    rise = means[-1] - means[0]
    steps = np.triu(np.sign(rise) * _contrasts(means, ordered["se"].to_numpy()))
    return bool(abs(rise) > _MIN_TREND_SHARE * whole_range and steps.min() > -_MIN_CONTRAST)


def _band_text(band: "pd.Series[Any]") -> str:
    if band["kind"] == MISSING:
        return "missing"
    label = str(band["label"])
    is_one_word = band["kind"] == RANKS and label.isalpha()  # such as no, or high
    return quoted(label) if band["kind"] == LEVEL or is_one_word else label


def _distinct_texts(one: float, other: float, are_percentages: bool) -> list[str]:
    """Return two different numbers, with enough digits to show their difference to two digits."""
    last_place = _leading_place(one - other) - 1
    texts = []
    for number in (one, other):
        n_digits = max(2 if are_percentages else 3, _leading_place(number) - last_place + 1)
        # Only what holds for every row may read as 100%.
        if are_percentages and round(number) == 100 and not math.isclose(number, 100):
            n_digits = max(n_digits, 2 - _leading_place(100 - number))
        texts.append(_number_text(number, min(n_digits, _MAX_DIGITS)))
    return texts


def _leading_place(number: float) -> int:
    """Return the power of ten that a number's first digit stands for."""
    return math.floor(math.log10(abs(number))) if number else 0


def _number_text(number: float, n_digits: int) -> str:
    """Return so many significant digits, and any more that come before the decimal point."""
    if not 1e-6 <= abs(number) < 10**_MAX_DIGITS:
        return f"{number:z.{n_digits}g}"
    n_decimals = max(n_digits - 1 - _leading_place(number), 0)
    return f"{number:,.{n_decimals}f}"
