"""Rigid-body dynamics in JAX, on compiled kernels."""

from jrbd import spatial
from jrbd._errors import Error, FallbackWarning, ModelError, ModelWarning
from jrbd._loaders.load import load
from jrbd._model.builder import Builder
from jrbd._model.robot import Geometry, Robot, stack

__all__ = [
    "Builder",
    "Error",
    "FallbackWarning",
    "Geometry",
    "ModelError",
    "ModelWarning",
    "Robot",
    "load",
    "spatial",
    "stack",
]
