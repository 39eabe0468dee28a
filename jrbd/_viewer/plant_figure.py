"""A plant in a viewer's scene: its robot, its ground and obstacles, and its contact forces."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrbd._arrays import as_array
from jrbd._errors import Error
from jrbd._geometry.terrain import Terrain, terrain_height
from jrbd._model.shapes import as_visual
from jrbd._model.visuals import Floats, Visual
from jrbd._simulation.plant.plant import Plant
from jrbd._viewer.figure import Figure, add_surface, checked_rows, sphere_around
from jrbd._viewer.forces import Arrows
from jrbd._viewer.scenery import OBSTACLE, add_floor, add_terrain, obstacle_surfaces


def _visuals_of(plant: Plant) -> tuple[Visual, ...]:
    """The robot's, and on each body that has none, the shapes that collide."""
    robot, names = plant.robot, set(plant.shape_names)
    drawn = {robot._tree.frames[robot.frame_index(visual.frame)].body for visual in robot.visuals}
    shapes = zip(robot.shapes, robot._tree.shape_bodies)
    return (*robot.visuals, *(as_visual(shape) for shape, body in shapes if shape.name in names and body not in drawn))


class PlantFigure(Figure):
    """A `Plant` in a `Viewer`. A ghost of one is its robot alone.

    Attributes:
        plant: The plant that it shows.
    """

    def __init__(self, server: Any, path: str, plant: Plant, color: Floats | None, opacity: float) -> None:
        self.plant, self._arrows = plant, None
        super().__init__(server, path, plant.robot, None, color, opacity, _visuals_of(plant))
        if opacity < 1:
            return
        if isinstance(plant.ground, Terrain):
            add_terrain(server, f"{path}/ground", plant.ground)
        elif plant.ground is not None:
            add_floor(server, f"{path}/ground", float(plant.ground))
        for k, (kind, surface) in enumerate(obstacle_surfaces(plant.obstacles)):
            add_surface(server, f"{path}/obstacle_{k}", surface, OBSTACLE, flat_shading=kind in ("box", "plane"))
        if plant._setup.contacts.groups:
            _, radius = sphere_around(self._extent(self.q, range(plant.robot.nb)))
            self._arrows = Arrows(server, f"{path}/forces", plant, 0.7 * min(radius, 0.8))

    def set(self, q: ArrayLike, u: ArrayLike | None = None) -> None:
        """Shows the plant at `q` or at a state `x`. A state and its input `u` give the contact forces too."""
        x = self._checked("q", q, 1)
        us = self._inputs("u", x[None], None if u is None else checked_rows("u", u, 1, self.plant.nu))
        self._move(x, None, None if us is None else us[0])

    def _state_size(self) -> int:
        return self.plant.nx

    def _floor(self, points: np.ndarray) -> float:
        ground = self.plant.ground
        if isinstance(ground, Terrain):
            return float(terrain_height(ground, points[:, :2]).max())  # pyright: ignore[reportArgumentType]
        return super()._floor(points) if ground is None else float(ground)

    def _inputs(self, name: str, xs: np.ndarray, us: ArrayLike | None) -> np.ndarray | None:
        """One for each state, or None if the forces cannot be known."""
        plant, are_states = self.plant, xs.shape[1] == self.plant.nx
        if us is None:
            return np.zeros((len(xs), 0)) if are_states and not plant.nu else None
        if not are_states:
            raise Error(f"Contact forces need states of {plant.nx} numbers beside `{name}`, not configurations.")
        us = np.atleast_2d(checked_rows(name, us, 1 if as_array(name, us).ndim == 1 else 2, plant.nu))
        if len(us) not in (1, len(xs) - 1, len(xs)):
            raise Error(f"`{name}` has {len(us)} steps, expected {len(xs) - 1} or {len(xs)} for {len(xs)} states.")
        return us[np.minimum(np.arange(len(xs)), len(us) - 1)]

    def _prepare(self, xs: np.ndarray, us: np.ndarray | None) -> None:
        if self._arrows and us is not None:
            self._arrows.fit(xs, us)

    def _move(self, x: np.ndarray, cause: Callable[[], None] | None, u: np.ndarray | None = None) -> None:
        with self._lock, self._server.atomic():
            super()._move(x, cause)
            if self._arrows:
                self._arrows.show(x, u)
