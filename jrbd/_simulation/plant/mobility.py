"""How readily a robot's parts accelerate in its neutral configuration. Constraints' softness is relative to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import as_leaf
from jrbd._boundary import public
from jrbd._dynamics.mass import minv
from jrbd._kinematics.motion import Mount, moving_at
from jrbd._model.configuration import Q
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD


class Mobility(NamedTuple):
    """The acceleration that a unit force gives, in the force's own direction."""

    dofs: Float[Array, "nv"]
    bodies: Float[Array, "n 2"]
    """Of a centre of mass in translation, and in rotation: the mean over three axes."""
    tendons: Float[Array, "tendons"]


@public
def _mobility(
    robot: Robot, q: Q, centres: Float[Array, "n 3"], arms: Float[Array, "tendons nv"], frames: tuple
) -> Mobility:
    moving, inverse = moving_at(robot, q, jnp.zeros(robot.nv, q.dtype)), minv(robot, q)

    def along(rows: Array) -> Array:
        return ((rows @ inverse) * rows).sum(1)

    bodies = []
    for frame, centre in zip(frames, centres):
        pose = moving.pose(Mount(frame))
        J = moving.jacobian(moving.segment(Mount(frame)), pose.position + pose.to_parent(centre))
        own = along(J).reshape(2, 3).mean(1)
        # A wheel's centre cannot move, yet its rim can.
        bodies.append(jnp.where(own > 1e-6 * own.max(), own, own[::-1]))

    # The three directions of a ball joint, or of either half of a free one, are alike.
    dofs, start = jnp.diag(inverse), 0
    for joint in robot._tree.coordinate_types:
        for first in range(start, start + joint.nv, 3) if joint.nv > 1 else ():
            dofs = dofs.at[first : first + 3].set(dofs[first : first + 3].mean())
        start += joint.nv
    return Mobility(dofs, jnp.array(bodies, q.dtype).reshape(-1, 2), along(arms))


def mobility_at(robot: Robot, frames: Sequence[int], centres: Any, arms: Any) -> Mobility:
    """Of the dofs, of a point in each of these frames, and of tendons with these moment arms."""
    neutral: Any = np.array(robot._tree.neutral)
    with jax.ensure_compile_time_eval():
        mobility = _mobility(robot, neutral, centres, arms, tuple(frames))
    return Mobility(*(as_leaf("The inverse of the mass matrix", x, ()) for x in mobility))


def body_mobility(robot: Robot) -> Mobility:
    """Of the dofs, of each body's centre of mass, and last of the world."""
    mass, moment = robot.inertia[..., :1], robot.inertia[..., 1:4]
    centres = moment / (mass + (mass == 0))
    frames = [robot.frame_index(name) for name in robot.body_names]
    mobility = mobility_at(robot, frames, centres, np.zeros((0, robot.nv)))
    return mobility._replace(
        bodies=mobility.bodies[..., [*range(robot.nb), WORLD], :] * (np.arange(robot.nb + 1) < robot.nb)[:, None]
    )
