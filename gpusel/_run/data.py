"""The arguments of one `fit`, and what is read from them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import in_rows
from gpusel._models.libraries import task_of
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.labels import labels_of
from gpusel._readers.sources import is_source
from gpusel._run.fingerprint import fingerprint
from gpusel._run.named_arguments import take_named_arguments
from gpusel._run.settings import Settings
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import Encoding, bin_table, suited_to_its_rows
from gpusel._table.crowding import with_crowded_columns_cut_again
from gpusel._table.values import table_of_values
from gpusel._target.per_row import take_rows, target_name_of
from gpusel._target.reading import read_target
from gpusel._target.target import Target
from gpusel._types import Array, Ints
from gpusel._user_table import Table, held_codes, reader_of, source_reader

_Value = TypeVar("_Value")
_PER_ROW = ("y", "sample_weight", "groups", "exposure", "offset", "periods")

# A view of at most this share of a Table's rows is copied for a fit. Each of its cells lies in
# nearly a cache line of its own, so every pass over the view would cost as much as that copy.
_MAX_SHARE_OF_ROWS_COPIED = 1 / 4


@dataclass(frozen=True)
class FitData:
    """The arguments of `fit`, in the caller's containers. Runs that share them read them once."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    exposure: Any = None
    offset: Any = None
    periods: Any = None
    named_columns: Sequence[Hashable] = ()  # Those that arguments named, which X has lost.
    _known: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def resolved(self, device: str, n_jobs: int | None) -> "FitData":
        """Return the data with a source read into a Table, and with values for columns' names."""
        X = with_source_read(self.X, self.y, device, n_jobs)
        X, per_row, named_columns = take_named_arguments(X, self.per_row)
        return FitData(X, **per_row, named_columns=named_columns)

    @cached_property
    def reader(self) -> Reader:
        return reader_of(self.X)

    @property
    def per_row(self) -> dict[str, Any]:
        """All arguments but X, by name."""
        return {name: getattr(self, name) for name in _PER_ROW}

    @property
    def target_name(self) -> Any:
        return target_name_of(self.y)

    def take(self, rows: Ints) -> "FitData":
        """Return these rows of every argument."""
        X = self.X.take(rows) if isinstance(self.X, Table) else take_rows(self.X, rows)
        return FitData(X, **{name: take_rows(each, rows) for name, each in self.per_row.items()})

    def target(self, settings: Settings) -> Target:
        """Return the target with its weights and groups, as the task and the model read them."""
        model_task = None if settings.model is None else task_of(settings.model)
        tasks = (settings.task, model_task)
        return self.once(("target", tasks), lambda: self._read_target(*tasks))

    def table(
        self,
        target: Target,
        encoding: Encoding,
        backend: Backend,
        columns: Ints | None = None,
        cuts_again: bool = True,
    ) -> BinnedTable:
        """Return X as a learner wants it, in the rows that the target has.

        A Table gives a view of its codes. If only `columns` will be read, the others may be blank.
        The cuts are those of all rows, also of any that were left out. With `cuts_again`, a column
        in which that leaves few bins gets cuts of its own.
        """
        reader = self.reader
        rows = target.source_rows
        if not encoding.bins:
            return table_of_values(reader, encoding, backend, rows)

        wanted = reader if columns is None else reader.only(columns)
        held = self._held_codes(target, encoding)
        lacks_rows = rows is not None
        if held is not None:
            table = _view_for_a_fit(held.on(backend), rows, columns)
            lacks_rows |= any(taken is not None for taken in held.cells.view.part_rows)
        else:
            # The search for keys takes longer than the binning, so a later run skips it.
            key = ("keys", target, None if columns is None else columns.tobytes())
            table = bin_table(
                wanted,
                encoding,
                backend,
                rows=rows,
                cut_rows=target.weighted_rows,
                key_sizes=self._known.get(key) if encoding.is_view_of_fine_codes else None,
            )
            self._known[key] = table.key_sizes
        if cuts_again and lacks_rows:
            table = with_crowded_columns_cut_again(table, wanted, rows, encoding)
        return table if columns is None else table.among_blanks(reader.names, columns)

    def is_held(self, target: Target, encoding: Encoding, backend: Backend) -> bool:
        """Tell whether a Table has the codes on this backend's device already."""
        is_there = isinstance(self.X, Table) and self.X.device == backend.name
        return is_there and self._held_codes(target, encoding) is not None

    def sort_keys(self, position: int, rows: Ints, backend: Backend) -> Array:
        """Return numbers that order some rows of X as one column does.

        If a Table's source has changed or gone, its finest codes must do.
        """
        try:
            return backend.asarray(in_rows(self.reader.column(position), rows))
        except SourceChangedError:
            held = held_codes(self.X)
            if held is None:
                raise
            return held.on(backend).gather(np.array([position]), rows)[0]

    def fingerprint(self, target: Target) -> dict[str, str]:
        """Return the digests by which a checkpoint knows its own data."""
        return self.once(("fingerprint", target), lambda: fingerprint(self.reader, target))

    def once(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return what `compute` gives, which all runs on this data share under `key`."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _held_codes(self, target: Target, encoding: Encoding) -> BinnedTable | None:
        """Rows of weight 0 must not shape the cuts, so with those, a Table's own will not do."""
        return held_codes(self.X, encoding) if target.weighted_rows is None else None

    def _read_target(self, task: str, model_task: str | None) -> Target:
        self.reader.check_not_empty()
        for name, values in self.per_row.items():
            self.reader.check_order(name, labels_of(values))
        n_rows = self.reader.n_rows
        return read_target(**self.per_row, n_rows=n_rows, task=task, model_task=model_task)


def _view_for_a_fit(table: BinnedTable, rows: Ints | None, columns: Ints | None) -> BinnedTable:
    """Return those rows and columns of a Table's codes, knowing which are constant there."""
    if columns is not None:
        table = table.select(columns)
    if rows is not None:
        table = table.take(rows)
    n_stored_rows = max(part.shape[1] for part in table.cells.view.parts)
    if table.n_rows <= _MAX_SHARE_OF_ROWS_COPIED * n_stored_rows:
        table = table.compact()
    return suited_to_its_rows(table)


def with_source_read(X: Any, y: Any, device: str, n_jobs: int | None) -> Any:
    """Return a Table if X is files, a query or a stream, and otherwise X itself."""
    if not is_source(X):
        return X
    return Table(source_reader(X, has_target=isinstance(y, str)), device=device, n_jobs=n_jobs)
