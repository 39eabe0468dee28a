"""Inverse kinematics of reachable poses."""

import jax

import jrbd
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import seconds

PROBLEMS = 2000


def extremities(robot):
    tree = robot._tree
    parents = {segment.parent for segment in tree.segments}
    ends = [i for i, segment in enumerate(tree.segments) if i not in parents]
    return [robot.body_names[tree.segments[i].body] for i in sorted(ends, key=lambda i: -tree.moved_by[i].sum())[:4]]


def _measure(robot):
    frames = extremities(robot)
    k = jrbd.kinematics(robot, jrbd.random_configuration(robot, jax.random.split(jax.random.key(0), PROBLEMS)))
    targets = [jrbd.Target(frame, k.world_position(frame), k.world_orientation(frame)) for frame in frames]
    solved = jrbd.inverse_kinematics(robot, targets).converged.mean()
    best = min(seconds(lambda: jrbd.inverse_kinematics(robot, targets)) for _ in range(5))
    return str(len(targets)), f"{solved:.2%}", figure(PROBLEMS / best)


def run(subjects, peers):
    table = Table("On one core, in float64.", ["Robot", "Targets", "Solved", "Problems a second"], labels=1)
    for name, robot in ({"panda": jrbd.robots.panda()} | {s.name: s.robot for s in subjects}).items():
        table.add(name, *_measure(robot))
    return table
