"""The one place that spends the error level. Screens and trials only give findings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusel._findings import REJECTED, SELECTED, TENTATIVE, Finding
from gpusel._stats import ErrorLevel, simes
from gpusel._types import Floats, Ints


class Decisions(NamedTuple):
    """What all findings together say of each unit."""

    decisions: Ints  # SELECTED, TENTATIVE or REJECTED.
    found_by: NDArray[np.str_]  # The name of a finding. It has a meaning only for a selected unit.
    p_values: Floats  # They allow for a unit's several tests, but not for the other units.
    adjusted_p_values: Floats  # The least level that selects each; NaN if no rate can be stated.
    cutoff: float  # A test passes a unit with a p-value of at most this times its share.


def decide(findings: Sequence[Finding], level: ErrorLevel | None) -> Decisions:
    """Turn findings into decisions, at the error level that the user accepts.

    Simes' rule makes one p-value of a unit's tests, by their shares of the level. Holm's method,
    or that of Benjamini and Hochberg, then allows for the number of units. A test without a share
    selects by its own votes, beside all that, and so leaves no error rate to state. `level` may be
    None if no test has a share.

    A required test can only raise a unit's p-value, which therefore stays valid, before the number
    of units is allowed for. A unit that the other tests reject keeps their adjusted p-value.

    A unit is `found_by` the first test that passes it alone, or else by the one that comes nearest.
    """
    required = [finding.p_values for finding in findings if finding.is_required]
    findings = [finding for finding in findings if not finding.is_required]
    rated = [finding for finding in findings if finding.share > 0]
    unrated = [finding for finding in findings if finding.share == 0]
    n_units = len(findings[0].p_values)
    decisions = np.full(n_units, REJECTED)
    found_by = np.full(n_units, "")
    adjusted = np.full(n_units, np.nan)
    cutoff = 0.0
    separate_p_values = [finding.p_values for finding in unrated]

    if rated:
        assert level is not None
        by_test = np.array([finding.p_values for finding in rated])
        shares = np.array([finding.share for finding in rated])
        combined = simes(by_test, shares)
        cutoff = level.cutoff(combined)
        adjusted = level.adjusted(combined)
        if required:
            with_required = level.adjusted(np.max([combined, *required], axis=0))
            adjusted = np.where(adjusted <= level.level, with_required, adjusted)
        decisions[adjusted <= level.level] = SELECTED
        names = np.array([finding.name for finding in rated])
        found_by = names[np.maximum(by_test / shares[:, None], cutoff).argmin(axis=0)]
        separate_p_values.append(combined)

    # SELECTED < TENTATIVE < REJECTED, so the minimum is the more favourable decision.
    for finding in rated:
        if finding.votes is not None:
            decisions = np.minimum(decisions, np.maximum(finding.votes, TENTATIVE))
        if finding.credited is not None:
            found_by = np.where(finding.credited, finding.name, found_by)
    for finding in unrated:
        assert finding.votes is not None
        decisions = np.minimum(decisions, finding.votes)
        found_by = np.where(finding.votes == SELECTED, finding.name, found_by)
        adjusted = np.full(n_units, np.nan)

    p_values = np.minimum(len(separate_p_values) * np.min(separate_p_values, axis=0), 1)
    return Decisions(decisions, found_by, p_values, adjusted, cutoff)
