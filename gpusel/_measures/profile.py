"""All measures of each column, from one pass over a sample of the rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._backend.fine_cuts import ONE_VALUE
from gpusel._measures.divergence import divergence, stability_indices
from gpusel._measures.gini import PeriodGinis, best_view, by_own_ranks, overall_ginis, period_ginis
from gpusel._measures.sample import Histograms, MeasuredSample
from gpusel._measures.verdicts import Verdicts, verdicts_of
from gpusel._plan import Seeds
from gpusel._probes.structure import Structure
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._target.periods import equal_stretches
from gpusel._target.scores import design_effect
from gpusel._target.target import Target
from gpusel._types import Floats, Ints, Mask

# If a fine bin of several values holds over this share of a period, the codes are too coarse to
# order its rows. A far tail is cut so that none of its bins holds over two thirds.
_MAX_SHARE_IN_A_BIN = 0.8


class ByPeriod(NamedTuple):
    """The measures within each period. The arrays from `missing` on are periods x columns."""

    labels: list[Any]
    n_rows: list[int]
    over_time: NDArray[np.object_]  # Each column's verdict.
    missing: Floats
    gini: Floats  # NaN where it cannot be measured.
    gini_se: Floats
    psi: Floats
    has_shifted: Mask
    has_failed: Mask


class Profile(NamedTuple):
    """What each of a table's columns tells by itself."""

    gini: Floats
    information_value: Floats  # NaN unless the target has two classes.
    by_period: ByPeriod | None


def profile_of(table: BinnedTable, target: Target, structure: Structure, seeds: Seeds) -> Profile:
    """Measure all columns. Rows in time order that have no periods are cut into stretches."""
    periods = target.periods
    if periods is None and structure.time_ordered:
        periods = equal_stretches(len(target))
    sample = MeasuredSample(table, target, periods, seeds)
    within_periods = None if periods is None else _WithinPeriods(sample, structure)

    has_two_classes = bool(target.classes) and target.n_predicted == 1
    gini = np.zeros(table.n_columns)
    information_value = np.full(table.n_columns, 0 if has_two_classes else np.nan, float)

    def measure(columns: Ints, histograms: Histograms) -> None:
        gini[columns] = overall_ginis(histograms.overall, sample.overall).max(axis=0).clip(0, 1)
        if has_two_classes:
            information_value[columns] = _information_values(histograms, sample)
        if within_periods is not None:
            within_periods.add(columns, histograms)

    sample.for_each_block(sample.coarse, np.arange(table.n_columns), measure)
    by_period = None if within_periods is None else within_periods.finished()
    return Profile(gini, information_value, by_period)


def _information_values(histograms: Histograms, sample: MeasuredSample) -> Floats:
    """Return the divergence between the two classes' shares of each column's bins."""
    is_event = sample.rows.take(sample.target.values)[:, 0] == 1
    event_rate = np.average(is_event, weights=sample.rows.weights)
    shares, excess = histograms.overall[0]
    of_events = shares + (1 - event_rate) * excess
    of_others = shares - event_rate * excess
    return divergence(of_events, max(is_event.sum(), 1), of_others, max((~is_event).sum(), 1))


