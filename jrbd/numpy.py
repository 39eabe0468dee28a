"""Every function of jrbd with NumPy arrays in and out, in float64 whatever JAX's mode."""

from typing import TYPE_CHECKING

import jrbd
from jrbd._front_ends import on_numpy

if TYPE_CHECKING:  # Editors read names, signatures and docstrings from the one definition.
    from jrbd import *  # noqa: F403
else:
    globals().update(on_numpy.MIRROR.namespace())

capture = on_numpy.capture
fuse = on_numpy.fuse

__all__ = []
__all__ += jrbd.__all__
