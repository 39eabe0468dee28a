"""The numbers that a fit may change, as one vector in units that suit the robot."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jrbd._errors import Error, unknown_name
from jrbd._identification.base import BaseParameters
from jrbd._identification.physical import parameters_of, pseudo_inertia, shortfall
from jrbd._identification.solver import Blocks
from jrbd._model.robot import Robot

FITTED = ("inertia", "armature", "damping", "friction")


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _body(robot: Robot, body: Any) -> int:
    if isinstance(body, str):
        return robot.body_index(body)
    if np.ndim(body) or np.asarray(body).dtype.kind not in "iu" or not 0 <= body < robot.nb:
        raise Error(f"`bodies` holds {body!r}, expected the name of a frame or an index from 0 to {robot.nb - 1}.")
    return int(body)


def _units(robot: Robot, J: np.ndarray) -> dict[str, np.ndarray]:
    """How large a change is plausible in each number whose nominal value is zero, and so gives no scale of its own.

    For `inertia` it is the diagonal of a pseudo-inertia. All follow from the robot's typical mass and length.
    """
    tree, masses = robot._tree, J[:, 3, 3]
    mass = masses.mean() if masses.mean() > 1e-12 else 1.0
    offsets = np.sum(np.square(robot.geometry.joint_positions), 1)[[joint.parent >= 0 for joint in tree.joints]]
    area = np.trace(J[:, :3, :3].mean(0)) / mass + (offsets.mean() if len(offsets) else 0)
    area = area if area > 1e-12 else 0.01
    turns = np.concatenate([t.subspace(np.ones(3) / 3)[:, 3:].any(1) for t in tree.coordinate_types])
    rotor, seconds = mass * np.where(turns, area, 1), (np.sqrt(area) / 9.81) ** 0.5
    return {
        "inertia": np.maximum(masses, mass / 100)[:, None] * [area / 10, area / 10, area / 10, 1],
        "armature": rotor,
        "damping": rotor / seconds,
        "friction": mass * 9.81 * np.where(turns, np.sqrt(area), 1),
    }


class Unknowns:
    """Ten numbers for each of `bodies`, then `nv` for each of `joint_leaves`. A vector of them counts from `nominal`.

    Attributes:
        nominal: The robot, with each fitted number moved to the nearest physical value.
        units: What one unit of each entry of the vector stands for.
        blocks: The matrices that are positive definite if the robot is physical.
    """

    def __init__(self, robot: Robot, fit: Any, bodies: Any):
        fit = _several(fit)
        for name in fit:
            if name not in FITTED:
                raise Error(unknown_name("leaf to fit", name, FITTED))
        if not fit or not robot.nv:
            raise Error(f"There is nothing to fit: {'the robot has no joints' if fit else '`fit` is empty'}.")
        if bodies is not None and "inertia" not in fit:
            raise Error("`bodies` chooses whose inertia to fit, but `fit` does not hold 'inertia'.")
        chosen = range(robot.nb) if bodies is None else {_body(robot, body) for body in _several(bodies)}
        if not chosen:
            raise Error("`bodies` is empty. To fit no body, leave 'inertia' out of `fit`.")
        self.bodies = np.array(sorted(chosen) if "inertia" in fit else [], int)
        self.joint_leaves = [name for name in FITTED[1:] if name in fit]
        self.inertia_columns = (10 * self.bodies[:, None] + np.arange(10)).ravel()

        inertia = np.array(robot.inertia, np.float64)
        mending = shortfall(pseudo_inertia(inertia), 0)
        units = _units(robot, pseudo_inertia(inertia) + mending)
        inertia[self.bodies] += parameters_of(mending)[self.bodies]
        leaves = {name: np.maximum(np.asarray(getattr(robot, name), np.float64), 0) for name in self.joint_leaves}
        self.nominal = robot.replace(**leaves, **({"inertia": inertia} if "inertia" in fit else {}))

        root = np.sqrt(units["inertia"][self.bodies])
        scale = root[:, None] * root[:, :, None]
        body_units = scale[:, [3, 0, 0, 0, 0, 0, 0, 0, 0, 0], [3, 3, 3, 3, 0, 0, 0, 0, 0, 0]]
        basis = pseudo_inertia(np.eye(10)) * body_units[..., None, None] / scale[:, None]
        joint_units = np.ravel([units[name] for name in leaves])
        joint_values = (np.ravel(list(leaves.values())) / joint_units).reshape(-1, 1, 1)
        self.units = np.concatenate([body_units.ravel(), joint_units])
        self.blocks = [
            Blocks(pseudo_inertia(inertia[self.bodies]) / scale, basis),
            Blocks(joint_values, np.ones((len(joint_values), 1, 1, 1))),
        ]

    def onto(self, base: BaseParameters) -> np.ndarray:
        """The matrix that takes the vector to the change in the base parameters."""
        projection = base.projection[:, self.inertia_columns]
        return np.pad(projection, [(0, 0), (0, len(self.units) - len(self.inertia_columns))]) * self.units

    def seen_by(self, dof: int, base: BaseParameters) -> tuple[np.ndarray, np.ndarray]:
        """The regressor's columns through which the vector changes one joint torque, and a matrix.

        The matrix takes the vector to the base parameters of those columns, then to the joint's own `joint_leaves`.
        """
        tree, projection = self.nominal._tree, self.onto(base)
        segments = [tree.body_segments[body] for body in range(self.nominal.nb)]
        is_carried = tree.moved_by[segments] @ (tree.coupling[:, dof] != 0)
        projection[:, : len(self.inertia_columns)] *= is_carried[self.inertia_columns // 10]
        is_seen = is_carried[base.columns // 10] & projection.any(1)
        own = np.diag(self.units)[len(self.inertia_columns) + dof :: self.nominal.nv]
        return base.columns[is_seen], np.vstack([projection[is_seen], own])

    def robot(self, x: np.ndarray) -> Robot:
        of_bodies, of_joints = np.split(x * self.units, [len(self.inertia_columns)])
        changes = dict(zip(self.joint_leaves, of_joints.reshape(-1, self.nominal.nv)))
        if len(self.bodies):
            changes["inertia"] = np.zeros((self.nominal.nb, 10))
            changes["inertia"][self.bodies] = of_bodies.reshape(-1, 10)
        return self.nominal.replace(**{name: getattr(self.nominal, name) + change for name, change in changes.items()})
