"""Forces on whole links: gravity compensation, and the drag of MuJoCo's inertia-box fluid model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jrbd._forces.tendons import Load, through
from jrbd._kinematics.motion import Mount, Moving, joint_torques
from jrbd._model.configuration import V
from jrbd._model.tree import ORIGIN, Floats


class Lifted(NamedTuple):
    """A mass whose weight is cancelled, at its centre."""

    centre: Mount
    mass: float


class Immersed(NamedTuple):
    """The uniform box that has a link's mass and inertia."""

    centre: Mount
    sides: Floats


class Fluid(NamedTuple):
    density: float = 0.0
    viscosity: float = 0.0
    wind: Floats = ORIGIN
    boxes: tuple[Immersed, ...] = ()


def lift_torque(lifted: Sequence[Lifted], moving: Moving) -> V:
    """The joint torques of gravity compensation."""
    forces = jnp.zeros_like(moving.velocities)
    for centre, mass in lifted:
        force = -mass * moving.robot.gravity
        moment = jnp.cross(moving.pose(centre).position, force)
        forces = forces.at[moving.segment(centre)].add(jnp.concatenate([force, moment]))
    return joint_torques(moving.robot, moving.axes, forces)


def _drag_coefficients(fluid: Fluid, sides: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Along and about each axis of a box, the resistance to its speed and to the square of its speed."""
    own = np.array(sides)
    one, other = np.roll(own, 1), np.roll(own, 2)
    diameter = own.mean()
    viscous = math.pi * fluid.viscosity * np.repeat([3 * diameter, diameter**3], 3)
    return viscous, fluid.density * np.concatenate([one * other / 2, own * (one**4 + other**4) / 64])


def fluid_load(fluid: Fluid, moving: Moving) -> Load:
    v = moving.v
    torque, damping = jnp.zeros_like(v), jnp.zeros((len(v), len(v)), v.dtype)
    for centre, sides in fluid.boxes:
        pose = moving.pose(centre)
        linear, angular = jnp.split(moving.jacobian(moving.segment(centre), pose.position), 2)
        arms = jnp.concatenate([pose.rotation.T @ linear, pose.rotation.T @ angular])
        speed = (arms @ v).at[:3].add(-pose.to_child(jnp.array(fluid.wind, v.dtype)))
        viscous, quadratic = (jnp.asarray(x, v.dtype) for x in _drag_coefficients(fluid, sides))
        torque -= ((viscous + quadratic * abs(speed)) * speed) @ arms
        damping += through(arms, viscous + 2 * quadratic * abs(speed))
    return Load(torque, damping)
