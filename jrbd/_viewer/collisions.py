"""The collision shapes of a viewer's figures and its obstacles, in red where they touch."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jrbd._collision.distances import least_exact_distances
from jrbd._collision.obstacles import Obstacles
from jrbd._errors import Error
from jrbd._geometry.pairs import is_exact
from jrbd._geometry.primitives import Surface
from jrbd._geometry.surfaces import shape_surface
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD
from jrbd._viewer.figure import Figure, add_surface, frame_poses, placed
from jrbd._viewer.scenery import OBSTACLE, obstacle_surfaces

_SHAPE = (0.2, 0.8, 0.4, 0.45)
_TOUCHING = (1.0, 0.1, 0.1)


class _Marked:
    """One surface in the scene, which is red while it touches something."""

    def __init__(self, server: Any, path: str, surface: Surface, kind: str, color: tuple[float, ...]) -> None:
        self.node = add_surface(server, path, surface, color, flat_shading=kind in ("box", "plane", "mesh"))
        self.is_touching, self._color = False, color

    def mark(self, is_touching: bool) -> None:
        if is_touching != self.is_touching:
            self.is_touching = is_touching
            self.node.color = tuple(round(255 * x) for x in (_TOUCHING if is_touching else self._color[:3]))


class _Shapes:
    """Those of one figure. They hang from its root, so that they hide with it."""

    def __init__(self, server: Any, figure: Figure) -> None:
        self.figure, path = figure, f"{figure._root.name}/shapes"
        self._frames = list(dict.fromkeys(shape.frame for shape in figure.robot.shapes))
        self._nodes = [server.scene.add_frame(f"{path}/{i}", show_axes=False) for i in range(len(self._frames))]
        self.marked: dict[int, _Marked] = {}
        self.missing: list[str] = []
        for i, shape in enumerate(figure.robot.shapes):
            try:
                surface = placed(shape_surface(shape), shape.position, shape.rotation)
            except Error as error:
                self.missing.append(str(error))
            else:
                place = f"{path}/{self._frames.index(shape.frame)}/{i}"
                self.marked[i] = _Marked(server, place, surface, shape.shape, _SHAPE)
        self.obstacles_touched = np.zeros(0, bool)

    def update(self, obstacles: Sequence[Obstacles]) -> None:
        robot, q = self.figure.robot, self.figure.q
        for node, pose in zip(self._nodes, frame_poses(robot, q, self._frames)):
            node.position, node.wxyz = pose[:3], pose[3:]
        is_touching = np.asarray(least_exact_distances(robot, q, obstacles)) < 0  # pyright: ignore[reportArgumentType]
        for i, marked in self.marked.items():
            marked.mark(bool(is_touching[i]))
        self.obstacles_touched = is_touching[len(robot.shapes) :]


def _untested(robot: Robot, obstacles: Sequence[Obstacles]) -> set[str]:
    """The kinds of pair that cannot be marked."""
    kinds = np.array([shape.shape for shape in robot.shapes], str)
    pairs = {*map(tuple, kinds[robot.collision_pairs].tolist())}
    pairs |= {*itertools.product(kinds[robot._tree.shape_bodies != WORLD].tolist(), [x.shape for x in obstacles])}
    return {" and ".join(sorted(pair)) for pair in pairs if "mesh" in pair or not is_exact(*pair)}


class Collisions:
    """All that one viewer shows of collisions. It takes a figure's lock before its own, never after."""

    def __init__(self, server: Any, paths: Iterator[str]) -> None:
        self._server, self._paths, self._lock = server, paths, threading.RLock()
        self._shown: list[_Shapes] = []
        self._obstacles: Sequence[Obstacles] = ()
        self._marked: list[_Marked] = []

    def show_shapes(self, figure: Figure) -> None:
        with figure._lock, self._lock:
            if not any(shapes.figure is figure for shapes in self._shown):
                self._shown.append(shapes := _Shapes(self._server, figure))
                figure._listeners.append(functools.partial(self._update, [shapes]))
                self._update([shapes])

    def show_obstacles(self, obstacles: Sequence[Obstacles]) -> None:
        with self._lock, self._server.atomic():
            for marked in self._marked:
                marked.node.remove()
            self._obstacles, self._marked = obstacles, []
            for kind, surface in obstacle_surfaces(obstacles):
                self._marked.append(_Marked(self._server, next(self._paths), surface, kind, OBSTACLE))
            self._update(self._shown)

    def notices(self) -> list[str]:
        """What is not drawn, or cannot be marked."""
        notices = []
        for shapes in self._shown:
            robot = shapes.figure.robot
            if shapes.missing:
                notices.append(
                    f"Robot {robot.name!r} lacks {len(shapes.missing)} collision meshes. {shapes.missing[0]}"
                )
            if untested := _untested(robot, self._obstacles):
                notices.append(
                    f"Robot {robot.name!r}: these kinds of pair are never marked: "
                    f"{', '.join(sorted(untested))}. Show the robot that `with_spheres` gives."
                )
        return notices

    def _update(self, moved: Sequence[_Shapes]) -> None:
        with self._lock:
            for shapes in moved:
                shapes.update(self._obstacles)
            for k, marked in enumerate(self._marked):
                marked.mark(any(shapes.obstacles_touched[k] for shapes in self._shown))
