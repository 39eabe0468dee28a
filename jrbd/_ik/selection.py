"""The joints that a solver may move, and the checks of its options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._arrays import as_array, is_traced
from jrbd._errors import Error
from jrbd._model.configuration import runs
from jrbd._model.robot import Robot


class Selection(NamedTuple):
    dofs: np.ndarray
    """Indices into `v`."""
    coordinates: np.ndarray
    """For each of them that `has_limits`, its index into `q`."""
    has_limits: np.ndarray
    """For each of them, whether it simply adds to one coordinate, as it must to have limits."""
    in_q: np.ndarray
    """A mask of all the coordinates that they move."""


def selected(robot: Robot, joints: str | Sequence[str] | None) -> Selection:
    in_q, in_v = np.zeros(robot.nq, bool), np.zeros(robot.nv, bool)
    coordinates, has_limits = np.zeros(robot.nv, int), np.zeros(robot.nv, bool)
    for joint in robot.joint_names if joints is None else [joints] if isinstance(joints, str) else joints:
        in_q[robot.q_slice(joint)] = in_v[robot.v_slice(joint)] = True
    for _, i, j in runs(robot._tree.coordinate_types):
        if i.stop - i.start == j.stop - j.start:
            coordinates[j], has_limits[j] = range(i.start, i.stop), True
    return Selection(np.flatnonzero(in_v), coordinates[in_v], has_limits[in_v], in_q)


def checked_clearance(obstacles: Any, clearance: Any) -> Any:
    """The clearance to keep, or None if nothing is avoided. A negative one allows that much overlap."""
    if clearance is None:
        return None if obstacles is None else 0.0
    if not is_traced(clearance) and not np.isfinite(as_array("clearance", clearance)).all():
        raise Error(f"`clearance` is {clearance}, expected a finite distance.")
    return clearance
