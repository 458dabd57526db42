"""Tests whether each column adds information on the target to that of the known columns.

A model of the known columns is cross-fitted, and every candidate is tested against its held-out
residuals. The candidates that look promising are then tested again, with more regressed out of
them, and with dependent rows summed, and their gains are measured. `docs/methods/conditional.md`
describes the method.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpusel._backend.base import MAX_BINS
from gpusel._backend.containers import row_means, row_squares, to_host
from gpusel._findings import REJECTED, TENTATIVE, Finding, Gains, Screened
from gpusel._probes.structure import Structure
from gpusel._readers.columns import Kind
from gpusel._screens.conditional_gains import Baseline, Baselines
from gpusel._screens.conditional_rows import HeldOutRows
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
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.cross_fit import CrossFit
from gpusel._trial.samples import HostSample
from gpusel._types import Array, Floats, Ints

# Of more outputs, only this many principal components are tested. It is a budget of time.
_MAX_TESTED_OUTPUTS = 16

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

# The promising units share a pass over the basis in batches of at most so many units x rows. There
# are enough batches to keep the threads busy. Both change only rounding.
_BATCH_CELLS = 2**19
_MIN_BATCHES = 10

_NO_COLUMNS = np.empty(0, int)


class ConditionalTests:
    """The tests of all candidates of a table. Making one cross-fits the model, and `run` tests.

    Parameters
    ----------
    cross_fit : CrossFit
        Gives held-out predictions for the `drawn` rows.
    drawn : HostSample
        What `draw_rows` gave.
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
        drawn: HostSample,
        modelled: Sequence[int],
        given_others: bool,
        time_ordered: bool,
        scoring: Any,
    ) -> None:
        self._table = coarsened(table, MAX_BINS)
        self._fine_table = with_fine_bins(table)
        self._units = units
        self._jobs = cross_fit.jobs
        self._modelled = modelled
        self._given_others = given_others

        # A modelled candidate is tested against predictions in which it is held constant.
        modelled_candidates = [unit for unit in modelled if unit < units.n_tested]
        predictions = cross_fit.predictions(
            units.columns_of(modelled), [units.columns_of([unit]) for unit in modelled_candidates]
        )
        self._predicted = predictions.plain
        self._predicted_without = dict(zip(modelled_candidates, predictions.blanked, strict=True))
        self._rows = HeldOutRows(
            table,
            target,
            structure,
            drawn=drawn,
            predicted=self._predicted,
            time_ordered=time_ordered,
        )

        modelled_columns = table.usable[list(units.columns_of(modelled))]
        self._known_positions = table.usable if given_others else modelled_columns
        self._known = self._known_columns(self._known_positions)
        self._interaction_columns, self._interaction_terms = self._known.interaction_terms(
            modelled_columns
        )
        self._residuals = self._target_residuals(self._predicted)
        self._shared_responses = self._responses(self._residuals, self._interaction_terms)

        self._baselines = Baselines(
            self._table,
            self._rows,
            modelled=modelled_columns,
            predictions=predictions,
            scoring=scoring,
        )
        self._shared_baseline = None if given_others else self._baseline(self._predicted)

        # The results, for every column of the table.
        self._p_values = np.ones((len(TEST_SHARES), len(table.names)))
        self._correlations = np.full(len(table.names), np.nan)
        self._window_multiplicities = np.ones(len(table.names))
        self._window_slots = np.zeros((len(table.names), 2), int)
        self._is_open = np.zeros(len(table.names), bool)  # It still waits for a test.
        self._fold_gains = np.full((len(predictions.folds), units.n_tested), np.nan)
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
        step = min(math.ceil(len(promising) / _MIN_BATCHES), _BATCH_CELLS // len(self._rows))
        batches = _in_batches(promising, max(step, 1))
        self._jobs.run("Tests and gains", lambda _, batch: self._test_units(batch, cutoff), batches)

        self._p_values[:, self._is_open] = 1
        return self._screened()

    def _held_out(self, predicted: Floats) -> Array:
        """Turn predictions of drawn rows x outputs into outputs x tested rows on the device."""
        return self._rows.on_device(predicted[self._rows.positions])

    def _window_tests(self, predicted: Floats) -> WindowTests:
        backend = self._table.backend
        return WindowTests(
            self._fine_table,
            rows=backend.asarray(self._rows.indices.astype(np.int32)),
            weights=backend.asarray(self._rows.weights, np.float32),
            root_weights=backend.asarray(self._rows.root_weights, np.float32),
            null_root_weights=backend.asarray(self._rows.root_weights_by(predicted), np.float32),
        )

    def _known_columns(self, columns: Ints) -> KnownColumns:
        backend = self._table.backend
        units = self._units
        # A column in no unit gets a negative label of its own, so that it is in no block.
        lone_labels = -1 - np.arange(len(units.of_column))
        predicted = None if self._given_others else self._held_out(self._predicted)
        return KnownColumns(
            self._table,
            columns=columns,
            unit_of_column=np.where(units.in_a_unit, units.of_column, lone_labels),
            rows=backend.asarray(self._rows.indices.astype(np.int32)),
            root_weights=backend.asarray(self._rows.root_weights, np.float32),
            predicted=predicted,
        )

    def _test_roughly(self, columns: Ints) -> None:
        """Give a first, rough test to candidates that the model does not hold, in blocks.

        No lock is needed, here or for units, as each job writes the results of its own columns.
        """

        def on_block(_: Any, block: Ints) -> None:
            self._test(block, self._known.residualize(block, roughly=True), self._shared_responses)
            self._is_open[block] = False

        blocks = _in_batches(columns, max(_BLOCK_CELLS // len(self._rows), 1))
        self._jobs.run("First tests, in batches", on_block, blocks)
        self._scan_windows(columns[~self._is_open[columns]], self._predicted, self._residuals)

    def _test_units(self, batch: Sequence[int], cutoff: float) -> None:
        """Regress the known columns out of some units at once, and then test each of them."""
        columns = np.flatnonzero(np.isin(self._units.of_column, batch) & ~self._table.constant)
        terms = self._known.residualize(columns)
        for unit in batch:
            places = np.flatnonzero(self._units.of_column[columns] == unit).tolist()
            self._test_unit(columns[places], [terms.of_candidate(each) for each in places], cutoff)

    def _test_unit(self, columns: Ints, terms: list[ResidualTerms], cutoff: float) -> None:
        """Test a unit's columns thoroughly, and measure its gain if it reaches the `cutoff`."""
        unit = self._units.of_column[columns[0]]
        predicted = self._predicted_without.get(unit, self._predicted)
        residuals = self._residuals
        if self._given_others:
            residuals = self._target_residuals(predicted, columns[0])
        first_p_value = 0 if unit in self._predicted_without else self._best_p_value(columns)
        if unit in self._predicted_without:
            self._scan_windows(columns, predicted, residuals)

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
            window = window * backend.asarray(self._rows.root_weights, np.float32)
            values.append(self._known.projection.residualize(window, excluded))

        unit = self._units.of_column[columns[0]]
        gains, error = baseline.gains(xp.concatenate(values), self._rows.clusters_for(columns[0]))
        self._fold_gains[self._baselines.scored_folds, unit] = gains
        self._gain_errors[unit] = error
        return float(np.nansum(gains) / max(np.isfinite(gains).sum(), 1)), error

    def _baseline(self, predicted: Floats, lacking: Ints = _NO_COLUMNS) -> Baseline:
        """Return what gains are measured against, for a model that is `lacking` one unit."""
        excluded = self._known.basis_terms_of_unit(lacking[0]) if len(lacking) else None
        residualize = partial(self._known.projection.residualize, excluded=excluded)
        return self._baselines.of(predicted, residualize, lacking)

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
            predicted=self._held_out(predicted),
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
        rows = self._rows
        residuals, _ = rows.residuals(predicted)
        if residuals.shape[1] > _MAX_TESTED_OUTPUTS:
            eigenvectors = np.linalg.eigh(residuals.T @ residuals)[1]
            residuals = residuals @ eigenvectors[:, -_MAX_TESTED_OUTPUTS:]
        residuals = residuals / (np.abs(residuals).max(axis=0) + 1e-300)  # within a float32's range
        residuals = rows.on_device(residuals * (rows.weights / rows.root_weights)[:, None])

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
        labels = self._rows.clusters_for(column)
        return None if labels is None else Clusters.from_labels(labels, like=self._residuals)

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


def _in_batches(items: Any, size: int) -> list[Any]:
    """Cut a list or an array into consecutive pieces of at most `size` items."""
    return [items[first : first + size] for first in range(0, len(items), size)]
