"""Runs the screens in turn, each on the columns that those before it left in doubt."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from gpusel._models.learner import training_weights
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import draws_for
from gpusel._probes.row_maps import RowMaps, flexibility_for
from gpusel._probes.structure import Shuffle, Structure
from gpusel._screens import pairs
from gpusel._screens.histograms import TINY, Response, coarse, statistics, tail_among_shadows
from gpusel._table.rows import RowSet, target_scores
from gpusel._table.table import Table
from gpusel._table.targets import REGRESSION
from gpusel._trial.samples import RowSampler
from gpusel._types import Array, Floats, Ints

# The share of the budget for error for each run of a screen, of which "residual" has two.
_SHARES = {"association": 0.45, "spread": 0.05, "residual": 0.15, "pair": 0.2}
_TREND_AND_BINS = np.array([0.6, 0.4])
_BEYOND_DOUBT = 1e-3  # below any budget, so the column needs no further screen
_WORTH_FITTING = 0.05
_MOST_FITTED = 32
_MOST_OUTPUTS = 32
_MOST_VALUES = 2**22
_MOST_ROWS_WITH_SHADOWS = 2**16
_SHADOWS = 64
_TREND_RUNS = 32
_BLOCK_CELLS = 2**24


def screen(table: Table, structure: Structure, seeds: Seeds) -> dict[str, Floats]:
    """For each screen and usable column, the smallest budget within which it would be selected."""
    found: dict[str, Floats] = {name: np.ones(len(table.usable)) for name in _SHARES}
    if not len(table.usable):
        return found
    screens = _Screens(table, structure, seeds)

    def run(name: str, test: Callable[[Ints, Response], Floats], scores: Array) -> Floats:
        in_doubt = np.flatnonzero(np.min(list(found.values()), axis=0) > _BEYOND_DOUBT)
        response = Response.of(scores, screens.rows.weights, table.backend)
        if len(in_doubt) and response.terms.shape[1]:
            budgets = test(table.usable[in_doubt], response) * len(in_doubt) / _SHARES[name]
            found[name][in_doubt] = np.minimum(found[name][in_doubt], budgets)
        return found[name]

    with threadpool_limits(table.backend.n_threads, "blas"):
        target = scores = screens.scores
        related = run("association", screens.alone, target) <= _WORTH_FITTING
        strongest = screens.strongest_first(table.usable[related])[:_MOST_FITTED]
        if table.rows.task == REGRESSION:
            run("spread", screens.alone, table.backend.xp.abs(target - target.mean(axis=0)))
        # What one column leaves uncovers suppressors, and what all leave, faint signals.
        for fitted in filter(len, np.split(strongest, [1])):
            scores = screens.residual(fitted, scores)
            run("residual", screens.alone, scores)
        if 1 < len(table.usable) <= pairs.MOST_COLUMNS:
            run("pair", screens.in_pairs, scores)
    return found


class _Screens:
    def __init__(self, table: Table, structure: Structure, seeds: Seeds) -> None:
        backend, rows = table.backend, table.rows
        table = coarse(table)
        assert table.n_bins is not None
        self._table, self._backend, self._structure = table, backend, structure
        self._n_slots, self._maps = int(table.n_bins.max()) + 1, RowMaps(table)
        self._draws = draws_for(backend, seeds, 0, Purpose.SCREENS)
        self._kept_maps: dict[tuple[int, int], list[Array]] = {}
        self._strength = np.zeros(len(table.cells))
        most = _MOST_VALUES // (2 + 2 * min(int(rows.strata.max()) or 1, _MOST_OUTPUTS))
        most = min(most, _MOST_ROWS_WITH_SHADOWS) if structure.shuffles.any() else most
        every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
        self.rows = RowSampler(rows, backend).sample(every, most, self._draws)
        if (kind := rows.kind).is_plain(rows):
            self.scores = target_scores(rows, self.rows.indices, _MOST_OUTPUTS, backend)
        else:  # one step of weighted least squares, as in a generalised linear model
            descent, curvature = kind.residuals(rows, np.zeros(rows.expected.shape))
            curvature = curvature.mean(axis=1)
            self.scores = backend.asarray(self.rows.take(descent / curvature[:, None]))
            self.rows = replace(
                self.rows, weights=training_weights(self.rows, backend.asarray(curvature))
            )

    def alone(self, columns: Ints, response: Response) -> Floats:
        """A grouped or drifting column must also stand out among shadows of its own."""
        real, freedom = self._statistics(columns, [self.rows.indices], response)
        tails = special.chdtrc(freedom[0], real[0])
        self._strength[columns] = (real[0] - freedom[0]).max(axis=1)
        kinds = np.column_stack([self._structure.shuffles, self._structure.flexibilities])[columns]
        # A few long pieces of a trend are still a trend. Short ones are a fair test of its slope.
        monotone = self._structure.monotone[columns]
        kinds[monotone, 1], tails[monotone, 1] = (
            flexibility_for(_TREND_RUNS, len(self._table.rows)),
            1,
        )
        checked = (kinds[:, 0] != Shuffle.ROWS) & (tails.min(axis=1) < _WORTH_FITTING)
        for shuffle, flexibility in np.unique(kinds[checked], axis=0).tolist():
            alike = checked & (kinds == (shuffle, flexibility)).all(axis=1)
            maps = self._shadow_maps(shuffle, flexibility)
            shadows = self._statistics(columns[alike], maps, response)[0]
            tails[alike] = np.maximum(tails[alike], tail_among_shadows(real[0, alike], shadows))
        return (tails / _TREND_AND_BINS).min(axis=1)

    def strongest_first(self, columns: Ints) -> Ints:
        return columns[np.argsort(-self._strength[columns], kind="stable")]

    def residual(self, columns: Ints, scores: Array) -> Array:
        """Take off the means by bin of one column after another.

        It needs no cross-fitting: a noise column is independent of any function of these.
        """
        backend, xp = self._backend, self._backend.xp
        weights = (
            xp.ones(len(scores), np.float64) if self.rows.weights is None else self.rows.weights
        )
        weights = weights[:, None] / weights.mean()
        scores = scores - (weights * scores).mean(axis=0)
        for column in columns:
            codes = self._codes(np.array([column]), [self.rows.indices])
            values = xp.concatenate([weights, weights * scores], axis=1).astype(np.float32)
            sums = backend.bin_sums(codes, xp.ascontiguousarray(values), self._n_slots)[0]
            means = sums[:, 1:] / (sums[:, :1] + TINY)
            by_chance = (sums[:, 0] > 0).sum() * (weights * scores * scores).sum() / len(scores)
            if (means * sums[:, 1:]).sum() > 2 * by_chance:
                scores = scores - means[xp.minimum(codes[0], np.uint8(self._n_slots - 1))]
        return scores

    def in_pairs(self, columns: Ints, response: Response) -> Floats:
        xp, usable, rows = self._backend.xp, self._table.usable, self.rows.indices
        rows = xp.arange(len(self._table.rows), dtype=np.int32) if rows is None else rows
        step = pairs.row_step(len(rows), len(usable))
        rows, terms, summed = (
            xp.ascontiguousarray(each[::step]) for each in (rows, response.terms, response.summed)
        )
        return pairs.pair_p_values(
            self._codes(usable, [rows]),
            np.searchsorted(usable, columns),
            self._structure.spans[columns],
            replace(response, terms=terms, summed=summed),
            self._n_slots,
            self._backend,
        )

    def _shadow_maps(self, shuffle: int, flexibility: int) -> list[Array]:
        """They cost more than the statistics, so later screens share as many as fit in a block."""
        rows, kept = self.rows.indices, self._kept_maps
        maps = kept.get((shuffle, flexibility)) or [
            self._maps.draw(shuffle, flexibility, rows, self._draws) for _ in range(_SHADOWS)
        ]
        if (len(kept) + 1) * _SHADOWS * len(maps[0]) <= _BLOCK_CELLS:
            kept[shuffle, flexibility] = maps
        return maps

    def _statistics(self, columns: Ints, maps: list[Array | None], response: Response) -> Floats:
        """The statistics and their degrees of freedom, each as maps x columns x 2."""
        width = max(len(response.summed), 8 * self._n_slots * response.summed.shape[1])
        step, found = max(1, _BLOCK_CELLS // (width * len(maps))), []
        for first in range(0, len(columns), step):
            codes = self._codes(columns[first : first + step], maps)
            both = statistics(codes, response, self._n_slots, self._backend)
            found.append(np.reshape(both, (2, len(maps), -1, 2)))
        return np.concatenate(found, axis=2)

    def _codes(self, columns: Ints, maps: list[Array | None]) -> Array:
        """The columns as read through each map of rows in turn."""
        n_rows = len(self._table.rows if maps[0] is None else maps[0])
        codes = self._backend.xp.empty((len(maps) * len(columns), n_rows), np.uint8)
        for slots, rows in zip(np.arange(len(codes)).reshape(len(maps), -1), maps, strict=True):
            self._backend.gather_columns(codes, slots, self._table.cells, columns, rows)
        return codes
