"""Settles which task a target is for, and warns where its values suggest another."""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._target import CLASSIFICATION, COUNT, REGRESSION
from gpusel._target.classes import MAX_NUMERIC_CLASSES, few_whole_numbers
from gpusel._target.per_row import as_quantities
from gpusel._warnings import warn

# These decide only whether a warning is given, and change no selection.
_MAX_LABEL_LIKE_VALUES = 100
_MIN_ROWS_PER_LABEL = 5
_MIN_COUNT_LIKE_VALUES = 5
_RARITY_OF_LARGEST_COUNT = 5  # The commonest value is over so many times as frequent.
_RARITY_OF_SECOND_LARGEST_COUNT = 2


def infer_task(task: str, model_task: str | None, y: pd.DataFrame, has_exposure: bool) -> str:
    """Return the task, which for "auto" follows from the exposure, the model or the values of `y`.

    `model_task` is the task that the user's model is for, if there is a model.
    """
    if task == "auto" and has_exposure and model_task in (None, REGRESSION):
        task = COUNT
    if task != "auto":
        _check_model_suits(task, model_task)
        return task

    columns = [column for _, column in y.items()]
    if model_task is not None:
        task = model_task
    elif all(map(_holds_classes, columns)):
        task = CLASSIFICATION
    else:
        task = REGRESSION
    _warn_if_doubtful(task, model_task, columns)
    return task


def _check_model_suits(task: str, model_task: str | None) -> None:
    """Refuse a model that is for another task. A regressor can learn every task but classes."""
    if model_task in (None, task) or (model_task == REGRESSION and task != CLASSIFICATION):
        return
    raise ValueError(f'task="{task}" contradicts the model, which is for {model_task}')


def _holds_classes(column: "pd.Series[Any]") -> bool:
    """Tell whether a column holds labels that are not numbers, or only a few whole numbers."""
    if column.dtype.kind in "iufmM":
        return few_whole_numbers(column, MAX_NUMERIC_CLASSES) is not None
    content = pd.api.types.infer_dtype(column)
    if content == "integer":  # Python's integers, as some are past 64 bits.
        return column.nunique() <= MAX_NUMERIC_CLASSES
    return content != "decimal"


def _warn_if_doubtful(task: str, model_task: str | None, columns: list["pd.Series[Any]"]) -> None:
    if task == REGRESSION and _looks_like_survival(columns):
        warn(
            "The target looks like times and events, but is taken as two quantities, so a column "
            'that drives only the censoring will be selected. Pass task="survival" (time, then '
            'event) or task="regression" to say which it is.'
        )
    elif task == REGRESSION and any(map(_looks_like_labels, columns)):
        warn(
            "The target's whole numbers look like class labels, but are taken as quantities. "
            'Pass task="classification" or task="regression" to say which they are.'
        )
    elif task == CLASSIFICATION and model_task is None and any(map(_looks_like_counts, columns)):
        warn(
            "The target's whole numbers look like counts, but each is taken as a class. Pass "
            'task="count", task="regression" or task="classification" to say which they are.'
        )


def _looks_like_survival(columns: list["pd.Series[Any]"]) -> bool:
    """Tell whether there are two columns: one of 0 and 1, and one of numbers from 0 up."""
    if len(columns) != 2:
        return False
    not_binary = [column for column in columns if not column.isin([0, 1]).all()]
    if len(not_binary) != 1:
        return False
    times = not_binary[0]
    return times.dtype.kind in "iufm" and bool((as_quantities(times) >= 0).all())


def _looks_like_labels(column: "pd.Series[Any]") -> bool:
    """Tell whether a column repeats whole numbers that are few, or consecutive from 0 or 1."""
    max_values = min(_MAX_LABEL_LIKE_VALUES, len(column) // _MIN_ROWS_PER_LABEL)
    values = few_whole_numbers(column, max_values)
    if values is None:
        return False
    are_consecutive = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    return bool(are_consecutive or len(values) <= MAX_NUMERIC_CLASSES)


def _looks_like_counts(column: "pd.Series[Any]") -> bool:
    """Tell whether a column has several whole numbers from 0 up, of which the largest are rare."""
    values = few_whole_numbers(column, MAX_NUMERIC_CLASSES)
    if values is None or len(values) < _MIN_COUNT_LIKE_VALUES or values.min() < 0:
        return False
    frequencies = column.value_counts().sort_index().to_numpy()
    return bool(
        _RARITY_OF_LARGEST_COUNT * frequencies[-1] < frequencies.max()
        and _RARITY_OF_SECOND_LARGEST_COUNT * frequencies[-2] < frequencies.max()
    )
