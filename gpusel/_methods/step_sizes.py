"""The sizes on a path of elimination: large steps at first, and single columns at the end."""

# These are judgements, which trade the number of fits against a finer path.
_HALVED_ABOVE = 38
_SINGLE_STEPS_FROM = 10
_SHARE_LEFT_IN_BETWEEN = 0.7


def next_size(size: int) -> int:
    """Return how many of `size` columns are left after the next step."""
    if size <= _SINGLE_STEPS_FROM:
        return size - 1
    share_left = 0.5 if size > _HALVED_ABOVE else _SHARE_LEFT_IN_BETWEEN
    return max(round(size * share_left), _SINGLE_STEPS_FROM)
