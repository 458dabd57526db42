"""Measures what a candidate gains, by one more step of fitting on top of the cross-fitted model.

The step is a shrunken regression of the model's held-out residuals on the candidate's terms. The
model itself stays as it is, so none of the noise of a refit gets into the gain.

The gain has two errors. One is that of sampling, from each row's fall in the loss. The other is
that a step may only mend a flaw of the model, which a better model of the known columns would not
have. By Cauchy and Schwarz, that is at most the share of the residuals that is a function of those
columns, times the share of the step that is. Small boosted models estimate both, and the first also
holds the noise by which two fits of the model differ.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpusel._backend.containers import array_module, row_squares, to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._models.link import Link
from gpusel._screens.conditional_rows import HeldOutRows
from gpusel._screens.known_trees import KnownTrees
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._trial.cross_fit import Predictions
from gpusel._trial.scoring import Scorer
from gpusel._types import Array, Floats, Ints

# The constants are judgements, which `benchmarks/conditional.py` guards.

# A term joins the step if its chi-squared statistic is above this, as by Akaike's criterion. Its
# slope is shrunk by this over the statistic, as by James and Stein's.
_MIN_STATISTIC = 2
_MIN_NEW_SHARE = 1e-3  # of a term's variance, beside the stronger terms
_MAX_TERMS = 64
_MAX_PRODUCTS = 16
_MAX_MARGIN_CHANGE = 4.0  # Newton's step overshoots where events are rare.

_TINY = 1e-30


class Baselines:
    """Makes a `Baseline` for any predictions of the cross-fitted model, with all that they share.

    Parameters
    ----------
    modelled : array of int
        The columns of the model.
    predictions : Predictions
        The model's own, which also name its folds.
    scoring : str, scorer or None
        What the gains are measured in, as for `Scorer`.

    Attributes
    ----------
    scored_folds : array of int
        The folds that there was time for. A baseline gives one gain for each.
    """

    def __init__(
        self,
        table: BinnedTable,
        rows: HeldOutRows,
        *,
        modelled: Ints,
        predictions: Predictions,
        scoring: Any,
    ) -> None:
        self.scored_folds = np.flatnonzero([len(fold) for fold in predictions.folds])
        self._rows = rows
        self._scorer = Scorer(rows.target, table.backend, scoring)
        self._folds = [rows.subset(predictions.folds[fold]) for fold in self.scored_folds]
        self._trees = KnownTrees(table, modelled, rows.indices, rows.widest_clusters())

        # Two models' difference shows the part of each residual that is a refit's noise.
        self._instability: Floats = np.zeros((len(rows), 1))
        if len(predictions.rivals) == 2:
            first, second = (rows.residuals(each)[0] for each in predictions.rivals)
            self._instability = (first - second) / 2**0.5

    def of(
        self, predicted: Floats, residualize: Callable[[Array], Array], lacking: Ints
    ) -> "Baseline":
        """Return the baseline of `predicted` (drawn rows x outputs), from all but these columns."""
        return Baseline(
            self._scorer,
            self._folds,
            predicted[self._rows.positions].astype(float),
            weights=self._rows.weights,
            root_weights=self._rows.root_weights,
            residualize=residualize,
            instability=self._instability,
            trees=self._trees,
            excluded=lacking,
        )


class Baseline:
    """The held-out predictions of a model that lacks a candidate, to measure gains against.

    Parameters
    ----------
    scorer : Scorer
        Its target holds the tested rows alone.
    folds : list of RowSet
        The positions among those rows that each fold holds out.
    predicted : array of shape (n_rows, n_outputs)
        The model's predictions.
    weights, root_weights : arrays of shape (n_rows,)
        The rows' own weights, and what the terms of a conditional test are multiplied by.
    residualize : callable
        Regresses the known columns out of vectors x rows. The baseline gets that fit too.
    instability : array of shape (n_rows, n_outputs)
        The part of the residuals that would differ in another fit of the model.
    trees, excluded : KnownTrees, array of int
        The trees of the known columns, and any of those that the baseline lacks.
    """

    def __init__(
        self,
        scorer: Scorer,
        folds: list[RowSet],
        predicted: Floats,
        *,
        weights: Floats,
        root_weights: Floats,
        residualize: Callable[[Array], Array],
        instability: Floats,
        trees: KnownTrees,
        excluded: Ints,
    ) -> None:
        target = scorer.target
        self._scorer = scorer
        self._folds = folds
        self._trees = trees
        self._excluded = excluded
        self._flaws: dict[int, float] = {}
        self._link = Link.IDENTITY if target.exposure is None else Link.LOG
        if target.classes:
            self._link = Link.LOGIT

        residuals, curvatures = target.kind.prediction_residuals(target, predicted)
        residuals = residuals * (weights / root_weights)[:, None]
        extent = np.abs(residuals).max(axis=0) + 1e-300  # for a float32's range
        whole = scorer.backend.asarray(np.ascontiguousarray((residuals / extent).T, np.float32))
        left = residualize(whole)
        spreads = (row_squares(left) / len(predicted)) ** 0.5 + _TINY
        self._residuals = left * scorer.backend.asarray(1 / spreads[:, None], np.float32)

        instability = instability * (weights / root_weights)[:, None] / extent / spreads
        self._unstable_shares = (instability**2).mean(axis=0)

        # Rows x outputs: the change of the margin that takes 1 off `_residuals`.
        self._step_sizes = extent * spreads / curvatures.mean(axis=0) / root_weights[:, None]
        known_step = to_host(whole - left).T / spreads
        self._margins = self._link.margins(predicted) + self._margin_change(known_step)

    def gains(self, terms: Array, clusters: Ints | None) -> tuple[Floats, float]:
        """Return each fold's gain in the score from `terms`, and the error of their mean.

        `terms` are terms x rows. The error is found for the loss, which is a sum over the rows or
        their `clusters`, and the score is taken to move in proportion.
        """
        step = to_host(_step(terms, self._residuals)).astype(float)
        falls = step * (2 * to_host(self._residuals) - step)  # of each output's and row's loss
        sums = falls.sum(axis=0) if clusters is None else np.bincount(clusters, falls.sum(axis=0))
        sampling_error = sums.std() * len(sums) ** 0.5

        output = int(falls.sum(axis=1).argmax())
        overlap = self._trees.predictable_share(step[output], self._excluded)
        flaw_error = overlap * self._flaw(output) * step.shape[1] if overlap else 0

        gains = self._fold_scores(self._margins + self._margin_change(step.T)) - self._scores
        relative_error = math.hypot(sampling_error, flaw_error) / (abs(sums.sum()) + _TINY)
        n_scored = max(np.isfinite(gains).sum(), 1)
        return gains, float(abs(np.nansum(gains)) / n_scored * relative_error)

    def clear_products(self, terms: Array, factors: Array) -> Array:
        """Return the few products of a term and a factor that stand out among all such products."""
        xp = array_module(terms)
        statistics = np.zeros((len(terms), len(factors)))
        if statistics.size:
            factor_squares = factors * factors
            for output in range(len(self._residuals)):
                products = terms * self._residuals[output : output + 1]
                variances = to_host((products * products) @ factor_squares.T) + _TINY
                statistics = np.maximum(statistics, to_host(products @ factors.T) ** 2 / variances)

        # The largest of n statistics is about 2 log n by chance.
        n_tried = max(statistics.size * len(self._residuals), 1)
        best = np.argsort(-statistics, axis=None, kind="stable")[:_MAX_PRODUCTS]
        best = best[statistics.flat[best] > _MIN_STATISTIC + 2 * math.log(n_tried)]
        of_terms, of_factors = np.divmod(best, max(len(factors), 1))
        return terms[xp.asarray(of_terms)] * factors[xp.asarray(of_factors)]

    def _flaw(self, output: int) -> float:
        """Return the share of an output's residuals that is due to the model's flaws."""
        if output not in self._flaws:
            residuals = to_host(self._residuals[output])
            self._flaws[output] = self._trees.predictable_share(residuals, self._excluded)
        return self._flaws[output] + float(self._unstable_shares[output])

    def _margin_change(self, step: Floats) -> Floats:
        change = step * self._step_sizes
        if self._link is Link.IDENTITY:
            return change
        return change.clip(-_MAX_MARGIN_CHANGE, _MAX_MARGIN_CHANGE)

    @cached_property
    def _scores(self) -> Floats:
        return self._fold_scores(self._margins)

    def _fold_scores(self, margins: Floats) -> Floats:
        predicted = self._scorer.backend.asarray(self._link.predictions(margins))
        return np.array([self._scorer.score(fold.take(predicted), fold) for fold in self._folds])


def _step(terms: Array, residuals: Array) -> Array:
    """Return a shrunken fit of `residuals` (outputs x rows, of mean square 1) on a few `terms`.

    Each row's own residual is left out of the slopes that predict it.
    """
    xp = array_module(terms)
    strengths = (to_host(residuals @ terms.T) ** 2).max(axis=0) / (row_squares(terms) + _TINY)
    best = np.argsort(-strengths, kind="stable")[:_MAX_TERMS]
    best = best[strengths[best] > _MIN_STATISTIC]
    if not len(best):
        return 0 * residuals

    terms = terms[xp.asarray(best)]
    coefficients, _ = gram_schmidt(to_host(terms @ terms.T).astype(float), min_share=_MIN_NEW_SHARE)
    terms = xp.asarray(coefficients, np.float32) @ terms
    slopes = to_host(residuals @ terms.T)
    kept_shares = 1 - _MIN_STATISTIC / np.maximum(slopes**2, _MIN_STATISTIC)
    fitted = xp.asarray(kept_shares * slopes, np.float32) @ terms
    leverages = xp.asarray(kept_shares, np.float32) @ (terms * terms)
    return fitted - leverages * residuals
