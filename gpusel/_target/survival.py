"""Survival: times to an event, some of them censored.

Each row is a count of 0 or 1 whose exposure is the cumulative hazard up to its time. That is Cox's
model with the baseline held fixed, and assumes no distribution for the times.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import SURVIVAL
from gpusel._target.counts import target_of_rates, with_relative_rates
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import as_quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats, Ints

# The keys 1 and 0 also match True and False.
_EVENT_INDICATORS: dict[Any, float] = {
    1: 1,
    "1": 1,
    "yes": 1,
    "true": 1,
    0: 0,
    "0": 0,
    "no": 0,
    "false": 0,
}

# The residuals give each band of risk a baseline hazard of its own. More bands follow crossing
# hazards more closely, but each baseline then rests on fewer events. Both numbers are judgements,
# which benchmarks/targets.py guards.
_MIN_EVENTS_PER_BAND = 100
_MAX_RISK_BANDS = 32

# These only prevent divisions by zero.
_MIN_EXPECTED_EVENTS = 1e-12
_MIN_RISK_AT_A_TIME = 1e-300


class Survival(TargetKind):
    """A target of times and events. Predictions are hazard ratios, and margins their logarithms."""

    task = SURVIVAL
    score_name = "concordance"
    objective = "count:poisson"

    def read(self, raw: RawTarget) -> Target:
        times, events = _times_and_events(raw)
        offset = raw.offset_for(1)
        if offset is None:
            risks = np.ones(len(times))
        else:
            offset = offset - offset.max()  # Only ratios matter, and these cannot overflow.
            risks = np.exp(offset[:, 0])

        exposure = expected_events(times, events, risks, raw.weights)
        observed = np.column_stack([times, events])
        target = target_of_rates(self.task, raw, events, exposure, observed)
        yardstick = "the average" if offset is None else "what the offset predicts"
        target = with_relative_rates(target, f"rate of events relative to {yardstick}")
        return replace(target, removed=offset)

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        observed, risks = self.in_callers_terms(predicted, held_out)
        times = observed[:, 0]
        events = observed[:, 1]
        return [concordance(times, events, risks[:, 0], held_out.weights)]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """Return rows of time and event, and the risks with the offset put back."""
        if held_out.removed is not None:
            predicted = predicted * array_module(predicted).exp(held_out.removed)
        return held_out.observed, predicted

    def residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the martingale residuals, and the expected numbers of events.

        The rows are divided by their margins into bands with about equally many events. Each band
        has its own baseline hazard, so hazards may cross.
        """
        assert target.observed is not None
        times, events = target.observed.T
        risks = np.exp(margin if target.removed is None else margin + target.removed)[:, 0]

        n_bands = int(np.clip(events.sum() // _MIN_EVENTS_PER_BAND, 1, _MAX_RISK_BANDS))
        band_edges = np.quantile(margin[events > 0, 0], np.arange(1, n_bands) / n_bands)
        bands = np.searchsorted(band_edges, margin[:, 0])

        expected = expected_events(times, events, risks, target.weights, strata=bands)
        expected = expected[:, None] + _MIN_EXPECTED_EVENTS
        return events[:, None] - expected, expected

    def link_residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the residuals of Cox's model, in which all rows share one baseline hazard."""
        # Without a margin there is one band, and what was removed counts in the risks.
        whole = margin if target.removed is None else margin + target.removed
        return self.residuals(replace(target, removed=whole), np.zeros_like(margin))

    def nuisance(self, target: Target) -> Floats | None:
        """Return the martingale residuals of being censored, and the offset or else zeros."""
        assert target.observed is not None
        times = target.observed[:, 0]
        censored = 1 - target.observed[:, 1]
        equal_risks = np.ones(len(target))
        expected = expected_events(times, censored, equal_risks, target.weights)
        expected += _MIN_EXPECTED_EVENTS
        offset = np.zeros(len(target)) if target.removed is None else target.removed[:, 0]
        return np.column_stack([censored - expected, offset])


def _times_and_events(raw: RawTarget) -> tuple[Floats, Floats]:
    """Check the caller's two columns, and return the times, and the events as 1 or 0."""
    if raw.y.shape[1] != 2:
        raise ValueError(
            "A survival target is a scikit-survival array, or two columns: time, then event. "
            f"This one has {raw.y.shape[1]}."
        )
    time_column = raw.y.iloc[:, 0]
    event_column = raw.y.iloc[:, 1]

    events = _event_indicators(event_column)
    seem_swapped = not np.isnan(_event_indicators(time_column)).any()
    remedy = " The time comes first." if seem_swapped else " Use 1 for an event, and 0 if censored."
    raw.refuse(np.isnan(events), "The event is not yes or no", event_column, remedy)

    if time_column.dtype.kind == "M":
        raise ValueError("The time must be a duration, not a date: subtract each row's start.")
    times = as_quantities(time_column, "Survival needs a time")
    raw.refuse(times < 0, "The time is negative", time_column)
    raw.refuse(np.isinf(times), "The time is infinite", time_column)
    if not events.any():
        raise ValueError("There is no event at all: every time is censored.")
    return times, events


def _event_indicators(column: "pd.Series[Any]") -> Floats:
    """Return 1 where a value says yes, 0 where it says no, and NaN elsewhere."""
    codes, levels = column.factorize()
    answers = (level.strip().lower() if isinstance(level, str) else level for level in levels)
    indicator_of_level = np.array([_EVENT_INDICATORS.get(answer, np.nan) for answer in answers])
    return indicator_of_level[codes]


def expected_events(
    times: Floats, events: Floats, risks: Floats, weights: Floats | None, strata: Ints | None = None
) -> Floats:
    """Return each row's risk times the baseline cumulative hazard at its time.

    Each argument has one entry for each row. The hazard is Breslow's estimate within the row's
    stratum. With equal risks, that is the Nelson-Aalen estimate.
    """
    if weights is None:
        weights = np.ones(len(times))
    if strata is None:
        strata = np.zeros(len(times), int)

    expected = np.empty(len(times))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        time_ranks = np.unique(times[rows], return_inverse=True)[1]
        events_by_time = np.bincount(time_ranks, (weights * events)[rows])
        risk_by_time = np.bincount(time_ranks, (weights * risks)[rows])
        # A row is at risk at its own time and at all earlier ones.
        at_risk = np.cumsum(risk_by_time[::-1])[::-1]
        hazards = events_by_time / np.maximum(at_risk, _MIN_RISK_AT_A_TIME)
        expected[rows] = np.cumsum(hazards)[time_ranks] * risks[rows]
    return expected


def concordance(times: Array, events: Array, risks: Array, weights: Array) -> float | None:
    """Return Harrell's concordance index, or None if no two rows can be compared.

    Each event is paired with every row that outlasts it. The index is the weighted share of those
    pairs in which the event has the higher risk, and ties in risk count half. Each argument has one
    entry for each row.

    The pairs are never formed. With the longest lives first, the rows that outlast an event are a
    prefix of all rows. As in a Fenwick tree, a prefix splits into one block of ``2**bit`` rows for
    each bit that is set in its length. So one sort for each bit serves all events.
    """
    xp = array_module(times)
    n_rows = len(times)

    # A censored row outlasts an event at the same time. `0 - x` saves CuPy the compilation of a
    # kernel for negation.
    longest_first = 0 - (2 * xp.searchsorted(xp.sort(times), times) + (events == 0))
    order = xp.argsort(longest_first)
    longest_first = longest_first[order]
    weights = weights[order]
    is_event = (events > 0)[order]
    risk_ranks = xp.searchsorted(xp.sort(risks), risks[order])

    # From here on, these have one entry for each event.
    prefix_lengths = xp.searchsorted(longest_first, longest_first[is_event])
    event_ranks = risk_ranks[is_event]
    concordant = xp.zeros(len(prefix_lengths), np.float64)
    comparable = xp.zeros(len(prefix_lengths), np.float64)

    for bit in range(n_rows.bit_length()):
        # The keys sort the rows by block, and then by risk.
        keys = (xp.arange(n_rows) >> bit) * n_rows + risk_ranks
        by_key = xp.argsort(keys)
        keys = keys[by_key]
        weight_totals = running_totals(weights[by_key])

        has_block = (prefix_lengths >> bit) & 1
        first_key = ((prefix_lengths >> bit) - 1) * n_rows
        before_block = weight_totals[xp.searchsorted(keys, first_key)]
        before_ties = weight_totals[xp.searchsorted(keys, first_key + event_ranks)]
        after_ties = weight_totals[xp.searchsorted(keys, first_key + event_ranks + 1)]
        after_block = weight_totals[xp.searchsorted(keys, first_key + n_rows)]
        concordant = concordant + has_block * ((before_ties + after_ties) / 2 - before_block)
        comparable = comparable + has_block * (after_block - before_block)

    weight_of_pairs = float((weights[is_event] * comparable).sum())
    if not weight_of_pairs:
        return None
    return float((weights[is_event] * concordant).sum()) / weight_of_pairs
