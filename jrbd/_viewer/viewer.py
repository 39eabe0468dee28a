"""A scene of robots, plants, obstacles and terrain, served to a browser."""

import contextlib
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
from jrbd._geometry.mesh_files import NO_FILE
from jrbd._geometry.terrain import Terrain, terrain_surface
from jrbd._model.robot import Robot
from jrbd._model.visuals import Floats, checked_color
from jrbd._simulation.plant.plant import Plant
from jrbd._viewer import scenery
from jrbd._viewer.collisions import Collisions
from jrbd._viewer.figure import Figure, check_single, checked_rows, sphere_around
from jrbd._viewer.handle import Handle, chosen_frame
from jrbd._viewer.page import Page
from jrbd._viewer.plant_figure import PlantFigure
from jrbd._viewer.playback import Playback, Trajectory

_GHOST = (0.2, 0.55, 1.0)
_GLANCES = 8
"""How many of a trajectory's steps the camera is aimed at."""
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
        self._page, self._grid = Page(self.server), scenery.add_grid(self.server, "/grid")
        self._paths = (f"/jrbd/{i}" for i in itertools.count())
        self._figures: list[Figure] = []
        self._collisions = Collisions(self.server, self._paths)
        self._told: set[str] = set()
        self._extents: list[np.ndarray] = []
        self._aimed = np.zeros(0)
        self._playback: Playback | None = None
        self._closed = threading.Event()

    @property
    def url(self) -> str:
        """The address to open in a browser."""
        host = self.server.get_host()
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server.get_port()}"

    def add_robot(
        self, robot: Robot | Plant, q: ArrayLike | None = None, *, color: ArrayLike | None = None, opacity: float = 1.0
    ) -> Figure:
        """Shows a robot. Where meshes are missing it draws the skeleton, and says so on the page and in a warning.

        Args:
            robot: One robot, which `with_base` places. Or a plant, which is shown with its ground and its obstacles.
            q: By default the keyframe `home`, or else the neutral configuration, moved within the limits and
                raised out of the floor.
            color: Red, green and blue from 0 to 1, in place of the robot's own colours.
            opacity: From 0 to 1.
        """
        return self._add(robot, q, color, opacity)

    def add_ghost(
        self,
        robot: Robot | Plant,
        q: ArrayLike | None = None,
        *,
        color: ArrayLike | None = _GHOST,
        opacity: float = 0.3,
    ) -> Figure:
        """Shows a translucent robot of one colour, such as a reference or a goal. The arguments are `add_robot`'s."""
        return self._add(robot, q, color, opacity)

    def add_terrain(self, terrain: Terrain, *, color: ArrayLike = scenery.GROUND[:3]) -> None:
        """Shows a terrain, in place of the grid."""
        self._check_open()
        check_single("terrain", terrain, Terrain)
        scenery.add_terrain(self.server, next(self._paths), terrain, _color(color))
        self._grid.visible = False
        if not self._figures:
            self._aim(terrain_surface(terrain).vertices)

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
        _check_obstacles(sets)  # pyright: ignore[reportArgumentType]
        self._collisions.show_obstacles(sets)  # pyright: ignore[reportArgumentType]
        self._tell_of_collisions()

    def add_controls(self, figure: Figure, frame: str | None = None) -> None:
        """Adds a figure's joint sliders, a button for its home pose, and a handle that drags `frame` about.

        By default `frame` is one that is named like a tool, or else lies furthest down the tree.
        """
        from jrbd._viewer.sliders import Sliders  # Its rotations are slow to import.

        self._check_figure(figure)
        frame, gui = chosen_frame(figure.robot, frame), self.server.gui
        with figure._lock:
            if frame is not None:
                with gui.add_folder(f"Drag {figure.robot.name}"):
                    _, radius = sphere_around(figure._extent(figure.q))
                    Handle(self.server, next(self._paths), figure, frame, 0.16 * radius + 0.04)
            with gui.add_folder(f"Joints of {figure.robot.name}"):
                Sliders(self.server, figure)

    def play(
        self,
        trajectories: Mapping[Figure, ArrayLike],
        dt: float,
        *,
        inputs: Mapping[Figure, ArrayLike] | None = None,
        loop: bool = True,
    ) -> None:
        """Starts to play, in place of what was playing, and returns at once. The page can pause and seek.

        Args:
            trajectories: For each figure, its configurations `(steps, nq)`, or its states as `rollout` gives them.
                One that is shorter than the others stays at its last step.
            dt: The time between steps, in s.
            inputs: For the figure of a plant, what was applied at each state, `(steps, nu)`, or one input that was
                held. With them its contact forces are drawn. The last state's may be left out.
            loop: Whether to start again at the end.
        """
        if not isinstance(trajectories, Mapping) or not trajectories:
            raise Error("`trajectories` must be a dictionary like {figure: qs}, with figures from `add_robot`.")
        inputs = {} if inputs is None else inputs
        if not isinstance(inputs, Mapping) or not all(figure in trajectories for figure in inputs):
            raise Error("`inputs` must be a dictionary like {figure: us}, with figures that are in `trajectories`.")
        checked = {}
        for figure, states in trajectories.items():
            self._check_figure(figure)
            xs = figure._checked(f"trajectories[{figure.robot.name}]", states, 2)
            checked[figure] = Trajectory(xs, figure._inputs(f"inputs[{figure.robot.name}]", xs, inputs.get(figure)))
        if not 1e-12 <= (step := _number("dt", dt)) < np.inf:
            raise Error(f"`dt` is {dt}, expected a positive time.")
        self.stop()
        for figure, trajectory in checked.items():
            figure._prepare(*trajectory)
        self._aim_along(checked)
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

    def _add(self, shown: Robot | Plant, q: ArrayLike | None, color: ArrayLike | None, opacity: float) -> Figure:
        self._check_open()
        if not isinstance(shown, Robot | Plant):
            raise Error(f"`robot` is a {type(shown).__name__}, expected a Robot or a Plant.")
        check_single("robot", shown, type(shown))
        if not 0 <= (alpha := _number("opacity", opacity)) <= 1:
            raise Error(f"`opacity` is {opacity}, expected a number from 0 to 1.")
        rgba, path = None if color is None else _color(color), next(self._paths)
        robot = shown.robot if isinstance(shown, Plant) else shown
        if q is not None:
            checked_rows("q", q, 1, robot.nq, shown.nx if isinstance(shown, Plant) else robot.nq + robot.nv)
        if isinstance(shown, Plant):
            _check_obstacles(shown.obstacles)
            figure = PlantFigure(self.server, path, shown, rgba, alpha)
            self._grid.visible &= shown.ground is None or alpha < 1
        else:
            figure = Figure(self.server, path, robot, None, rgba, alpha)
        if q is not None:
            figure.set(q)
        if not self._figures:
            self._page.set_title(f"{robot.name} · jrbd")
        if figure.has_skeleton and not any(other.robot._tree == robot._tree for other in self._figures):
            notice = _skeleton_notice(figure)
            self._page.say(notice)
            warnings.warn("\n  - ".join([notice, *figure.missing]), ModelWarning, stacklevel=3)
        self._figures.append(figure)
        self._extents.append(figure._extent(figure.q))
        self._aim(np.concatenate(self._extents))
        self._grid.visible &= not figure._planes or alpha < 1
        return figure

    def _tell_of_collisions(self) -> None:
        for notice in self._collisions.notices():
            if notice not in self._told:
                self._told.add(notice)
                self._page.say(notice)
                warnings.warn(notice, ModelWarning, stacklevel=3)

    def _aim(self, points: np.ndarray) -> None:
        """Has a page that opens from now on show all of the points."""
        (centre, radius), camera = sphere_around(points), self.server.initial_camera
        camera.fov, camera.look_at, camera.position = np.radians(40), centre, centre + 3 * radius * _VIEW
        self._aimed = np.array(camera.position)

    def _aim_along(self, trajectories: Mapping[Figure, Trajectory]) -> None:
        """So that nothing walks out of view. A camera that the user has placed is left there."""
        if np.array_equal(self._aimed, self.server.initial_camera.position):
            extents = list(self._extents)
            for figure, (xs, _) in trajectories.items():
                steps = np.linspace(0, len(xs) - 1, _GLANCES).astype(int)
                extents += [figure._extent(x[: figure.robot.nq]) for x in xs[steps]]
            self._aim(np.concatenate(extents))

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


def _check_obstacles(sets: Sequence[Obstacles]) -> None:
    if not are_valid(sets):
        raise Error("`obstacles` holds NaN, so it cannot be drawn.")


def _skeleton_notice(figure: Figure) -> str:
    def meshes(count: int) -> str:
        return f"{count} mesh{'es' * (count > 1)}"

    unreadable = [fault for fault in figure.missing if NO_FILE not in fault]
    absent, name = len(figure.missing) - len(unreadable), figure.robot.name
    faults = [f"lacks {meshes(absent)}"] * bool(absent)
    faults += [f"has {meshes(len(unreadable))} that cannot be read"] * bool(unreadable)
    sentences = [f"Robot {name!r} {' and '.join(faults) or 'has no visuals that move'}, so its skeleton is drawn."]
    sentences += ["Give the folders to search with `mesh_paths` or `--mesh-path`."] * bool(absent)
    return " ".join(sentences + [f"See {fault}." for fault in unreadable[:1]])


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
