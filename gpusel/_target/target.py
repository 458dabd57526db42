"""The target of a fit, and what each kind of target must offer.

`Target` and `TargetKind` refer to each other, so they share this module.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._target import target_kind
from gpusel._target.held_out import HeldOut
from gpusel._target.periods import Periods
from gpusel._target.raw import RawTarget
from gpusel._types import Array, Floats, Ints, Mask

# A floor that keeps logarithms and quotients of rates finite. Any tiny value would do.
MIN_RATE = 1e-10

# The gaps of further outputs are added on to those of earlier ones. It is a budget of time.
_MAX_GAP_INDICATORS = 32

# A checkpoint's digest of the target takes these fields in this order.
_PER_ROW_FIELDS = ("values", "observed", "exposure", "offset", "removed", "is_event", "gaps")


@dataclass(frozen=True, eq=False)
class Target:
    """All that a fit knows of its rows apart from the table. Every array is on the host.

    An *output* is one column of the caller's `y`. The rows are those that take part in the fit, in
    its order, which need not be the caller's.

    Attributes
    ----------
    task : str
        The kind of target, as a key of `TASKS`.
    values : array of rows x outputs
        The target as a model learns it. Classes are numbered from 0. All else is float64:
        quantities, rates for counts and survival, and standings within a query for ranking.
    classes : tuple of arrays
        For each output, the caller's label of each class number. It is empty for other tasks.
    weights : array or None
        The rows' weights. They are positive, and their mean is 1.
    groups : array or None
        Each row's group or query, numbered from 0.
    source_rows : array or None
        Each row's position in the caller's table. None means all rows, in the caller's order.
    weighted_rows : array or None
        The positions in the caller's table of all rows whose weight is not 0. None means all.
    with_all_rows : Target or None
        The target with one row for each of the caller's, as a splitter or a keyword of the user's
        model expects it. Rows of weight 0 hold zeros there. None means that this is that target.
    scaling : tuple
        The centre and the scale that undo a standardisation: ``values * scale + centre`` is in the
        target's own units.
    observed : array or None
        What rates or standings were made from: the counts or the relevance labels, as rows x 1, or
        the times and events, as rows x 2.
    exposure : array or None
        What each row's count was divided by to give its rate. A model learns the rate with this as
        a further weight.
    offset : array of rows x predicted columns, or None
        The prediction on the link scale that a model starts from.
    removed : array of rows x outputs, or None
        An offset that was taken out of `values` instead, so that a model never sees it. It is put
        back when predictions are scored.
    is_event : boolean array or None
        For counts and survival, whether a row has an event. It is None if every row has one.
    gaps : boolean array of rows x outputs, or None
        Where one of several outputs has no value. `values` are filled there, so that any model can
        learn them, with a quantity's mean or a random row's class. Scores leave those out.
    group_key : tuple or None
        If gpusel found the `groups`, the names of the columns that tell them apart. It is empty for
        sets of copied rows, and None if the groups are the caller's.
    crossed_groups : array or None
        A second set of groups that gpusel found, such as the products that customers bought. Only
        the columns that are more alike in those are tested by them.
    periods : Periods or None
        Each row's period, if the caller named them. Some of those may have no row here.
    mean_names : tuple of str
        For each output that is no class, what a sentence calls the mean of its `values`. Braces
        stand for the output's own name.
    mean_scale : float
        The factor that brings such a mean into the units that its name states.
    """

    task: str
    values: NDArray[Any]
    classes: tuple[NDArray[Any], ...]
    weights: Floats | None
    groups: Ints | None
    source_rows: Ints | None = None
    weighted_rows: Ints | None = None
    with_all_rows: Self | None = None
    scaling: tuple[Any, Any] = (0.0, 1.0)
    observed: Floats | None = None
    exposure: Floats | None = None
    offset: Floats | None = None
    removed: Floats | None = None
    is_event: Mask | None = None
    gaps: Mask | None = None
    group_key: tuple[Hashable, ...] | None = None
    crossed_groups: Ints | None = None
    periods: Periods | None = None
    mean_names: tuple[str, ...] = ()
    mean_scale: float = 1.0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def kind(self) -> "TargetKind":
        return target_kind(self.task)

    @property
    def groups_are_copies(self) -> bool:
        return self.group_key == ()

    @property
    def callers_groups(self) -> Ints | None:
        """The `groups`, unless gpusel found them."""
        return self.groups if self.group_key is None else None

    def source_positions(self, indices: Any) -> Any:
        """Return the positions in the caller's table of some rows, given as indices or a slice."""
        return indices if self.source_rows is None else self.source_rows[indices]

    def per_row(self) -> dict[str, Any]:
        """Return, by name, the arrays that describe each row's outcome and are not None."""
        arrays = {name: getattr(self, name) for name in _PER_ROW_FIELDS}
        return {name: array for name, array in arrays.items() if array is not None}

    def subset(self, indices: Ints) -> Self:
        """Return these rows, with their weights rescaled and their groups numbered anew."""
        weights = None
        if self.weights is not None:
            weights = self.weights[indices] / self.weights[indices].mean()
        groups, crossed_groups = (
            None if each is None else pd.factorize(each[indices])[0]
            for each in (self.groups, self.crossed_groups)
        )
        return replace(
            self,
            **{name: array[indices] for name, array in self.per_row().items()},
            weights=weights,
            groups=groups,
            crossed_groups=crossed_groups,
            periods=self.periods and self.periods.take(indices),
            source_rows=self.source_positions(indices),
            with_all_rows=self.with_all_rows or self,
        )

    @cached_property
    def strata(self) -> Ints:
        """Each row's stratum for splits and samples, numbered from 0.

        For classes it is the rarest class that the row has in any output. For counts and survival
        it tells whether the row has an event. Any other target has one stratum.
        """
        if not self.classes:
            if self.is_event is None:
                return np.zeros(len(self), np.intp)
            return self.is_event.astype(np.intp)

        if len(self.classes) == 1 and np.bincount(self.values[:, 0]).all():
            return self.values[:, 0].astype(np.intp)

        # The classes of all outputs are numbered in one sequence.
        first_numbers = np.cumsum([0, *map(len, self.classes[:-1])])
        class_numbers = self.values + first_numbers
        class_sizes = np.bincount(class_numbers.ravel())
        rarest = class_numbers[:, 0]
        for other in class_numbers.T[1:]:
            rarest = np.where(class_sizes[other] < class_sizes[rarest], other, rarest)

        # A class that is no row's rarest must leave no gap in the numbers.
        stratum_of_class = np.cumsum(np.bincount(rarest) > 0) - 1
        return stratum_of_class[rarest]

    @cached_property
    def stratum_sizes(self) -> Ints:
        """The number of rows in each stratum."""
        if not self.classes and self.is_event is None:
            return np.array([len(self)])
        return np.bincount(self.strata)

    @cached_property
    def rows_by_stratum(self) -> Ints:
        """All rows, sorted by their stratum, as int32."""
        # NumPy sorts 16 bits by radix.
        return np.argsort(self.strata.astype(np.uint16), kind="stable").astype(np.int32)

    @cached_property
    def usual_range(self) -> tuple[Floats, Floats]:
        """Each output's lowest and highest value that is no outlier."""
        return self.kind.usual_range(self)

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The same as `values`, but with the caller's labels in place of class numbers."""
        if not self.classes:
            return self.values
        outputs = zip(self.classes, self.values.T, strict=True)
        return np.column_stack([classes[class_numbers] for classes, class_numbers in outputs])

    @cached_property
    def expected(self) -> NDArray[Any]:
        """What a perfect model would predict, as rows x predicted columns.

        Classes have one indicator column each, except that an output with two classes has only
        that of the second. For other tasks it is `values`.
        """
        return self.expected_in(slice(None))

    @property
    def n_predicted(self) -> int:
        """The number of columns of `expected`."""
        return self.expected_in(slice(0)).shape[1]

    def gaps_in(self, rows: Ints | slice) -> Mask:
        """Return where some rows of `expected` were filled in."""
        if self.gaps is None:
            return np.zeros((len(self.values[rows]), self.n_predicted), bool)
        widths = [1 if len(classes) == 2 else len(classes) for classes in self.classes]
        return self.gaps[rows].repeat(widths or 1, axis=1)

    def expected_in(self, rows: Ints | slice) -> NDArray[Any]:
        """Return some rows of `expected`, without making it for all rows."""
        values = self.values[rows]
        if not self.classes:
            return values
        indicators = []
        for classes, class_numbers in zip(self.classes, values.T, strict=True):
            first_class = 1 if len(classes) == 2 else 0
            indicators.append(class_numbers[:, None] == np.arange(first_class, len(classes)))
        return np.hstack(indicators)


