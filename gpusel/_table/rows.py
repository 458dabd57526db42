"""What is known of each row: its target, weight and group. All of it lives on the host."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._backend.base import Backend
from gpusel._backend.containers import is_device_array, to_host
from gpusel._table.targets import target_kind
from gpusel._types import Array, Floats, Ints, Mask

PER_ROW = ("target", "observed", "exposure", "offset", "removed", "is_event")


@dataclass(frozen=True)
class RowData:
    task: str
    target: NDArray[Any]  # rows x outputs, as a model learns it: class numbers, or float64
    classes: tuple[NDArray[Any], ...]  # of each output
    weights: Floats | None  # positive, with mean 1
    groups: Ints | None  # numbered from 0
    kept: Ints | None = None  # which of the caller's rows these are, unless all in their order
    unfiltered: Self | None = None
    scaling: tuple[Any, Any] = (0.0, 1.0)  # the centre and scale that undo a standard target
    observed: Floats | None = None  # what a target of rates or standings was made from
    exposure: Floats | None = None  # a rate is learnt with this as a further weight
    offset: Floats | None = None  # rows x outputs, for the model to start from
    removed: Floats | None = None  # the same, where it is taken out of the target instead
    is_event: Mask | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def kind(self) -> Any:
        """The `Target` that read them."""
        return target_kind(self.task)

    def in_source(self, indices: Any) -> Any:
        """These rows as the caller numbers them."""
        return indices if self.kept is None else self.kept[indices]

    def per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PER_ROW if getattr(self, name) is not None}

    def subset(self, indices: Ints) -> Self:
        weights, groups = self.weights, self.groups
        return replace(
            self,
            **{name: values[indices] for name, values in self.per_row().items()},
            weights=None if weights is None else weights[indices] / weights[indices].mean(),
            groups=None if groups is None else pd.factorize(groups[indices])[0],
            kept=self.in_source(indices),
            unfiltered=self.unfiltered or self,
        )

    @cached_property
    def strata(self) -> Ints:
        """Each row's rarest class over all outputs, or whether it has an event."""
        if not self.classes:
            return np.zeros(len(self), np.intp) + (self.is_event is not None and self.is_event)
        numbered = self.target + np.cumsum([0, *map(len, self.classes[:-1])])
        rarest = np.bincount(numbered.ravel())[numbered].argmin(axis=1)
        return np.unique(numbered[np.arange(len(self)), rarest], return_inverse=True)[1]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The target in the caller's own values, rows x outputs."""
        if not self.classes:
            return self.target
        columns = [known[codes] for known, codes in zip(self.classes, self.target.T, strict=True)]
        return np.column_stack(columns)

    @cached_property
    def expected(self) -> NDArray[Any]:
        """What a perfect model predicts: the target, or indicators of all classes but of a pair."""
        if not self.classes:
            return self.target
        indicators = [
            codes[:, None] == np.arange(1 if len(known) == 2 else 0, len(known))
            for known, codes in zip(self.classes, self.target.T, strict=True)
        ]
        return np.hstack(indicators)


def target_scores(rows: RowData, indices: Array | None, most: int, backend: Backend) -> Array:
    """Rows x at most `most` outputs, from 0 to 1: ranks, or indicators of classes.

    Each output's commonest class is implied by the others. Outputs past `most` are added on to
    earlier ones.
    """
    xp, n_rows = backend.xp, len(rows) if indices is None else len(indices)
    n_scores = sum(len(known) - 1 for known in rows.classes) or rows.target.shape[1]
    scores, first = xp.zeros((n_rows, min(n_scores, most)), np.float64), 0
    for position, output in enumerate(rows.target.T):
        values = backend.asarray(np.ascontiguousarray(output))
        values = values if indices is None else values[indices]
        if not rows.classes:
            order = xp.argsort(values)
            rising, ranks = values[order], xp.zeros(n_rows, np.int64)
            ranks[order] = sum(xp.searchsorted(rising, rising, side=at) for at in ("left", "right"))
            scores[:, first % most] += ranks / (2 * n_rows)
            first += 1
            continue
        sizes = np.bincount(output, minlength=len(rows.classes[position]))
        others = np.argsort(-sizes, kind="stable")[1:]
        indicators = np.zeros((len(others) + 1, scores.shape[1]))
        indicators[others, (first + np.arange(len(others))) % most] = 1
        scores += backend.asarray(indicators)[values]
        first += len(others)
    return scores


@dataclass(frozen=True)
class RowSet:
    """Rows of the table, in their order there, with the weights they stand for."""

    indices: Array | None  # int32; None is all rows
    weights: Array | None

    def take(self, values: Any) -> Any:
        """These rows of `values`, which stay where they are."""
        if self.indices is None:
            return values
        return values[self.indices if is_device_array(values) else to_host(self.indices)]
