"""QR factors of tall matrices, in narrow panels.

Those keep BLAS from starting threads, which on a busy machine costs far more than the work itself.
"""

import numpy as np
from scipy.linalg.lapack import dtpmqrt, dtpqrt  # pyright: ignore[reportAttributeAccessIssue]

_SERIAL_TRIANGLE, _SERIAL_PRODUCT = 1023, 500_000
"""The most entries of a triangular product, and the most terms of a general one, that OpenBLAS leaves to one thread."""


def _panel(width: int) -> int:
    return min(width, 4, max(2, _SERIAL_TRIANGLE // width))


def with_rows(R: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of `R` stacked on `rows`. It may overwrite both."""
    panel = _panel(len(R))
    height = max(64, _SERIAL_PRODUCT // (panel * len(R)))
    for start in range(0, len(rows), height):
        R = dtpqrt(0, panel, R, rows[start : start + height], overwrite_a=True, overwrite_b=True)[0]
    return R


def triangular_factor(A: np.ndarray) -> np.ndarray:
    """The square `R` for which `Rᵀ R = Aᵀ A`."""
    return with_rows(np.zeros((A.shape[1],) * 2), np.array(A, order="F"))


def factors(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The thin `Q` and the square `R` of a matrix whose columns are independent."""
    n = A.shape[1]
    R, reflectors, T, _ = dtpqrt(0, _panel(n), np.zeros((n, n)), A)
    return dtpmqrt(0, reflectors, T, np.eye(n), np.zeros(A.shape))[1], R
