"""The force at each point of a plant's contacts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jrbd._boundary import public
from jrbd._constraints.contact_rows import Contact
from jrbd._forces.actuators import Inputs
from jrbd._kinematics.motion import PerSegment, moving_at, segment_motions
from jrbd._model.tree import WORLD
from jrbd._simulation.plant.dynamics import X, cold_guess, constraints_at, instant_at, solved
from jrbd._simulation.plant.plant import Plant


class ContactPoints(NamedTuple):
    """Every point that may touch, in the world. Those that do not have no force."""

    positions: Float[Array, "points 3"]
    forces: Float[Array, "points 3"]
    """On the one of the two shapes that moves; if both do, on the second."""
    converged: Bool[Array, ""]


def _point_forces(contact: Contact, accelerations: PerSegment) -> Float[Array, "points 3"]:
    first, second = contact.segments
    signs = (jnp.arange(len(accelerations), dtype=first.dtype)[:, None] == contact.segments).astype(accelerations.dtype)
    relative = (signs[:, 1] - signs[:, 0]) @ accelerations

    points = [contact.some(slice(k, k + 1)) for k in range(len(contact.positions))]
    forces = jnp.stack([jnp.where(point.touches[0], point.slope(relative)[:3], 0) for point in points])
    return jnp.where(second == WORLD, forces, -forces)


@public
def contact_points(plant: Plant, x: X, u: Inputs) -> ContactPoints:
    """The points whose forces `plant_forces` sums for each shape."""
    now = instant_at(plant, x, u, jnp.asarray(plant.timestep, x.dtype), None)
    moving = moving_at(plant.robot, now.q, now.v)
    a, converged, _ = solved(now, cold_guess(plant, x.dtype))
    accelerations = segment_motions(plant.robot, moving.axes, a)
    positions, forces = [jnp.zeros((0, 3), x.dtype)], [jnp.zeros((0, 3), x.dtype)]
    for rows in constraints_at(plant, moving, now.dt).contact_rows:
        positions.append(rows.contacts.positions.reshape(-1, 3) + moving.posture.origin[None])
        forces.append(jax.lax.map(lambda contact: _point_forces(contact, accelerations), rows.contacts).reshape(-1, 3))
    return ContactPoints(jnp.concatenate(positions), jnp.concatenate(forces), converged)
