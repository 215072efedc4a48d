from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
NamedArrays = dict[str, NDArray[Any]]

TINY = 1e-100
"""Keeps a logarithm or a quotient finite at zero, whatever the unit of money."""


def clip(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """np.clip, without the checks that cost several times the work on one decision."""
    return np.minimum(np.maximum(values, low), high)
