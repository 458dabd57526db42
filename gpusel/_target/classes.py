"""Classification: labels in one column or several, learnt by logistic or softmax loss."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp

from gpusel._backend.containers import array_module, running_totals
from gpusel._target import CLASSIFICATION
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import evenly_spaced
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats, Ints

# Both limits are judgements. More labels than the first are refused, as they are probably IDs. A
# column of more numbers than the second is a quantity, unless the caller says otherwise.
MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20

# Each Newton step moves the intercept by at most 1 in log odds, so this also bounds how far off an
# offset's constant part may be. The number is a judgement.
_INTERCEPT_STEPS = 20

# These keep logarithms, quotients and exponentials finite.
_MIN_PROBABILITY = 1e-7  # 1 minus this is still below 1 in float32.
_MAX_EXPONENT = 500  # The exponential overflows float64 near 710.


class Classes(TargetKind):
    """A target of class labels. Predictions are probabilities, and margins are log odds."""

    task = CLASSIFICATION
    score_name = "AUC"
    objective = "binary:logistic"
    suits_spread_rows = True

    def read(self, raw: RawTarget) -> Target:
        outputs = [_number_classes(column) for _, column in raw.y.items()]
        class_numbers, classes = zip(*outputs, strict=True)
        target = Target(
            self.task,
            np.column_stack(class_numbers),
            classes=classes,
            weights=raw.weights,
            groups=raw.groups,
            gaps=raw.gaps,
        )
        if raw.offset is None:
            return target

        if len(classes) > 1:
            raise ValueError("offset cannot be honoured for several columns of classes.")
        offset = raw.offset_for(target.expected.shape[1])
        assert offset is not None
        return replace(target, offset=self._with_intercept(offset, target))

    def _with_intercept(self, offset: Floats, target: Target) -> Floats:
        """Return the offset plus the constants that fit the target best, by Newton's method.

        A model that starts from an offset has no intercept of its own, so the offset must hold it.
        """
        # The classes of a softmax all move at once, so full steps would overshoot.
        damping = min(offset.shape[1], 2)
        for _ in range(_INTERCEPT_STEPS):
            margin = np.zeros((len(target), 1))
            residuals, hessian = self.residuals(replace(target, offset=offset), margin)
            mean_residual = np.average(residuals, axis=0, weights=target.weights)
            mean_hessian = np.average(hessian, axis=0, weights=target.weights)
            offset = offset + np.clip(mean_residual / mean_hessian, -1, 1) / damping
        return offset

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        """Return the AUC of each predicted class against the rest."""
        truth = held_out.expected
        return [
            _auc(predicted[:, column], truth[:, column], held_out.weights_of(column))
            for column in range(truth.shape[1])
        ]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        return held_out.expected, predicted

    def residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        probabilities = _probabilities(margin if target.offset is None else margin + target.offset)
        return self.prediction_residuals(target, probabilities)

    def prediction_residuals(self, target: Target, predicted: Floats) -> tuple[Floats, Floats]:
        hessian = np.maximum(predicted * (1 - predicted), _MIN_PROBABILITY)
        return target.expected - predicted, hessian

    def with_fewer_outputs(self, target: Target, n_kept: int, rng: np.random.Generator) -> Target:
        """Return a random few of the outputs, each with a few of its classes against the rest.

        On 300 classes, that set signals about twice as far above noise as random groups of classes.
        """
        outputs = rng.permutation(len(target.classes))[:n_kept]
        max_classes = max(n_kept // len(outputs), 2)
        renumberings = [
            _few_against_the_rest(target.values[:, k], len(target.classes[k]), max_classes, rng)
            for k in outputs
        ]
        values = [new[target.values[:, k]] for k, new in zip(outputs, renumberings, strict=True)]
        classes = tuple(map(np.unique, renumberings))

        offset = None
        if target.offset is not None:  # There is only one output then.
            members = (renumberings[0] == number for number in classes[0])
            offset = np.column_stack([logsumexp(target.offset[:, m], axis=1) for m in members])
        return replace(
            target, values=np.column_stack(values), classes=classes, offset=offset, gaps=None
        )

    def shifted(self, predicted: Array, offset: Array) -> Array:
        """Return the probabilities that result from adding the offset to their log odds."""
        xp = array_module(predicted)
        n_columns = offset.shape[1]
        # Of two classes, only the second has an offset.
        probabilities = xp.maximum(predicted[:, -n_columns:], _MIN_PROBABILITY)
        probabilities = xp.minimum(probabilities, 1 - _MIN_PROBABILITY)
        if n_columns == 1:
            return _probabilities(offset + xp.log(probabilities / (1 - probabilities)))
        return _probabilities(offset + xp.log(probabilities))


def _probabilities(margin: Array) -> Array:
    """Return the logistic function of a margin with one column, or else each row's softmax."""
    xp = array_module(margin)
    if margin.shape[1] == 1:
        # `0 - margin` saves CuPy the compilation of a kernel for negation.
        return 1 / (1 + xp.exp(xp.minimum(0 - margin, _MAX_EXPONENT)))
    odds = xp.exp(margin - margin.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _few_against_the_rest(
    class_numbers: Ints, n_classes: int, max_classes: int, rng: np.random.Generator
) -> Ints:
    """Return a new number for each class. All but a few that are drawn share the last number.

    A class is drawn by its size, since a tiny one would leave the trees nothing to learn.
    """
    sizes = np.bincount(class_numbers, minlength=n_classes)
    # Sorting by these keys draws without replacement (Efraimidis and Spirakis).
    drawn = np.argsort(-sizes / rng.exponential(size=n_classes))
    return np.minimum(np.argsort(drawn), max_classes - 1).astype(np.int32)


def few_whole_numbers(column: "pd.Series[Any]", max_values: int) -> NDArray[Any] | None:
    """Return a column's distinct values if they are at most `max_values` whole numbers, or None."""
    if column.dtype.kind not in "iuf":
        return None
    # Finding all distinct values is slow if they are many, and then a sample is enough to say no.
    for rows in (evenly_spaced(len(column)), slice(None)):
        values = np.asarray(column.iloc[rows].unique())
        if len(values) > max_values or not _are_whole(values):
            return None
    return values


def _are_whole(values: NDArray[Any]) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())


