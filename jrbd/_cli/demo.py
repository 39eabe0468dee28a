"""Optimise a batch of trajectories with optax, through `plant_step`.

Each trajectory starts at rest and must end at rest at a goal of its own, with little torque. The variables are a few
coefficients of each joint's acceleration, which inverse dynamics turns into the plant's torques. Unlike the torques
themselves, they are scaled alike for a finger and for a hip, so that one learning rate suits every robot.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jrbd
from jrbd._cli.robot_file import add_file_arguments, load_file

_STEPS = 40
_DT = 0.025
_MODES = 4
"""How many cosines make up each joint's acceleration."""
_REACH = 0.6
"""How far a goal lies from the start at most, in each coordinate."""
_SPEED_WEIGHT = 0.3
_EFFORT_WEIGHT = 1e-5


class _Outcome(NamedTuple):
    """The largest magnitudes over one trajectory's joints."""

    position_error: Float[Array, ""]
    final_speed: Float[Array, ""]
    torque: Float[Array, ""]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, default="the built-in Panda")
    parser.add_argument("--batch", type=_positive, help="the number of trajectories (default: by the robot's size)")
    parser.add_argument("--iterations", type=_positive, default=150, help="the number of Adam steps (default: 150)")
    parser.add_argument("--seed", type=int, default=0, help="for the goals (default: 0)")


def run(options: argparse.Namespace) -> None:
    robot = _robot(options)
    batch = options.batch or (256 if robot.nv <= 12 else 64 if robot.nv <= 40 else 16)
    print(f"{robot.name}: {robot.nv} degrees of freedom, {robot.nu} driven.")
    print(f"Optimising {batch} trajectories of {_STEPS} steps ({_STEPS * _DT:g} s), each to its own goal.", flush=True)
    # In float32 the rounding of a heavy link's torque can exceed the whole torque of a light one.
    with jax.enable_x64(True):
        outcome, seconds = _optimise(robot, batch, options.iterations, options.seed)
    if not np.isfinite(outcome).all():
        raise jrbd.Error("The simulation diverged. `jrbd info` tells of inertias that no real body has.")
    error, speed, torque = map(np.asarray, outcome)
    print(f"\nFinal position error  median {np.median(error):.1e}, worst {error.max():.1e} (rad or m)")
    print(f"Final speed           median {np.median(speed):.1e}, worst {speed.max():.1e} (rad/s or m/s)")
    print(f"Peak torque           median {np.median(torque):.3g}, worst {torque.max():.3g} (N m or N)")
    rate = batch * _STEPS * options.iterations / seconds
    print(f"Throughput            {rate:,.0f} steps/s with gradients, in float64 ({seconds:.1f} s in all)")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _robot(options: argparse.Namespace) -> jrbd.Robot:
    """The robot with all but its free joints driven, since each has a goal to reach."""
    if options.file is None:
        if options.floating:
            raise jrbd.Error("`--floating` needs a FILE.")
        return jrbd.robots.panda()
    robot, findings = load_file(options)
    for finding in findings:
        print(f"Warning: {finding}")
    joints = [joint.name for joint in robot._tree.joints if joint.kind != "free" and joint.leader is None]
    lock = {name: robot._tree.neutral[robot.q_slice(name)] for name in joints if name in robot._singular}
    if lock:
        print(f"Warning: locked, since they make the mass matrix singular: {', '.join(map(repr, lock))}")
    if len(lock) == len(joints):
        raise jrbd.Error(f"{options.file}: there is no joint to drive.")
    return load_file(options, lock=lock, actuated=[name for name in joints if name not in lock])[0]


def _start_and_goals(robot: jrbd.Robot, batch: int, seed: int) -> tuple[Float[Array, "nq"], Float[Array, "batch nq"]]:
    keyframes = dict(robot._tree.keyframes)
    start = jnp.clip(robot.keyframe("home") if "home" in keyframes else jrbd.neutral(robot), robot.lower, robot.upper)
    is_driven = np.isin(np.arange(robot.nv), robot.actuated_indices)

    def goal(key: Array) -> Float[Array, "nq"]:
        way = jrbd.difference(robot, start, jrbd.random_configuration(robot, key))
        return jrbd.integrate(robot, start, jnp.tanh(way / _REACH) * _REACH * is_driven)

    return start, jax.jit(jax.vmap(goal))(jax.random.split(jax.random.key(seed % 2**32), batch))


