"""Rigid-body dynamics in JAX, on compiled kernels."""

from jrbd import spatial
from jrbd._errors import Error, FallbackWarning, ModelError, ModelWarning
from jrbd._model.robot import Geometry, Robot, stack

__all__ = [
    "Error",
    "FallbackWarning",
    "Geometry",
    "ModelError",
    "ModelWarning",
    "Robot",
    "spatial",
    "stack",
]
