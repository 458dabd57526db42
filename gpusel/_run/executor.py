"""Where a run's table is held and its trials run. This executor is the caller's own process."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gpusel._backend.base import Backend, Device
from gpusel._backend.devices import choose_backend
from gpusel._models.device_choice import device_for
from gpusel._models.libraries import library_of
from gpusel._models.libraries.xgboost import XGBOOST
from gpusel._models.shap_sums import fused_fault
from gpusel._run.choices import Choices
from gpusel._run.data import FitData
from gpusel._run.runner import Runner
from gpusel._run.settings import Settings
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST, Encoding
from gpusel._types import Ints

_BYTES_PER_ROW = 32  # XGBoost's labels, gradients, predictions and row positions.


class Executor(Runner):
    """Holds the data of a run, and the backend that it is binned on.

    Attributes
    ----------
    target : Target
        As it was read, before any scaling or repair.
    n_rows, n_columns : int
        The rows that take part, wherever they are held, and all columns.
    backend : Backend
        It holds the table.
    device : Device
        It runs the trials.
    sampled_rows : array or None
        The numbers of the rows that this process holds, if it holds only a sample.
    """

    n_workers = 0
    sampled_rows: Ints | None = None

    def __init__(self, settings: Settings, data: FitData) -> None:
        self.data = data
        self.reader = data.reader
        self.target = data.target(settings)
        self.n_rows = len(self.target)
        self.n_columns = self.reader.n_columns
        self.backend = self._local_backend(settings)
        self.device: Device = self.backend

    @property
    def holds_all_rows(self) -> bool:
        return self.sampled_rows is None

    @property
    def device_name(self) -> str:
        return self.device.name

    def device_of(self, setup: Setup) -> str:
        return self.device_name

    def fingerprint(self) -> dict[str, str]:
        """Return the digests by which a checkpoint knows its own data."""
        return self.data.fingerprint(self.target)

    def fused_fault(self) -> str | None:
        """Return why the fused SHAP kernel cannot be used where the trials run, or None."""
        return fused_fault(self.backend)

    def table(self, choices: Choices, columns: Ints | None = None) -> BinnedTable:
        """Return the binned table. If only `columns` will be read, the others may be blank."""
        encoding = choices.training.encoding
        is_held = self.device is self.backend and self.data.is_held(
            self.target, encoding, self.backend
        )
        train_rows = choices.row_limits.train
        check_memory(self.n_rows, self.n_columns, train_rows, choices, self.device, is_held)

        def binned(encoding: Encoding) -> BinnedTable:
            return self.data.table(self.target, encoding, self.backend, columns, choices.cuts_again)

        table = binned(encoding)
        if choices.screens and encoding.bins and not encoding.is_view_of_fine_codes:
            return replace(table, fine=binned(FINEST._replace(missing=encoding.missing)))
        return table

    def repeats(self, setup: Setup, work: Callable[[Setup, int], Any], count: int) -> Iterator[Any]:
        """Yield ``work(setup, repeat)`` for `count` repeats, in order."""
        return (work(setup, repeat) for repeat in range(count))

    def _local_backend(self, settings: Settings) -> Backend:
        reader = self.reader
        return choose_backend(
            device_for(settings.model, settings.device, settings.explainer, reader),
            reader.data,
            reader.n_rows * reader.n_columns,
            settings.n_threads,
            for_xgboost=library_of(settings.model) is XGBOOST,
        )


def check_memory(
    n_rows: int,
    n_columns: int,
    train_rows: int | None,
    choices: Choices,
    device: Device,
    is_held: bool = False,
) -> None:
    """Raise MemoryError if a table and one trial cannot fit on the device.

    Only what is certain to be needed counts, so nothing that would fit is refused. Codes that a
    Table `is_held` in already need no more room.
    """
    if choices.screens and choices.shortlist:
        n_trial_columns = 1
    else:
        n_trial_columns = n_columns + (n_columns if choices.method.shadows_every_column else 1)
    cell_bytes = 1 if choices.training.encoding.bins else 4
    table_bytes = 0 if is_held else n_rows * n_columns * cell_bytes
    # The design matrix, and the model's own copy of it, which a GPU packs into half the bits.
    row_bytes = n_trial_columns * (cell_bytes + 0.5) + _BYTES_PER_ROW
    needed = table_bytes + min(n_rows, train_rows or n_rows) * row_bytes

    free = device.free_bytes()
    if needed <= free:
        return
    advice = "Lower train_rows, pass fewer columns"
    if table_bytes > free:
        advice = "Pass fewer rows or columns"
    other_device = "" if device.name == "cpu" else ', or use device="cpu"'
    raise MemoryError(
        f"Selecting among {n_rows:,} rows x {n_columns:,} columns needs at least "
        f"{needed / 2**30:,.1f} GiB on {device.name}, but {free / 2**30:,.1f} GiB "
        f"are free. {advice}{other_device}."
    )
