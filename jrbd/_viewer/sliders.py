"""A slider for each degree of freedom of a figure."""

import functools
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from jrbd._building.description import WITH_QUATERNION
from jrbd._viewer.figure import Figure

_TURN = ("rx", "ry", "rz")
_LABELS = {"planar": ("x", "y", "angle"), "translation": tuple("xyz"), "spherical": _TURN, "free": (*"xyz", *_TURN)}
_REACH = 2.0
"""How far, in m, a slider moves a coordinate that has no limit."""


class Sliders:
    """Sliders that move a figure, and follow it when something else does. A quaternion's are its rotation vector."""

    def __init__(self, server: Any, figure: Figure) -> None:
        self._figure, robot = figure, figure.robot
        self._kinds = {joint.name: joint.kind for joint in robot._tree.joints if joint.leader is None}
        self._sliders: dict[str, list[Any]] = {}
        self._angles: set[tuple[str, int]] = set()
        server.gui.add_button("Home pose").on_click(lambda _: figure.set(figure._home))
        for joint, kind in self._kinds.items():
            part, self._sliders[joint] = robot.q_slice(joint), []
            limits = zip(robot.lower[part], robot.upper[part])
            for k, (label, x, (lower, upper)) in enumerate(zip(_LABELS.get(kind, ("",)), self._values(joint), limits)):
                is_angle = kind in ("revolute", "continuous", "helical") or label in (*_TURN, "angle")
                if is_angle and kind != "helical" and np.isinf([lower, upper]).all():
                    self._angles.add((joint, k))
                    x = 0.0
                reach = np.pi if is_angle else _REACH
                lower = float(lower if np.isfinite(lower) else min(x, upper) - reach)
                upper = float(upper if np.isfinite(upper) else max(x, lower) + reach)
                step = 0.001 if upper - lower > 0.1 else 0.0001
                marks = tuple((end, f"{end:.3g} {'rad' if is_angle else 'm'}") for end in dict.fromkeys((lower, upper)))
                slider = server.gui.add_slider(f"{joint} {label}".strip(), lower, upper, step, lower, marks=marks)
                slider.on_update(functools.partial(self._moved, joint, k))
                self._sliders[joint].append(slider)
        figure._listeners.append(self._follow)
        self._follow()

    def _values(self, joint: str) -> np.ndarray:
        robot = self._figure.robot
        q = self._figure.q[robot.q_slice(joint)]
        if self._kinds[joint] not in WITH_QUATERNION:
            return q
        xyzw = np.roll(q[-4:], -(robot.convention == "mujoco"))
        return np.r_[q[:-4], Rotation.from_quat(xyzw).as_rotvec() if xyzw.any() else np.zeros(3)]

    def _follow(self) -> None:
        for joint, sliders in self._sliders.items():
            for k, (slider, x) in enumerate(zip(sliders, self._values(joint))):
                x = (x + np.pi) % (2 * np.pi) - np.pi if (joint, k) in self._angles and abs(x) > np.pi else x
                slider.value = float(np.clip(x, slider.min, slider.max))

    def _moved(self, joint: str, k: int, event: Any) -> None:
        if event.client is None:  # The slider has only followed the figure.
            return
        robot, slider = self._figure.robot, event.target
        with self._figure._lock:
            q, values = self._figure.q, self._values(joint)
            values[k] = np.clip(slider.value, slider.min, slider.max)  # Its box sends whatever is typed.
            if self._kinds[joint] in WITH_QUATERNION:
                xyzw = Rotation.from_rotvec(values[-3:]).as_quat()
                values = np.r_[values[:-3], np.roll(xyzw, int(robot.convention == "mujoco"))]
            q[robot.q_slice(joint)] = values
            self._figure._move(q, self._follow)
