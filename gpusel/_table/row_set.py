"""Some rows of a table, such as a fold or a sample."""

from dataclasses import dataclass
from typing import Any

from gpusel._backend.containers import is_device_array, to_host
from gpusel._types import Array


@dataclass(frozen=True)
class RowSet:
    """Rows of the table, in their order there, with the weights that they stand for.

    `indices` is an int32 array on the table's device, or None for all rows.
    """

    indices: Array | None
    weights: Array | None

    def take(self, values: Any) -> Any:
        """Return these rows of `values`, on whichever device `values` are."""
        if self.indices is None:
            return values
        return values[self.indices if is_device_array(values) else to_host(self.indices)]
