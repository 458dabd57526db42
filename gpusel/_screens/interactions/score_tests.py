"""Rao's score tests of some sets beyond a model, with the best ones taken one after another."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from gpusel._screens.interactions.joint_effects import JointEffect
from gpusel._screens.interactions.model import Model
from gpusel._types import Floats

# Up to this adjusted p-value a set is taken. The run then holds it to its own level.
MAX_P_VALUE = 0.5

# No spline of bins follows a column's effect exactly, and on many rows a set of correlated columns
# would explain the misfit. So a score's variance is raised by this share of the deviance that the
# main effects explain, times the share of its term that they hold. On real tables with a precise,
# additive target, a set was listed in 12 of 18 runs without this and the other guards against
# misfit, and in none with them. `benchmarks.interactions` has fresh seeds.
_MISFIT_SHARE = 1e-4

# A term that the model all but holds keeps this much information, for the same reason.
_MIN_INFORMATION = 0.1

# It only keeps the information of a set that is taken invertible.
_DAMPING = 1e-3


class Candidate(NamedTuple):
    """A set that is to be tested."""

    effect: JointEffect
    columns: tuple[int, ...]  # Rising positions in the table.
    share: float  # Of the error level.
    inflation: float = 1  # Of its variance, by dependent rows.
    denominator_freedom: float = math.inf  # The degrees of freedom of that.
    misfit: float = 0  # A further variance, for what the encoding of many levels misses.


class Tested(NamedTuple):
    """A set with its test."""

    candidate: Candidate
    p_value: float
    statistic: float  # Less its degrees of freedom.
    explained: float  # The deviance, by the quadratic approximation.


def take_best(
    model: Model, candidates: list[Candidate], of_main_effects: float, max_ratio: float
) -> tuple[list[Tested], bool]:
    """Take the best candidate, and test the others beyond it, for as long as any passes.

    `of_main_effects` is the deviance that those explain. A set is put off if its statistic is
    `max_ratio` times smaller than the first one's, and the second result tells whether one was.
    """
    if not candidates:
        return [], False
    effects = [candidate.effect for candidate in candidates]
    scores = np.concatenate([effect.scores for effect in effects])
    scores, information = model.beyond([effect.factor for effect in effects], scores)
    borders = np.cumsum([0, *(len(effect.scores) for effect in effects)])
    waiting = {place: slice(*borders[place : place + 2]) for place in range(len(candidates))}
    held = (1 - information.diagonal() - model.held_by_chance).clip(0)
    misfit = _MISFIT_SHARE * of_main_effects * held

    taken: list[Tested] = []
    while True:
        tests = {
            place: _test(candidates[place], scores[own], information[own, own], misfit[own])
            for place, own in waiting.items()
        }
        passing = [
            place
            for place, test in tests.items()
            if test.p_value <= MAX_P_VALUE * test.candidate.share
        ]
        if not passing:
            return taken, False
        best = max(passing, key=lambda place: tests[place].statistic)
        if taken and tests[best].statistic * max_ratio < taken[0].statistic:
            return taken, True
        taken.append(tests[best])

        # Regress the best set's terms out of all others.
        own = waiting[best]
        waiting = {place: waiting[place] for place in passing if place != best}
        block = information[own, own] + _DAMPING * np.eye(own.stop - own.start)
        coefficients = np.linalg.solve(block, information[own])
        scores = scores - coefficients.T @ scores[own]
        information -= information[:, own] @ coefficients


def _test(candidate: Candidate, scores: Floats, information: Floats, misfit: Floats) -> Tested:
    """Return the better of two tests: that of the plain products, and that of all terms."""
    effect = candidate.effect
    deviations = np.sqrt(effect.variances * candidate.inflation + misfit + candidate.misfit)
    floored = (1 - _MIN_INFORMATION) * information + _MIN_INFORMATION * np.eye(len(scores))

    # LAPACK is called directly, as SciPy's checks would take most of the time.
    lower, _ = linalg.lapack.dpotrf(floored, lower=1)
    whitened, _ = linalg.lapack.dtrtrs(lower, np.array([scores / deviations, scores]).T, lower=1)
    statistics, explained = np.cumsum(whitened**2, axis=0).T

    freedom = np.array(sorted({effect.n_plain or len(scores), len(scores)}))
    statistics = statistics[freedom - 1]
    if math.isinf(candidate.denominator_freedom):
        p_values = special.chdtrc(freedom, statistics)
    else:
        p_values = special.fdtrc(freedom, candidate.denominator_freedom, statistics / freedom)
    p_value = min(float(p_values.min()) * len(freedom), 1)
    return Tested(candidate, p_value, float((statistics - freedom).max()), float(explained[-1]))
