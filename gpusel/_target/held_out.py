"""The part of a target on which predictions are scored."""

from typing import Any, NamedTuple

from gpusel._types import Array


class HeldOut(NamedTuple):
    """The rows that a model's predictions are scored on, with all arrays on one device.

    Each field holds those rows of the `Target` attribute of the same name. Only two differ:
    `weights` is all ones where the target has none, and `gaps` is laid out like `expected`.
    """

    expected: Array
    weights: Array
    observed: Array | None
    exposure: Array | None
    removed: Array | None
    groups: Array | None
    scaling: tuple[Any, Any]
    gaps: Array | None = None

    def weights_of(self, column: int) -> Array:
        """Return the rows' weights in the score of one predicted column: 0 in its gaps."""
        return self.weights if self.gaps is None else self.weights * ~self.gaps[:, column]
