"""What is measured."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

import jrbd

STEPS = 16
"""Of a rollout."""


@dataclasses.dataclass(frozen=True)
class Case:
    """A function of a robot and some arrays, which `arrays` makes from the robot and batches of `q`, `v` and `tau`."""

    function: Callable
    arrays: Callable = lambda robot, q, v, tau: (q, v, tau)

    def __call__(self, robot, q, v, tau):
        return self.function(robot, *self.arrays(robot, q, v, tau))


def _configuration(robot, q, v, tau):
    return (q,)


def _state_and_input(robot, q, v, tau):
    return jnp.hstack([q, v]), tau[:, : robot.nu]


def _state_and_inputs(robot, q, v, tau):
    x, u = _state_and_input(robot, q, v, tau)
    return x, jnp.stack([u] * STEPS, 1)


FUNCTIONS = {
    "inverse_dynamics": Case(jrbd.inverse_dynamics),
    "forward_dynamics": Case(jrbd.forward_dynamics),
    "crba": Case(jrbd.crba, _configuration),
    "minv": Case(jrbd.minv, _configuration),
    "plant_step": Case(functools.partial(jrbd.plant_step, dt=0.01), _state_and_input),
    "rollout": Case(functools.partial(jrbd.rollout, dt=0.002), _state_and_inputs),
    "inverse_dynamics_gradient": Case(jrbd.inverse_dynamics_gradient),
    "forward_dynamics_gradient": Case(jrbd.forward_dynamics_gradient),
    "grad": Case(jax.jit(jax.grad(lambda *arguments: jrbd.forward_dynamics(*arguments).sum(), (1, 2, 3)))),
}
