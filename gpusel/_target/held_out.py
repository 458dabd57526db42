"""The part of a target on which predictions are scored."""

from typing import Any, NamedTuple

from gpusel._types import Array


class HeldOut(NamedTuple):
    """The rows that are scored, all on one device. See `Target`."""

    expected: Array
    weights: Array
    observed: Array | None
    exposure: Array | None
    removed: Array | None
    groups: Array | None
    scaling: tuple[Any, Any]
