"""Lists the sets of columns that act together, beyond what their parts do.

The screens' residuals are on a scale of their own, on which two strong columns always seem to
interact. So the columns that the screens have found get an additive model on the scale of the
target's link, and sets are added to that one by one, each by Rao's score test.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._backend.host import blas_threads
from gpusel._findings import Interaction
from gpusel._screens.interactions.budget import Budget
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.clusters import between_clusters, clusters_of
from gpusel._screens.interactions.factors import Fitted
from gpusel._screens.interactions.joint_effects import joint_effect, weakest_members
from gpusel._screens.interactions.links import Link, links_of
from gpusel._screens.interactions.main_effects import main_effects, missed_effects
from gpusel._screens.interactions.members import column_priors
from gpusel._screens.interactions.model import Model, sample_size
from gpusel._screens.interactions.scanner import Nominees
from gpusel._screens.interactions.score_tests import MAX_P_VALUE, Candidate, take_best
from gpusel._screens.interactions.search import Search, SearchOptions, sets_of
from gpusel._screens.rows import RowBlock
from gpusel._screens.shortlist import listed
from gpusel._screens.state import STRONG_LEVEL, Screening
from gpusel._screens.tails import TINY
from gpusel._types import Array, Floats, Ints

# The parts of the level for pairs, triples and so on. Each further order gets half of the last.
_ORDER_SHARES = {2: 0.75, 3: 0.2}
_SHARE_OF_FOURS = 0.025

# These are budgets of time. They limit the list to 72 pairs, and 24 sets of each higher order.
_MAX_ROUNDS = 3
_MAX_REFINEMENTS = 2
_MAX_ENCODED_COLUMNS = 2
_MAX_PAIRS = 24
_MAX_OF_HIGHER_ORDERS = 8
_MAX_PREFIXES = 32
_MAX_TESTED_TERMS = 512

# One pair that is mere chance gets a table, or fewer past so many rows. Each higher order gets a
# quarter of that.
_ROWS_FOR_ONE_BY_CHANCE = 2**21

# Only a set whose statistic would pass if it were this many times as large meets the whole model.
_LEEWAY = 1.5

# The model is fitted again before a set is taken that is this many times weaker than the round's
# best, as the best one's effect is only approximate until then. It is a judgement.
_MAX_RATIO_IN_A_ROUND = 8

# An encoding follows the effect of many levels only roughly, and columns that are alike within the
# levels would explain the rest. So a score's variance is raised by this share of the deviance that
# the encoded column explains, times the share of the set's effect that its levels could hold.
_MISFIT_SHARE_OF_LEVELS = 0.02

# A set is pure if no member's own effect explains this share of what the set does. A judgement.
_MAX_SHARE_IN_A_PURE_SET = 0.25


@dataclass(frozen=True, eq=False)
class _Standardised:
    """Gives a block's weighted residuals in their standard deviations."""

    fitted: Fitted
    scale: float

    def __call__(self, block: RowBlock) -> Array:
        return self.fitted.residuals(block) * (1 / self.scale)


def list_interactions(state: Screening) -> tuple[Interaction, ...]:
    """Return the sets that act together, the strongest first. Call it after all the screens."""
    p_values = state.best_p_values
    is_related = listed(p_values) & (p_values * state.n_columns <= 1)
    if state.searched.shapes is None or is_related.sum() < 2:
        return ()

    # If the model cannot hold all related columns, those that a set has brought in come first.
    is_strong_alone = state.p_values_alone * state.n_columns <= STRONG_LEVEL
    by_strength = state.strongest(state.n_columns, p_values, math.inf)
    related = by_strength[is_related[by_strength]]
    related = related[np.argsort(is_strong_alone[related], kind="stable")]

    links = links_of(state.target)
    priors = column_priors(state.n_columns, np.flatnonzero(is_strong_alone))
    found: dict[tuple[int, ...], list[Interaction]] = defaultdict(list)
    # NumPy and SciPy each bring a pool of threads, and the two would spin against each other.
    with blas_threads(1):
        for link in links:
            for interaction in _Listing(state, link, related, priors, len(links)).run():
                found[interaction.columns].append(interaction)

    # A set may have been taken with several shapes, and for several outputs.
    merged = [
        min(same, key=lambda each: each.adjusted_p_value)._replace(
            strength=min(sum(each.strength for each in same) / len(links), 1),
            is_pure=max(same, key=lambda each: each.strength).is_pure,
        )
        for same in found.values()
    ]
    return tuple(sorted(merged, key=lambda each: -each.strength))


