"""Lets any rule decide on blocks, beside kept columns that it does not see."""

from dataclasses import replace
from itertools import chain

import numpy as np

from gpusel._plan import UNIFORM, Outcome, Plan, Rule, Verdict
from gpusel._table.units import Units
from gpusel._types import Floats, Ints

_APART = 2  # flexibilities that are not compared


def unit_flexibilities(units: Units, per_usable: Ints) -> Ints:
    """A wider block fits more noise, so each width is a kind of its own, with its own shadows."""
    if units.are_columns:
        return per_usable
    kinds = [
        (max(flexibility, 0) if len(members) > 1 else flexibility, len(members))
        for flexibility, members in zip(units.reduced(per_usable, max), units.members, strict=False)
    ]
    numbers, (below, was_width), number = {}, (0, 1), 0
    for flexibility, width in sorted(kind for kind in set(kinds) if kind > (0, 1)):
        number += max(flexibility - below, _APART * (width > 1 or was_width > 1))
        numbers[flexibility, width], below, was_width = number, flexibility, width
    return np.array([numbers.get(kind, kind[0]) for kind in kinds], int)


class BlockRule:
    """A block's importance is the sum of its columns', and so is that of its shadow."""

    def __init__(self, rule: Rule, units: Units) -> None:
        self._rule, self._members = rule, dict(enumerate(units.members)) | {UNIFORM: [UNIFORM]}
        self._kept = tuple(range(units.n_tested, len(units)))
        self._kept_history: list[Floats] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        plan = self._rule.next_plan(ahead)
        return plan and Plan(
            plan.index, self._columns(plan.columns + self._kept), self._columns(plan.probes)
        )

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        own = self._rule.next_plan()
        assert own is not None
        real = self._sums(own.columns + self._kept, outcome.real)
        tested, kept = np.split(real, [len(own.columns)])
        self._kept_history.append(kept)
        self._rule.observe(own, Outcome(tested, self._sums(own.probes, outcome.probes)))

    def progress(self) -> tuple[Ints, int]:
        return self._rule.progress()

    def verdict(self) -> Verdict:
        verdict = self._rule.verdict()
        kept = np.reshape(self._kept_history, (len(verdict.history), len(self._kept)))
        return replace(verdict, history=np.hstack([verdict.history, kept]))

    def _columns(self, units: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(chain.from_iterable(self._members[unit] for unit in units))

    def _sums(self, units: tuple[int, ...], per_column: Floats) -> Floats:
        widths = [len(self._members[unit]) for unit in units]
        return np.bincount(np.repeat(np.arange(len(units)), widths), per_column).astype(float)