class TargetKind(ABC):
    """How one kind of target is read, learnt and scored. A kind holds no data.

    The methods that are not abstract suit a plain quantity, learnt by squared error. A *margin* is
    a prediction on the link scale, such as log odds or a log rate. Margins and predictions have
    the shape of `Target.expected`.

    Attributes
    ----------
    task : str
        The kind's key in `TASKS`.
    score_name : str
        What `score` computes, in words for a user.
    objective : str
        The XGBoost objective that learns `Target.values`. XGBoost computes each on the GPU.
    takes_exposure : bool
        Whether the caller may pass `exposure`.
    suits_spread_rows : bool
        Whether a row's target can be read without the other rows, so that the rows may be spread
        over Dask workers.
    """

    task: ClassVar[str]
    score_name: ClassVar[str]
    objective: ClassVar[str]
    takes_exposure: ClassVar = False
    suits_spread_rows: ClassVar = False

    @abstractmethod
    def read(self, raw: RawTarget) -> Target:
        """Check the caller's values, and return them as a model learns them.

        Splits and samples will be stratified by the `classes` or `is_event` that this sets.
        """

    @abstractmethod
    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        """Return a score for each predicted column. Higher is better.

        A score is None where the held-out rows leave it undefined.
        """

    @abstractmethod
    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """Return the true values and the predictions, as the caller's scorer expects them."""

    def arrange_rows(self, target: Target) -> Target:
        """Return the rows that selection uses, in the order in which it needs them."""
        return target

    def is_plain(self, target: Target) -> bool:
        """Tell whether the target's ranks or classes alone say what a column must explain.

        If they do not, the screens test the columns against `residuals` instead.
        """
        return target.exposure is None and target.offset is None

    def residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the loss's negative gradient and its hessian in each row, at a margin.

        Both have the margin's shape. The first is the observed value less the fitted one.
        """
        return target.values - margin, np.ones_like(margin)

    def link_residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the same as `residuals`, on the scale on which separate effects add up."""
        return self.residuals(target, margin)

    def prediction_residuals(self, target: Target, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the same as `residuals`, from a model's predictions in place of a margin."""
        is_rate = target.exposure is not None
        margin = np.log(predicted.clip(MIN_RATE)) if is_rate else predicted
        return self.residuals(target, margin)

    def nuisance(self, target: Target) -> Floats | None:
        """Return rows x k variables that shape how the target is recorded, but are no signal.

        Examples are an offset, an exposure, censoring and gaps. A column that is related only to
        these is rejected. None means that the target has no nuisance.
        """
        if target.gaps is None:
            return target.offset
        # Targets with gaps have no offset, as that of quantities is taken out of their values.
        n_sums = min(target.gaps.shape[1], _MAX_GAP_INDICATORS)
        return np.column_stack(
            [target.gaps[:, first::n_sums].sum(axis=1, dtype=float) for first in range(n_sums)]
        )

    def nuisance_design_effect(self, target: Target) -> float:
        """Return how many rows count as one independent observation of the nuisance."""
        return 1

    def usual_range(self, target: Target) -> tuple[Floats, Floats]:
        """Return each output's lowest and highest value that is no outlier. By default none is."""
        return target.values.min(axis=0), target.values.max(axis=0)

    def standardised(self, target: Target, like: Target, clips: bool) -> Target:
        """Return the target in the units that suit gpusel's own learner.

        The centre and the scale are those of the target `like`. With `clips`, outliers are first
        clipped to the range of its other values.
        """
        return target

    def with_fewer_outputs(self, target: Target, n_kept: int, rng: np.random.Generator) -> Target:
        """Return a random summary of the target that has at most `n_kept` predicted columns.

        It depends on no column of the table, so it favours no noise column over a shadow. This one
        deals the outputs out to `n_kept` sums, each with a random sign (a count sketch).
        """
        n_outputs = target.values.shape[1]
        sum_of_output = rng.permutation(n_outputs) % n_kept
        signs = rng.choice([-1, 1], n_outputs)
        coefficients = np.zeros((n_outputs, n_kept))
        coefficients[np.arange(n_outputs), sum_of_output] = signs
        coefficients /= np.bincount(sum_of_output) ** 0.5  # This keeps the outputs' scale.
        return replace(
            target, values=target.values @ coefficients, scaling=(0.0, 1.0), removed=None, gaps=None
        )

    def shifted(self, predicted: Array, offset: Array) -> Array:
        """Return predictions with the offset added, which a model that started from it omits."""
        return predicted + offset
