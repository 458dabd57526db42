"""Type aliases for arrays, which also tell where an array lives."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A NumPy or CuPy array, on the backend's device.
Array: TypeAlias = Any

# NumPy arrays, on the host.
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
