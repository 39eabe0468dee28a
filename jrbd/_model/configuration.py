"""The space of a robot's configurations."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jrbd._boundary import public
from jrbd._errors import Error
from jrbd._model.joints import JointType
from jrbd._model.robot import Robot, checked_robot
from jrbd._model.tree import Expansion

Q = Float[Array, "nq"]
V = Float[Array, "nv"]
Scalar = Float[Array, ""]


def runs(types: Sequence[JointType]) -> Iterator[tuple[JointType, slice, slice]]:
    """Each joint with its places in `q` and `v`. Neighbours whose coordinates simply add count as one."""
    i = j = 0
    for is_flat, group in itertools.groupby(types, lambda t: t.nq == t.nv):
        sizes = [(t, t.nq, t.nv) for t in group]
        for t, nq, nv in [(JointType(), *[sum(n for _, n, _ in sizes)] * 2)] if is_flat else sizes:
            yield t, slice(i, i + nq), slice(j, j + nv)
            i, j = i + nq, j + nv


def joined(parts: Sequence[Array], like: Array) -> Array:
    """The concatenation of any number of vectors, none included."""
    return jnp.concatenate(parts) if parts else jnp.zeros(0, like.dtype)


def per_joint(robot: Robot, f: Callable[[JointType, slice, slice], Array]) -> Array:
    """`f` of each joint's type and its places in `q` and `v`, concatenated."""
    return joined([f(*run) for run in runs(robot._tree.coordinate_types)], robot.gravity)


@public(fused=False)
def neutral(robot: Robot) -> Q:
    """The configuration in which no joint has moved: MuJoCo's `qpos0` for an MJCF."""
    return jnp.asarray(np.array(robot._tree.neutral), float)


def random_configuration(robot: Robot, key: PRNGKeyArray) -> Q:
    """A configuration drawn uniformly within the limits, or within ±π or ±1 m where there are none.

    Rotations of spherical and free joints are uniform. An array of keys gives a batch.
    """
    return _spread(robot, normal_samples(key, checked_robot(robot).nq))


def typed_keys(key: PRNGKeyArray) -> PRNGKeyArray:
    """Any number of keys, given as either of JAX's kinds."""
    dtype = getattr(key, "dtype", None)
    if dtype == np.uint32:
        try:
            key = jax.random.wrap_key_data(key)
        except TypeError:
            raise Error(f"`key` has shape {key.shape}, expected that of a `jax.random.PRNGKey`.") from None
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise Error(f"`key` is {key!r}, expected a key such as `jax.random.key(0)`.")
    return key


def normal_samples(key: PRNGKeyArray, size: int) -> Float[Array, "*batch size"]:
    """For each of any number of keys."""
    return _draw(typed_keys(key), size)


@jax.jit(static_argnums=1)
def _draw(keys: PRNGKeyArray, size: int) -> Float[Array, "*batch size"]:
    return jax.vmap(lambda key: jax.random.normal(key, (size,)))(keys.ravel()).reshape(*keys.shape, size)


@public(fused=False)
def _spread(robot: Robot, normal: Q) -> Q:
    lower, upper, reach = robot.lower, robot.upper, np.where(robot._tree.is_angle, np.pi, 1.0)
    low = np.where(np.isfinite(lower), lower, np.minimum(-reach, upper - 2 * reach)).astype(normal.dtype)
    high = np.where(np.isfinite(upper), upper, np.maximum(reach, lower + 2 * reach)).astype(normal.dtype)
    q = jnp.clip(low + (high - low) * jax.scipy.special.ndtr(normal), low, high)
    return normalize(robot, jnp.where(robot._tree.is_quaternion, normal, q))


@public
def normalize(robot: Robot, q: Q) -> Q:
    """`q` with its quaternions scaled to length one."""
    return per_joint(robot, lambda t, i, _: t.normalize(q[i]))


@public
def integrate(robot: Robot, q: Q, v: V) -> Q:
    """Where the constant velocity `v` takes `q` in unit time."""
    return per_joint(robot, lambda t, i, j: t.integrate(q[i], v[j]))


@public
def difference(robot: Robot, q0: Q, q1: Q) -> V:
    """The velocity for which `integrate(robot, q0, v)` is `q1`. Quaternions go the short way; angles do not wrap."""
    return per_joint(robot, lambda t, i, _: t.difference(q0[i], q1[i]))


@public
def interpolate(robot: Robot, q0: Q, q1: Q, t: Scalar) -> Q:
    """The configuration a fraction `t` of the way from `q0` to `q1`, at constant velocity."""
    return integrate(robot, q0, t * difference(robot, q0, q1))


def tangent_jacobian(robot: Robot, f: Callable[[Q], Array], q: Q) -> Array:
    """The derivative of `f` along `integrate`, on a new last axis, by forward differentiation."""
    return jax.jacfwd(lambda d: f(integrate(robot, q, d)))(jnp.zeros(robot.nv, q.dtype))


def expanded(expansion: Expansion, x: Array, *, is_position: bool = False) -> Array:
    """Coordinates or their rates, with entries for the followers too."""
    if len(expansion.source) == len(expansion.own):
        return x
    x = x[expansion.source] * expansion.multiplier.astype(x.dtype)
    return x + expansion.offset.astype(x.dtype) if is_position else x


def folded(robot: Robot, forces: Array, axis: int = 0) -> Array:
    """Generalised forces with each follower's added to its leader's through the multiplier."""
    if not robot._tree.has_followers:
        return forces
    return jnp.moveaxis(jnp.moveaxis(forces, axis, -1) @ robot._tree.coupling.astype(forces.dtype), -1, axis)


@public
def expand_positions(robot: Robot, q: Q) -> Float[Array, "nq_all"]:
    """`q` in the layout of the same robot loaded with `mimic=False`."""
    return expanded(robot._tree.q_expansion, q, is_position=True)


@public
def expand_velocities(robot: Robot, v: V) -> Float[Array, "nv_all"]:
    """`v` in the layout of the same robot loaded with `mimic=False`."""
    return expanded(robot._tree.v_expansion, v)


@public
def reduce_positions(robot: Robot, q_all: Float[Array, "nq_all"]) -> Q:
    """The leaders' coordinates, from the layout of `mimic=False`. The followers' are not read."""
    return q_all[robot._tree.q_expansion.own]


@public
def reduce_velocities(robot: Robot, v_all: Float[Array, "nv_all"]) -> V:
    """The leaders' velocities, from the layout of `mimic=False`. The followers' are not read."""
    return v_all[robot._tree.v_expansion.own]
