"""What is measured. Each takes a robot, and a batch each of `q`, `v` and `tau`."""

import jax
import jax.numpy as jnp

import jrbd

FUNCTIONS = {
    "inverse_dynamics": jrbd.inverse_dynamics,
    "forward_dynamics": jrbd.forward_dynamics,
    "crba": lambda robot, q, v, tau: jrbd.crba(robot, q),
    "minv": lambda robot, q, v, tau: jrbd.minv(robot, q),
    "plant_step": lambda robot, q, v, tau: jrbd.plant_step(robot, jnp.hstack([q, v]), tau[:, : robot.nu], 0.01),
    "inverse_dynamics_gradient": jrbd.inverse_dynamics_gradient,
    "forward_dynamics_gradient": jrbd.forward_dynamics_gradient,
    "grad": jax.grad(lambda *arguments: jrbd.forward_dynamics(*arguments).sum(), (1, 2, 3)),
}
