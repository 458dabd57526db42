"""For which classes, or which of several targets, each selected column matters."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.ranks import rows_of_selected
from gpusel._screens.pairs.of_target import ByOutput
from gpusel._stats import ErrorLevel
from gpusel._target.target import Target
from gpusel._types import Floats, Ints

# The level for a method that has none of its own.
DEFAULT_LEVEL = ErrorLevel(0.05, is_fdr=False)


def output_labels(target: Target, target_name: Any) -> list[Any]:
    """Return what `by_output_` calls each output: a class, a target's name, or a pair of those.

    One target has all its classes listed. Of several, one with two classes goes by its name alone.
    """
    n_targets = target.values.shape[1]
    names: list[Any] = [0 if target_name is None else target_name]
    if n_targets > 1:
        are_named = isinstance(target_name, list) and len(target_name) == n_targets
        names = target_name if are_named else list(range(n_targets))
    if not target.classes:
        return names
    if n_targets == 1:
        return target.classes[0].tolist()

    labels: list[Any] = []
    for name, classes in zip(names, target.classes, strict=True):
        labels += [name] if len(classes) == 2 else [(name, label) for label in classes.tolist()]
    return labels


def output_test_table(columns: Ints, tested: ByOutput, level: ErrorLevel) -> pd.DataFrame:
    """Return a row for each of the tested `columns` and each output, both by their positions."""
    p_values = tested.p_values.T.ravel()
    adjusted = level.adjusted(p_values)
    return _table(
        columns,
        len(tested.p_values),
        adjusted <= level.level,
        p_values,
        adjusted,
        tested.correlations.T.ravel(),
    )


def by_output(
    results: pd.DataFrame,
    names: list[Hashable],
    labels: list[Any] | None,
    output_tests: pd.DataFrame | None,
) -> pd.DataFrame:
    """Return `by_output_`, with the best column first. Without stored `labels` it is empty.

    Without `output_tests`, the target has one output, and the `results` say all there is.
    """
    positions = np.flatnonzero((results["decision"] == "selected") & (labels is not None))
    labels = labels or []
    table = output_tests
    if table is None:
        own = results.iloc[positions.repeat(len(labels))]
        # The correlation is that with the second of two classes, and the first has the opposite.
        signs = np.tile([-1, 1] if len(labels) == 2 else [1] * len(labels), len(positions))
        p_values, adjusted, correlations = (
            own[name].to_numpy(float) if name in own else np.full(len(own), np.nan)
            for name in ("p_value", "adjusted_p_value", "correlation")
        )
        is_selected = np.ones(len(own), bool)
        table = _table(
            positions, len(labels), is_selected, p_values, adjusted, signs * correlations
        )

    table = rows_of_selected(table, "column", results)
    return to_host(
        table.assign(
            column=pd.Series([names[each] for each in table["column"]], dtype=object),
            output=pd.Series([labels[each] for each in table["output"]], dtype=object),
        )
    )


def _table(
    columns: Ints,
    n_outputs: int,
    is_selected: Any,
    p_values: Floats,
    adjusted_p_values: Floats,
    correlations: Floats,
) -> pd.DataFrame:
    fields = {
        "column": columns.repeat(n_outputs),
        "output": np.tile(np.arange(n_outputs), len(columns)),
        "selected": is_selected,
        "p_value": p_values,
        "adjusted_p_value": adjusted_p_values,
        "correlation": correlations,
    }
    return to_host(pd.DataFrame(fields))
