"""A target as scores to test columns against, and how much its groups shrink the sample."""

from typing import Any

import numpy as np

from gpusel._backend.base import Backend
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

MIN_DESIGN_EFFECT = 1.1
"""Up to this many rows that count as one, a test is little harmed. It is a judgement."""


def target_scores(
    target: Target, max_scores: int, backend: Backend, dtype: type = np.float64
) -> Array:
    """Return the target as scores x rows on the backend, each from 0 to 1, for rank tests.

    A quantity gives one score: its midranks, scaled to that range. Classes give `class_indicators`.
    Scores past `max_scores` are added on to earlier ones, in turn.
    """
    if target.classes:
        return class_scores(target.values, class_indicators(target, max_scores), backend, dtype)

    n_rows, n_outputs = target.values.shape
    scores = backend.xp.zeros((min(n_outputs, max_scores), n_rows), dtype)
    for position, output in enumerate(target.values.T):
        values = backend.asarray(np.ascontiguousarray(output))
        scores[position % max_scores] += _doubled_midranks(values, backend) / (2 * n_rows)
    return scores


def class_indicators(target: Target, max_scores: int) -> list[Floats]:
    """Return, for each output, what each class adds to each score, as classes x scores.

    Each class but the commonest, which the others imply, has an indicator. The rarer ones come
    later. Those past `max_scores` are added on to earlier ones.
    """
    n_scores = min(sum(len(classes) - 1 for classes in target.classes), max_scores)
    indicators: list[Floats] = []
    next_score = 0
    for classes, values in zip(target.classes, target.values.T, strict=True):
        class_sizes = np.bincount(values, minlength=len(classes))
        scored_classes = np.argsort(-class_sizes, kind="stable")[1:]
        if len(scored_classes) > n_scores:
            # Classes that share a score are random, as evenly spaced ordered ones would cancel out.
            scored_classes = np.random.default_rng(0).permutation(scored_classes)
        of_output = np.zeros((len(classes), n_scores))
        of_output[scored_classes, (next_score + np.arange(len(scored_classes))) % n_scores] = 1
        indicators.append(of_output)
        next_score += len(scored_classes)
    return indicators


def class_scores(values: Any, indicators: list[Floats], backend: Backend, dtype: type) -> Array:
    """Return scores x rows, given rows x outputs of class numbers and their `class_indicators`."""
    scores = backend.xp.zeros((indicators[0].shape[1], len(values)), dtype)
    for output, by_class in enumerate(indicators):
        classes = backend.asarray(np.ascontiguousarray(values[:, output]))
        scores += backend.asarray(by_class, dtype)[classes].T
    return scores


def _doubled_midranks(values: Array, backend: Backend) -> Array:
    """Return, for each value, the number of smaller ones plus the number that are no larger."""
    xp = backend.xp
    order = xp.argsort(values)
    sorted_values = values[order]
    n_smaller = xp.searchsorted(sorted_values, sorted_values, side="left")
    ranks = xp.zeros(len(values), np.int64)
    ranks[order] = n_smaller + xp.searchsorted(sorted_values, sorted_values, side="right")
    return ranks


def design_effect(groups: Ints, target: Target | None = None) -> float:
    """Return how many rows count as one, if all rows of a group are alike.

    Without a target, that is the mean size of a row's group. With one, a row counts by its weight
    and by the inverse size of its stratum, so that rows of a rare class weigh most.
    """
    if target is None:
        return float((np.bincount(groups) ** 2).sum() / len(groups))
    weights = _balanced_weights(target)
    group_weights = np.bincount(groups, weights)
    return float((group_weights**2).sum() / (weights**2).sum())


def max_design_effect(n_pairs: float, target: Target) -> float:
    """Return a bound on the `design_effect` of any groups that hold this many pairs of rows."""
    weights = _balanced_weights(target)
    return float(1 + 2 * n_pairs * weights.max() ** 2 / (weights @ weights))


def _balanced_weights(target: Target) -> Floats:
    weights = (1 / target.stratum_sizes.clip(1))[target.strata]
    if target.weights is not None:
        weights *= target.weights
    return weights
