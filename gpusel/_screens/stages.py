"""The screens: each gives p-values, for the columns on which it might have more to say."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpusel._backend.containers import row_means, to_host
from gpusel._backend.host import run_fork_safe
from gpusel._findings import Finding, Screened
from gpusel._models.learner import training_weights
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import RowMaps, draws_for, flexibility_for
from gpusel._probes.structure import Shuffle, Structure
from gpusel._screens.boosted import boosted_residual
from gpusel._screens.histograms import ColumnTests, Response, Statistics
from gpusel._screens.products import CURVE, HIGH, LINE, LOW, Search, Shapes, product_p_values
from gpusel._screens.tails import TINY, tail_among_shadows
from gpusel._stats import q_values
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._target import REGRESSION
from gpusel._target.target import Target, target_scores
from gpusel._trial.rows import RowSampler
from gpusel._types import Array, Floats, Ints, Mask

_TREND_AND_BINS = np.array([0.6, 0.4])
_BEYOND_DOUBT = 1e-30  # no level is so small, so the column needs no further screen
_STRONG = 0.05  # a p-value, times the columns, at which others are tested beside the column
_MAX_TELLING = 0.01  # a product's p-value that is worth its exact tail
_MAX_FITTED, _MAX_BOOSTED, _MAX_PAIRED = 32, 256, 24
_MAX_ROUNDS = 4
_MAX_OUTPUTS = 32
_MAX_VALUES = 2**22
_MAX_ROWS_WITH_SHADOWS = 2**16
_SHADOWS = 64
_TREND_RUNS = 32
_MAX_MAP_CELLS = 2**24

# What the searches for products may spend: cells of shapes, and multiplications.
_PAIR_CELLS, _PRODUCTS, _WIDE_PRODUCTS_PER_CELL = 2**23, 2**31, 4000
_MAX_COLUMNS_WITH_CURVES, _MAX_COLUMNS_ALWAYS_PAIRED = 1024, 8192
_MIN_PAIR_ROWS, _MIN_TRIPLE_ROWS = 300, 1000

_LISTED_SHARE, _LISTED_NOISE, _MIN_LISTED = 0.3, 4, 4


def listed(p_values: Floats) -> Mask:
    """The shortlist: far more than any usual level selects, and the best few in any case."""
    is_best = np.isin(np.arange(len(p_values)), np.argsort(p_values)[:_MIN_LISTED])
    return (
        is_best
        | (p_values * len(p_values) <= _LISTED_NOISE)
        | (q_values(p_values) <= _LISTED_SHARE)
    )


class Screening:
    """A table on its way through the screens. P-values are those of its usable columns."""

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        structure: Structure,
        seeds: Seeds,
        shortlist: bool | str,
    ) -> None:
        backend, rows = table.backend, target
        self.target = target
        self.structure, self._maps = structure, RowMaps(table, target.groups)
        self._draws = draws_for(backend, seeds, 0, Purpose.SCREENS)
        self._kept_maps: dict[tuple[int, int], Array] = {}
        self.shortlist, self.best = shortlist, np.ones(len(table.usable))  # p-values so far
        self._strength = np.zeros(len(table.usable))  # for ties among those that are 0

        most = _MAX_VALUES // (2 + 2 * min(int(rows.strata.max()) or 1, _MAX_OUTPUTS))
        most = min(most, _MAX_ROWS_WITH_SHADOWS) if structure.shuffles.any() else most
        every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
        sample, variances = RowSampler(rows, backend).sample(every, most, self._draws), None
        if rows.weights is not None:  # those that follow the class alone cannot follow a column
            usual = np.bincount(rows.strata, rows.weights) / np.bincount(rows.strata).clip(1)
            variances = sample.take(backend.asarray((rows.weights / usual[rows.strata]) ** 2))
        if rows.kind.is_plain(rows):
            self.scores = target_scores(rows, sample.indices, _MAX_OUTPUTS, backend, np.float32)
        else:  # one step of weighted least squares, as in a generalised linear model
            descent, curvature = rows.kind.residuals(rows, np.zeros(rows.expected.shape))
            curvature = backend.asarray(curvature.mean(axis=1))
            self.scores = (
                sample.take(backend.asarray(descent)) / sample.take(curvature)[:, None]
            ).T
            variances = training_weights(replace(sample, weights=variances), curvature)
            sample = replace(sample, weights=training_weights(sample, curvature))
        self.tests = ColumnTests(table, sample, variances)
        self.scores = backend.xp.ascontiguousarray(self.scores.astype(np.float32, copy=False))
        self._last: tuple[Array, Response] | None = None

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.tests)

    def strongest(self, most: int, p_values: Floats | None = None) -> Ints:
        """Numbered among the usable columns."""
        p_values = self.best if p_values is None else p_values
        order = np.lexsort((-self._strength, p_values))[:most]
        return order[p_values[order] * len(p_values) <= _STRONG]

    def response(self, scores: Array) -> Response:
        if self._last is None or self._last[0] is not scores:
            self._last = scores, self.tests.response(scores)
        return self._last[1]

    def in_products(self, search: Search, below: Floats) -> Floats:
        spans = self.structure.spans[self.tests.table.usable]
        bounds = np.where(below > _BEYOND_DOUBT, below.clip(max=_MAX_TELLING), 0)
        return product_p_values(self.shapes, search, self.response(self.scores), spans, bounds)

    def alone(self, scores: Array, below: Floats) -> Floats:
        """A grouped or drifting column must also stand out among shadows of its own."""
        usable, tests, structure = self.tests.table.usable, self.tests, self.structure
        p_values, at = np.ones(len(usable)), np.flatnonzero(below > _BEYOND_DOUBT)
        if not len(at):
            return p_values
        columns, response = usable[at], self.response(scores)
        real = tests.statistics(columns, response)
        tails, excess = real.tails()[0], (real.found - real.freedom)[0].max(axis=1)
        self._strength[at] = np.maximum(self._strength[at], excess)

        kinds = np.column_stack([structure.shuffles, structure.flexibilities])[columns]
        # A few long pieces of a trend are still a trend. Short ones are a fair test of its slope.
        monotone = structure.monotone[columns]
        kinds[monotone, 1], tails[monotone, 1] = (
            flexibility_for(_TREND_RUNS, tests.table.n_rows),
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
        tests, weights, columns = self.tests, self.tests.weights, self.tests.table.usable[columns]
        scores = self.scores - row_means(weights * self.scores)
        left = to_host((weights * scores * scores).sum(axis=1)).sum()
        for column, sizes in zip(columns[:, None], tests.sizes(columns)[0][0], strict=True):
            sums = tests.sums(column, weights * scores)[0, 0]
            means = sums / (sizes + TINY)
            if (explained := (means * sums).sum()) > 2 * (sizes > 0).sum() * left / len(weights):
                scores -= tests.look_up(column.repeat(len(means)), means)
                left -= explained
        self.scores = scores

    def _shadow_maps(self, shuffle: int, flexibility: int) -> Array:
        """They cost more than the statistics, so later screens share as many as fit."""
        kept, rows, kind = self._kept_maps, self.tests.rows.indices, (shuffle, flexibility)
        if kind in kept:
            return kept[kind]
        drawn = [self._maps.draw(*kind, rows, self._draws) for _ in range(_SHADOWS)]
        maps = self.tests.backend.xp.stack(drawn)
        if (len(kept) + 1) * maps.size <= _MAX_MAP_CELLS:
            kept[kind] = maps
        return maps


def association(state: Screening, below: Floats) -> Floats:
    return state.alone(state.scores, below)


def spread_of_target(state: Screening, below: Floats) -> Floats:
    if state.target.task != REGRESSION:
        return np.ones(len(below))
    gaps = state.scores - row_means(state.scores)
    return state.alone(state.tests.backend.xp.abs(gaps), below)


def residual(state: Screening, below: Floats) -> Floats:
    """What one column leaves uncovers suppressors, and what all leave, faint signals."""
    p_values = np.ones(len(below))
    for fitted in filter(len, np.split(state.strongest(_MAX_FITTED), [1])):
        state.take_off(fitted)
        found = state.alone(state.scores, np.minimum(below, p_values) / 2)
        p_values = np.minimum(p_values, 2 * found)
    return p_values


def pair(state: Screening, below: Floats) -> Floats:
    every, n_rows = np.arange(len(below)), len(state.tests.indices)
    is_wide = len(every) > _MAX_COLUMNS_WITH_CURVES
    kinds = (LINE,) if is_wide else (LINE, CURVE)
    most_rows = max(_PAIR_CELLS // (len(kinds) * len(every)), 2 * _MIN_PAIR_ROWS)
    if len(every) > _MAX_COLUMNS_ALWAYS_PAIRED:
        most_rows = min(most_rows, 2 * _WIDE_PRODUCTS_PER_CELL * n_rows // len(every))
        if most_rows < _MIN_PAIR_ROWS:
            return np.ones(len(below))
    partners = _by_themselves(state.shapes.numbers(kinds, every))
    return state.in_products(Search(kinds, partners, most_rows, is_wide), below)


def triple(state: Screening, below: Floats) -> Floats:
    """Rarely set columns hardly ever meet in threes."""
    common = np.flatnonzero(state.structure.flexibilities[state.tests.table.usable] >= 0)
    most_rows = 2 * _PRODUCTS // (len(below) * max(len(common), 1) ** 2)
    if most_rows < _MIN_TRIPLE_ROWS:
        return np.ones(len(below))
    return state.in_products(_by_pairs(state, common, below), below)


def region(state: Screening, below: Floats) -> Floats:
    """Where only a shortlist will meet the trees, this stands in for them.

    Each column is tested against what trees of the strongest leave, and within the regions of
    those. That repeats while others join them.
    """
    p_values, fitted = np.ones(len(below)), np.empty(0, int)
    if state.shortlist == "auto":
        state.shortlist = bool(listed(state.best).mean() <= 0.5)
    for turn in range(_MAX_ROUNDS if state.shortlist else 0):
        strong = state.strongest(
            _MAX_BOOSTED, np.minimum(state.best, p_values / SCREENS["region"].share)
        )
        if np.isin(strong, fitted).all():
            break
        fitted, share = strong, 1 / 2 ** (turn + 1)
        bounds = np.minimum(below, p_values) * share / 4
        found = np.min(list(_beside(state, strong, bounds)), axis=0)
        p_values = np.minimum(p_values, 4 * found / share)
    return p_values


def _beside(state: Screening, strong: Ints, below: Floats) -> Iterator[Floats]:
    """Up to four tests."""
    tests, shapes, columns = state.tests, state.shapes, state.tests.table.usable[strong]
    left = run_fork_safe(boosted_residual, tests, columns, state.scores)
    if left is not None:
        state.scores = tests.backend.xp.ascontiguousarray(left)
        yield state.alone(state.scores, below)
    regions = shapes.numbers((CURVE, LOW, HIGH), strong[: _MAX_FITTED // 4])
    partners = _by_themselves(np.append(shapes.numbers((LINE,), strong[:_MAX_FITTED]), regions))
    yield state.in_products(Search((LINE,), partners, len(tests.indices)), below)
    yield state.in_products(_by_pairs(state, strong[:_MAX_PAIRED], below), below)
    # Levels and curves have no slope, so they are tested bin by bin, beside the strongest column.
    side = shapes.values(strong[:1], tests.indices)
    yield state.alone(
        side * (state.scores - row_means(state.scores)),
        below * (np.arange(len(below)) != strong[0]),
    )


def _by_themselves(shapes: Ints) -> Ints:
    return np.column_stack([shapes, np.full(len(shapes), -1)])


def _by_pairs(state: Screening, columns: Ints, below: Floats) -> Search:
    lines = state.shapes.numbers((LINE,), columns)
    pairs = lines[np.transpose(np.triu_indices(len(lines), 1))]
    return Search(
        (LINE,), pairs, max(_PRODUCTS // (len(below) * max(len(pairs), 1)), _MIN_TRIPLE_ROWS)
    )


class Screen(NamedTuple):
    test: Callable[[Screening, Floats], Floats]  # a p-value matters only below the second
    share: float  # of the screens' part of the error level
    finding: str


SCREENS = {
    "association": Screen(association, 0.4, "it is related to the target by itself"),
    "spread": Screen(spread_of_target, 0.04, "it is related to how widely the target varies"),
    "residual": Screen(
        residual, 0.26, "it is related to what the strongest columns leave unexplained"
    ),
    "pair": Screen(pair, 0.17, "it is related to the target together with another column"),
    "triple": Screen(triple, 0.03, "it is related to the target together with two other columns"),
    "region": Screen(region, 0.1, "it is related to the target where the strongest columns allow"),
}


def screen(
    table: BinnedTable,
    target: Target,
    structure: Structure,
    seeds: Seeds,
    shortlist: bool | str = False,
) -> Screened:
    """A `shortlist` of "auto" is granted if it holds at most half the columns."""
    if not len(table.usable):
        return Screened([Finding(name, np.ones(0)) for name in SCREENS])
    state, found = Screening(table, target, structure, seeds, shortlist), {}
    with threadpool_limits(table.backend.n_threads, "blas"):
        for name, (test, share, _) in SCREENS.items():
            found[name] = np.minimum(test(state, state.best * share) / share, 1)
            state.best = np.minimum(state.best, found[name])
    return Screened(
        [Finding(name, p_values) for name, p_values in found.items()], bool(state.shortlist)
    )
