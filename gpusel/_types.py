"""Type aliases, and the one warning class."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy or CuPy array, on the backend's device."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


class SelectionWarning(UserWarning):
    """Something about the data or settings that bears on how far a selection can be trusted."""
