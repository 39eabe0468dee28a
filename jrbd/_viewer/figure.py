"""One robot in a viewer's scene."""

import itertools
import threading
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrbd._arrays import as_array, core_leaves, is_traced
from jrbd._errors import Error
from jrbd._geometry.primitives import Surface, joined
from jrbd._geometry.surfaces import visual_surfaces
from jrbd._kinematics.frames import fk_batched
from jrbd._model.home import floating_trees, home, raised
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD
from jrbd._model.visuals import Floats, Visual
from jrbd._viewer.skeleton import skeleton
from jrbd.spatial._host import quaternion_rotation

_FLAT = ("box", "plane", "mesh")


def check_single(name: str, value: Any, expected: type) -> None:
    """Refuses all but one that is concrete."""
    if not isinstance(value, expected):
        raise Error(f"`{name}` is a {type(value).__name__}, expected a {expected.__name__}.")
    if any(is_traced(leaf) or np.ndim(leaf) != len(core) for _, leaf, core in core_leaves(value)):
        raise Error(f"`{name}` is traced or has batch axes. The viewer takes concrete ones, one at a time.")


def checked_rows(name: str, value: ArrayLike, rank: int, size: int, state_size: int | None = None) -> np.ndarray:
    """A finite copy of one vector (`rank` 1) or of a trajectory (2). States may stand for configurations."""
    rows = as_array(name, value)
    if is_traced(rows):
        raise Error(f"`{name}` is traced. The viewer runs on the host, outside `jit`, `vmap` and `grad`.")
    if rows.ndim != rank or rows.shape[-1] not in (size, state_size) or 0 in rows.shape[:-1]:
        expected = f"({size},)" if rank == 1 else f"(steps, {size})"
        or_states = f", or states of {state_size} numbers" if state_size else ""
        raise Error(f"`{name}` has shape {rows.shape}, expected {expected}{or_states}.")
    rows = np.array(rows, float)
    if not np.isfinite(rows).all():
        raise Error(f"`{name}` is not finite, first at index {np.argwhere(~np.isfinite(rows))[0].tolist()}.")
    return rows


