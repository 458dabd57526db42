"""Finds columns that alone nearly determine the target."""

import numpy as np

from gpusel._backend.base import Backend
from gpusel._table.rows import Rows
from gpusel._table.source import Source
from gpusel._types import Ints

_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 50
_LEAKING_SHARE = 0.95  # of the target's variance


def leaking(source: Source, rows: Rows, candidates: Ints, backend: Backend) -> list[int]:
    """In such a column's order, neighbouring rows have nearly the same target."""
    if len(rows) < _FEWEST_ROWS:
        return []
    # Shuffled, so that the order of a sorted file cannot show through a column's ties.
    picked = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    in_source = backend.asarray(picked if rows.kept is None else rows.kept[picked])
    found = []
    for position in candidates.tolist():
        order = backend.xp.argsort(
            backend.asarray(source.column(position))[in_source], kind="stable"
        )
        for target in rows.target[picked].T:
            ordered = backend.asarray(target)[order]
            if rows.classes:
                by_chance = 1 - ((np.bincount(target) / len(target)) ** 2).sum()
                between_neighbours = float((ordered[1:] != ordered[:-1]).mean())
            else:
                ordered = ordered / np.abs(target).max()
                by_chance = 2 * (target / np.abs(target).max()).var()
                steps = ordered[1:] - ordered[:-1]
                between_neighbours = float((steps * steps).mean())
            if between_neighbours < (1 - _LEAKING_SHARE) * by_chance:
                found.append(position)
                break
    return found
