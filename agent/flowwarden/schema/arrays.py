"""Type aliases for the NumPy arrays that the stages exchange."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Records = NDArray[np.void]
"""An array of one of the structs in `records.pxd`."""
type Column = NDArray[Any]
type Mask = NDArray[np.bool_]
type Values = NDArray[np.float32]
type PackedInputs = NDArray[np.uint8]
"""Rows of `CONNECTION_FEATURES`, as logarithms of one byte each."""
type ColumnGetter = Callable[[str], Column]
"""Returns a batch's values for a column name, so that only the columns in use are computed."""