def sphere_around(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Its centre and its radius."""
    if not len(points):
        return np.zeros(3), 1.0
    return (points.min(0) + points.max(0)) / 2, max(float(np.linalg.norm(np.ptp(points, axis=0))) / 2, 0.02)


def placed(surface: Surface, position: Any, rotation: Any) -> Surface:
    return surface._replace(vertices=surface.vertices @ np.reshape(rotation, (3, 3)).T + position)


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

    def __init__(
        self,
        server: Any,
        path: str,
        robot: Robot,
        q: ArrayLike | None,
        color: Floats | None,
        opacity: float,
        visuals: Sequence[Visual] | None = None,
    ) -> None:
        visuals = robot.visuals if visuals is None else visuals
        self.robot, self._server, self._lock = robot, server, threading.RLock()
        self._listeners: list[Callable[[], None]] = []
        surfaces, self.missing = visual_surfaces(visuals)
        self._planes = [visual for visual in visuals if visual.shape == "plane"]
        moves = any(self._body(visual.frame) != WORLD for visual in visuals)
        self.has_skeleton = bool(self.missing) or (robot.nb > 0 and not moves)

        # All that looks alike on one frame is one mesh, and a new pose is one message for each frame.
        groups: dict[tuple[str, Any, bool], list[Surface]] = {}
        self._corners: list[tuple[str, np.ndarray]] = []
        for visual, parts in zip(visuals, surfaces):
            for part in parts if visual.shape != "plane" or opacity == 1 else ():  # A ghost has no floor of its own.
                part = placed(part if opacity == 1 else _shrunk(part), visual.position, visual.rotation)
                groups.setdefault((visual.frame, part.color, visual.shape in _FLAT), []).append(part)
                self._corners += [] if visual.shape == "plane" else [(visual.frame, _corners(part))]
        for frame, part in skeleton(robot) if self.has_skeleton else ():
            groups.setdefault((frame, part.color, False), []).append(part)
            self._corners.append((frame, _corners(part)))

        self._frames = list(dict.fromkeys(frame for frame, _, _ in groups))
        self._root = server.scene.add_frame(path, show_axes=False)
        self._nodes = [server.scene.add_frame(f"{path}/{i}", show_axes=False) for i in range(len(self._frames))]
        self._home = self._above_the_floor(home(robot))
        self._pose(self._home)
        places = {frame: i for i, frame in enumerate(self._frames)}
        for k, ((frame, own, is_flat), parts) in enumerate(groups.items()):
            *rgb, alpha = color or own
            options = {"flat_shading": is_flat, "cast_shadow": opacity == 1, "receive_shadow": opacity == 1}
            add_surface(server, f"{path}/{places[frame]}/{k}", joined(parts), (*rgb, alpha * opacity), **options)
        if q is not None:
            self.set(q)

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
        self._move(self._checked("q", q, 1), None)

    def _state_size(self) -> int:
        return self.robot.nq + self.robot.nv

    def _checked(self, name: str, value: ArrayLike, rank: int) -> np.ndarray:
        """Configurations or states."""
        return checked_rows(name, value, rank, self.robot.nq, self._state_size())

    def _inputs(self, name: str, xs: np.ndarray, us: ArrayLike | None) -> np.ndarray | None:
        if us is not None:
            raise Error(f"`{name}` is for the contact forces of a Plant, but this figure shows a Robot.")
        return None

    def _prepare(self, xs: np.ndarray, us: np.ndarray | None) -> None:
        """Before a trajectory is played."""

    def _move(self, x: np.ndarray, cause: Callable[[], None] | None, u: np.ndarray | None = None) -> None:
        """Tells every listener but `cause`, whose control the user is holding."""
        with self._lock, self._server.atomic():
            self._pose(x[: self.robot.nq])
            for listener in self._listeners:
                if listener != cause:
                    listener()

    def _pose(self, q: np.ndarray) -> None:
        self._q = np.array(q, float)
        for node, pose in zip(self._nodes, frame_poses(self.robot, self._q, self._frames)):
            node.position, node.wxyz = pose[:3], pose[3:]

    def _body(self, frame: str) -> int:
        return self.robot._tree.frames[self.robot.frame_index(frame)].body

    def _extent(self, q: np.ndarray, bodies: Container[int] | None = None) -> np.ndarray:
        """Points in the world that enclose what is drawn of these bodies at `q`, less any floor."""
        transforms = self._transforms(q)
        own = [(frame, corners) for frame, corners in self._corners if bodies is None or self._body(frame) in bodies]
        points = [transforms[frame][0] + corners @ transforms[frame][1].T for frame, corners in own]
        return np.concatenate([np.zeros((0, 3)), *points])

    def _transforms(self, q: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The position and the rotation of each frame that has something drawn."""
        poses = frame_poses(self.robot, q, self._frames)
        return {name: (pose[:3], quaternion_rotation(np.roll(pose[3:], -1))) for name, pose in zip(self._frames, poses)}

    def _floor(self, points: np.ndarray) -> float:
        """The height of the ground under these points."""
        transforms = self._transforms(home(self.robot))
        planes = [(plane, *transforms[plane.frame]) for plane in self._planes if plane.frame in transforms]
        return min(((position + rotation @ plane.position)[2] for plane, position, rotation in planes), default=0.0)

    def _above_the_floor(self, q: np.ndarray) -> np.ndarray:
        """A floating robot's neutral configuration has its base at the origin. A keyframe is left as it is."""
        for joint, bodies in {} if "home" in dict(self.robot._tree.keyframes) else floating_trees(self.robot).items():
            if len(points := self._extent(q, bodies)):
                q = raised(self.robot, q, joint, max(self._floor(points) - points[:, 2].min(), 0))
        return q


def _shrunk(surface: Surface) -> Surface:
    """A little smaller, so that a ghost hides inside a robot at the same pose rather than flicker against it."""
    centre = _corners(surface).mean(0)
    return surface._replace(vertices=centre + 0.98 * (surface.vertices - centre))


def _corners(surface: Surface) -> np.ndarray:
    return np.array(list(itertools.product(*zip(surface.vertices.min(0), surface.vertices.max(0)))))
