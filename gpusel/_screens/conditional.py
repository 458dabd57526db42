"""Tests whether each column adds information on the target to that of the known columns.

A model of the known columns is cross-fitted, and every candidate is tested against its held-out
residuals. The candidates that look promising are then tested again, with more regressed out of
them, and with dependent rows summed, and their gains are measured. `docs/conditional.md` describes
the method.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpusel._backend.base import MAX_BINS, Backend
from gpusel._backend.containers import row_means, row_squares, to_host
from gpusel._findings import REJECTED, TENTATIVE, Finding, Gains, Screened
from gpusel._plan import Seeds
from gpusel._probes.structure import Shuffle, Structure, groups_by_shuffle
from gpusel._readers.columns import Kind
from gpusel._screens.conditional_gains import Baseline, KnownTrees
from gpusel._screens.conditional_windows import WindowTests
from gpusel._screens.covariance import (
    TEST_SHARES,
    Clusters,
    ResidualTerms,
    Responses,
    orthonormalize,
    p_values,
)
from gpusel._screens.known import KnownColumns
from gpusel._screens.shortlist import listed
from gpusel._stats import q_values, simes
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened, with_fine_bins
from gpusel._table.row_set import RowSet
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.cross_fit import CrossFit
from gpusel._trial.samples import HostSample, sampled_rows
from gpusel._trial.scoring import Scorer
from gpusel._types import Array, Floats, Ints

# Budgets of memory and time, which trade against power. They are judgements.
_MAX_TESTED_ROWS = 2**18
_MIN_TESTED_ROWS = 2048
_MAX_KNOWN_CELLS = 2**25  # known columns x tested rows
_MAX_TESTED_OUTPUTS = 16  # of more, only this many principal components are tested

# A row's curvature is at least this share of the mean, as its residual is divided by the root of
# it. It is a judgement: a lower floor lets a few confident errors dominate the sums.
_MIN_RELATIVE_CURVATURE = 0.1

# Rows in time order are summed by stretches, each a few times as long as the span of rows over
# which the candidate depends on itself. The values are judgements: longer stretches are closer to
# independent, but leave the t-test fewer degrees of freedom.
_SPANS_PER_STRETCH = 4
_MIN_STRETCHES = 12
_MAX_STRETCHES = 512

# The thorough test takes out the products and curves of known columns that a candidate follows, and
# so would miss a derived column that the model needs. One whose gain is so many times its error is
# tested with them left in. It is a judgement: chance does not reach it, nor do mended flaws.
_CLEAR_GAIN = 4
_BEYOND_DOUBT = 1e-12  # A p-value that needs no second test. It only saves time.

# The tests' shares in their order. That of windows comes last, after those made of smooth terms.
_SHARES = np.array(list(TEST_SHARES.values()))
_WINDOW = len(_SHARES) - 1

# The candidates x rows that the first pass takes at a time. It changes only rounding.
_BLOCK_CELLS = 2**22

_NO_COLUMNS = np.empty(0, int)


def tested_rows(target: Target, n_known: int, seeds: Seeds, backend: Backend) -> HostSample:
    """Draw the rows that the tests use. There are fewer of them for many known columns."""
    affordable = _MAX_KNOWN_CELLS // max(n_known, 1)
    max_rows = int(np.clip(affordable, _MIN_TESTED_ROWS, _MAX_TESTED_ROWS))
    return sampled_rows(target, max_rows, seeds, backend)


class ConditionalTests:
    """The tests of all candidates of a table. Making one cross-fits the model, and `run` tests.

    Parameters
    ----------
    cross_fit : CrossFit
        Gives held-out predictions for the rows that `tested_rows` drew.
    weights : array of shape (n_drawn_rows,)
        The weights of those rows.
    modelled : sequence of int
        The units that the model predicts the target from.
    given_others : bool
        Whether each candidate is tested given all the other columns. If not, the modelled units
        are all that is known.
    time_ordered : bool
        Whether neighbouring rows may depend on one another.
    scoring : str, scorer or None
        What the gains are measured in, as for `Scorer`.
    """

    def __init__(
        self,
        table: BinnedTable,
        target: Target,
        structure: Structure,
        units: Units,
        *,
        cross_fit: CrossFit,
        weights: Floats,
        modelled: Sequence[int],
        given_others: bool,
        time_ordered: bool,
        scoring: Any,
    ) -> None:
        self._table = coarsened(table, MAX_BINS)
        self._fine_table = with_fine_bins(table)
        self._spans = structure.spans
        self._shuffles = structure.shuffles
        self._units = units
        self._jobs = cross_fit.jobs
        self._modelled = modelled
        self._given_others = given_others
        self._time_ordered = time_ordered

        # A modelled candidate is tested against predictions in which it is held constant.
        modelled_candidates = [unit for unit in modelled if unit < units.n_tested]
        self._predicted, predicted_without, folds, rivals = cross_fit.predictions(
            units.columns_of(modelled), [units.columns_of([unit]) for unit in modelled_candidates]
        )
        self._predicted_without = dict(zip(modelled_candidates, predicted_without, strict=True))

        # Only the rows that some split holds out have a prediction, and can be tested.
        self._held_out = np.flatnonzero(~np.isnan(self._predicted[:, 0]))
        self._rows = cross_fit.rows[self._held_out]
        self._target = target.subset(self._rows)
        self._weights = weights[self._held_out] / weights[self._held_out].mean()
        self._root_weights = self._root_weights_by(self._predicted)

        modelled_columns = table.usable[list(units.columns_of(modelled))]
        self._known_positions = table.usable if given_others else modelled_columns
        self._known = self._known_columns(self._known_positions)
        self._interaction_columns, self._interaction_terms = self._known.interaction_terms(
            modelled_columns
        )
        self._residuals = self._target_residuals(self._predicted)
        self._shared_responses = self._responses(self._residuals, self._interaction_terms)

        self._scorer = Scorer(self._target, table.backend, scoring)
        self._scored_folds = np.flatnonzero([len(fold) for fold in folds])
        self._folds = [self._fold_rows(folds[fold]) for fold in self._scored_folds]
        clusters = self._target.groups
        if clusters is None:
            clusters = self._stretches(_MIN_STRETCHES if time_ordered else table.n_rows)
        self._trees = KnownTrees(self._table, modelled_columns, self._rows, clusters)
        self._instability = self._instability_of(rivals)
        self._shared_baseline = None if given_others else self._baseline(self._predicted)

        # The results, for every column of the table.
        self._p_values = np.ones((len(TEST_SHARES), len(table.names)))
        self._correlations = np.full(len(table.names), np.nan)
        self._window_multiplicities = np.ones(len(table.names))
        self._window_slots = np.zeros((len(table.names), 2), int)
        self._is_open = np.zeros(len(table.names), bool)  # It still waits for a test.
        self._fold_gains = np.full((len(folds), units.n_tested), np.nan)
        self._gain_errors = np.full(units.n_tested, np.nan)

    def run(self, fdr: float) -> Screened:
        """Return each test's p-values for the usable columns, and their partial correlations.

        Any unit that could be selected at this `fdr` gets the thorough test, and its gain. A column
        for which there was no time gets a p-value of 1, and a tentative vote.
        """
        units = self._units
        candidates = self._table.usable[sorted(units.columns_of(range(units.n_tested)))]
        is_modelled = np.isin(units.of_column[candidates], list(self._predicted_without))
        self._is_open[candidates] = True
        self._test_roughly(candidates[~is_modelled])

        # A modelled candidate has had no rough test, as it is nearly always promising.
        combined = np.where(is_modelled, 0, simes(self._p_values[:, candidates], _SHARES))
        is_promising = listed(combined) | (q_values(combined) <= fdr)
        is_promising &= is_modelled | ~self._is_open[candidates]
        best_first = candidates[is_promising][np.argsort(combined[is_promising], kind="stable")]
        promising = list(dict.fromkeys(units.of_column[best_first].tolist()))
        self._is_open[np.isin(units.of_column, promising)] = True
        cutoff = fdr * len(promising) / units.n_tested  # Benjamini-Hochberg's, if all these pass.
        self._jobs.run("Tests and gains", lambda _, unit: self._test_unit(unit, cutoff), promising)

        self._p_values[:, self._is_open] = 1
        return self._screened()

    def _root_weights_by(self, predicted: Floats) -> Floats:
        """Return the root of each row's weight times the relative second derivative of its loss.

        With these weights, a regression is that of a score test in a generalised linear model.
        Several outputs share their mean. `predicted` is drawn rows x outputs.
        """
        kind = self._target.kind
        _, curvatures = kind.prediction_residuals(self._target, predicted[self._held_out])
        curvatures = curvatures.mean(axis=1)
        relative = np.maximum(curvatures / curvatures.mean(), _MIN_RELATIVE_CURVATURE)
        return (self._weights * relative) ** 0.5

    def _window_tests(self, predicted: Floats) -> WindowTests:
        backend = self._table.backend
        return WindowTests(
            self._fine_table,
            rows=backend.asarray(self._rows.astype(np.int32)),
            weights=backend.asarray(self._weights, np.float32),
            root_weights=backend.asarray(self._root_weights, np.float32),
            null_root_weights=backend.asarray(self._root_weights_by(predicted), np.float32),
        )

    def _known_columns(self, columns: Ints) -> KnownColumns:
        backend = self._table.backend
        units = self._units
        # A column in no unit gets a negative label of its own, so that it is in no block.
        lone_labels = -1 - np.arange(len(units.of_column))
        predicted = None if self._given_others else self._on_device(self._predicted[self._held_out])
        return KnownColumns(
            self._table,
            columns=columns,
            unit_of_column=np.where(units.in_a_unit, units.of_column, lone_labels),
            rows=backend.asarray(self._rows.astype(np.int32)),
            root_weights=backend.asarray(self._root_weights, np.float32),
            predicted=predicted,
        )

    def _test_roughly(self, columns: Ints) -> None:
        """Give a first, rough test to candidates that the model does not hold, in blocks.

        No lock is needed, here or for units, as each job writes the results of its own columns.
        """

        def on_block(_: Any, block: Ints) -> None:
            self._test(block, self._known.residualize(block, roughly=True), self._shared_responses)
            self._is_open[block] = False

        step = max(_BLOCK_CELLS // len(self._rows), 1)
        blocks = [columns[first : first + step] for first in range(0, len(columns), step)]
        self._jobs.run("First tests, in batches", on_block, blocks)
        self._scan_windows(columns[~self._is_open[columns]], self._predicted, self._residuals)

    def _test_unit(self, unit: int, cutoff: float) -> None:
        """Test a unit's columns thoroughly, and measure its gain if it reaches the `cutoff`."""
        columns = self._table.usable[list(self._units.columns_of([unit]))]
        predicted = self._predicted_without.get(unit, self._predicted)
        residuals = self._residuals
        if self._given_others:
            residuals = self._target_residuals(predicted, columns[0])
        first_p_value = 0 if unit in self._predicted_without else self._best_p_value(columns)
        if unit in self._predicted_without:
            self._scan_windows(columns, predicted, residuals)

        terms = [self._known.residualize(np.array([column])) for column in columns]
        for column, of_column in zip(columns.tolist(), terms, strict=True):
            self._test_thoroughly(column, of_column, predicted, residuals)
        if min(first_p_value, self._best_p_value(columns)) <= cutoff:
            gain, error = self._measure_gain(columns, terms, predicted)
            if gain > _CLEAR_GAIN * error:
                for column, of_column in zip(columns.tolist(), terms, strict=True):
                    self._test_plainly(column, of_column, residuals)
        self._is_open[columns] = False

    def _best_p_value(self, columns: Ints) -> float:
        return float(simes(self._p_values[:, columns].min(axis=1)[:, None], _SHARES)[0])

    def _test_plainly(self, column: int, plain: ResidualTerms, residuals: Array) -> None:
        """Test a candidate's `plain` terms, unless the thorough test has left no doubt."""
        columns = np.array([column])
        if self._best_p_value(columns) > _BEYOND_DOUBT and len(plain.candidates):
            responses = self._responses(residuals, self._interaction_terms_for(column))
            self._test(columns, orthonormalize(plain), responses, self._clusters(column))

    def _measure_gain(
        self, columns: Ints, terms: list[ResidualTerms], predicted: Floats
    ) -> tuple[float, float]:
        """Record and return the gain of one unit's `columns`, and its error.

        The step is made of all that the four tests look at.
        """
        backend = self._table.backend
        xp = backend.xp
        baseline = self._shared_baseline or self._baseline(predicted, columns)
        interacting = [each.values[xp.asarray(np.flatnonzero(each.may_interact))] for each in terms]
        factors = self._interaction_terms_for(columns[0])
        values = [each.values for each in terms]
        values.append(baseline.clear_products(xp.concatenate(interacting), factors))

        excluded = self._known.basis_terms_of_unit(columns[0])
        for column in columns[self._p_values[_WINDOW, columns] < 1].tolist():
            window = self._window_tests(predicted).indicator(column, self._window_slots[column])
            window = window * backend.asarray(self._root_weights, np.float32)
            values.append(self._known.projection.residualize(window, excluded))

        unit = self._units.of_column[columns[0]]
        gains, error = baseline.gains(xp.concatenate(values), self._cluster_labels(columns[0]))
        self._fold_gains[self._scored_folds, unit] = gains
        self._gain_errors[unit] = error
        return float(np.nansum(gains) / max(np.isfinite(gains).sum(), 1)), error

    def _baseline(self, predicted: Floats, lacking: Ints = _NO_COLUMNS) -> Baseline:
        """Return what gains are measured against, for a model that is `lacking` one unit."""
        excluded = self._known.basis_terms_of_unit(lacking[0]) if len(lacking) else None
        return Baseline(
            self._scorer,
            self._folds,
            predicted[self._held_out].astype(float),
            weights=self._weights,
            root_weights=self._root_weights,
            residualize=partial(self._known.projection.residualize, excluded=excluded),
            instability=self._instability,
            trees=self._trees,
            excluded=lacking,
        )

    def _instability_of(self, rivals: list[Floats]) -> Floats:
        """Return the part of each residual that is a refit's noise, from two models' difference."""
        if len(rivals) < 2:
            return np.zeros((len(self._rows), 1))
        first, second = (
            self._target.kind.prediction_residuals(self._target, predicted[self._held_out])[0]
            for predicted in rivals
        )
        return (first - second) / 2**0.5

    def _fold_rows(self, drawn_positions: Ints) -> RowSet:
        """Return some of the drawn rows by their positions among the tested ones."""
        backend = self._table.backend
        positions = self._held_out.searchsorted(drawn_positions)
        weights = backend.asarray(self._weights[positions]) if np.ptp(self._weights) else None
        return RowSet(backend.asarray(positions, np.int32), weights)

    def _scan_windows(self, columns: Ints, predicted: Floats, residuals: Array) -> None:
        """Record each column's best window, with a first p-value."""
        if not len(columns):
            return
        windows = self._window_tests(predicted).scan(columns, residuals)
        self._p_values[_WINDOW, columns] = windows.p_values
        self._window_multiplicities[columns] = windows.multiplicities
        self._window_slots[columns] = windows.slots

    def _test_thoroughly(
        self, column: int, plain: ResidualTerms, predicted: Floats, residuals: Array
    ) -> None:
        """Test a candidate's `plain` terms on a richer basis, and allowing for dependent rows."""
        interaction_terms = self._interaction_terms_for(column)
        terms, residuals = self._known.residualize_thoroughly(
            column,
            plain,
            interaction_terms=interaction_terms,
            predicted=self._on_device(predicted[self._held_out]),
            target_residuals=residuals,
        )
        responses = self._shared_responses
        if residuals is not self._residuals:
            responses = self._responses(residuals, interaction_terms)
        clusters = self._clusters(column)
        self._test(np.array([column]), orthonormalize(terms), responses, clusters)
        self._p_values[_WINDOW, column] = self._window_p_value(
            column, predicted, residuals, clusters
        )

    def _window_p_value(
        self, column: int, predicted: Floats, residuals: Array, clusters: Clusters | None
    ) -> float:
        """Return the p-value of a candidate's best window; 1 if another test does better anyway."""
        of_tests = self._p_values[:, column]
        if np.argmin(of_tests / _SHARES) != _WINDOW:
            return 1.0

        unit_of_column = self._units.of_column
        known = self._known_positions
        excluded = self._known.basis_terms_of_unit(column)
        p_value = self._window_tests(predicted).p_value(
            column,
            self._window_slots[column],
            known=known[unit_of_column[known] != unit_of_column[column]],
            residuals=residuals,
            residualize=partial(self._known.projection.residualize, excluded=excluded),
            clusters=clusters,
        )
        return float(np.clip(self._window_multiplicities[column] * p_value, of_tests[_WINDOW], 1))

    def _test(
        self,
        columns: Ints,
        terms: ResidualTerms,
        responses: Responses,
        clusters: Clusters | None = None,
    ) -> None:
        """Record the p-values and partial correlations of `columns`, in place of earlier ones."""
        if not len(terms.candidates):
            self._p_values[:_WINDOW, columns] = 1
            return
        self._p_values[:_WINDOW, columns] = p_values(terms, responses, len(columns), clusters)

        residuals = responses.residuals
        if len(residuals) == 1:  # several outputs have no one direction
            sums = to_host(terms.values @ residuals.T)[:, 0]
            squares = row_squares(terms.values) * row_squares(residuals)
            correlations = sums / (squares + 1e-300) ** 0.5
            with_trend = columns[terms.candidates[terms.is_trend]]
            self._correlations[with_trend] = correlations[terms.is_trend]

    def _target_residuals(self, predicted: Floats, column: int | None = None) -> Array:
        """Return the target's residuals, as outputs x tested rows, each with a mean square of 1.

        `predicted` is drawn rows x outputs. The residuals are the negative gradient of the loss,
        weighted so that their products with a weighted term are the scores of a likelihood.

        The known columns are regressed out, but for the unit of the candidate `column`. Without
        a `column`, a basis that holds the candidates is not used, as it would take their effects.
        """
        residuals = self._target.kind.prediction_residuals(
            self._target, predicted[self._held_out].astype(float)
        )[0]
        if residuals.shape[1] > _MAX_TESTED_OUTPUTS:
            eigenvectors = np.linalg.eigh(residuals.T @ residuals)[1]
            residuals = residuals @ eigenvectors[:, -_MAX_TESTED_OUTPUTS:]
        residuals = residuals / (np.abs(residuals).max(axis=0) + 1e-300)  # within a float32's range
        residuals = self._on_device(residuals * (self._weights / self._root_weights)[:, None])

        if column is not None:
            excluded = self._known.basis_terms_of_unit(column)
            residuals = self._known.projection.residualize(residuals, excluded)
        elif not self._given_others:
            residuals = self._known.projection.residualize(residuals)
        return residuals / (row_means(residuals * residuals) ** 0.5 + 1e-30)

    def _responses(self, residuals: Array, interaction_terms: Array) -> Responses:
        return Responses(residuals, interaction_terms, self._known.projection.variance_ratio)

    def _interaction_terms_for(self, column: int) -> Array:
        """Return the interaction terms of all units but this column's, as terms x rows."""
        unit_of_column = self._units.of_column
        is_other = unit_of_column[self._interaction_columns] != unit_of_column[column]
        if is_other.all():
            return self._interaction_terms
        return self._interaction_terms[self._table.backend.asarray(np.flatnonzero(is_other))]

    def _clusters(self, column: int) -> Clusters | None:
        labels = self._cluster_labels(column)
        return None if labels is None else Clusters.from_labels(labels, like=self._residuals)

    def _cluster_labels(self, column: int) -> Ints | None:
        """Return each row's group, or stretch of time that suits this column; None for neither."""
        shuffle = self._shuffles[column]
        groupings = groups_by_shuffle(self._target)
        if groupings and shuffle != Shuffle.RUNS:
            return groupings.get(shuffle, groupings[Shuffle.GROUPS])
        if not self._time_ordered:
            return None
        n_stretches = self._table.n_rows / (_SPANS_PER_STRETCH * self._spans[column])
        return self._stretches(int(np.clip(n_stretches, _MIN_STRETCHES, _MAX_STRETCHES)))

    def _stretches(self, count: int) -> Ints:
        """Return each tested row's stretch, if the table is cut into so many."""
        return self._rows.astype(np.int64) * count // self._table.n_rows

    def _screened(self) -> Screened:
        """Return the recorded results for the usable columns."""
        table = self._table
        by_test = self._p_values[:, table.usable]
        votes = np.where(self._is_open[table.usable], TENTATIVE, REJECTED)
        findings = [
            Finding(name, p_values, share, votes)
            for (name, share), p_values in zip(TEST_SHARES.items(), by_test, strict=True)
        ]

        # The codes of many levels may rise with the target, but that is no direction to report.
        has_many_levels = np.isin(np.arange(len(table.names)), list(table.levels))
        has_direction = (table.kinds == Kind.NUMBER) | ~has_many_levels
        correlations = np.where(has_direction, self._correlations, np.nan)
        return Screened(
            findings,
            figures={"partial_correlation": correlations[table.usable]},
            modelled=tuple(self._modelled),
            gains=Gains(self._fold_gains, self._gain_errors, bool(self._is_open.any())),
        )

    def _on_device(self, per_row: Floats) -> Array:
        """Turn a host array of rows x outputs into float32 outputs x rows on the device."""
        return self._table.backend.asarray(np.ascontiguousarray(per_row.T, np.float32))
