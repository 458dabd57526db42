"""The part of a target on which predictions are scored."""

from typing import Any, NamedTuple

from gpusel._types import Array


class HeldOut(NamedTuple):
    """The rows that a model's predictions are scored on, with all arrays on one device.

    Each field holds those rows of the `Target` attribute of the same name. Only `weights` differs:
    it is all ones where the target has no weights.
    """

    expected: Array
    weights: Array
    observed: Array | None
    exposure: Array | None
    removed: Array | None
    groups: Array | None
    scaling: tuple[Any, Any]
