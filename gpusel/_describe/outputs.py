"""The target in a sample of rows, as its effects show it, and its means in bands of those rows.

An output is one thing whose mean is taken: a numeric target, or the indicator of a class.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gpusel._target.target import Target
from gpusel._trial.samples import HostSample
from gpusel._types import Floats, Ints

# Of two classes, the first is described in place of the second if its share is below this. It is a
# judgement: of two that are about equally common, a reader expects 1, True or "yes".
_MAX_SHARE_OF_RARER_CLASS = 0.45

_TINY = 1e-300  # It only prevents divisions by zero.


class Outputs:
    """The outputs of a target in some of its rows, on the host.

    Attributes
    ----------
    names : list of str
        What each output's mean is called, such as "mean price" or "share of churn = yes".
    is_first_class : list of bool
        For each output, whether it is the first of two classes. A model predicts the second.
    weights : array
        How much each row counts in a mean: its weight times its exposure.
    """

    def __init__(self, target: Target, target_name: Any, rows: HostSample) -> None:
        """Take these rows of the target. Several targets have a list as their `target_name`."""
        self._expected = target.expected_in(rows.indices)
        self._gaps = None if target.gaps is None else target.gaps_in(rows.indices)
        self._scale = target.mean_scale
        self.weights = rows.weights.astype(float)
        if target.exposure is not None:
            self.weights = self.weights * rows.take(target.exposure)

        self.names: list[str] = []
        self.is_first_class: list[bool] = []
        target_names = _name_of_each_target(target_name, n_targets=target.values.shape[1])
        for number, name in enumerate(target_names):
            if target.classes:
                self._add_classes(name, target.classes[number].tolist())
            else:
                self.names.append(target.mean_names[number].format(name or "target"))
                self.is_first_class.append(False)

    def _add_classes(self, name: Any, labels: list[Any]) -> None:
        """Add an output for each class. Of two, the rarer one says it all."""
        is_first = False
        if len(labels) == 2:
            output = len(self.names)
            weights = self._weights_of(output)
            weight_of_first = weights[~self._expected[:, output]].sum()
            is_first = bool(weight_of_first < _MAX_SHARE_OF_RARER_CLASS * weights.sum())
            labels = labels[:1] if is_first else labels[1:]
        for label in labels:
            self.names.append(f"share of {name} = {label}" if name else f"share of class {label}")
            self.is_first_class.append(is_first)

    def means(self, output: int, band_of_row: Ints, n_bands: int) -> Floats:
        """Return an output's weighted mean in each band, or NaN where no row has a value."""
        values, unit = self._values_of(output)
        weights = self._weights_of(output)
        totals = np.bincount(band_of_row, weights * values, n_bands)
        with np.errstate(invalid="ignore"):
            return totals / np.bincount(band_of_row, weights, n_bands) * unit

    def errors(self, output: int, band_of_row: Ints, means: Floats, span: float) -> Floats:
        """Return the standard errors of an output's `means`, if `span` rows count as one."""
        values, unit = self._values_of(output)
        weights = self._weights_of(output)
        residuals = values - np.nan_to_num(means / unit)[band_of_row]
        n_rows, total_weights, squared_weights, squares = (
            np.bincount(band_of_row, term, len(means))
            for term in (weights > 0, weights, weights**2, (weights * residuals) ** 2)
        )
        # Each band gets one more row of the pooled variance, so that a band whose few rows happen
        # to agree does not look certain.
        pooled = squares.sum() * squared_weights / (squared_weights.sum() + _TINY)
        with np.errstate(invalid="ignore"):
            return np.sqrt((squares + pooled / n_rows) * span) / total_weights * unit

    def deviations(self, band_of_row: Ints, n_bands: int) -> tuple[Floats, Floats]:
        """Return each band's weight, and how far each output's mean in it is from that of all rows.

        The second is bands x outputs, in standard deviations, so that outputs can be compared.
        """
        n_rows = len(band_of_row)
        row_weights = (self.weights / self.weights.sum()).astype(np.float32)
        membership = sparse.csc_array(
            (row_weights, band_of_row, np.arange(n_rows + 1)), shape=(n_bands, n_rows)
        )
        weights = np.bincount(band_of_row, row_weights, n_bands)
        return weights, (membership @ self._standardised) / (weights[:, None] + _TINY)

    @cached_property
    def _standardised(self) -> Floats:
        """Rows x outputs, each with a mean of 0 and a variance of 1. A gap is 0."""
        standardised = np.empty(self._expected.shape, np.float32)
        for output in range(len(self.names)):
            weights = self._weights_of(output) + _TINY
            values = self._values_of(output)[0]
            values = (values - np.average(values, weights=weights)) * (weights > _TINY)
            variance = np.average(values**2, weights=weights)
            standardised[:, output] = values / (variance + _TINY) ** 0.5
        return standardised

    def _values_of(self, output: int) -> tuple[Floats, float]:
        """Return an output's values within -1 and 1, so that squares stay finite, and the unit."""
        values = self._expected[:, output].astype(float)
        if self.is_first_class[output]:
            values = 1 - values
        largest = float(np.abs(values).max()) or 1.0
        return values / largest, largest * self._scale

    def _weights_of(self, output: int) -> Floats:
        return self.weights if self._gaps is None else self.weights * ~self._gaps[:, output]


def _name_of_each_target(target_name: Any, n_targets: int) -> list[Any]:
    """Return the targets' names. Several without names are numbered, and a single one is None."""
    if n_targets == 1:
        return [target_name if isinstance(target_name, str) else None]
    if isinstance(target_name, list) and len(target_name) == n_targets:
        return list(map(str, target_name))
    return [f"target {number}" for number in range(1, n_targets + 1)]
