"""The screens: each gives p-values, for the columns on which it might have more to say."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpusel._models.learner import training_weights
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import RowMaps, draws_for, flexibility_for
from gpusel._probes.structure import Shuffle, Structure
from gpusel._screens import pairs
from gpusel._screens.histograms import ColumnTests, Statistics
from gpusel._screens.tails import TINY, tail_among_shadows
from gpusel._table.row_data import RowSet, target_scores
from gpusel._table.table import Table
from gpusel._table.targets import REGRESSION
from gpusel._trial.rows import RowSampler
from gpusel._types import Array, Floats, Ints

_TREND_AND_BINS = np.array([0.6, 0.4])
_BEYOND_DOUBT = 1e-30  # no level is so small, so the column needs no further screen
_WORTH_CHECKING = 0.05
_MOST_FITTED = 32
_MOST_OUTPUTS = 32
_MOST_VALUES = 2**22
_MOST_ROWS_WITH_SHADOWS = 2**16
_SHADOWS = 64
_TREND_RUNS = 32
_MOST_MAP_CELLS = 2**24


class Screening:
    """A table on its way through the screens. P-values are those of its usable columns."""

    def __init__(self, table: Table, structure: Structure, seeds: Seeds) -> None:
        backend, rows = table.backend, table.rows
        self.structure, self._maps = structure, RowMaps(table)
        self._draws = draws_for(backend, seeds, 0, Purpose.SCREENS)
        self._kept_maps: dict[tuple[int, int], Array] = {}
        self.strength = np.zeros(len(table.usable))  # in the last test
        self.strongest = table.usable[:0]

        most = _MOST_VALUES // (2 + 2 * min(int(rows.strata.max()) or 1, _MOST_OUTPUTS))
        most = min(most, _MOST_ROWS_WITH_SHADOWS) if structure.shuffles.any() else most
        every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
        sample, variances = RowSampler(rows, backend).sample(every, most, self._draws), None
        if rows.weights is not None:  # those that follow the class alone cannot follow a column
            usual = np.bincount(rows.strata, rows.weights) / np.bincount(rows.strata).clip(1)
            variances = sample.take(backend.asarray((rows.weights / usual[rows.strata]) ** 2))
        if rows.kind.is_plain(rows):
            self.scores = target_scores(rows, sample.indices, _MOST_OUTPUTS, backend)
        else:  # one step of weighted least squares, as in a generalised linear model
            descent, curvature = rows.kind.residuals(rows, np.zeros(rows.expected.shape))
            curvature = backend.asarray(curvature.mean(axis=1))
            self.scores = (
                sample.take(backend.asarray(descent)) / sample.take(curvature)[:, None]
            ).T
            variances = training_weights(replace(sample, weights=variances), curvature)
            sample = replace(sample, weights=training_weights(sample, curvature))
        self.tests = ColumnTests(table, sample, variances)

    def alone(self, scores: Array, below: Floats) -> Floats:
        """A grouped or drifting column must also stand out among shadows of its own."""
        usable, tests, structure = self.tests.table.usable, self.tests, self.structure
        p_values, at = np.ones(len(usable)), np.flatnonzero(below > _BEYOND_DOUBT)
        if not len(at):
            return p_values
        columns, response = usable[at], tests.response(scores)
        real = tests.statistics(columns, response)
        tails, self.strength[at] = real.tails()[0], (real.found - real.freedom)[0].max(axis=1)

        kinds = np.column_stack([structure.shuffles, structure.flexibilities])[columns]
        # A few long pieces of a trend are still a trend. Short ones are a fair test of its slope.
        monotone = structure.monotone[columns]
        kinds[monotone, 1], tails[monotone, 1] = (
            flexibility_for(_TREND_RUNS, len(tests.table.rows)),
            1,
        )
        is_plain = kinds[:, 0] == Shuffle.ROWS
        checked = ~is_plain & ((tails / _TREND_AND_BINS).min(axis=1) < below[at].clip(max=0.1))
        tails[~is_plain & ~checked] = 1
        for shuffle, flexibility in np.unique(kinds[checked], axis=0).tolist():
            alike = checked & (kinds == (shuffle, flexibility)).all(axis=1)
            shadows = tests.statistics(
                columns[alike], response, self._shadow_maps(shuffle, flexibility)
            )
            own = Statistics(real.found[0, alike], real.freedom[0, alike])
            inflation = np.maximum(shadows.found.mean(axis=0) / own.freedom, 1)
            bounds = (
                tails[alike],
                own.tails(inflation),
                tail_among_shadows(own.found, shadows.found),
            )
            tails[alike] = np.max(bounds, axis=0)
        p_values[at] = (tails / _TREND_AND_BINS).min(axis=1)
        return p_values

    def take_off(self, columns: Ints) -> None:
        """The means by bin of one column after another.

        It needs no cross-fitting: a noise column is independent of any function of these.
        """
        tests, weights = self.tests, self.tests.weights
        scores = self.scores - (weights * self.scores).mean(axis=1, keepdims=True)
        for column, sizes in zip(columns[:, None], tests.sizes(columns)[0][0], strict=True):
            weighted = weights * scores
            sums = tests.sums(column, tests.backend.xp.ascontiguousarray(weighted.astype("f4")))[
                0, 0
            ]
            means = sums / (sizes + TINY)
            by_chance = (sizes > 0).sum() * float((weighted * scores).sum()) / len(weights)
            if (means * sums).sum() > 2 * by_chance:
                codes = tests.codes(column, tests.rows.indices)[0]
                scores = scores - tests.backend.asarray(means)[:, codes]
        self.scores = scores

    def _shadow_maps(self, shuffle: int, flexibility: int) -> Array:
        """They cost more than the statistics, so later screens share as many as fit."""
        kept, rows, kind = self._kept_maps, self.tests.rows.indices, (shuffle, flexibility)
        if kind in kept:
            return kept[kind]
        drawn = [self._maps.draw(*kind, rows, self._draws) for _ in range(_SHADOWS)]
        maps = self.tests.backend.xp.stack(drawn)
        if (len(kept) + 1) * maps.size <= _MOST_MAP_CELLS:
            kept[kind] = maps
        return maps


def association(state: Screening, below: Floats) -> Floats:
    p_values = state.alone(state.scores, below)
    related = np.flatnonzero(p_values * len(p_values) <= _WORTH_CHECKING / 2)
    related = related[np.argsort(-state.strength[related], kind="stable")]
    state.strongest = state.tests.table.usable[related[:_MOST_FITTED]]
    return p_values


def spread_of_target(state: Screening, below: Floats) -> Floats:
    if state.tests.table.rows.task != REGRESSION:
        return np.ones(len(below))
    gaps = state.scores - state.scores.mean(axis=1, keepdims=True)
    return state.alone(state.tests.backend.xp.abs(gaps), below)


def residual(state: Screening, below: Floats) -> Floats:
    """What one column leaves uncovers suppressors, and what all leave, faint signals."""
    p_values = np.ones(len(below))
    for fitted in filter(len, np.split(state.strongest, [1])):
        state.take_off(fitted)
        found = state.alone(state.scores, np.minimum(below, p_values) / 2)
        p_values = np.minimum(p_values, 2 * found)
    return p_values


def pair(state: Screening, below: Floats) -> Floats:
    usable, p_values = state.tests.table.usable, np.ones(len(below))
    at, response = np.flatnonzero(below > _BEYOND_DOUBT), state.tests.response(state.scores)
    if len(at) and response.distributions and 1 < len(usable) <= pairs.MOST_COLUMNS:
        spans, bounds = state.structure.spans[usable[at]], below[at].clip(max=_WORTH_CHECKING / 5)
        p_values[at] = pairs.pair_p_values(state.tests, at, spans, response, bounds)
    return p_values


class Screen(NamedTuple):
    test: Callable[[Screening, Floats], Floats]  # a p-value matters only below the second
    share: float  # of the screens' part of the error level
    finding: str


SCREENS = {
    "association": Screen(association, 0.45, "it is related to the target by itself"),
    "spread": Screen(spread_of_target, 0.05, "it is related to how widely the target varies"),
    "residual": Screen(
        residual, 0.3, "it is related to what the strongest columns leave unexplained"
    ),
    "pair": Screen(pair, 0.2, "it is related to the target together with another column"),
}


def screen(table: Table, structure: Structure, seeds: Seeds) -> dict[str, Floats]:
    """For each screen and usable column, a p-value that allows for the other screens."""
    best = np.ones(len(table.usable))
    if not len(best):
        return dict.fromkeys(SCREENS, best)
    state, found = Screening(table, structure, seeds), {}
    with threadpool_limits(table.backend.n_threads, "blas"):
        for name, (test, share, _) in SCREENS.items():
            found[name] = np.minimum(test(state, best * share) / share, 1)
            best = np.minimum(best, found[name])
    return found
