"""The two problems of `jrbd demo`. In each, a trajectory starts at rest and must end at rest at a goal of its own."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jrbd
from jrbd._cli.stance import Stance
from jrbd._model.home import home

MODES = 4
"""How many cosines make up each joint's motion."""
DURATION = 1.0

_REACH = 0.6
"""How far a joint's goal lies from the start at most."""
_SPEED_WEIGHT = 0.3
_EFFORT_WEIGHT = 1e-5

Coefficients = Float[Array, "modes nu"]


class Outcome(NamedTuple):
    """The largest magnitudes over one trajectory's joints."""

    position_error: Float[Array, ""]
    final_speed: Float[Array, ""]
    torque: Float[Array, ""]
    sinking: Float[Array, ""] | None = None
    """Of a robot that stands: the share of its height that its centre of mass has lost."""


class Task(NamedTuple):
    steps: int
    goal: Callable[[Array], Array]
    """Of a random key."""
    cost: Callable[[Coefficients, Array], tuple[Array, Outcome]]
    """Of one trajectory, given its goal."""
    learning_rate: float


def reaching(robot: jrbd.Robot, steps: int = 40) -> Task:
    """Each joint moves to a goal, with little torque.

    The variables make up the joints' accelerations, which inverse dynamics turns into the plant's torques. Unlike the
    torques themselves, they are scaled alike for a finger and for a hip, so that one learning rate suits every robot.
    """
    start, dt, k = jnp.asarray(home(robot)), DURATION / steps, np.arange(MODES)
    # The plant treats damping implicitly, which is to say as that much more inertia.
    model = robot.replace(armature=robot.armature + dt * robot.damping)
    # Scaled so that a unit coefficient moves a joint by about one radian.
    basis = np.cos(np.pi * np.outer((np.arange(steps) + 0.5) / steps, k)) * (1 + 4 * k) / DURATION**2
    x0 = jnp.concatenate([start, jnp.zeros(robot.nv)])

    def torques(x: Float[Array, "nx"], wanted: Float[Array, "nu"]) -> Float[Array, "nu"]:
        return jrbd.inverse_dynamics(model, x[: robot.nq], x[robot.nq :], wanted, passive=True)

    usual_effort = jnp.sum((torques(x0, jnp.ones(robot.nu)) - torques(x0, jnp.zeros(robot.nu))) ** 2)

    def goal(key: Array) -> Float[Array, "nq"]:
        way = jrbd.difference(robot, start, jrbd.random_configuration(robot, key))
        return jrbd.integrate(robot, start, jnp.tanh(way / _REACH) * _REACH)

    def step(x: Float[Array, "nx"], wanted: Float[Array, "nu"]) -> tuple[Array, Array]:
        u = torques(x, wanted)
        return jrbd.plant_step(robot, x, u, jnp.asarray(dt)), u

    def cost(coefficients: Coefficients, goal: Float[Array, "nq"]) -> tuple[Array, Outcome]:
        x, us = jax.lax.scan(step, x0, jnp.matmul(basis, coefficients))
        error, speed = jrbd.difference(robot, goal, x[: robot.nq]), x[robot.nq :]
        # The logarithm gives effort the same weight for a robot of any mass.
        effort = jnp.log1p(jnp.sum(us**2) / steps / usual_effort)
        value = error @ error + _SPEED_WEIGHT * speed @ speed + _EFFORT_WEIGHT * effort
        return value, Outcome(abs(error).max(), abs(speed).max(), abs(us).max())

    return Task(steps, goal, cost, 0.05)


def leaning(stance: Stance, steps: int = 100) -> Task:
    """The robot stands on the ground, and moves its centre of mass over a goal between its feet.

    The variables make up the targets of a servo on each joint. Nothing but contact and friction holds the feet.
    """
    robot, start, height, margin = stance.robot, jnp.asarray(stance.q), stance.height, stance.margin
    dt, nq, driven = DURATION / steps, robot.nq, robot.actuated_indices
    # A tall robot on small feet topples unless its ankles are far stiffer than the torque of its weight as it leans.
    # The legs of a squat one work against each other, and if they are as stiff they make its feet slip.
    toppling = robot.inertia[:, 0].sum() * np.linalg.norm(robot.gravity) * height
    stiffness = np.clip(0.6 * height / margin, 1, 8) * toppling
    damping = 0.05 * stiffness
    # Damping of the speed at the step's end is stable for the lightest finger, and is that much more inertia. Given as
    # inertia, it is known to the contacts' solver too.
    armature = robot.armature + dt * damping * np.isin(np.arange(robot.nv), driven)
    unlimited = dataclasses.replace(robot._tree, effort_limit=(np.inf,) * robot.nv, input_limit=(np.inf,) * robot.nu)
    plant = jrbd.Plant(dataclasses.replace(robot, _tree=unlimited).replace(armature=armature), ground=0.0)

    # Each mode starts and ends at rest, and the last quarter of the time is left for the robot to settle.
    phase = np.minimum(np.arange(1, steps + 1) / (0.75 * steps), 1)
    basis = (1 - np.cos(np.pi * np.outer(phase, np.arange(1, MODES + 1)))) / (2 * np.arange(1, MODES + 1))
    x0, middle, reach = plant.state(start), jrbd.com(robot, start).position, min(0.4 * margin, 0.15 * height)

    def goal(key: Array) -> Float[Array, "2"]:
        return middle[:2] + reach * jax.random.ball(key, 2)

    def servo(x: Float[Array, "nx"], offsets: Float[Array, "nu"]) -> Float[Array, "nu"]:
        return stiffness * (offsets - jrbd.difference(robot, start, x[:nq])[driven]) - damping * x[nq:][driven]

    def cost(coefficients: Coefficients, goal: Float[Array, "2"]) -> tuple[Array, Outcome]:
        offsets = jnp.matmul(basis, coefficients)
        xs = jrbd.rollout(plant, x0, offsets, jnp.asarray(dt), policy=servo)
        centre, speed = jrbd.com(robot, xs[-1, :nq]).position, xs[-1, nq:]
        error, sinking = centre[:2] - goal, 1 - centre[2] / middle[2]
        torques = jax.vmap(servo)(xs[:-1], offsets) - damping * jnp.diff(xs[:, nq:][:, driven], axis=0)
        value = error @ error / height**2 + 0.01 * speed @ speed + 1e-3 * jnp.sum(coefficients**2)
        return value, Outcome(jnp.linalg.norm(error), abs(speed).max(), abs(torques).max(), sinking)

    return Task(steps, goal, cost, 0.1 * reach / height)
