"""Counts, learnt as rates with the exposure as their weight, which is Poisson's likelihood."""

import numpy as np

from gpusel._backend.containers import array_module
from gpusel._target import COUNT
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import Target, TargetKind
from gpusel._types import Array, Floats

_MIN_RATE = 1e-10


class Counts(TargetKind):
    task, score_name, objective = COUNT, "negative Poisson deviance", "count:poisson"
    takes_exposure, mean_name = True, "mean count"

    def read(self, given: RawTarget) -> Target:
        counts = quantities(given.one_column(self.task), "Counts need a target")
        given.refuse(counts < 0, "The count is negative", counts)
        given.refuse(np.isinf(counts), "The count is infinite", counts)
        if not counts.any():
            raise ValueError("The count is 0 in every row: there is no event at all.")
        exposure = np.ones(len(counts)) if given.exposure is None else given.exposure
        given.refuse(exposure <= 0, "The exposure is 0 or less", exposure, " Drop such rows.")
        if (offset := given.offset_for(1)) is not None:
            exposure = exposure * np.exp(offset[:, 0] - offset.max())
        return rates(self.task, given, counts, exposure, counts[:, None])

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        xp, (counts, means) = array_module(predicted), self.in_callers_terms(predicted, held_out)
        deviances = 2 * (counts * xp.log(xp.maximum(counts, _MIN_RATE) / means) - counts + means)
        return [-float((held_out.weights * deviances[:, 0]).sum() / held_out.weights.sum())]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        assert held_out.exposure is not None
        positive = array_module(predicted).maximum(predicted, _MIN_RATE)
        return held_out.observed, positive * held_out.exposure[:, None]

    def residuals(self, rows: Target, margin: Floats) -> tuple[Floats, Floats]:
        assert rows.exposure is not None
        counts, means = rows.exposure[:, None] * [rows.values, np.exp(margin)]
        means *= np.average(counts, 0, rows.weights) / np.average(means, 0, rows.weights)
        return counts - means, means

    def nuisance(self, rows: Target) -> Floats | None:
        assert rows.exposure is not None
        return np.log(rows.exposure)[:, None] if np.ptp(rows.exposure) else None


def rates(
    task: str, given: RawTarget, counts: Floats, exposure: Floats, observed: Floats
) -> Target:
    exposure = np.maximum(exposure / exposure.mean(), _MIN_RATE)
    return Target(
        task,
        (counts / exposure)[:, None],
        (),
        given.weights,
        given.groups,
        observed=observed,
        exposure=exposure,
        is_event=None if counts.all() else counts > 0,
    )
