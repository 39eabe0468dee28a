"""Distances and collision-free inverse kinematics of the built-in Panda, among more and more boxes."""

import jax
import numpy as np

import jrbd
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import seconds

STATES, TOOL, CLEARANCE = 2000, "panda_hand_tcp", 0.01


def _boxes(count):
    """Cubes of 60 litres in all, scattered over the workspace but not near the base."""
    random = np.random.default_rng(0)
    angles, radii, heights = random.uniform([0, 0.45, 0], [2 * np.pi, 0.8, 1], (count, 3)).T
    positions = np.c_[radii * np.cos(angles), radii * np.sin(angles), heights]
    return jrbd.Obstacles("box", np.full((count, 3), (0.06 / max(count, 1)) ** (1 / 3)), positions)


def _measure(robot, q, boxes):
    def best(run):
        return min(seconds(run) for _ in range(5))

    first_call = seconds(lambda: jrbd.distances(robot, q, boxes))
    runs = (
        lambda: jrbd.distances(robot, q, boxes),
        lambda: jrbd.clearance(robot, q, boxes),
    )
    times = [figure(1e6 * best(run) / len(q)) for run in runs]

    free = jrbd.kinematics(robot, q[jrbd.clearance(robot, q, boxes) > 2 * CLEARANCE])
    target = jrbd.Target(TOOL, free.world_position(TOOL), free.world_orientation(TOOL))
    solve = jax.jit(lambda target: jrbd.inverse_kinematics(robot, target, obstacles=boxes, clearance=CLEARANCE))
    converged = solve(target).converged
    return f"{first_call:.1f}", *times, f"{converged.mean():.1%}", figure(len(converged) / best(lambda: solve(target)))


def run(subjects, peers):
    header = ["Boxes", "First call (s)", "`distances` (µs)", "`clearance` (µs)", "Poses solved", "Poses a second"]
    table, robot = Table("For each state on one core, in float64.", header, labels=1), jrbd.robots.panda()
    q = jrbd.random_configuration(robot, jax.random.split(jax.random.key(0), STATES))
    for count in (0, 4, 20, 200):
        table.add(str(count), *_measure(robot, q, _boxes(count)))
    return table
