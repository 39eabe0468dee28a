"""Rigid-body dynamics in JAX, on compiled kernels."""

from jrbd import robots, spatial
from jrbd._errors import Error, FallbackWarning, ModelError, ModelWarning
from jrbd._loaders.load import from_mujoco, load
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
    "from_mujoco",
    "load",
    "robots",
    "spatial",
    "stack",
]
