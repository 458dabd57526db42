"""Ranking: relevance labels within queries.

A model learns each label's *standing*: the label standardised within its query. So a query's
general level of labels has no say.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import RANKING
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import as_quantities
from gpusel._target.raw import RawTarget
from gpusel._target.scores import design_effect
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats, Ints

# The degree of the polynomial in an offset's ranks that is regressed out of the standings. It is a
# judgement: a lower one leaves more of the offset's effect to the columns that drive the offset.
# benchmarks/targets.py has such a case.
_OFFSET_POLYNOMIAL_DEGREE = 7

_MEAN_NAME = "mean z-score of {} within a query"

_MIN_DIVISOR = 1e-300  # This only makes 0 / 0 come out as 0.


class Ranking(TargetKind):
    """A target of relevance labels, whose queries are the groups."""

    task = RANKING
    score_name = "NDCG"
    objective = "reg:squarederror"

    def read(self, raw: RawTarget) -> Target:
        if raw.groups is None:
            raise ValueError('task="ranking" needs groups: the query of each row.')
        labels = as_quantities(raw.one_column(self.task), "Ranking needs a target")
        raw.refuse(labels < 0, "The relevance label is negative", labels)
        raw.refuse(np.isinf(labels), "The relevance label is infinite", labels)

        standings = _standings(labels[:, None], raw.groups)
        offset = raw.offset_for(1)
        explained = None
        if offset is not None:
            explained = _explained_by_scores(standings, offset, raw.groups)
            standings = standings - explained

        target = Target(
            self.task,
            standings,
            classes=(),
            weights=raw.weights,
            groups=raw.groups,
            observed=labels[:, None],
            mean_names=(_MEAN_NAME if offset is None else f"{_MEAN_NAME} less the offset's part",),
        )
        # A ranker learns the labels themselves, and starts from the offset as it is.
        if raw.is_ranker:
            return replace(target, offset=offset)
        return replace(target, removed=explained)

    def arrange_rows(self, target: Target) -> Target:
        """Return the rows query by query, without the queries whose labels are all alike."""
        assert target.groups is not None
        assert target.observed is not None
        labels_by_query = pd.Series(target.observed[:, 0]).groupby(target.groups)
        labels_differ = (labels_by_query.max() > labels_by_query.min()).to_numpy()
        if labels_differ.sum() < 2:
            raise ValueError("Fewer than two queries have labels that differ: nothing to rank.")
        order = np.argsort(target.groups, kind="stable")
        return target.subset(order[labels_differ[target.groups[order]]])

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        labels, scores = self.in_callers_terms(predicted, held_out)
        return [_ndcg(labels[:, 0], scores[:, 0], held_out.groups, held_out.weights)]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """Return the labels, and the scores with the part that an offset explains put back."""
        if held_out.removed is not None:
            predicted = predicted + held_out.removed
        return held_out.observed, predicted

    def is_plain(self, target: Target) -> bool:
        return False

    def residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the residuals of squared error, with the margin centred within each query."""
        assert target.groups is not None
        return target.values - _centred_within(margin, target.groups), np.ones_like(margin)

    def link_residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the residuals less any curve in the score, as only its order means anything."""
        assert target.groups is not None
        residuals, hessian = self.residuals(target, margin)
        scores = margin + sum(each for each in (target.offset, target.removed) if each is not None)
        scores = _centred_within(scores, target.groups)
        # The scores' own slope is left for a fit to find.
        curved = _explained_by_scores(residuals, scores, target.groups)
        slope = np.vdot(curved, scores) / max(np.vdot(scores, scores), _MIN_DIVISOR)
        return residuals - curved + slope * scores, hessian

    def nuisance(self, target: Target) -> Floats | None:
        """Return the mean label of each row's query, and the offset if there is one.

        Near the end of the scale of grades, a query's level changes how clearly its rows differ.
        """
        assert target.groups is not None
        assert target.observed is not None
        query_means = target.observed - _centred_within(target.observed, target.groups)
        offsets = [offset for offset in (target.offset, target.removed) if offset is not None]
        return np.hstack([query_means, *offsets])

    def nuisance_design_effect(self, target: Target) -> float:
        """Return the mean size of a row's query, as all its rows share one level."""
        assert target.groups is not None
        return design_effect(target.groups)


