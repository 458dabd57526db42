"""A column's effect: the mean of the target in a few bands of the column's own values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.bands import bands_of
from gpusel._describe.outputs import Outputs
from gpusel._types import Floats, Ints

# The columns of the table of effects, with their types. `value` is the place of a `Band`.
FIELDS = {
    "position": int,
    "output": int,
    "label": object,
    "value": float,
    "mean": float,
    "se": float,
    "kind": object,
}

# These bound the size of a stored result, and change no decision.
MAX_COLUMNS = 100
MAX_OUTPUTS = 6  # For each column. A plot has a colour for each.


def effect_table(
    columns: Mapping[int, "pd.Series[Any]"], outputs: Outputs, spans: Floats
) -> pd.DataFrame:
    """Return the table of effects, with a row for each column, output and band.

    `columns` holds some columns' values in the rows of `outputs`, by their positions. `spans` has
    an entry for every column of the table: in the standard errors, so many of its rows count as
    one, as they would at worst.
    """
    records = []
    for position, values in columns.items():
        bands, band_of_row = bands_of(values, outputs)
        for output in _most_affected(outputs, band_of_row, len(bands)):
            means = outputs.means(output, band_of_row, len(bands))
            errors = outputs.errors(output, band_of_row, means, spans[position])
            for band, mean, error in zip(bands, means, errors, strict=True):
                records.append((position, output, band.label, band.place, mean, error, band.kind))
    return to_host(pd.DataFrame(records, columns=list(FIELDS)).astype(FIELDS))


def _most_affected(outputs: Outputs, band_of_row: Ints, n_bands: int) -> list[int]:
    """Return, in their own order, the outputs of whose variance the bands explain the most."""
    if len(outputs.names) <= MAX_OUTPUTS:
        return list(range(len(outputs.names)))
    weights, deviations = outputs.deviations(band_of_row, n_bands)
    explained = weights @ deviations**2
    return sorted(np.argsort(-explained, kind="stable")[:MAX_OUTPUTS].tolist())


def basis_of(n_sampled_rows: int, n_rows: int, is_weighted: bool) -> str | None:
    """Return the words that must go with means that are not plain ones of all rows, or None."""
    parts = []
    if is_weighted:
        parts.append("with the rows' weights")
    if n_sampled_rows < n_rows:
        parts.append(f"in a sample of {n_sampled_rows:,} rows")
    return " and ".join(parts) or None
