"""A handle in the scene that drags a figure's frame, through inverse kinematics."""

import re
from typing import Any

import numpy as np

from jrbd._errors import Error
from jrbd._ik.solution import inverse_kinematics
from jrbd._kinematics.targets import Target
from jrbd._model.robot import Robot
from jrbd._viewer.figure import Figure, frame_poses
from jrbd.spatial._host import quaternion_rotation

_TOOL = re.compile(r"(?i)(?<![a-z])(tcp|tool0?|ee|tip|attachment)(?![a-z])")


def _driven(robot: Robot) -> list[str]:
    """The joints that a drag moves. A floating base stays where it is, unless there is nothing else to move."""
    own = [joint for joint in robot._tree.joints if joint.leader is None]
    return [joint.name for joint in own if joint.kind != "free"] or [joint.name for joint in own]


def draggable_frames(robot: Robot) -> dict[str, int]:
    """The frames that a drag can move, each with the number of degrees of freedom that move it."""
    tree, is_driven = robot._tree, np.zeros(robot.nv, bool)
    for joint in _driven(robot):
        is_driven[robot.v_slice(joint)] = True
    counts = (tree.moved_by & is_driven[tree.v_expansion.source]).sum(1)[tree.frame_segments]
    return {frame: int(count) for frame, count in zip(robot.frame_names, counts) if count}


def chosen_frame(robot: Robot, frame: str | None) -> str | None:
    """`frame`, checked. By default one that is named like a tool, or else lies furthest down the tree."""
    frames = draggable_frames(robot)
    if frame is None:
        return max(reversed(frames), key=lambda name: (bool(_TOOL.search(name)), frames[name]), default=None)
    frame = robot.frame_names[robot.frame_index(frame)]
    if frame not in frames:
        raise Error(f"Frame {frame!r} cannot be dragged: it is fixed to the world or to a floating base.")
    return frame


class Handle:
    def __init__(self, server: Any, path: str, figure: Figure, frame: str, size: float) -> None:
        self._figure, self._frames = figure, draggable_frames(figure.robot)
        self._frame = server.gui.add_dropdown("Frame", list(self._frames), initial_value=frame)
        self._turns = server.gui.add_checkbox("Hold rotation", self._frames[frame] >= 6)
        self._status = server.gui.add_markdown("")
        self._gizmo = server.scene.add_transform_controls(path, scale=size, depth_test=False)
        self._follow()
        figure._listeners.append(self._follow)
        self._solve()  # Compiles, so that the first drag need not.
        self._frame.on_update(self._choose)
        self._turns.on_update(self._drag)
        self._gizmo.on_update(self._drag)

    def _goal(self) -> tuple[Any, ...]:
        return self._frame.value, self._turns.value, *self._gizmo.position, *self._gizmo.wxyz

    def _follow(self) -> None:
        (pose,) = frame_poses(self._figure.robot, self._figure.q, [self._frame.value])
        self._gizmo.position, self._gizmo.wxyz = pose[:3], pose[3:]
        self._solved = self._goal()
        self._status.content = "Drag the handle to move the frame."

    def _choose(self, _: Any) -> None:
        with self._figure._lock:
            self._follow()
            self._turns.value = self._frames[self._frame.value] >= 6

    def _solve(self) -> Any:
        frame, turns, *pose = self._solved = self._goal()
        robot, rotation = self._figure.robot, quaternion_rotation(np.roll(pose[3:], -1)) if turns else None
        target = Target(frame, np.array(pose[:3]), rotation)
        # A restart would make the robot jump to another branch in the middle of a drag.
        return inverse_kinematics(robot, target, self._figure.q, joints=_driven(robot), restarts=0)  # pyright: ignore

    def _drag(self, event: Any) -> None:
        # Events come faster than they are solved, and in any order. Each reads where the handle is by now.
        with self._figure._lock:
            if event.client is None or self._goal() == self._solved:
                return
            q, residual, converged = self._solve()
            self._figure._move(np.asarray(q), self._follow)
            distance, angle = np.linalg.norm(np.reshape(residual, (2, 3)), axis=1)
            off = f"{1000 * distance:.1f} mm" + (f" and {np.degrees(angle):.1f}°" if self._turns.value else "")
            self._status.content = "Target reached." if converged else f"**Target not reached:** off by {off}."
