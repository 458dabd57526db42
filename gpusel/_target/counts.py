"""Counts, with an optional exposure.

A model learns the rate, which is the count over the exposure, with the exposure as its weight.
That gives Poisson's likelihood, and works with any regressor that takes weights.
"""

from dataclasses import replace

import numpy as np

from gpusel._backend.containers import array_module
from gpusel._target import COUNT
from gpusel._target.held_out import HeldOut
from gpusel._target.per_row import as_quantities
from gpusel._target.raw import RawTarget
from gpusel._target.target import MIN_RATE, Target, TargetKind
from gpusel._types import Array, Floats


class Counts(TargetKind):
    """A target of counts. Predictions are rates, and margins are their logarithms."""

    task = COUNT
    score_name = "negative Poisson deviance"
    objective = "count:poisson"
    takes_exposure = True

    def read(self, raw: RawTarget) -> Target:
        counts = as_quantities(raw.one_column(self.task), "Counts need a target")
        raw.refuse(counts < 0, "The count is negative", counts)
        raw.refuse(np.isinf(counts), "The count is infinite", counts)
        if not counts.any():
            raise ValueError("The count is 0 in every row: there is no event at all.")

        exposure = np.ones(len(counts)) if raw.exposure is None else raw.exposure
        raw.refuse(exposure <= 0, "The exposure is 0 or less", exposure, remedy=" Drop such rows.")
        offset = raw.offset_for(1)
        if offset is not None:
            # An offset is a log rate, so it is a factor of the exposure. Its constant part does
            # not matter, and taking off the maximum prevents an overflow.
            exposure = exposure * np.exp(offset[:, 0] - offset.max())
        target = target_of_rates(self.task, raw, counts, exposure, observed=counts[:, None])
        if offset is not None:
            return with_relative_rates(target, "rate of {} relative to what the offset predicts")
        name = "mean {}" if raw.exposure is None else "mean {} per unit of exposure"
        return replace(target, mean_names=(name,), mean_scale=1 / float(exposure.mean()))

    def score(self, predicted: Array, held_out: HeldOut) -> list[float | None]:
        xp = array_module(predicted)
        counts, means = self.in_callers_terms(predicted, held_out)
        deviances = 2 * (counts * xp.log(xp.maximum(counts, MIN_RATE) / means) - counts + means)
        mean_deviance = (held_out.weights * deviances[:, 0]).sum() / held_out.weights.sum()
        return [-float(mean_deviance)]

    def in_callers_terms(self, predicted: Array, held_out: HeldOut) -> tuple[Array, Array]:
        """Return the observed counts and the expected ones."""
        assert held_out.exposure is not None
        rates = array_module(predicted).maximum(predicted, MIN_RATE)
        return held_out.observed, rates * held_out.exposure[:, None]

    def residuals(self, target: Target, margin: Floats) -> tuple[Floats, Floats]:
        """Return the counts less their fitted means, and those means.

        The means are scaled to the observed total, so the margin needs no intercept.
        """
        assert target.exposure is not None
        exposure = target.exposure[:, None]
        counts = exposure * target.values
        means = exposure * np.exp(margin)
        observed_level = np.average(counts, axis=0, weights=target.weights)
        fitted_level = np.average(means, axis=0, weights=target.weights)
        means *= observed_level / fitted_level
        return counts - means, means

    def nuisance(self, target: Target) -> Floats | None:
        """Return the logarithm of the exposure, unless it is the same in all rows."""
        assert target.exposure is not None
        if np.ptp(target.exposure) == 0:
            return None
        return np.log(target.exposure)[:, None]


def target_of_rates(
    task: str, raw: RawTarget, counts: Floats, exposure: Floats, observed: Floats
) -> Target:
    """Return the Target whose values are ``counts / exposure``, with the exposure's mean set to 1.

    `counts` and `exposure` have one entry for each row. `observed` becomes `Target.observed`.
    """
    exposure = np.maximum(exposure / exposure.mean(), MIN_RATE)
    return Target(
        task,
        (counts / exposure)[:, None],
        classes=(),
        weights=raw.weights,
        groups=raw.groups,
        observed=observed,
        exposure=exposure,
        is_event=None if counts.all() else counts > 0,
    )


def with_relative_rates(target: Target, mean_name: str) -> Target:
    """Return a target of rates whose means are shown as observed events over expected ones."""
    assert target.exposure is not None
    weights = target.exposure if target.weights is None else target.exposure * target.weights
    overall_rate = float(np.average(target.values[:, 0], weights=weights))
    return replace(target, mean_names=(mean_name,), mean_scale=1 / overall_rate)
