from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tare import _native
from tare._errors import InputError


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """values = each code's element x its block's scale x tensor_scale."""

    element: str  # "E4M3", "E2M1", "INT8", "INT4", "INT3" or "INT2".
    codes: NDArray[np.uint8]  # One per weight, in the low bits, as ml_dtypes stores them.
    values: NDArray[np.float32]
    block: tuple[int, int]  # The rows and columns that share a scale.
    scales: NDArray[np.float32]
    tensor_scale: float


def quantize_tensor(
    weights: ArrayLike,
    *,
    algo: str,
    method: str | None = None,
    group_size: int | None = None,
    threads: int | None = None,
) -> QuantizedTensor:
    """Rounds one matrix, with a row per output, to the weight format of `algo`. `method` is best, max or mse."""
    matrix = np.asarray(weights)
    if not np.can_cast(matrix.dtype, np.float64):
        raise TypeError(f"weights must be real numbers, not {matrix.dtype}")
    if matrix.ndim != 2:
        raise InputError(f"its shape is {matrix.shape}", "give a matrix, with a row per output", place="weights")
    options = {"algo": algo, "method": method, "group_size": group_size, "threads": threads}
    return QuantizedTensor(**_native.quantize_tensor(np.require(matrix, np.float32, ["C", "A"]), options))
