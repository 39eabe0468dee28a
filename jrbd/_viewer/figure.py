"""One robot in a viewer's scene."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrbd._arrays import as_array, core_leaves, is_traced
from jrbd._errors import Error
from jrbd._geometry.primitives import Surface, joined
from jrbd._geometry.surfaces import visual_surfaces
from jrbd._kinematics.frames import fk_batched
from jrbd._model.robot import Robot
from jrbd._model.visuals import Floats
from jrbd._viewer.skeleton import skeleton

_FLAT = ("box", "plane", "mesh")


def check_single(name: str, value: Any, expected: type) -> None:
    """Refuses all but one concrete robot or terrain."""
    if not isinstance(value, expected):
        raise Error(f"`{name}` is a {type(value).__name__}, expected a {expected.__name__}.")
    if any(is_traced(leaf) or np.ndim(leaf) != len(core) for _, leaf, core in core_leaves(value)):
        raise Error(f"`{name}` is traced or has batch axes. The viewer takes concrete ones, one at a time.")


def configurations(name: str, robot: Robot, value: ArrayLike, rank: int) -> np.ndarray:
    """A copy of one configuration (`rank` 1) or of a trajectory (2). States are cut down to their `q`."""
    q = as_array(name, value)
    if is_traced(q):
        raise Error(f"`{name}` is traced. The viewer runs on the host, outside `jit`, `vmap` and `grad`.")
    if q.ndim != rank or q.shape[-1] not in (robot.nq, robot.nq + robot.nv) or 0 in q.shape[:-1]:
        expected = f"({robot.nq},)" if rank == 1 else f"(steps, {robot.nq})"
        raise Error(f"`{name}` has shape {q.shape}, expected {expected}, or states of {robot.nq + robot.nv} numbers.")
    q = np.array(q, float)[..., : robot.nq]
    if not np.isfinite(q).all():
        raise Error(f"`{name}` is not finite, first at index {np.argwhere(~np.isfinite(q))[0].tolist()}.")
    return q


def frame_poses(robot: Robot, q: np.ndarray, frames: list[str]) -> np.ndarray:
    """Positions and wxyz quaternions, as viser takes them."""
    poses = np.asarray(fk_batched(robot, q, frames), float)  # pyright: ignore[reportArgumentType]
    return poses if robot.convention == "mujoco" else poses[:, [0, 1, 2, 6, 3, 4, 5]]


def add_surface(server: Any, path: str, surface: Surface, color: Floats, **options: Any) -> Any:
    return server.scene.add_mesh_simple(
        path,
        surface.vertices.astype(np.float32),
        surface.faces,
        color=tuple(round(255 * x) for x in color[:3]),
        opacity=color[3] if color[3] < 1 else None,
        **options,
    )


class Figure:
    """A robot in a `Viewer`. `Viewer.add_robot` and `Viewer.add_ghost` make it.

    Attributes:
        robot: The robot that it shows.
        missing: Why each mesh that is not drawn could not be read.
        has_skeleton: Whether the skeleton is drawn, as it is if meshes are missing or no visual moves.
    """

    def __init__(self, server: Any, path: str, robot: Robot, q: np.ndarray, color: Floats | None, opacity: float):
        self.robot, self._server, self._lock = robot, server, threading.RLock()
        self._listeners: list[Callable[[], None]] = []
        surfaces, self.missing = visual_surfaces(robot.visuals)
        moves = any(robot._tree.frames[robot.frame_index(visual.frame)].body >= 0 for visual in robot.visuals)
        self.has_skeleton = bool(self.missing) or (robot.nb > 0 and not moves)

        # All that looks alike on one frame is one mesh, and a new pose is one message for each frame.
        groups: dict[tuple[str, Any, bool], list[Surface]] = {}
        self._corners: list[tuple[str, np.ndarray]] = []
        for visual, parts in zip(robot.visuals, surfaces):
            for part in parts if visual.shape != "plane" or opacity == 1 else ():  # A ghost has no floor of its own.
                part = part if opacity == 1 else _shrunk(part)
                part = part._replace(vertices=part.vertices @ np.reshape(visual.rotation, (3, 3)).T + visual.position)
                groups.setdefault((visual.frame, part.color, visual.shape in _FLAT), []).append(part)
                self._corners += [] if visual.shape == "plane" else [(visual.frame, _corners(part))]
        for frame, part in skeleton(robot) if self.has_skeleton else ():
            groups.setdefault((frame, part.color, False), []).append(part)
            self._corners.append((frame, _corners(part)))

        self._frames = list(dict.fromkeys(frame for frame, _, _ in groups))
        self._root = server.scene.add_frame(path, show_axes=False)
        self._nodes = [server.scene.add_frame(f"{path}/{i}", show_axes=False) for i in range(len(self._frames))]
        self.set(q)
        places = {frame: i for i, frame in enumerate(self._frames)}
        for k, ((frame, own, is_flat), parts) in enumerate(groups.items()):
            *rgb, alpha = color or own
            options = {"flat_shading": is_flat, "cast_shadow": opacity == 1, "receive_shadow": opacity == 1}
            add_surface(server, f"{path}/{places[frame]}/{k}", joined(parts), (*rgb, alpha * opacity), **options)

    @property
    def q(self) -> np.ndarray:
        """The configuration that is shown now."""
        return self._q.copy()

    @property
    def visible(self) -> bool:
        return self._root.visible

    @visible.setter
    def visible(self, visible: bool) -> None:
        self._root.visible = bool(visible)

    def set(self, q: ArrayLike) -> None:
        """Shows the robot at `q`, or at a state `x`."""
        self._move(q, None)

    def _move(self, q: ArrayLike, cause: Callable[[], None] | None) -> None:
        """Tells every listener but `cause`, whose control the user is holding."""
        q = configurations("q", self.robot, q, 1)
        poses = frame_poses(self.robot, q, self._frames)
        with self._lock, self._server.atomic():
            self._q, self._poses = q, poses
            for node, pose in zip(self._nodes, poses):
                node.position, node.wxyz = pose[:3], pose[3:]
            for listener in self._listeners:
                if listener != cause:
                    listener()

    def _extent(self) -> np.ndarray:
        """Points in the world that enclose what is drawn, less any floor."""
        poses, points = dict(zip(self._frames, self._poses)), [np.zeros((0, 3))]
        for frame, corners in self._corners:
            position, w, xyz = poses[frame][:3], poses[frame][3], poses[frame][4:]
            points.append(position + corners + 2 * np.cross(xyz, np.cross(xyz, corners) + w * corners))
        return np.concatenate(points)


def _shrunk(surface: Surface) -> Surface:
    """A little smaller, so that a ghost hides inside a robot at the same pose rather than flicker against it."""
    centre = _corners(surface).mean(0)
    return surface._replace(vertices=centre + 0.98 * (surface.vertices - centre))


def _corners(surface: Surface) -> np.ndarray:
    return np.array(list(itertools.product(*zip(surface.vertices.min(0), surface.vertices.max(0)))))
