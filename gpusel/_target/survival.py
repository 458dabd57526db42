"""Times to an event, some of them censored.

Each row is a count of 0 or 1 whose exposure is the cumulative hazard up to its time. That is Cox's
model with the baseline held fixed, and assumes no law for the times.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import SURVIVAL
from gpusel._target.counts import rates
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats, Ints

_ANSWERS: dict[Any, float] = {1: 1, 0: 0, "yes": 1, "no": 0, "true": 1, "false": 0, "1": 1, "0": 0}
_EVENTS_PER_STRATUM, _MAX_STRATA = 100, 32
_TINY = 1e-12


class Survival(TargetKind):
    task, score_name, objective = SURVIVAL, "concordance", "count:poisson"
    mean_name = "rate of events"

    def read(self, given: RawTarget) -> Target:
        if given.y.shape[1] != 2:
            raise ValueError(
                "A survival target is a scikit-survival array, or two columns: time, then event. "
                f"This one has {given.y.shape[1]}."
            )
        time, event = given.y.iloc[:, 0], given.y.iloc[:, 1]
        events = _yes_or_no(event)
        swapped = not np.isnan(_yes_or_no(time)).any()
        remedy = " The time comes first." if swapped else " Use 1 for an event, and 0 if censored."
        given.refuse(np.isnan(events), "The event is not yes or no", event, remedy)
        if time.dtype.kind == "M":
            raise ValueError("The time must be a duration, not a date: subtract each row's start.")
        times = quantities(time, "Survival needs a time")
        given.refuse(times < 0, "The time is negative", time)
        given.refuse(np.isinf(times), "The time is infinite", time)
        if not events.any():
            raise ValueError("There is no event at all: every time is censored.")
        offset = given.offset_for(1)
        offset = None if offset is None else offset - offset.max()
        risks = np.ones(len(times)) if offset is None else np.exp(offset[:, 0])
        exposure = expected_events(times, events, risks, given.weights)
        rows = rates(self.task, given, events, exposure, np.column_stack([times, events]))
        return replace(rows, removed=offset)

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        observed, risks = self.in_callers_terms(predicted, held_out)
        return [concordance(observed[:, 0], observed[:, 1], risks[:, 0], held_out.weights)]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        known = 1 if held_out.removed is None else array_module(predicted).exp(held_out.removed)
        return held_out.observed, predicted * known

    def residuals(self, rows: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Martingale residuals. Each band of risk has its own baseline, so hazards may cross."""
        assert rows.observed is not None
        times, events = rows.observed.T
        risks = np.exp(margin if rows.removed is None else margin + rows.removed)[:, 0]
        n_strata = int(np.clip(events.sum() // _EVENTS_PER_STRATUM, 1, _MAX_STRATA))
        cuts = np.quantile(margin[events > 0, 0], np.arange(1, n_strata) / n_strata)
        strata = np.searchsorted(cuts, margin[:, 0])
        means = expected_events(times, events, risks, rows.weights, strata)[:, None] + _TINY
        return events[:, None] - means, means

    def nuisance(self, rows: Target) -> Floats | None:
        """The rate of censoring, and the offset."""
        assert rows.observed is not None
        times, censored = rows.observed[:, 0], 1 - rows.observed[:, 1]
        means = expected_events(times, censored, np.ones(len(rows)), rows.weights) + _TINY
        known = np.zeros(len(rows)) if rows.removed is None else rows.removed[:, 0]
        return np.column_stack([censored - means, known])


def _yes_or_no(column: "pd.Series[Any]") -> Floats:
    codes, levels = column.factorize()
    words = (each.strip().lower() if isinstance(each, str) else each for each in levels)
    return np.array([_ANSWERS.get(word, np.nan) for word in words])[codes]


def expected_events(
    times: Floats, events: Floats, risks: Floats, weights: Floats | None, strata: Ints | None = None
) -> Floats:
    """Each row's risk times Breslow's cumulative hazard of its stratum."""
    weights, found = np.ones(len(times)) if weights is None else weights, np.empty(len(times))
    strata = np.zeros(len(times), int) if strata is None else strata
    for stratum in np.unique(strata):
        own = np.flatnonzero(strata == stratum)
        moments = np.unique(times[own], return_inverse=True)[1]
        at_risk = np.cumsum(np.bincount(moments, (weights * risks)[own])[::-1])[::-1]
        hazards = np.bincount(moments, (weights * events)[own]) / np.maximum(at_risk, 1e-300)
        found[own] = np.cumsum(hazards)[moments] * risks[own]
    return found


def concordance(times: Array, events: Array, risks: Array, weights: Array) -> float | None:
    """Harrell's: an event's risk should exceed those of the rows that outlast it. Ties count half.

    With the longest lives first, those rows are a prefix, which splits into blocks of powers of 2.
    """
    xp, n_rows = array_module(times), len(times)
    lives = 0 - (2 * xp.searchsorted(xp.sort(times), times) + (events == 0))
    order = xp.argsort(lives)
    lives, weights, is_event = lives[order], weights[order], (events > 0)[order]
    ranks = xp.searchsorted(xp.sort(risks), risks[order])
    prefixes, own_ranks = xp.searchsorted(lives, lives[is_event]), ranks[is_event]
    agreeing = compared = xp.zeros(len(prefixes), np.float64)
    for level in range(n_rows.bit_length()):
        keys = (xp.arange(n_rows) >> level) * n_rows + ranks
        rising = xp.argsort(keys)
        keys = keys[rising]
        below = running_totals(weights[rising])
        start, takes = ((prefixes >> level) - 1) * n_rows, (prefixes >> level) & 1
        first, lower, upper, last = (
            below[xp.searchsorted(keys, start + rank)]
            for rank in (0, own_ranks, own_ranks + 1, n_rows)
        )
        agreeing = agreeing + takes * ((lower + upper) / 2 - first)
        compared = compared + takes * (last - first)
    pairs = float((weights[is_event] * compared).sum())
    return float((weights[is_event] * agreeing).sum()) / pairs if pairs else None
