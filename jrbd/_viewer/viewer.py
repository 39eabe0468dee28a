"""A scene of robots, obstacles and terrain, served to a browser."""

import contextlib
import html
import io
import itertools
import numbers
import socket
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jrbd._collision.obstacles import Obstacles, are_valid
from jrbd._errors import Error, ModelError, ModelWarning
from jrbd._geometry.extra import viewer_package
from jrbd._geometry.terrain import Terrain, terrain_surface
from jrbd._model.robot import Robot
from jrbd._model.visuals import Floats, checked_color
from jrbd._viewer.collisions import Collisions
from jrbd._viewer.figure import Figure, add_surface, check_single, configurations
from jrbd._viewer.handle import Handle, chosen_frame
from jrbd._viewer.playback import Playback

_GHOST = (0.2, 0.55, 1.0)
_GROUND = (0.62, 0.68, 0.55)
_VIEW = np.array([0.55, -0.75, 0.37])
"""From what is shown towards the camera."""


class Viewer:
    """Serves a 3-D scene to browsers, from a background thread. It needs the `viewer` extra.

        with jrbd.Viewer() as viewer:
            arm, reference = viewer.add_robot(robot), viewer.add_ghost(robot)
            viewer.play({arm: qs, reference: planned}, dt)
            print(viewer.url)
            viewer.wait()

    Args:
        host: The address to listen on. Whoever can reach it can see and move the scene: there is no password.
        port: The first port to try. With 0, the system picks a free one.

    Attributes:
        server: The `viser.ViserServer`, through which anything else can be drawn.
    """

    def __init__(self, host: str = "127.0.0.1", port: int = 8080) -> None:
        viser = viewer_package("viser", "The viewer")
        _check_address(host, port)
        with contextlib.redirect_stdout(io.StringIO()):  # Drops viser's banner.
            self.server: Any = viser.ViserServer(host, int(port), label="jrbd", verbose=False)
        # The share button would open a tunnel from the internet.
        self.server.gui.configure_theme(show_logo=False, show_share_button=False, control_width="large")
        self._grid = self.server.scene.add_grid(
            "/grid", infinite_grid=True, cell_size=0.25, section_color=(170, 170, 170), fade_distance=30.0
        )
        self._paths = (f"/jrbd/{i}" for i in itertools.count())
        self._figures: list[Figure] = []
        self._collisions = Collisions(self.server, self._paths)
        self._told: set[str] = set()
        self._extents: list[np.ndarray] = []
        self._playback: Playback | None = None
        self._closed = threading.Event()

    @property
    def url(self) -> str:
        """The address to open in a browser."""
        host = self.server.get_host()
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server.get_port()}"

    def add_robot(
        self, robot: Robot, q: ArrayLike | None = None, *, color: ArrayLike | None = None, opacity: float = 1.0
    ) -> Figure:
        """Shows a robot. Where meshes are missing it draws the skeleton, and says so on the page and in a warning.

        Args:
            robot: One robot. `robot.with_base` places it.
            q: By default the keyframe `home`, or else the neutral configuration, moved within the limits.
            color: Red, green and blue from 0 to 1, in place of the robot's own colours.
            opacity: From 0 to 1.
        """
        return self._add(robot, q, color, opacity)

    def add_ghost(
        self, robot: Robot, q: ArrayLike | None = None, *, color: ArrayLike | None = _GHOST, opacity: float = 0.3
    ) -> Figure:
        """Shows a translucent robot of one colour, such as a reference or a goal. The arguments are `add_robot`'s."""
        return self._add(robot, q, color, opacity)

    def add_terrain(self, terrain: Terrain, *, color: ArrayLike = _GROUND) -> None:
        """Shows a terrain, in place of the grid."""
        self._check_open()
        check_single("terrain", terrain, Terrain)
        surface = terrain_surface(terrain)
        add_surface(self.server, next(self._paths), surface, _color(color), side="double", flat_shading=True)
        self._grid.visible = False
        if not self._figures:
            self._aim(surface.vertices)

    def show_shapes(self, figure: Figure) -> None:
        """Draws a figure's collision shapes over it. Those that touch each other or an obstacle are red."""
        self._check_figure(figure)
        self._collisions.show_shapes(figure)
        self._tell_of_collisions()

    def show_obstacles(self, obstacles: Obstacles | Sequence[Obstacles]) -> None:
        """Draws obstacles in place of those that were drawn. Those that a shown shape touches are red."""
        self._check_open()
        sets = list(obstacles) if isinstance(obstacles, list | tuple) else [obstacles]
        for each in sets:
            check_single("obstacles", each, Obstacles)
        if not are_valid(sets):  # pyright: ignore[reportArgumentType]
            raise Error("`obstacles` holds NaN, so it cannot be drawn.")
        self._collisions.show_obstacles(sets)  # pyright: ignore[reportArgumentType]
        self._tell_of_collisions()

    def add_controls(self, figure: Figure, frame: str | None = None) -> None:
        """Adds a slider for each joint of a figure, and a handle that drags `frame` by inverse kinematics.

        By default `frame` is one that is named like a tool, or else lies furthest down the tree.
        """
        from jrbd._viewer.sliders import Sliders  # Its rotations are slow to import.

        self._check_figure(figure)
        frame, gui = chosen_frame(figure.robot, frame), self.server.gui
        with figure._lock:
            if frame is not None:
                with gui.add_folder(f"Drag {figure.robot.name}"):
                    Handle(self.server, next(self._paths), figure, frame, 0.16 * _sphere(figure._extent())[1] + 0.04)
            with gui.add_folder(f"Joints of {figure.robot.name}"):
                Sliders(self.server, figure)

    def play(self, trajectories: Mapping[Figure, ArrayLike], dt: float, *, loop: bool = True) -> None:
        """Starts to play, in place of what was playing, and returns at once. The page can pause and seek.

        Args:
            trajectories: For each figure, its configurations `(steps, nq)`, or its states as `rollout` gives them.
                One that is shorter than the others stays at its last step.
            dt: The time between steps, in s.
            loop: Whether to start again at the end.
        """
        if not isinstance(trajectories, Mapping) or not trajectories:
            raise Error("`trajectories` must be a dictionary like {figure: qs}, with figures from `add_robot`.")
        for figure in trajectories:
            self._check_figure(figure)
        checked = {f: configurations(f"trajectories[{f.robot.name}]", f.robot, x, 2) for f, x in trajectories.items()}
        if not 1e-12 <= (step := _number("dt", dt)) < np.inf:
            raise Error(f"`dt` is {dt}, expected a positive time.")
        self.stop()
        self._playback = Playback(self.server, checked, step, loop)

    def stop(self) -> None:
        """Stops playing, and leaves the figures where they are."""
        if self._playback is not None:
            self._playback.stop()
            self._playback = None

    def wait(self) -> None:
        """Blocks until Ctrl+C, or until another thread closes the viewer."""
        with contextlib.suppress(KeyboardInterrupt):
            while not self._closed.wait(0.5):  # On Windows, a wait without an end cannot be interrupted.
                pass

    def close(self) -> None:
        """Stops the server."""
        if not self._closed.is_set():
            self.stop()
            self._closed.set()
            with contextlib.redirect_stdout(io.StringIO()):
                self.server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, robot: Robot, q: ArrayLike | None, color: ArrayLike | None, opacity: float) -> Figure:
        self._check_open()
        check_single("robot", robot, Robot)
        if q is None:
            q = np.clip(dict(robot._tree.keyframes).get("home", robot._tree.neutral), robot.lower, robot.upper)
        if not 0 <= (alpha := _number("opacity", opacity)) <= 1:
            raise Error(f"`opacity` is {opacity}, expected a number from 0 to 1.")
        q, rgba = configurations("q", robot, q, 1), None if color is None else _color(color)
        figure = Figure(self.server, next(self._paths), robot, q, rgba, alpha)
        if figure.has_skeleton and not any(other.robot._tree == robot._tree for other in self._figures):
            notice = _skeleton_notice(figure)
            self._say(notice)
            warnings.warn("\n  - ".join([notice, *figure.missing]), ModelWarning, stacklevel=3)
        self._figures.append(figure)
        self._extents.append(figure._extent())
        self._aim(np.concatenate(self._extents))
        self._grid.visible &= not any(visual.shape == "plane" for visual in robot.visuals)
        return figure

    def _tell_of_collisions(self) -> None:
        for notice in self._collisions.notices():
            if notice not in self._told:
                self._told.add(notice)
                self._say(notice)
                warnings.warn(notice, ModelWarning, stacklevel=3)

    def _say(self, notice: str) -> None:
        """Puts a notice at the top of the page's panel."""
        style = "margin: 0.5em 0.75em; padding: 0.5em; font-size: 0.8em; background: #fff3bf; color: #333"
        self.server.gui.add_html(f'<p style="{style}">{html.escape(notice)}</p>', order=-1)

    def _aim(self, points: np.ndarray) -> None:
        """Has a page that opens from now on show all of the points."""
        (centre, radius), camera = _sphere(points), self.server.initial_camera
        camera.fov, camera.look_at, camera.position = np.radians(40), centre, centre + 3 * radius * _VIEW

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise Error("The viewer is closed.")

    def _check_figure(self, figure: Any) -> None:
        self._check_open()
        if not any(figure is own for own in self._figures):
            raise Error(
                f"Got a {type(figure).__name__}, expected a figure from this viewer's `add_robot` or `add_ghost`."
            )


