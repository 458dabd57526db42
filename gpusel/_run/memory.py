"""Refuses work that cannot fit in memory, before any of it starts."""

from gpusel._backend.base import Device
from gpusel._run.spec import RunSpec
from gpusel._table.table import Encoding

_BYTES_PER_ROW = 32  # XGBoost's labels, gradients, predictions and row positions


def check_memory(shape: tuple[int, int], spec: RunSpec, encoding: Encoding, device: Device) -> None:
    """Counts only what is certain to be needed, so nothing that would fit is refused."""
    n_rows, n_columns = shape
    trained = min(n_rows, spec.train_rows or n_rows)
    width = n_columns + (n_columns if spec.method.shadows_every_column else 1)
    cell = 1 if encoding.bins else 4
    table = n_rows * n_columns * cell
    # The design matrix, and the model's own copy of it, which a GPU packs into half the bits.
    trial = trained * (width * (cell + 0.5) + _BYTES_PER_ROW)
    free = device.free_bytes()
    if table + trial > free:
        advice = (
            "Pass fewer rows or columns" if table > free else "Lower train_rows, pass fewer columns"
        )
        other = "" if device.name == "cpu" else ', or use device="cpu"'
        raise MemoryError(
            f"Selecting among {n_rows:,} rows x {n_columns:,} columns needs at least "
            f"{(table + trial) / 2**30:,.1f} GiB on {device.name}, but {free / 2**30:,.1f} GiB "
            f"are free. {advice}{other}."
        )
