"""A column's effect: the mean of the target in a few bins of the column's own values.

An output is one thing whose mean is taken: a numeric target, or the indicator of a class.
"""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.effect_bins import Bins, join_slots, label_bins
from gpusel._describe.sample import Sample
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.columns import Kind
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# The columns of the table of effects, with their types.
FIELDS = {
    "position": int,
    "output": int,
    "label": object,
    "value": float,
    "mean": float,
    "se": float,
}

# These bound the size of a stored result, and change no decision.
MAX_COLUMNS = 100
MAX_OUTPUTS = 6  # A plot has a colour for each.


def effect_table(
    reader: Reader, target: Target, sample: Sample, columns: Ints, kinds: Ints, spans: Floats
) -> pd.DataFrame:
    """Return the table of effects, with a row for each column, output and bin.

    `value` is missing for a bin that is no number. `kinds` and `spans` have an entry for every
    column of the table. In the standard errors, `spans` rows of a column count as one, as they
    would at worst.
    """
    columns = columns[:MAX_COLUMNS]
    if not len(columns):
        return _as_table([])
    histograms = _Histograms(target, sample, columns)

    records = []
    for index, position in enumerate(columns.tolist()):
        is_number = kinds[position] == Kind.NUMBER
        bins = join_slots(histograms.row_counts(index), is_number)
        try:
            labels, values = label_bins(bins, reader, target, sample, position, is_number)
        except SourceChangedError:  # A Table outlives its source.
            continue

        means, errors = histograms.means_and_errors(index, bins, spans[position])
        for output in range(len(means)):
            by_bin = zip(labels, values, means[output], errors[output], strict=True)
            for label, value, mean, error in by_bin:
                records.append((position, output, label, value, mean, error))
    return _as_table(records)


def _as_table(records: list[tuple[Any, ...]]) -> pd.DataFrame:
    return to_host(pd.DataFrame(records, columns=list(FIELDS)).astype(FIELDS))


class _Histograms:
    """The sums by slot from which the means and standard errors of some columns' bins follow.

    A row counts in a mean by its weight times its exposure, which is called w here.
    """

    def __init__(self, target: Target, sample: Sample, columns: Ints) -> None:
        # The sums are taken in float32, so each output is first brought near 0 and within 1.
        outputs = target.expected_in(sample.rows.indices)[:, :MAX_OUTPUTS].T.astype(float)
        self._centres = np.median(outputs, axis=1, keepdims=True)
        self._scales = np.abs(outputs - self._centres).max(axis=1, keepdims=True) + 1e-300
        outputs = (outputs - self._centres) / self._scales

        weights = sample.rows.weights
        if target.exposure is None:
            exposure = np.ones_like(weights)
        else:
            exposure = sample.rows.take(target.exposure)

        if target.gaps is not None:
            exposure = exposure * sample.output_weights(MAX_OUTPUTS)

        # `Sample.sums` multiplies each term by the weights once more.
        squared = weights * exposure**2
        terms = [
            1 / weights,  # the number of rows
            exposure,  # w
            exposure * outputs,  # w y
            squared,  # w^2
            squared * outputs,  # w^2 y
            squared * outputs**2,  # w^2 y^2
        ]
        self._term_starts = np.cumsum([len(np.atleast_2d(term)) for term in terms])[:-1]
        self._sums = sample.sums(columns, np.vstack(terms))  # terms x columns x slots

    def row_counts(self, index: int) -> Floats:
        """Return the number of sampled rows in each slot of the column at this index."""
        return self._sums[0, index].round()

    def means_and_errors(self, index: int, bins: Bins, span: float) -> tuple[Floats, Floats]:
        """Return the weighted means and their standard errors, both as outputs x bins."""
        slot_is_in_bin = bins.of_slot[:, None] == np.arange(bins.n_bins)
        sums_by_bin = self._sums[:, index] @ slot_is_in_bin
        n_rows, w, wy, w2, w2y, w2y2 = np.split(sums_by_bin, self._term_starts)

        means = wy / w
        squared_residuals = (w2y2 - 2 * means * w2y + means**2 * w2).clip(0)

        # Each bin gets one more row of the pooled variance, so that a bin whose few rows happen to
        # agree does not look certain.
        pooled = squared_residuals.sum(axis=1, keepdims=True) * w2 / w2.sum(axis=1, keepdims=True)
        errors = ((squared_residuals + pooled / n_rows) * span) ** 0.5 / w
        return means * self._scales + self._centres, errors * self._scales


def output_names(target: Target, target_name: Any) -> list[str]:
    """Return what each output's mean is called, such as "mean price" or "share of churn = yes".

    Several targets have a list as their `target_name`.
    """
    names = _name_of_each_target(target_name, n_targets=target.values.shape[1])
    outputs = []
    if target.classes:
        for name, classes in zip(names, target.classes, strict=True):
            shown = classes[1:] if len(classes) == 2 else classes  # Of two, one says it all.
            for label in shown.tolist():
                outputs.append(f"share of {name} = {label}" if name else f"share of class {label}")
    else:
        mean_name = target.kind.mean_name
        for name in names:
            outputs.append(f"mean {name}" if name and mean_name == "mean" else mean_name)
    return outputs


def _name_of_each_target(target_name: Any, n_targets: int) -> list[Any]:
    """Return the targets' names. Several without names are numbered, and a single one is None."""
    if n_targets == 1:
        return [target_name if isinstance(target_name, str) else None]
    if isinstance(target_name, list) and len(target_name) == n_targets:
        return target_name
    return [f"target {number}" for number in range(1, n_targets + 1)]
