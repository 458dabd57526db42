"""The target as bounded numbers, which no wild value can sway."""

import numpy as np

from gpusel._backend.base import Backend
from gpusel._table.rows import Rows
from gpusel._types import Array


def target_scores(rows: Rows, indices: Array | None, most: int, backend: Backend) -> Array:
    """Rows x at most `most` outputs, from 0 to 1: ranks, or indicators of classes.

    Each output's commonest class is implied by the others. Outputs past `most` are added on to
    earlier ones.
    """
    xp, n_rows = backend.xp, len(rows) if indices is None else len(indices)
    n_scores = sum(len(known) - 1 for known in rows.classes) or rows.target.shape[1]
    scores, first = xp.zeros((n_rows, min(n_scores, most)), np.float64), 0
    for position, output in enumerate(rows.target.T):
        values = backend.asarray(np.ascontiguousarray(output))
        values = values if indices is None else values[indices]
        if not rows.classes:
            order = xp.argsort(values)
            rising, ranks = values[order], xp.zeros(n_rows, np.int64)
            ranks[order] = sum(xp.searchsorted(rising, rising, side=at) for at in ("left", "right"))
            scores[:, first % most] += ranks / (2 * n_rows)
            first += 1
            continue
        sizes = np.bincount(output, minlength=len(rows.classes[position]))
        others = np.argsort(-sizes, kind="stable")[1:]
        indicators = np.zeros((len(others) + 1, scores.shape[1]))
        indicators[others, (first + np.arange(len(others))) % most] = 1
        scores += backend.asarray(indicators)[values]
        first += len(others)
    return scores
