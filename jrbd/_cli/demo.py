"""Optimise a batch of trajectories with optax, through `plant_step`.

A robot that is fixed to the world moves its joints to random goals. One that floats stands on the ground, and moves
its centre of mass to random goals between its feet.
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jrbd
from jrbd._cli.demo_tasks import DURATION, MODES, Outcome, Task, leaning, reaching
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._cli.stance import stance
from jrbd._model.home import floating_trees, home

_FALLEN = 0.3
"""The share of its height by which a robot's centre of mass has sunk if it has fallen."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, default="the built-in Panda")
    parser.add_argument("--batch", type=_positive, help="the number of trajectories (default: by the robot's size)")
    parser.add_argument(
        "--iterations", type=_positive, help="the number of Adam steps (default: 150, or 50 if it floats)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the goals (default: 0)")


def run(options: argparse.Namespace) -> None:
    robot = _robot(options)
    floats = bool(floating_trees(robot))
    batch = options.batch or (256 if robot.nv <= 12 else 64 if robot.nv <= 40 else 16) // (4 if floats else 1)
    iterations = options.iterations or (50 if floats else 150)
    print(f"{robot.name}: {robot.nv} degrees of freedom, {robot.nu} driven.", flush=True)
    # In float32 the rounding of a heavy link's torque can exceed the whole torque of a light one.
    with jax.enable_x64(True):
        task = _standing(robot) if floats else reaching(robot)
        print(
            f"Optimising {batch} trajectories of {task.steps} steps ({DURATION:g} s), each to its own goal.", flush=True
        )
        outcome, seconds = _optimise(task, (batch, MODES, robot.nu), iterations, options.seed)
    error, speed, torque, sinking = jax.tree.map(np.asarray, outcome)
    if not np.isfinite([error, speed, torque]).all():
        raise jrbd.Error("The simulation diverged. `jrbd info` tells of inertias that no real body has.")
    unit = "m" if floats else "rad or m"
    print(f"\nFinal position error  median {np.median(error):.1e}, worst {error.max():.1e} ({unit})")
    print(f"Final speed           median {np.median(speed):.1e}, worst {speed.max():.1e} (rad/s or m/s)")
    print(f"Peak torque           median {np.median(torque):.3g}, worst {torque.max():.3g} (N m or N)")
    if floats:
        print(f"Still standing        {(sinking < _FALLEN).sum()} of {batch}")
    rate = batch * task.steps * iterations / seconds
    print(f"Throughput            {rate:,.0f} steps/s with gradients, in float64 ({seconds:.1f} s in all)")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _robot(options: argparse.Namespace) -> jrbd.Robot:
    """The robot with every joint driven, but for one that lets it float."""
    if options.file is None:
        if options.floating:
            raise jrbd.Error("`--floating` needs a FILE.")
        return jrbd.robots.panda()
    robot, findings = load_file(options)
    for finding in findings:
        print(f"Warning: {finding}")
    # Of a scene's loose bodies, the one with the most parts is the robot. If it is in one piece, they are all props.
    trees, start = floating_trees(robot), home(robot)
    root = max((name for name in trees if len(trees[name]) > 1), key=lambda name: len(trees[name]), default=None)
    joints = [joint.name for joint in robot._tree.joints if joint.leader is None and joint.name != root]
    singular, props = [name for name in joints if name in robot._singular], [name for name in trees if name != root]
    if set(joints) <= {*singular, *props}:
        raise jrbd.Error(f"{options.file}: there is no joint to drive.")
    for names, reason in ((singular, "make the mass matrix singular"), (props, "belong to loose objects")):
        if names:
            print(f"Warning: locked, since they {reason}: {', '.join(map(repr, names))}")
    lock = {name: start[robot.q_slice(name)] for name in singular + props}
    return load_file(options, lock=lock, actuated=[name for name in joints if name not in lock])[0]


def _standing(robot: jrbd.Robot) -> Task:
    found = stance(robot)
    if found.has_stand_ins:
        print("Warning: its lowest collision shapes are missing or too narrow to stand on, so it gets square soles.")
    print(f"It stands on {len(found.robot.shapes)} points, and each goal is a place for its centre of mass.")
    return leaning(found)


def _optimise(task: Task, shape: tuple[int, int, int], iterations: int, seed: int) -> tuple[Outcome, float]:
    """How each trajectory ends, and the seconds that the iterations took once compiled. `shape` is the variables'."""
    import optax  # Slow to import, and no other command needs it.

    began = time.perf_counter()
    goals = jax.jit(jax.vmap(task.goal))(jax.random.split(jax.random.key(seed % 2**32), shape[0]))
    gradient = jax.vmap(jax.grad(task.cost, has_aux=True))
    optimiser = optax.adam(optax.cosine_decay_schedule(task.learning_rate, iterations, alpha=0.05), b1=0.8)

    @jax.jit
    def iterate(coefficients: Any, state: Any) -> tuple[Any, Any, Outcome]:
        gradients, outcome = gradient(coefficients, goals)
        updates, state = optimiser.update(gradients, state)
        return optax.apply_updates(coefficients, updates), state, outcome

    coefficients = jnp.zeros(shape)
    coefficients, state, outcome = jax.block_until_ready(iterate(coefficients, optimiser.init(coefficients)))
    print(f"Compiled in {time.perf_counter() - began:.1f} s.\n\niteration  median error  worst error")
    _report(0, outcome)
    began = time.perf_counter()
    for iteration in range(1, iterations + 1):
        coefficients, state, outcome = iterate(coefficients, state)
        if iteration % max(iterations // 10, 1) == 0:
            _report(iteration, outcome)
    return jax.block_until_ready(outcome), time.perf_counter() - began


def _report(iteration: int, outcome: Outcome) -> None:
    errors = np.asarray(outcome.position_error)
    print(f"{iteration:9}  {np.median(errors):12.1e}  {errors.max():11.1e}", flush=True)
