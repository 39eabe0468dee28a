"""Arrows for the contact forces of a plant."""

from typing import Any, NamedTuple

import numpy as np

from jrbd._simulation.plant.contact_points import contact_points
from jrbd._simulation.plant.plant import Plant

_COLOR = (200, 25, 10)
_SAMPLES = 64
"""Of a trajectory's steps, to choose the scale."""
_NO_INPUT = "Contact forces need the state and its input."


class _Points(NamedTuple):
    """Those that touch."""

    positions: np.ndarray
    forces: np.ndarray
    converged: bool


_NOTHING = _Points(np.zeros((0, 3)), np.zeros((0, 3)), converged=True)


class Arrows:
    """One at each point of contact, with their scale and a switch in the page's panel.

    Args:
        length: Of the arrow of a typical force, in m.
    """

    def __init__(self, server: Any, path: str, plant: Plant, length: float) -> None:
        self._plant, self._length, self._is_scaled = plant, length, False
        self.points = _NOTHING
        sizes = {"shaft_radius": 0.02 * length, "head_radius": 0.05 * length, "head_length": 0.12 * length}
        self._node = server.scene.add_arrows(path, np.zeros((0, 2, 3)), _COLOR, **sizes)
        with server.gui.add_folder(f"Contacts of {plant.robot.name}"):
            self._shown = server.gui.add_checkbox("Show forces", True)
            self._scale = server.gui.add_number("N for each m", 100.0, min=1e-6, step=0.001)
            self._status = server.gui.add_markdown(_NO_INPUT)
        self._shown.on_update(self._draw)
        self._scale.on_update(self._draw)

    def fit(self, xs: np.ndarray, us: np.ndarray) -> None:
        """Chooses the scale for these states and inputs."""
        steps = np.unique(np.linspace(0, len(xs) - 1, _SAMPLES).astype(int))
        found = [self._touching(xs[step], us[step]) for step in steps]
        largest = [np.linalg.norm(forces, axis=1).max() for _, forces, _ in found if len(forces)]
        if largest:
            # Not the greatest of all, beside which only an impact would be seen.
            self._scale.value = float(f"{np.quantile(largest, 0.75) / self._length:.1g}")
            self._is_scaled = True

    def show(self, x: np.ndarray, u: np.ndarray | None) -> None:
        """Without an input the forces are not known, and none is drawn."""
        if u is None:
            self.points, status = _NOTHING, _NO_INPUT
        else:
            if not self._is_scaled:
                self.fit(x[None], u[None])
            self.points = self._touching(x, u)
            status = _summary(self.points)
        self._status.content = status
        self._draw()

    def _touching(self, x: np.ndarray, u: np.ndarray) -> _Points:
        positions, forces, converged = map(np.asarray, contact_points(self._plant, x, u))  # pyright: ignore
        pushes = forces.any(1) & converged
        return _Points(positions[pushes], forces[pushes], bool(converged))

    def _draw(self, _: Any = None) -> None:
        (positions, forces, _), scale = self.points, self._scale.value
        if scale > 0:  # On the way to 0.5, a user types 0.
            self._node.points = np.stack([positions, positions + forces / scale], 1).astype(np.float32)
        self._node.visible = self._shown.value


def _summary(points: _Points) -> str:
    _, forces, converged = points
    if not converged:
        return "**No contact forces:** the solver did not converge, or more pairs touch than `max_contacts`."
    if not len(forces):
        return "Nothing touches."
    return f"Points: {len(forces)}. Largest force: {np.linalg.norm(forces, axis=1).max():.3g} N."