def _centred_within(values: Floats, queries: Ints) -> Floats:
    """Return rows x k values, less their means in each row's query."""
    sums = np.column_stack([np.bincount(queries, column) for column in values.T])
    means = sums / np.bincount(queries)[:, None]
    return values - means[queries]


def _standings(labels: Floats, queries: Ints) -> Floats:
    """Return rows x 1 labels, scaled to mean 0 and variance 1 within each query."""
    deviations = _centred_within(labels, queries)
    # A value less its centred self is the mean of its query.
    variances = deviations**2 - _centred_within(deviations**2, queries)
    return deviations / np.maximum(variances**0.5, _MIN_DIVISOR)


def _explained_by_scores(standings: Floats, scores: Floats, queries: Ints) -> Floats:
    """Return the least-squares fit of the standings on some ranker's scores, both rows x 1.

    Scores, such as an offset, are on a scale of their own, so they cannot simply be subtracted. The
    regressors are the scores and powers of their ranks, all centred within each query.
    """
    ranks = pd.Series(scores[:, 0]).rank(pct=True).to_numpy()[:, None]
    exponents = np.arange(1, _OFFSET_POLYNOMIAL_DEGREE + 1)
    regressors = np.hstack([scores, (2 * ranks - 1) ** exponents])
    regressors = _centred_within(regressors, queries)
    coefficients = np.linalg.lstsq(regressors, standings, rcond=None)[0]
    return regressors @ coefficients


def _ndcg(labels: Array, scores: Array, queries: Array, weights: Array) -> float | None:
    """Return the mean normalised discounted cumulative gain, with the labels as gains.

    Each argument has one entry for each row, and `queries` must be sorted. A query counts by the
    mean weight of its rows. Queries whose labels are all 0 are left out; None means that all are.
    """
    xp = array_module(labels)
    query_starts = xp.searchsorted(queries, queries, side="left")
    query_ends = xp.searchsorted(queries, queries, side="right")
    achieved = _dcg(labels, scores, query_starts, query_ends)
    ideal = _dcg(labels, labels, query_starts, query_ends)

    weights = weights / (query_ends - query_starts) * (ideal > 0)
    total_weight = float(weights.sum())
    if not total_weight:
        return None
    return float((weights * achieved / xp.maximum(ideal, _MIN_DIVISOR)).sum()) / total_weight


def _dcg(labels: Array, scores: Array, query_starts: Array, query_ends: Array) -> Array:
    """Return, for each row, the discounted cumulative gain of its query when ordered by `scores`.

    A row's query takes up the rows from its entry of `query_starts` to that of `query_ends`. Rows
    with tied scores get the mean discount of the places that they share.
    """
    xp = array_module(labels)
    n_rows = len(labels)

    # The keys sort by query, and then by falling score. `0 - scores` saves CuPy the compilation of
    # a kernel for negation.
    keys = query_starts * n_rows + xp.searchsorted(xp.sort(0 - scores), 0 - scores)
    sorted_keys = xp.sort(keys)
    tie_starts = xp.searchsorted(sorted_keys, keys, side="left") - query_starts
    tie_ends = xp.searchsorted(sorted_keys, keys, side="right") - query_starts

    # Counting places from 0, the discount is 1 / log2(place + 2).
    discount_totals = running_totals(np.log(2).item() / xp.log(xp.arange(n_rows) + 2))
    gain_totals = running_totals(
        labels * (discount_totals[tie_ends] - discount_totals[tie_starts]) / (tie_ends - tie_starts)
    )
    return gain_totals[query_ends] - gain_totals[query_starts]
