"""The sizes on a path of elimination: large steps at first, and single columns at the end."""

from typing import NamedTuple


class _StepRule(NamedTuple):
    """From more than `above` columns, remove `share` of them, but leave at least `min_left`."""

    above: int
    share: float
    min_left: int


# The first rule that applies is used. The values are judgements, which trade the number of fits
# against a finer path. `benchmarks.minimal` measures both time and score.
_STEP_RULES = (
    _StepRule(above=38, share=0.5, min_left=32),
    _StepRule(above=18, share=0.3, min_left=16),
    _StepRule(above=14, share=0.3, min_left=13),
    _StepRule(above=10, share=0.3, min_left=10),
)


def next_size(size: int) -> int:
    """Return how many of `size` columns are left after the next step."""
    for rule in _STEP_RULES:
        if size > rule.above:
            return max(round(size * (1 - rule.share)), rule.min_left)
    return size - 1
