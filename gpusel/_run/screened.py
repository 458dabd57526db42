"""Joins a minimal set's result to that of the selector that screened for it."""

from dataclasses import replace

import numpy as np

from gpusel._run.result import Result
from gpusel._types import Mask


def after_screen(result: Result, passed: Mask, screen: Result | None) -> Result:
    results = result.results
    left_out = (
        ~passed & (results["reason"] == "").to_numpy() & result.history.isna().all().to_numpy()
    )
    results = results.assign(reason=results["reason"].mask(left_out, "screen"))
    if screen is None:
        return replace(result, results=results)
    ranks = results["rank"].to_numpy().copy()
    by_screen = np.flatnonzero(left_out)[np.argsort(screen.results["rank"].to_numpy()[left_out])]
    ranks[by_screen] = np.sort(ranks[left_out])
    return replace(
        result,
        results=results.assign(rank=ranks, p_value=screen.results["p_value"]),
        timings=_summed(screen, result),
        warnings=list(dict.fromkeys(screen.warnings + result.warnings)),
    )


def _summed(screen: Result, result: Result) -> dict[str, float]:
    """The second run's clock started with the first, so its `prepare` holds all of that one."""
    timings = {stage: screen.timings[stage] + spent for stage, spent in result.timings.items()}
    return timings | {"prepare": timings["prepare"] - screen.duration}
