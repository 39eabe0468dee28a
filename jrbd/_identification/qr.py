"""Triangular factors of tall matrices, which stand for them in a least-squares problem."""

import numpy as np
from scipy.linalg.lapack import dtpqrt  # pyright: ignore[reportAttributeAccessIssue]

_PANEL = 4
"""LAPACK's block size. The matrices here are narrow, and wider panels are slower on them."""


def with_rows(R: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of `R` stacked on `rows`. It may overwrite both."""
    return dtpqrt(0, min(len(R), _PANEL), R, rows, overwrite_a=True, overwrite_b=True)[0]


def triangular_factor(A: np.ndarray) -> np.ndarray:
    """The square `R` for which `Rᵀ R = Aᵀ A`."""
    return with_rows(np.zeros((A.shape[1],) * 2), np.array(A, order="F"))
