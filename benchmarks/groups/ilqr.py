"""Whole solves of `ilqr` on the built-in Panda and Go2, against Crocoddyl."""

import ctypes
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jrbd
from benchmarks.groups.memory import peak_bytes
from benchmarks.harness.machine import in_fresh_process, reuse_freed_memory
from benchmarks.harness.tables import Table, figure

BATCH, COMPARED, DT = 64, 8, 0.02
TASKS = {
    "panda": {"frame": "panda_hand_tcp", "reach": 0.15, "weights": (100.0, 0.1, 1e-4), "feet": []},
    "go2": {
        "frame": "Head_upper",
        "reach": 0.05,
        "weights": (1000.0, 0.1, 1e-3),
        "feet": [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")],
    },
}


def _job(name, steps):
    """From rest at home, a frame is to reach each goal. The first guess holds the robot still."""
    robot, task = getattr(jrbd.robots, name)(), TASKS[name]
    q, v, held = robot.keyframe("home"), np.zeros(robot.nv), list(map(jrbd.Constraint, task["feet"]))
    falling = jrbd.numpy.constrained_dynamics(robot, q, v, v, held).a
    mobility = jrbd.numpy.constrained_dynamics_gradient(robot, q, v, v, held).dtau[:, robot.actuated_indices]
    offsets = np.random.default_rng(0).uniform(-task["reach"], task["reach"], (BATCH, 3))
    goals = jrbd.numpy.kinematics(robot, q).world_position(task["frame"]) + offsets
    u = np.linalg.lstsq(mobility, -falling)[0]
    return task | {"name": name, "steps": steps, "dt": DT, "x0": [*q, *v], "u": u.tolist(), "goals": goals.tolist()}


def _seconds(run):
    start = time.process_time()
    jax.block_until_ready(run())
    return time.process_time() - start


def measure(job, is_batch):
    """The seconds of the first call and of a problem, the bytes that running takes, and costs and iterations."""
    robot, x0, roots = getattr(jrbd.robots, job["name"])(), np.array(job["x0"]), np.sqrt(job["weights"])
    options = {"input_limits": False, "passive": False, "constraints": list(map(jrbd.Constraint, job["feet"]))}
    us, xs = np.tile(job["u"], (job["steps"], 1)), np.tile(x0, (job["steps"] + 1, 1))

    def solve(goal):
        def final(x):
            miss = jrbd.kinematics(robot, x[: robot.nq]).world_position(job["frame"]) - goal
            return jnp.concatenate([roots[0] * miss, roots[1] * jrbd.state_difference(robot, x0, x)])

        def residual(x, u, t):
            return DT**0.5 * jnp.concatenate([final(x), roots[2] * u])

        return jrbd.ilqr(robot, x0, us, DT, residual, final, xs=xs, **options)

    goals = jnp.array(job["goals"])
    calls, start = [goals] if is_batch else list(goals[:COMPARED]), time.process_time()
    compiled = jax.jit(jax.vmap(solve) if is_batch else solve).lower(calls[0]).compile()
    first = time.process_time() - start
    ctypes.CDLL(None).malloc_trim(0)  # What compiling has freed would hide what running takes.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    first += _seconds(lambda: compiled(calls[0]))
    memory = peak_bytes() - before
    reuse_freed_memory()
    plans = jax.tree.map(lambda *parts: np.hstack(parts), *(compiled(goal)[3:] for goal in calls))
    costs, _, iterations, converged = plans
    assert converged.all()
    best = min(_seconds(lambda: [compiled(goal) for goal in calls]) for _ in range(5))
    return first, best / len(costs), memory, costs[:COMPARED].tolist(), iterations.mean()


def _crocoddyl(python, job):
    """Its costs, and its mean seconds."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        jrbd.save(getattr(jrbd.robots, job["name"])(), f"{folder}/robot.urdf")
        request = json.dumps(job | {"path": f"{folder}/robot.urdf", "goals": job["goals"][:COMPARED]})
        command = [python, "-I", Path(__file__).parents[1] / "harness/crocoddyl_peer.py"]
        costs, times = np.array(json.loads(subprocess.check_output(command, input=request, text=True))).T
    return costs, times.mean()


def run(subjects, peers):
    header = [
        "Robot",
        "Problems",
        "Steps",
        "First call (s)",
        "Memory (MB)",
        "Iterations",
        "A solve",
        "An iteration",
        "Crocoddyl",
    ]
    table = Table("Microseconds of processor time for each problem, on one core, in float64.", header, labels=1)
    python = os.environ.get("CROCODDYL_PYTHON")
    for name in TASKS:
        for steps, is_batch in ((32, True), (32, False), (320, True)):
            job = _job(name, steps)
            first, seconds, memory, costs, iterations = in_fresh_process(measure, job, is_batch)
            if python:
                their_costs, their_seconds = _crocoddyl(python, job)
                np.testing.assert_allclose(costs, their_costs, rtol=1e-6)
                theirs = f"{figure(1e6 * their_seconds)} ({figure(their_seconds / seconds)}×)"
            else:
                theirs = table.dash("Set `CROCODDYL_PYTHON` to the Python of an environment that has Crocoddyl.")
            sizes = str(BATCH if is_batch else 1), str(steps), f"{first:.1f}", f"{memory / 1e6:.1f}"
            table.add(
                name, *sizes, f"{iterations:.1f}", figure(1e6 * seconds), figure(1e6 * seconds / iterations), theirs
            )
    return table
