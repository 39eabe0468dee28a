"""QR factors of tall matrices, in narrow panels.

Those keep BLAS from starting threads, which on a busy machine costs far more than the work itself.
"""

import numpy as np
from scipy.linalg.lapack import dtpmqrt, dtpqrt  # pyright: ignore[reportAttributeAccessIssue]

_PANEL = 4


def with_rows(R: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of `R` stacked on `rows`. It may overwrite both."""
    return dtpqrt(0, min(_PANEL, len(R)), R, rows, overwrite_a=True, overwrite_b=True)[0]


def triangular_factor(A: np.ndarray) -> np.ndarray:
    """The square `R` for which `Rᵀ R = Aᵀ A`."""
    return with_rows(np.zeros((A.shape[1],) * 2), np.array(A, order="F"))


def factors(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The thin `Q` and the square `R` of a matrix whose columns are independent."""
    n = A.shape[1]
    R, reflectors, T, _ = dtpqrt(0, min(_PANEL, n), np.zeros((n, n)), A)
    return dtpmqrt(0, reflectors, T, np.eye(n), np.zeros(A.shape))[1], R