def _controller(robot: jrbd.Robot) -> Callable[[Array, Array], Array]:
    """The function from a state and the driven joints' accelerations to the torques that give them."""
    # The plant treats damping implicitly, which is to say as that much more inertia.
    model = robot.replace(armature=robot.armature + _DT * robot.damping)
    driven = robot.actuated_indices
    free = np.setdiff1d(np.arange(robot.nv), driven)

    def torques(x: Float[Array, "nx"], wanted: Float[Array, "nu"]) -> Float[Array, "nu"]:
        q, v = x[: robot.nq], x[robot.nq :]
        tau = jrbd.inverse_dynamics(model, q, v, jnp.zeros(robot.nv).at[driven].set(wanted), passive=True)
        if not len(free):
            return tau
        # Nothing pushes a floating base, so it takes the acceleration at which it needs no force.
        M = jrbd.crba(model, q)[:, free]
        return tau[driven] - M[driven] @ jnp.linalg.solve(M[free], tau[free])

    return torques


def _trajectory_cost(robot: jrbd.Robot, start: Float[Array, "nq"]) -> Callable[[Array, Array], tuple[Array, _Outcome]]:
    """The cost of one trajectory, as a function of its coefficients and its goal."""
    torques, driven = _controller(robot), robot.actuated_indices
    # Scaled so that a unit coefficient moves a joint by about one radian.
    k = np.arange(_MODES)
    basis = np.cos(np.pi * np.outer((np.arange(_STEPS) + 0.5) / _STEPS, k)) * (1 + 4 * k) / (_STEPS * _DT) ** 2
    x0 = jnp.concatenate([start, jnp.zeros(robot.nv)])
    usual_effort = jnp.sum((torques(x0, jnp.ones(robot.nu)) - torques(x0, jnp.zeros(robot.nu))) ** 2)

    def step(x: Float[Array, "nx"], wanted: Float[Array, "nu"]) -> tuple[Array, Array]:
        u = torques(x, wanted)
        return jrbd.plant_step(robot, x, u, jnp.asarray(_DT)), u

    def cost(coefficients: Float[Array, "modes nu"], goal: Float[Array, "nq"]) -> tuple[Array, _Outcome]:
        x, us = jax.lax.scan(step, x0, jnp.matmul(basis, coefficients))
        error, speed = jrbd.difference(robot, goal, x[: robot.nq])[driven], x[robot.nq :][driven]
        # The logarithm gives effort the same weight for a robot of any mass.
        effort = jnp.log1p(jnp.sum(us**2) / _STEPS / usual_effort)
        value = error @ error + _SPEED_WEIGHT * speed @ speed + _EFFORT_WEIGHT * effort
        return value, _Outcome(abs(error).max(), abs(speed).max(), abs(us).max())

    return cost


def _optimise(robot: jrbd.Robot, batch: int, iterations: int, seed: int) -> tuple[_Outcome, float]:
    """How each trajectory ends, and the seconds that the iterations took once compiled."""
    import optax  # Slow to import, and no other command needs it.

    began = time.perf_counter()
    start, goals = _start_and_goals(robot, batch, seed)
    gradient = jax.vmap(jax.grad(_trajectory_cost(robot, start), has_aux=True))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, iterations, alpha=0.05), b1=0.8)

    @jax.jit
    def iterate(coefficients: Any, state: Any) -> tuple[Any, Any, _Outcome]:
        gradients, outcome = gradient(coefficients, goals)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(coefficients, updates), state, outcome

    coefficients = jnp.zeros((batch, _MODES, robot.nu))
    coefficients, state, outcome = jax.block_until_ready(iterate(coefficients, optimiser.init(coefficients)))
    print(f"Compiled in {time.perf_counter() - began:.1f} s.\n\niteration  median error  worst error")
    _report(0, outcome)
    began = time.perf_counter()
    for iteration in range(1, iterations + 1):
        coefficients, state, outcome = iterate(coefficients, state)
        if iteration % max(iterations // 10, 1) == 0:
            _report(iteration, outcome)
    return jax.block_until_ready(outcome), time.perf_counter() - began


def _report(iteration: int, outcome: _Outcome) -> None:
    errors = np.asarray(outcome.position_error)
    print(f"{iteration:9}  {np.median(errors):12.1e}  {errors.max():11.1e}", flush=True)
