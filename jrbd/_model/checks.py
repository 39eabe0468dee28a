"""What counts as a rotation or an inertia, wherever one is given. Both allow for numbers typed to a few digits."""

from typing import Any

import numpy as np

from jrbd._arrays import as_leaf, is_traced
from jrbd._errors import Error

_ORTHONORMAL, _SYMMETRIC = 1e-3, 1e-5


def check_rotation(what: str, R: np.ndarray, error: type[Error] = Error) -> None:
    """`R` may have batch axes."""
    # One matrix, as in each cycle of a control loop, takes a tenth of the time in Python's own numbers.
    (a, b, c), (d, e, f), (g, h, i) = R.tolist() if R.ndim == 2 else np.moveaxis(R, (-2, -1), (0, 1))
    lengths = a * a + b * b + c * c - 1, d * d + e * e + f * f - 1, g * g + h * h + i * i - 1
    products = a * d + b * e + c * f, a * g + b * h + c * i, d * g + e * h + f * i
    is_wrong = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g) < 0
    for deviation in (*lengths, *products):
        is_wrong = is_wrong | (abs(deviation) > _ORTHONORMAL)
    if is_wrong if R.ndim == 2 else is_wrong.any():
        raise error(f"{what} is not a rotation matrix: it must be orthonormal, with determinant 1.")


def check_symmetric(what: str, inertia: np.ndarray, error: type[Error] = Error) -> None:
    """`inertia` may have batch axes."""
    if (abs(inertia - inertia.mT).max((-2, -1)) > _SYMMETRIC * abs(inertia).max((-2, -1))).any():
        raise error(f"{what} is not symmetric.")


def as_rotation(name: str, value: Any) -> Any:
    """A checked rotation matrix; the identity for None."""
    R = as_leaf(name, np.eye(3) if value is None else value, (3, 3))
    if not is_traced(R):
        check_rotation(f"`{name}`", R)
    return R
