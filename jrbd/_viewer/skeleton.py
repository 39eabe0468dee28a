"""A stick figure, for a robot whose visuals are missing."""

import numpy as np

from jrbd._geometry.primitives import Surface, primitive
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD

_BONE = (0.55, 0.58, 0.63, 1.0)
_JOINT = (0.95, 0.55, 0.15, 1.0)


def skeleton(robot: Robot) -> list[tuple[str, Surface]]:
    """A ball at each body's origin, and bones from there to its joints and frames, each with the frame it is in."""
    tree, geometry = robot._tree, robot.geometry
    ends: dict[int, list[np.ndarray]] = {body: [] for body in range(WORLD, robot.nb)}
    for joint, position in zip(tree.joints, np.asarray(geometry.joint_positions)):
        body = WORLD if joint.parent == WORLD else tree.joints[joint.parent].body
        if body is not None and joint.kind != "free":
            ends[body].append(position)
    for frame, position in zip(tree.frames, np.asarray(geometry.frame_positions)):
        if frame.body != WORLD:
            ends[frame.body].append(position)
    longest = max((np.linalg.norm(end) for body in range(robot.nb) for end in ends[body]), default=0)
    radius = 0.04 * float(longest or 0.25)

    parts, ball = [], primitive("sphere", [1.8 * radius])._replace(color=_JOINT)
    for body, points in ends.items():
        frame = tree.frames[0].name if body == WORLD else robot.body_names[body]
        parts += [] if body == WORLD else [(frame, ball)]
        parts += [(frame, _bone(end, radius)) for end in points if np.linalg.norm(end) > radius]
    return parts


def _bone(end: np.ndarray, radius: float) -> Surface:
    length = float(np.linalg.norm(end))
    z = end / length
    x = np.cross(np.eye(3)[abs(z).argmin()], z)
    x /= np.linalg.norm(x)
    vertices, faces, _ = primitive("capsule", (radius, length))
    return Surface(vertices @ np.array([x, np.cross(z, x), z]) + end / 2, faces, _BONE)
