"""A target as scores to test columns against, and how much its groups shrink the sample."""

import numpy as np

from gpusel._backend.base import Backend
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints


def target_scores(
    target: Target,
    indices: Array | None,
    max_scores: int,
    backend: Backend,
    dtype: type = np.float64,
) -> Array:
    """Return the target as scores x rows on the backend, each from 0 to 1, for rank tests.

    A quantity gives one score: its midranks, scaled to that range. An output of classes gives an
    indicator of each class but the commonest, which the others imply. Scores past `max_scores` are
    added on to earlier ones, in turn. `indices` are the rows to score, or None for all.
    """
    n_rows = len(target) if indices is None else len(indices)
    if target.classes:
        n_scores = sum(len(classes) - 1 for classes in target.classes)
    else:
        n_scores = target.values.shape[1]
    scores = backend.xp.zeros((min(n_scores, max_scores), n_rows), dtype)

    next_score = 0
    for position, output in enumerate(target.values.T):
        values = backend.asarray(np.ascontiguousarray(output))
        if indices is not None:
            values = values[indices]
        if target.classes:
            n_classes = len(target.classes[position])
            class_sizes = np.bincount(output, minlength=n_classes)
            scored_classes = np.argsort(-class_sizes, kind="stable")[1:]
            slots = (next_score + np.arange(len(scored_classes))) % max_scores
            scores_of_class: Floats = np.zeros((len(scores), n_classes), dtype)
            scores_of_class[slots, scored_classes] = 1
            scores += backend.asarray(scores_of_class)[:, values]
            next_score += len(scored_classes)
        else:
            scores[next_score % max_scores] += _doubled_midranks(values, backend) / (2 * n_rows)
            next_score += 1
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
