"""What only the assembled robot shows to be amiss in a file."""

import numpy as np

from jrbd._building.description import Description
from jrbd._model.robot import Robot

_SLACK = 1e-3
"""The share of its range by which a follower may pass its limits unremarked, since files round their numbers."""


def note_surprises(description: Description, robot: Robot) -> None:
    findings, joints = description.findings, robot._tree.joints
    if robot.nb and not robot.inertia[:, 0].any():
        findings.add("no mass in any moving link, so the robot has no dynamics (is <inertial> missing?)", robot.name)
    for joint in joints:
        if joint.leader is None:
            continue
        leader, own = robot.q_slice(joints[joint.leader].name), description.joints[joint.name].values
        ends = np.append(robot.lower[leader], robot.upper[leader]) if joint.multiplier else np.zeros(2)
        reach = joint.multiplier * ends + joint.offset
        lower, upper = own["lower"].item(), own["upper"].item()
        slack = _SLACK * (upper - lower) if np.isfinite(upper - lower) else 0
        if reach.min() < lower - slack or reach.max() > upper + slack:
            findings.add("a follower that its leader can take past its own limits, which are ignored", joint.name)