def _number_classes(column: "pd.Series[Any]") -> tuple[Ints, NDArray[Any]]:
    """Return each row's class number, and the sorted labels that the numbers stand for."""
    class_numbers, labels = column.factorize(sort=True)
    # NumPy would turn a mixture of numbers and text into text throughout.
    dtype = object if labels.inferred_type.startswith("mixed") else None
    classes = np.array(labels.tolist(), dtype)
    if len(classes) == 1:
        raise ValueError(
            f"The target has only one class, {labels.tolist()[0]!r}: nothing to tell apart."
        )

    has_fractions = column.dtype.kind == "f" and not _are_whole(classes)
    max_classes = MAX_NUMERIC_CLASSES if has_fractions else MAX_CLASSES
    if len(classes) > max_classes:
        raise ValueError(
            f"The target has {len(classes)} distinct values, too many for classes (at most "
            f"{MAX_CLASSES} labels or {MAX_NUMERIC_CLASSES} fractional numbers). For a "
            'continuous quantity, use task="regression" and a regressor.'
        )
    return class_numbers.astype(np.int32), classes


def _auc(predicted: Array, is_positive: Array, weights: Array) -> float | None:
    """Return the area under the ROC curve, or None if all rows are of one class.

    It is the weighted share of the pairs of a positive and a negative row in which the positive
    one has the higher prediction. Ties count half. Each argument has one entry for each row.
    """
    xp = array_module(predicted)
    order = xp.argsort(predicted)
    predicted = predicted[order]
    positive_weights = (weights * is_positive)[order]
    negative_totals = running_totals((weights * ~is_positive)[order])

    # Lower negatives are in both terms and tied ones only in the second, so ties count half.
    twice_beaten = (
        negative_totals[xp.searchsorted(predicted, predicted, side="left")]
        + negative_totals[xp.searchsorted(predicted, predicted, side="right")]
    )
    weight_of_pairs = float(positive_weights.sum() * negative_totals[-1])
    if not weight_of_pairs:
        return None
    return float((positive_weights * twice_beaten).sum()) / 2 / weight_of_pairs