class _WithinPeriods:
    """Collects the measures by period, for block after block of columns."""

    def __init__(self, sample: MeasuredSample, structure: Structure) -> None:
        self._sample = sample
        self._n_columns = sample.coarse.n_columns
        # Rows count as one only as far as they are alike in both the column and the target.
        self._spans = structure.spans
        if self._spans.max() > 1:
            self._spans = np.minimum(self._spans, sample.span(structure.time_ordered))
        # A column's span in time is long if it drifts, which is the very shift that is sought.
        groups = sample.target.groups
        self._group_spans = structure.spans.clip(max=1 if groups is None else design_effect(groups))
        self._weights = np.array([part.weights.sum() for part in sample.parts])
        self._squared_weights = np.array([part.weights @ part.weights for part in sample.parts])

        shape = (len(sample.parts), self._n_columns)
        self._missing = np.zeros(shape)
        self._psi = np.zeros(shape)
        self._has_shifted = np.zeros(shape, bool)
        self._is_usual = np.ones(shape, bool)  # Where a column's usual effect is measured.
        self._ginis = PeriodGinis(
            gini=np.zeros(shape),
            variance=np.zeros(shape),
            null_variance=np.zeros(shape),
            information=np.zeros(shape),
            clarity=np.zeros((1, self._n_columns)),
        )

    def add(self, columns: Ints, histograms: Histograms) -> None:
        """Measure these columns, given their coarse histograms."""
        effective_rows = self._weights**2 / self._squared_weights
        psi, has_shifted = stability_indices(
            histograms.shares,
            self._weights,
            effective_rows,
            self._group_spans[columns],
            self._n_columns,
        )
        self._missing[:, columns] = histograms.shares[..., -1].round(6)  # They were float32.
        self._psi[:, columns] = psi
        self._has_shifted[:, columns] = has_shifted

        by_value = self._period_ginis(columns, histograms)
        self._store(columns, best_view(by_value, np.ones(by_value.gini.shape, bool)))

        # Only numbers that have shifted need their fine bins.
        sample = self._sample
        shifted = columns[has_shifted.any(axis=0) & (sample.fine.kinds[columns] == Kind.NUMBER)]

        def add_shifted(block: Ints, fine: Histograms) -> None:
            places = columns.searchsorted(block)
            self._add_shifted(block, fine, PeriodGinis(*(each[..., places] for each in by_value)))

        sample.for_each_block(sample.fine, shifted, add_shifted)

    def finished(self) -> ByPeriod:
        """Return all measures, with the verdicts."""
        verdicts = self._verdicts()
        is_measured = self._ginis.information > 0
        return ByPeriod(
            labels=self._sample.labels,
            n_rows=self._sample.sizes,
            over_time=verdicts.over_time,
            missing=self._missing,
            gini=np.where(is_measured, self._ginis.gini.clip(-1, 1), np.nan),
            gini_se=np.where(is_measured, self._ginis.variance**0.5, np.nan),
            psi=self._psi,
            has_shifted=self._has_shifted,
            has_failed=verdicts.has_failed,
        )

    def _verdicts(self) -> Verdicts:
        """Judge the columns that have a clear usual effect, as no other has anything to lose.

        That choice does not depend on how the periods differ, so the level allows only for those.
        Periods in which a gini is surely lower have bent the usual effect their way, which hides
        how far it fell. So such a column is measured again without them, and judged on that.
        """
        clear = np.flatnonzero(self._ginis.clarity[0] > 0)
        self._is_usual = ~verdicts_of(self._ginis, clear, len(clear)).is_lower
        changed = np.flatnonzero(~self._is_usual.all(axis=0))
        self._sample.for_each_block(self._sample.coarse, changed, self.add)
        return verdicts_of(self._ginis, changed, len(clear))

    def _add_shifted(self, columns: Ints, fine: Histograms, by_value: PeriodGinis) -> None:
        """Measure numbers that have shifted in two views: by their values, and by their ranks.

        After a change of units, the effect goes with a row's rank in its period. Where only the mix
        of rows changes, it stays with the value. That view needs values that the other periods know
        too, or a period would be scored by its own effect.
        """
        by_rank = self._period_ginis(columns, by_own_ranks(fine))
        marks = self._sample.fine.marks
        assert marks is not None
        has_several_values = marks[columns, : fine.shares.shape[-1] - 1] & ONE_VALUE == 0
        is_blurred = (fine.shares[..., :-1] * has_several_values).max(axis=-1) > _MAX_SHARE_IN_A_BIN
        by_rank = by_rank._replace(information=by_rank.information * ~is_blurred[:, None])

        weights = fine.shares * self._weights[:, None, None]
        is_mostly_of_others = 2 * weights <= weights.sum(axis=0)
        has_known_values = (fine.shares * is_mostly_of_others).sum(axis=-1) > 1 / 2
        is_usable = np.stack([has_known_values & ~is_blurred, np.ones_like(is_blurred)], axis=1)
        is_usable = is_usable.repeat(by_rank.gini.shape[1], axis=1)  # for each output
        views = PeriodGinis(*map(np.hstack, zip(by_value, by_rank, strict=True)))
        self._store(columns, best_view(views, is_usable))

    def _period_ginis(self, columns: Ints, histograms: Histograms) -> PeriodGinis:
        is_usual = self._is_usual[:, columns]
        spans = self._spans[columns]
        return period_ginis(histograms, self._sample.within, is_usual, spans, self._n_columns)

    def _store(self, columns: Ints, ginis: PeriodGinis) -> None:
        for stored, values in zip(self._ginis, ginis, strict=True):
            stored[:, columns] = values
