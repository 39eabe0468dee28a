"""Spatial vectors `[linear; angular]` and 6 × 6 inertias, after Featherstone, *Rigid Body Dynamics Algorithms*."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import namespace
from jrbd.spatial._rotations import skew

Motion = Float[Array, "6"]
Force = Float[Array, "6"]
Inertia = Float[Array, "6 6"]
Parameters = Float[Array, "10"]

# Where each entry of the rotational inertia stands among a body's ten parameters, and the reverse.
_ROTATIONAL = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]], np.int32)
_ROWS, _COLUMNS = np.array(np.tril_indices(3), np.int32)


@jax.jit
def cross_motion(v: Motion, m: Motion) -> Motion:
    """The rate of change of the motion `m` when it is carried along by the velocity `v`."""
    return jnp.concatenate([jnp.cross(v[3:], m[:3]) + jnp.cross(v[:3], m[3:]), jnp.cross(v[3:], m[3:])])


@jax.jit
def cross_force(v: Motion, f: Force) -> Force:
    """The rate of change of the force `f` when it is carried along by the velocity `v`."""
    return jnp.concatenate([jnp.cross(v[3:], f[:3]), jnp.cross(v[3:], f[3:]) + jnp.cross(v[:3], f[:3])])


def symmetric(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower triangle mirrored. A kernel then never computes the upper one."""
    return jnp.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def rotational_inertia(parameters: Float[Array, "*batch 10"]) -> Float[Array, "*batch 3 3"]:
    """The 3 × 3 inertia about the body's origin."""
    return parameters[..., _ROTATIONAL]


def pack_parameters(mass: Any, moment: Any, rotational: Any) -> Any:
    """Ten parameters from the mass, the first moment and the inertia about the origin, with equal batch axes."""
    xp = namespace(mass, moment, rotational)
    return xp.concatenate([mass[..., None], moment, rotational[..., _ROWS, _COLUMNS]], -1)


def inertial_parameters(mass: Any, com: Any, inertia: Any, position: Any, rotation: Any) -> Any:
    """A body's ten parameters for a mass that is described in a frame at `position` and `rotation` on it.

    `inertia` is about `com`, in that frame's axes. Batch axes broadcast; concrete values stay in NumPy.
    """
    xp = namespace(mass, com, inertia, position, rotation)
    mass = xp.asarray(mass)[..., None, None]
    com = position[..., None] + rotation @ com[..., None]
    row = xp.swapaxes(com, -1, -2)
    rotational = rotation @ inertia @ xp.swapaxes(rotation, -1, -2) + mass * (row @ com * xp.eye(3) - com * row)
    batch = rotational.shape[:-2]
    moment = xp.broadcast_to((mass * com)[..., 0], (*batch, 3))
    return pack_parameters(xp.broadcast_to(mass[..., 0, 0], batch), moment, rotational)


def spatial_inertias(parameters: Any) -> Any:
    """The 6 × 6 inertias of rigid bodies, with any batch axes. Concrete values stay in NumPy."""
    moment = skew(parameters[..., 1:4])
    mass = parameters[..., 0, None, None] * np.eye(3, dtype=parameters.dtype)
    return namespace(parameters).block([[mass, -moment], [moment, rotational_inertia(parameters)]])


@jax.jit
def spatial_inertia(parameters: Parameters) -> Inertia:
    """The 6 × 6 inertia of a rigid body."""
    return spatial_inertias(parameters)
