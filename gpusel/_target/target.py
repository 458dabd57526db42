"""What is known of each row, on the host, and what a kind of target must say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._backend.base import Backend
from gpusel._target import target_kind
from gpusel._target.held_out import HeldOut
from gpusel._target.raw import RawTarget
from gpusel._types import Array, Floats, Ints, Mask

PER_ROW = ("values", "observed", "exposure", "offset", "removed", "is_event")


@dataclass(frozen=True, eq=False)
class Target:
    task: str
    values: NDArray[Any]  # rows x outputs, as a model learns it: class numbers, or float64
    classes: tuple[NDArray[Any], ...]  # of each output
    weights: Floats | None  # positive, with mean 1
    groups: Ints | None  # numbered from 0
    # Which of the caller's rows these are, unless they are all, in their order.
    source_rows: Ints | None = None
    # The caller's rows whose weight is not 0, unless that is all.
    weighted_rows: Ints | None = None
    unfiltered: Self | None = None
    scaling: tuple[Any, Any] = (0.0, 1.0)  # the centre and scale that undo a standard target
    observed: Floats | None = None  # what a target of rates or standings was made from
    exposure: Floats | None = None  # a rate is learnt with this as a further weight
    offset: Floats | None = None  # rows x outputs, for the model to start from
    removed: Floats | None = None  # the same, where it is taken out of the target instead
    is_event: Mask | None = None
    are_copies: bool = False  # the groups were found, so a caller's splitter does not know them

    def __len__(self) -> int:
        return len(self.values)

    @property
    def kind(self) -> "TargetKind":
        return target_kind(self.task)

    def in_source(self, indices: Any) -> Any:
        """These rows as the caller numbers them."""
        return indices if self.source_rows is None else self.source_rows[indices]

    def per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PER_ROW if getattr(self, name) is not None}

    def subset(self, indices: Ints) -> Self:
        weights, groups = self.weights, self.groups
        return replace(
            self,
            **{name: values[indices] for name, values in self.per_row().items()},
            weights=None if weights is None else weights[indices] / weights[indices].mean(),
            groups=None if groups is None else pd.factorize(groups[indices])[0],
            source_rows=self.in_source(indices),
            unfiltered=self.unfiltered or self,
        )

    @cached_property
    def strata(self) -> Ints:
        """Each row's rarest class over all outputs, or whether it has an event."""
        if not self.classes:
            return np.zeros(len(self), np.intp) + (self.is_event is not None and self.is_event)
        numbered = self.values + np.cumsum([0, *map(len, self.classes[:-1])])
        counts, rarest = np.bincount(numbered.ravel()), numbered[:, 0]
        for other in numbered.T[1:]:
            rarest = np.where(counts[other] < counts[rarest], other, rarest)
        return (np.cumsum(np.bincount(rarest) > 0) - 1)[rarest]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The target in the caller's own values, rows x outputs."""
        if not self.classes:
            return self.values
        columns = [known[codes] for known, codes in zip(self.classes, self.values.T, strict=True)]
        return np.column_stack(columns)

    @cached_property
    def expected(self) -> NDArray[Any]:
        """What a perfect model predicts: the target, or indicators of all classes but of a pair."""
        if not self.classes:
            return self.values
        indicators = [
            codes[:, None] == np.arange(1 if len(known) == 2 else 0, len(known))
            for known, codes in zip(self.classes, self.values.T, strict=True)
        ]
        return np.hstack(indicators)


def target_scores(
    rows: Target, indices: Array | None, most: int, backend: Backend, dtype: type = np.float64
) -> Array:
    """At most `most` outputs x rows, from 0 to 1: ranks, or indicators of classes.

    Each output's commonest class is implied by the others. Outputs past `most` are added on to
    earlier ones.
    """
    xp, n_rows = backend.xp, len(rows) if indices is None else len(indices)
    n_scores = sum(len(known) - 1 for known in rows.classes) or rows.values.shape[1]
    scores, first = xp.zeros((min(n_scores, most), n_rows), dtype), 0
    for position, output in enumerate(rows.values.T):
        values = backend.asarray(np.ascontiguousarray(output))
        values = values if indices is None else values[indices]
        if not rows.classes:
            order = xp.argsort(values)
            rising, ranks = values[order], xp.zeros(n_rows, np.int64)
            ranks[order] = sum(xp.searchsorted(rising, rising, side=at) for at in ("left", "right"))
            scores[first % most] += ranks / (2 * n_rows)
            first += 1
            continue
        sizes = np.bincount(output, minlength=len(rows.classes[position]))
        others = np.argsort(-sizes, kind="stable")[1:]
        indicators = np.zeros((len(scores), len(others) + 1))
        indicators[(first + np.arange(len(others))) % most, others] = 1
        scores += backend.asarray(indicators.astype(dtype))[:, values]
        first += len(others)
    return scores


def design_effect(groups: Ints, rows: Target | None = None) -> float:
    """How many rows count as one, if a group's rows are all alike.

    With `rows`, they count by their weights, and unusual targets weigh most.
    """
    sizes = np.ones(len(groups)) if rows is None else 1 / np.bincount(rows.strata)[rows.strata]
    sizes = sizes if rows is None or rows.weights is None else sizes * rows.weights
    return float((np.bincount(groups, sizes) ** 2).sum() / (sizes**2).sum())


class TargetKind(ABC):
    """Splits and samples are stratified by the classes or events of the rows that it reads."""

    task: ClassVar[str]
    score_name: ClassVar[str]
    objective: ClassVar[str]  # XGBoost computes each on the GPU
    mean_name: ClassVar = "mean"  # of what a model learns, for a reader
    takes_exposure: ClassVar = False
    suits_spread_rows: ClassVar = False  # a row's target needs no other row

    @abstractmethod
    def read(self, given: RawTarget) -> Target: ...

    @abstractmethod
    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        """For each output; None where the rows leave it undefined."""

    @abstractmethod
    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """The truth and the predictions, as a scorer takes them."""

    def arranged(self, rows: Target) -> Target:
        """The rows that selection uses, in its order."""
        return rows

    def is_plain(self, rows: Target) -> bool:
        """Whether the target's ranks or classes alone say what a column must explain."""
        return rows.exposure is None and rows.offset is None

    def residuals(self, rows: Target, margin: Floats) -> tuple[Floats, Floats]:
        """The loss's descent and curvature at a prediction on the link scale."""
        return rows.values - margin, np.ones_like(margin)

    def prediction_residuals(self, rows: Target, predicted: Floats) -> tuple[Floats, Floats]:
        """`residuals`, of a model's predictions."""
        is_rate = rows.exposure is not None
        return self.residuals(rows, np.log(predicted.clip(1e-10)) if is_rate else predicted)

    def nuisance(self, rows: Target) -> Floats | None:
        """Rows x k: what shapes the target's record without being signal."""
        return rows.offset

    def nuisance_span(self, rows: Target) -> float:
        """How many rows count as one in it."""
        return 1

    def standardised(self, rows: Target, like: Target, clips: bool) -> Target:
        """For gpusel's own learner, on the scale of the rows `like`."""
        return rows

    def shifted(self, predicted: Array, offset: Array) -> Array:
        return predicted + offset
