"""The scales on which separate effects add up: the target's own, its log odds, or its log rate.

Each `Link` is one output of the target, which a model predicts by one number for each row: its
*margin*. Several classes are taken in pairs, each against the commonest. Within those two, a
softmax of sums is exactly a logistic function of a sum (Begg and Gray, 1984).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import xlogy

from gpusel._backend.containers import to_host
from gpusel._screens.rows import Kept, RowBlock
from gpusel._screens.tails import TINY
from gpusel._table.row_set import RowSet
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._types import Array

# Each output needs a model of its own, so this is a budget of time.
_MAX_LINKS = 8

# It keeps exponentials finite, and probabilities apart from 0 and 1 in float32.
_MAX_MARGIN = 15


class Working(NamedTuple):
    """A margin's fit to each row of a block. All are float32 vectors, not yet weighted."""

    residuals: Array  # The loss's negative gradient.
    hessians: Array
    deviances: Array


class Observed(NamedTuple):
    """One output in the rows of a block, as float32 vectors."""

    values: Array
    weights: Array | None
    offset: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Link(Kept, ABC):
    """One output of the target. Called with a block, it gives that output's `Observed`."""

    # Whether the loss is a squared error, whose hessian is 1 and whose scale is unknown.
    is_linear: ClassVar = False

    @abstractmethod
    def __call__(self, block: RowBlock) -> Observed: ...

    @abstractmethod
    def working(self, block: RowBlock, margin: Array) -> Working:
        """Return how a block's rows fit their `margin`."""


@dataclass(frozen=True, eq=False)
class _Identity(Link):
    """A quantity, in its standard deviations."""

    output: int
    centre: float
    scale: float

    is_linear: ClassVar = True

    def __call__(self, block: RowBlock) -> Observed:
        values = (_target_of(block).values[:, self.output] - self.centre) / self.scale
        return Observed(_in_block(values, block), block.row_weights)

    def working(self, block: RowBlock, margin: Array) -> Working:
        residuals = block.value_of(self).values - margin
        ones = block.table.backend.xp.ones(block.n_rows, np.float32)
        return Working(residuals, ones, residuals * residuals)


@dataclass(frozen=True, eq=False)
class _Logit(Link):
    """One class, as 1, against another, as -1. The rows of any further class have no weight."""

    output: int
    event: int
    reference: int
    log_odds: float  # Over all rows, from which a model without an offset starts.

    def __call__(self, block: RowBlock) -> Observed:
        target = _target_of(block)
        classes = target.values[:, self.output]
        weights = block.row_weights
        if len(target.classes[self.output]) > 2:
            takes_part = _in_block((classes == self.event) | (classes == self.reference), block)
            weights = takes_part if weights is None else takes_part * weights

        offset: Array | float = self.log_odds
        if target.offset is not None:
            # Of two classes, only the second has an offset.
            by_class = np.pad(target.offset, ((0, 0), (int(target.offset.shape[1] == 1), 0)))
            offset = _in_block(by_class[:, self.event] - by_class[:, self.reference], block)
        return Observed(_in_block(2 * (classes == self.event) - 1, block), weights, offset)

    def working(self, block: RowBlock, margin: Array) -> Working:
        xp = block.table.backend.xp
        signs, _, offset = block.value_of(self)
        odds_against = xp.exp(xp.minimum(signs * (margin + offset) * -1, _MAX_MARGIN))
        of_own_class = (1 + odds_against) ** -1  # A division would be one more CuPy kernel.
        of_other_class = odds_against * of_own_class
        deviances = 2 * xp.log1p(odds_against)
        return Working(signs * of_other_class, of_own_class * of_other_class, deviances)


@dataclass(frozen=True, eq=False)
class _OwnResiduals(Link):
    """Counts, survival or ranking, whose residuals the target's kind works out on the host."""

    def __call__(self, block: RowBlock) -> Observed:
        target = _target_of(block)
        if block.subset is not None:
            target = target.subset(to_host(block.subset))
        return Observed(replace(target, weights=to_host(block.row_weights)), block.row_weights)

    def working(self, block: RowBlock, margin: Array) -> Working:
        target = block.value_of(self).values
        on_host = to_host(margin).astype(float).clip(-_MAX_MARGIN, _MAX_MARGIN)
        residuals, hessians = target.kind.link_residuals(target, on_host[:, None])
        deviances = residuals**2
        if target.exposure is not None:  # The hessians are then the expected counts.
            counts = (residuals + hessians).clip(0)
            deviances = 2 * (xlogy(counts, counts / hessians) - residuals)
        asarray = block.table.backend.asarray
        return Working(
            *(asarray(each[:, 0], np.float32) for each in (residuals, hessians, deviances))
        )


@dataclass(frozen=True, eq=False)
class _OwnLinearResiduals(_OwnResiduals):
    is_linear: ClassVar = True


def links_of(target: Target) -> list[Link]:
    """Return a link for each of the first few outputs, or of the largest classes."""
    if target.classes:
        return _logits(target)[:_MAX_LINKS]
    if target.task != REGRESSION:
        return [_OwnLinearResiduals() if target.exposure is None else _OwnResiduals()]
    return [
        _Identity(output, float(values.mean()), float(values.std()) + TINY)
        for output, values in enumerate(target.values.T[:_MAX_LINKS])
    ]


def _logits(target: Target) -> list[Link]:
    links: list[Link] = []
    for output, classes in enumerate(target.values.T):
        sizes = np.bincount(classes, target.weights)
        reference, *others = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
        for event in others:
            links.append(
                _Logit(output, event, reference, math.log(sizes[event] / sizes[reference]))
            )
    return links


def _target_of(block: RowBlock) -> Target:
    assert block.target is not None
    return block.target


def _in_block(values: Array, block: RowBlock) -> Array:
    """Return a block's rows of a host vector that has an entry for each row of the table."""
    return RowSet(block.subset, None).take(block.table.backend.asarray(values.astype(np.float32)))