class _Listing:
    """Adds sets to the model of one output, in rounds."""

    def __init__(
        self,
        state: Screening,
        link: Link,
        related: Ints,
        priors: Floats,
        n_links: int,
    ) -> None:
        self._state = state
        self._priors = np.zeros(state.fitted_rows.table.n_columns)
        self._priors[state.usable] = priors
        self._n_links = n_links
        self._rows = state.on_all_rows.rows

        positions = state.usable[related]
        weights = state.on_all_rows.bin_weights(positions)
        has_order = state.on_all_rows.has_order[positions]
        n_rows = self._rows.n_rows
        factors = main_effects(positions, weights, has_order, n_rows)
        self._model = Model(link, factors, self._rows, state.sample(sample_size(factors, n_rows)))

        n_modelled = len(factors)
        assert state.searched.shapes is not None
        self._shapes, new_splits = state.searched.shapes.with_splits_of(related[:n_modelled])
        self._prefixes = _prefixes_by_order(state.searched.nominees, new_splits)
        alone, self._of_main_effects = self._model.explained()
        self._alone = dict(zip(positions[:n_modelled].tolist(), alone.tolist(), strict=True))

        # Where the rows are held elsewhere, their levels are not known here.
        levels = state.fitted_rows.table.levels
        encoded = [column for column in self._alone if len(levels.get(column, ())) == n_rows]
        encoded.sort(key=self._alone.__getitem__, reverse=True)
        self._levels = {each: to_host(levels[each]) for each in encoded[:_MAX_ENCODED_COLUMNS]}

        for _ in range(_MAX_REFINEMENTS):
            if not (missed := missed_effects(self._model)):
                break
            self._model.add(missed)

    def run(self) -> list[Interaction]:
        """Return the sets that are taken."""
        model = self._model
        remaining_deviance = model.sums.deviance + TINY
        interactions: list[Interaction] = []
        for round_number in range(_MAX_ROUNDS):
            max_ratio = _MAX_RATIO_IN_A_ROUND if round_number + 1 < _MAX_ROUNDS else math.inf
            candidates = self._candidates()
            taken, has_more = take_best(model, candidates, self._of_main_effects, max_ratio)
            if not taken:
                break

            # Another round pays if sets were put off or crowded out, or if much less noise is left
            # to hide any. The sets then share the new fit's real gain, by their approximate ones.
            before = model.sums.deviance
            gain = approximate = sum(test.explained for test in taken) + TINY
            is_crowded = len(taken) >= _MAX_OF_HIGHER_ORDERS
            goes_on = has_more or is_crowded or approximate > before / _MAX_RATIO_IN_A_ROUND
            if goes_on:
                model.add([test.candidate.effect.factor for test in taken])
                gain = max(before - model.sums.deviance, TINY)
            for test in taken:
                candidate = test.candidate
                explained = gain * test.explained / approximate
                alone = max(self._alone[column] for column in candidate.columns)
                interactions.append(
                    Interaction(
                        columns=candidate.columns,
                        strength=explained / remaining_deviance,
                        p_value=test.p_value,
                        adjusted_p_value=test.p_value / candidate.share,
                        is_pure=bool(alone < _MAX_SHARE_IN_A_PURE_SET * explained),
                    )
                )
            if not goes_on:
                break
        return interactions

    def _candidates(self) -> list[Candidate]:
        """Return the sets that stand out in their own tables, the best first."""
        scored = []
        for sets in self._nominated():
            if len(sets):
                scored += self._standing_out(JointCells.of(self._shapes, sets))

        candidates = [candidate for _, candidate in sorted(scored, key=lambda each: -each[0])]
        n_terms = np.cumsum([len(candidate.effect.scores) for candidate in candidates])
        return candidates[: np.searchsorted(n_terms, _MAX_TESTED_TERMS, side="right")]

    def _nominated(self) -> Iterator[Ints]:
        """Yield the best sets of shapes of each order, against the model's residuals.

        All pairs are searched again. Larger sets are sought near the screens' own nominees.
        """
        model = self._model
        if self._shapes.n_leading < 2:
            return
        scale = math.sqrt(model.sums.squared_residuals / self._rows.n_rows) + TINY
        backend = self._state.fitted_rows.table.backend
        budget = Budget(backend, self._rows.n_rows, self._state.n_columns)
        terms = _Standardised(model.fitted, scale)
        search = Search(self._rows, self._shapes, terms, 0, budget, SearchOptions())

        n_by_chance = min(_ROWS_FOR_ONE_BY_CHANCE / self._rows.n_rows, 1)
        pairs = search.nominees(2, np.empty(0, int), n_by_chance)
        yield sets_of(pairs, self._shapes)[:_MAX_PAIRS]
        for prefixes in self._prefixes:
            larger = search.extend(prefixes, n_by_chance / 4)
            yield sets_of(larger, self._shapes)[:_MAX_OF_HIGHER_ORDERS]

    def _standing_out(self, cells: JointCells) -> list[tuple[float, Candidate]]:
        """Return those of some sets that may pass, each after its statistic.

        Each member must first add to the others, which is quick to test for all sets at once.
        """
        dispersion = self._model.dispersion
        tables = self._rows.add_up(partial(_tables_of_block, cells, self._model.fitted))
        shares = self._shares(cells)
        is_promising = weakest_members(cells, tables, dispersion, _LEEWAY) <= MAX_P_VALUE * shares

        scored = []
        for place in np.flatnonzero(is_promising):
            own = cells.take(slice(place, place + 1))
            effect = joint_effect(own, tables[place], dispersion)
            if len(effect.scores):
                columns = tuple(sorted(own.table_columns[0].tolist()))
                candidate = Candidate(effect, columns, float(shares[place]))
                statistic = float((effect.scores**2 / effect.variances - 1).sum())
                scored.append((statistic, self._allowing_for_clusters(candidate, own)))
        return scored

    def _shares(self, cells: JointCells) -> Floats:
        """Return some sets' shares of the level. Those of all possible sets add up to at most 1."""
        order = cells.order
        of_order = _ORDER_SHARES.get(order, _SHARE_OF_FOURS / 2 ** (order - 4))
        priors = self._shapes.priors[cells.members] * self._priors[cells.table_columns]
        return of_order * math.factorial(order) * priors.prod(axis=1) / self._n_links

    def _allowing_for_clusters(self, candidate: Candidate, cells: JointCells) -> Candidate:
        """Return the candidate with the inflation that dependent rows call for.

        If all its members are alike within clusters, those are too few to show it in many terms. So
        it is at least the shortest of their spans.
        """
        state = self._state
        effect = candidate.effect
        direction = effect.scores / (np.linalg.norm(effect.scores) + TINY)
        expected = float(direction**2 @ effect.variances) + TINY
        columns = cells.table_columns[0]
        candidate = candidate._replace(inflation=state.structure.spans[columns].min())

        # Each clustering comes with the deviance that its own column explains, if it is one.
        of_set = clusters_of(columns, state.structure, state.target, self._rows.n_rows)
        clusterings = [(clusters, 0.0) for clusters in of_set]
        clusterings += [(levels, self._alone[column]) for column, levels in self._levels.items()]
        by_cell = direction @ effect.factor.terms
        for clusters, explained in clusterings:
            between = between_clusters(clusters, self._rows, self._model.fitted, cells, by_cell)
            misfit = _MISFIT_SHARE_OF_LEVELS * explained * between.held
            candidate = candidate._replace(misfit=candidate.misfit + misfit)
            if between.variance / expected > candidate.inflation:
                candidate = candidate._replace(
                    inflation=between.variance / expected,
                    denominator_freedom=between.degrees_of_freedom,
                )
        return candidate


def _prefixes_by_order(nominees: list[Nominees], new_splits: Ints) -> list[Ints]:
    """Return the best nominees of each order past 2 without their last splits, numbered anew."""
    by_order: dict[int, list[Nominees]] = defaultdict(list)
    for splits, statistics in nominees:
        are_modelled = (new_splits[splits] >= 0).all(axis=1)
        renumbered = Nominees(new_splits[splits[are_modelled]], statistics[are_modelled])
        by_order[splits.shape[1]].append(renumbered)
    best = [Nominees.best_of(parts).splits for order, parts in by_order.items() if order > 2]
    return [splits[:_MAX_PREFIXES, :-1] for splits in best]


def _tables_of_block(cells: JointCells, fitted: Fitted, block: RowBlock) -> Floats:
    return cells.sums(block, fitted.moments(block))
