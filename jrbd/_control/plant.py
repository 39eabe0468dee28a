"""The robot as a discrete system. The state `x` is `q` then `v`, and the input `u` drives the actuated joints."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._control.integrators import Method, integrator
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Scalar
from jrbd._model.robot import Robot

X = Float[Array, "nx"]
U = Float[Array, "nu"]


def actuation(robot: Robot, dtype: np.dtype) -> np.ndarray:
    """The constant matrix that takes `u` to the joint torques."""
    return np.eye(robot.nv, dtype=dtype)[:, robot.actuated_indices]


@public
def plant_step(
    robot: Robot,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> X:
    """The state `dt` seconds later. `u` is joint torque, and is never clipped. The options are `integrator`'s."""
    q, v, tau = x[: robot.nq], x[robot.nq :], jnp.dot(actuation(robot, u.dtype), u)
    return jnp.concatenate(integrator(robot, q, v, tau, dt, f_ext=f_ext, passive=passive, method=method))


@public(fused=False)
def rollout(
    robot: Robot,
    x0: X,
    us: Float[Array, "steps nu"],
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> Float[Array, "steps+1 nx"]:
    """`x0`, then the state after each input in turn. The options are `integrator`'s, and hold for every step."""

    def step(x: X, u: U) -> tuple[X, X]:
        x = plant_step(robot, x, u, dt, f_ext=f_ext, passive=passive, method=method)
        return x, x

    return jnp.concatenate([x0[None], jax.lax.scan(step, x0, us)[1]])