def _check_address(host: str, port: int) -> None:
    """Refuses an address that cannot be listened on, for which viser would wait for ever."""
    if not isinstance(port, numbers.Integral) or not 0 <= port <= 65535:
        raise Error(f"`port` is {port!r}, expected a whole number from 0 to 65535.")
    if not isinstance(host, str) or not host:
        raise Error(f"`host` is {host!r}, expected an address such as '127.0.0.1'.")
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
    except (OSError, UnicodeError) as error:
        raise Error(f"`host` is {host!r}, on which this computer cannot listen: {error}.") from None


def _skeleton_notice(figure: Figure) -> str:
    name, count = figure.robot.name, len(figure.missing)
    if not count:
        return f"Robot {name!r} has no visuals that move, so its skeleton is drawn."
    return (
        f"Robot {name!r} lacks {count} mesh{'es' * (count > 1)}, so its skeleton is drawn. "
        "Give the folders to search with `mesh_paths` or --mesh-path."
    )


def _sphere(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and the radius of a sphere around the points."""
    if not len(points):
        return np.zeros(3), 1.0
    return (points.min(0) + points.max(0)) / 2, max(float(np.linalg.norm(np.ptp(points, axis=0))) / 2, 0.02)


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise Error(f"`{name}` is {value!r}, expected one number.") from None


def _color(color: ArrayLike) -> Floats:
    try:
        return checked_color("`color`", color)
    except ModelError as error:
        raise Error(str(error)) from None
