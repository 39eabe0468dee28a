"""Rigid-body dynamics in JAX, on compiled kernels."""

from jrbd import robots, spatial
from jrbd._compiler.fuse import fuse
from jrbd._control.integrators import integrator
from jrbd._control.plant import plant_step, rollout
from jrbd._dynamics.energy import Energy, energy
from jrbd._dynamics.equations import (
    forward_dynamics,
    generalized_gravity,
    inverse_dynamics,
    nonlinear_effects,
    passive_torque,
)
from jrbd._dynamics.mass import crba, minv
from jrbd._errors import Error, FallbackWarning, ModelError, ModelWarning
from jrbd._loaders.load import from_mujoco, load
from jrbd._model.builder import Builder
from jrbd._model.configuration import (
    difference,
    expand_positions,
    expand_velocities,
    integrate,
    interpolate,
    neutral,
    normalize,
    random_configuration,
    reduce_positions,
    reduce_velocities,
)
from jrbd._model.conversion import State, convert_state
from jrbd._model.robot import Geometry, Robot, stack

rnea = inverse_dynamics
aba = forward_dynamics

__all__ = [
    "Builder",
    "Energy",
    "Error",
    "FallbackWarning",
    "Geometry",
    "ModelError",
    "ModelWarning",
    "Robot",
    "State",
    "aba",
    "convert_state",
    "crba",
    "difference",
    "energy",
    "expand_positions",
    "expand_velocities",
    "forward_dynamics",
    "from_mujoco",
    "fuse",
    "generalized_gravity",
    "integrate",
    "integrator",
    "interpolate",
    "inverse_dynamics",
    "load",
    "minv",
    "neutral",
    "nonlinear_effects",
    "normalize",
    "passive_torque",
    "plant_step",
    "random_configuration",
    "reduce_positions",
    "reduce_velocities",
    "rnea",
    "robots",
    "rollout",
    "spatial",
    "stack",
]
