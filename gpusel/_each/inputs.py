"""Turns the arguments of `select_each` into its tests and its targets."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.base import Backend
from gpusel._backend.containers import is_dask, to_host
from gpusel._each.targets import Targets
from gpusel._probes.structure import FEW_GROUPS
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.labels import labels_of
from gpusel._repairs.levels import with_many_levels
from gpusel._run.independence import about_groups, found_groups
from gpusel._screens.pairs.outputs import without_keys
from gpusel._screens.pairs.responses import Scores
from gpusel._screens.pairs.rounds import PairTests
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST, bin_table, suited_to_its_rows, with_fine_bins
from gpusel._table.crowding import with_crowded_columns_cut_again
from gpusel._table.units import positions_named
from gpusel._table.values import with_numbers
from gpusel._target import REGRESSION
from gpusel._target.per_row import as_frame, read_groups, read_weights
from gpusel._target.target import Target
from gpusel._types import Ints
from gpusel._user_table import held_codes, reader_of
from gpusel._warnings import warn

# Groups that the caller did not name are sought with so many random sums of so many targets. Both
# are budgets of time.
_N_SUMS = 4
_MAX_SUMMED_TARGETS = 32
_MAX_SUMMED_CELLS = 2**24


class Inputs:
    """The arguments of `select_each` that have a value for each row, once they are checked.

    Attributes
    ----------
    reader : Reader
        That of X.
    rows : array of int, or None
        The rows whose weight is not 0. None means all.
    """

    def __init__(self, X: Any, Y: Any, given: Any, sample_weight: Any, groups: Any) -> None:
        self._X = X
        self._Y = Y
        self.reader = _reader_of(X, "X")
        self.reader.check_not_empty()
        n_rows = self.reader.n_rows
        self._target_reader = self.reader if self._Y is None else self._beside_x(Y, "Y")

        self._given_columns = np.empty(0, int)
        self._given_reader = None
        if _holds_names(given, n_rows):
            positions = {name: position for position, name in enumerate(self.reader.names)}
            names = [] if given is None else given
            self._given_columns = np.array(sorted(positions_named(names, positions, "given")), int)
        else:
            self._given_reader = self._beside_x(given, "given")

        self.reader.check_order("sample_weight", labels_of(sample_weight))
        self.reader.check_order("groups", labels_of(groups))
        self._weights = read_weights(sample_weight, n_rows)
        self._groups = read_groups(groups, n_rows)
        self.rows = None
        if self._weights is not None and not self._weights.all():
            self.rows = np.flatnonzero(self._weights)
            self._weights = self._weights[self.rows]
            if self._groups is not None:
                self._groups = pd.factorize(self._groups[self.rows])[0]

    @property
    def n_targets(self) -> int:
        return self._target_reader.n_columns

    def prepare(
        self, backend: Backend, fdr: float, time_ordered: bool, seed: int
    ) -> tuple[PairTests, Targets]:
        """Bin the table and the covariates, and find any groups. No target is tested yet."""
        table = self._held(self._X, self.reader, backend)
        if table is None:
            table = bin_table(self.reader, FINEST, backend, rows=self.rows, cut_rows=self.rows)
        targets = self._targets(table, backend)

        groupings = [] if self._groups is None else [self._groups]
        if self._groups is None:
            groupings = self._found_groups(table, targets, time_ordered)
        elif self._groups.max() + 1 < FEW_GROUPS:
            warn(
                f"With only {self._groups.max() + 1} groups, little can be shown of a column that "
                "is alike within them. If they are batches, pass them as given= instead."
            )

        tests = PairTests(
            table=with_fine_bins(table),
            columns=np.setdiff1d(table.usable, self._given_columns),
            rate=fdr,
            weights=self._weights,
            given=self._covariates(table, backend),
            groupings=groupings,
            time_ordered=time_ordered,
            seed=seed,
        )
        return tests, targets

    def _beside_x(self, data: Any, name: str) -> Reader:
        """Return the reader of a table or a single column that must have the rows of X."""
        if len(getattr(data, "shape", ())) != 2 and not isinstance(data, Reader):
            data = as_frame(data, name, self.reader.n_rows)
        reader = _reader_of(data, name)
        if reader.n_rows != self.reader.n_rows:
            raise ValueError(
                f"X has {self.reader.n_rows} rows but {name} has {reader.n_rows}: their lengths "
                "differ. Each needs a row for each observation."
            )
        if not reader.n_columns and name == "Y":
            raise ValueError("Y has no columns.")
        self.reader.check_order(name, reader.row_labels())
        return reader

    def _held(self, data: Any, reader: Reader, backend: Backend) -> BinnedTable | None:
        """Return the codes of a Table in the rows that take part, or None for any other data."""
        held = held_codes(data)
        if held is None or self.rows is not None:  # Rows of weight 0 must not shape the cuts.
            return None
        table = suited_to_its_rows(held.on(backend))
        if any(taken is not None for taken in held.cells.view.part_rows):
            return with_crowded_columns_cut_again(table, reader, None, FINEST)
        return table

    def _targets(self, table: BinnedTable, backend: Backend) -> Targets:
        reader = self._target_reader
        positions = np.arange(reader.n_columns)
        if self._Y is None:
            positions = np.setdiff1d(positions, self._given_columns)
        binned = table if self._Y is None else self._held(self._Y, reader, backend)
        return Targets(
            reader, positions, rows=self.rows, binned=binned, are_columns=self._Y is None
        )

    def _covariates(self, table: BinnedTable, backend: Backend) -> BinnedTable | None:
        """Return the covariates with their own numbers and levels, as bins are too coarse."""
        if self._given_reader is not None:
            reader = self._given_reader
            table = without_keys(reader, backend, self.rows)
            is_given = np.ones(table.n_columns, bool)
        else:
            reader = self.reader
            is_given = np.isin(np.arange(table.n_columns), self._given_columns)
        if not (is_given & ~table.constant).any():
            return None

        # To the steps below, all other columns look like constant numbers, and are not read.
        table = replace(table, constant=table.constant | ~is_given, kinds=table.kinds * is_given)
        try:
            table = with_many_levels(table, reader, FINEST, self.rows)
            table = with_numbers(table, reader, is_given, self.rows)
        except SourceChangedError:
            warn("The Table's source has changed or gone, so given is taken out only by its bins.")
        return _only_usable(table)

    def _found_groups(self, table: BinnedTable, targets: Targets, time_ordered: bool) -> list[Ints]:
        """Return the groups of any panel or copied rows, as a single fit would find them."""
        backend = table.backend
        n_summed = int(np.clip(_MAX_SUMMED_CELLS // table.n_rows, 1, _MAX_SUMMED_TARGETS))
        block = next(targets.spread_out(n_summed).blocks(n_summed, backend), None)
        if block is None:
            return []
        scores = to_host(Scores.of_codes(block.outputs.codes, backend).values)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(scores), _N_SUMS))
        sums = Target(REGRESSION, scores.T @ signs, (), None, None, source_rows=self.rows)

        found = found_groups(self.reader, table, sums, lambda: table, time_ordered)
        for each in found:
            fact, repair, _ = about_groups(each)
            warn(f"{fact} {repair}")
        return [each.groups for each in found]


def _only_usable(table: BinnedTable) -> BinnedTable:
    """Return a view of the usable columns, with their numbers and levels."""
    usable = table.usable
    numbers = table.numbers
    if numbers is not None:
        numbers = numbers._replace(columns=usable.searchsorted(numbers.columns))
    levels = {
        int(usable.searchsorted(column)): values
        for column, values in table.levels.items()
        if not table.constant[column]
    }
    return replace(table.select(usable), numbers=numbers, levels=levels)


def _reader_of(data: Any, name: str) -> Reader:
    if is_dask(data):
        raise TypeError(f"Compute {name} first. Pass client= to spread the targets over workers.")
    try:
        # Blocks of columns are read again and again, which is quick only in this format.
        return reader_of(data.tocsc() if sparse.issparse(data) else data)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("X ", f"{name} ", 1)) from error


def _holds_names(given: Any, n_rows: int) -> bool:
    """Tell names of columns from the covariates themselves, which have an entry for each row."""
    if isinstance(given, Reader):
        return False
    if isinstance(given, list | tuple | set | pd.Index):
        return len(given) != n_rows
    shape = getattr(given, "shape", ())
    return not shape or (len(shape) == 1 and shape[0] != n_rows and not hasattr(given, "loc"))
