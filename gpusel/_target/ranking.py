"""Ranking. Only a label's standing within its query is learnt, so a query's level has no say."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import RANKING
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind, design_effect
from gpusel._types import Array, Floats, Ints

_OFFSET_POWERS = 7


class Ranking(TargetKind):
    task, score_name, objective = RANKING, "NDCG", "reg:squarederror"
    mean_name = "standing within a query"

    def read(self, given: RawTarget) -> Target:
        if given.groups is None:
            raise ValueError('task="ranking" needs groups: the query of each row.')
        labels = quantities(given.one_column(self.task), "Ranking needs a target")[:, None]
        given.refuse(labels[:, 0] < 0, "The relevance label is negative", labels[:, 0])
        given.refuse(np.isinf(labels[:, 0]), "The relevance label is infinite", labels[:, 0])
        gaps = _within(labels, given.groups)
        spreads = (gaps**2 - _within(gaps**2, given.groups)) ** 0.5
        standings, offset, removed = gaps / np.maximum(spreads, 1e-300), given.offset_for(1), None
        if offset is not None:  # a ranker's scale is its own, so the offset's worth is fitted
            ranks = pd.Series(offset[:, 0]).rank(pct=True).to_numpy()[:, None]
            shapes = np.hstack([offset, (2 * ranks - 1) ** np.arange(1, _OFFSET_POWERS + 1)])
            shapes = _within(shapes, given.groups)
            removed = shapes @ np.linalg.lstsq(shapes, standings, rcond=None)[0]
            standings = standings - removed
        rows = Target(self.task, standings, (), given.weights, given.groups, observed=labels)
        return replace(rows, offset=offset) if given.is_ranker else replace(rows, removed=removed)

    def arranged(self, rows: Target) -> Target:
        """Query by query, without those whose labels are all alike."""
        assert rows.groups is not None
        assert rows.observed is not None
        labels = pd.Series(rows.observed[:, 0]).groupby(rows.groups)
        telling = (labels.max() > labels.min()).to_numpy()
        if telling.sum() < 2:
            raise ValueError("Fewer than two queries have labels that differ: nothing to rank.")
        order = np.argsort(rows.groups, kind="stable")
        return rows.subset(order[telling[rows.groups[order]]])

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        labels, scores = self.in_callers_terms(predicted, held_out)
        xp, labels = array_module(labels), labels[:, 0]
        firsts, ends = (
            xp.searchsorted(held_out.groups, held_out.groups, side=side)
            for side in ("left", "right")
        )
        found, ideal = (_dcg(labels, each, firsts, ends) for each in (scores[:, 0], labels))
        weights = held_out.weights / (ends - firsts) * (ideal > 0)
        total = float(weights.sum())
        return [
            float((weights * found / xp.maximum(ideal, 1e-300)).sum()) / total if total else None
        ]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        return held_out.observed, predicted + (0 if held_out.removed is None else held_out.removed)

    def is_plain(self, rows: Target) -> bool:
        return False

    def residuals(self, rows: Target, margin: Floats) -> tuple[Floats, Floats]:
        assert rows.groups is not None
        return rows.values - _within(margin, rows.groups), np.ones_like(margin)

    def nuisance(self, rows: Target) -> Floats | None:
        """Where grades run out, a query's level changes how clearly its rows differ."""
        assert rows.groups is not None
        assert rows.observed is not None
        known = [each for each in (rows.offset, rows.removed) if each is not None]
        return np.hstack([rows.observed - _within(rows.observed, rows.groups), *known])

    def nuisance_span(self, rows: Target) -> float:
        assert rows.groups is not None
        return design_effect(rows.groups)


def _within(values: Floats, groups: Ints) -> Floats:
    means = np.column_stack([np.bincount(groups, each) for each in values.T])
    return values - (means / np.bincount(groups)[:, None])[groups]


def _dcg(labels: Array, scores: Array, firsts: Array, ends: Array) -> Array:
    """Of each row's query, whose rows are neighbours. Tied scores share their discounts."""
    xp, n_rows = array_module(labels), len(labels)
    keys = firsts * n_rows + xp.searchsorted(xp.sort(0 - scores), 0 - scores)
    rising = xp.sort(keys)
    start, stop = (xp.searchsorted(rising, keys, side=side) - firsts for side in ("left", "right"))
    discounts = running_totals(np.log(2).item() / xp.log(xp.arange(n_rows) + 2))
    gains = running_totals(labels * (discounts[stop] - discounts[start]) / (stop - start))
    return gains[ends] - gains[firsts]
