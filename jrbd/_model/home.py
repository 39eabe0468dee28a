"""The configuration at which a command starts a robot."""

import numpy as np

from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD


def home(robot: Robot) -> np.ndarray:
    """The keyframe `home`, or else the neutral configuration, moved within the limits."""
    return np.clip(dict(robot._tree.keyframes).get("home", robot._tree.neutral), robot.lower, robot.upper)


def floating_trees(robot: Robot) -> dict[str, set[int]]:
    """For each free joint on the world, the bodies that it carries."""
    joints, roots, trees = robot._tree.joints, [], {}
    for joint in joints:
        roots.append(joint if joint.parent == WORLD else roots[joint.parent])
        if roots[-1].kind == "free" and joint.body is not None:
            trees.setdefault(roots[-1].name, set()).add(joint.body)
    return trees


def raised(robot: Robot, q: np.ndarray, joint: str, height: float) -> np.ndarray:
    """`q`, with a free joint on the world moved up the world's z."""
    index = [each.name for each in robot._tree.joints].index(joint)
    rotation = np.asarray(robot.geometry.joint_rotations[index])
    if robot._base is not None:
        rotation = np.asarray(robot._base.rotation) @ rotation
    q = np.array(q)
    q[robot.q_slice(joint)][:3] += height * rotation[2]
    return q
