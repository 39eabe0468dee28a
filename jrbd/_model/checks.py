"""What counts as a rotation or an inertia, wherever one is given. Both allow for numbers typed to a few digits."""

import numpy as np

from jrbd._errors import Error

_ORTHONORMAL, _SYMMETRIC = 1e-3, 1e-5


def check_rotation(what: str, R: np.ndarray, error: type[Error] = Error) -> None:
    """`R` may have batch axes."""
    if abs(R @ R.mT - np.eye(3)).max(initial=0) > _ORTHONORMAL or (np.linalg.det(R) < 0).any():
        raise error(f"{what} is not a rotation matrix: it must be orthonormal, with determinant 1.")


def check_symmetric(what: str, inertia: np.ndarray, error: type[Error] = Error) -> None:
    """`inertia` may have batch axes."""
    if (abs(inertia - inertia.mT).max((-2, -1)) > _SYMMETRIC * abs(inertia).max((-2, -1))).any():
        raise error(f"{what} is not symmetric.")
