"""The numbers that a fit may change, as one vector in units that suit the robot."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jrbd._errors import Error
from jrbd._identification.base import BaseParameters
from jrbd._identification.physical import parameters_of, pseudo_inertia, shortfall
from jrbd._identification.solver import Blocks
from jrbd._model.robot import Robot
from jrbd.spatial._host import nearest_rotation, pose

FITTED = ("inertia", "armature", "damping", "friction")


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _body(robot: Robot, body: Any) -> int:
    if isinstance(body, str):
        return robot.body_index(body)
    if np.ndim(body) or np.asarray(body).dtype.kind not in "iu" or not 0 <= body < robot.nb:
        raise Error(f"`bodies` holds {body!r}, expected the name of a frame or an index from 0 to {robot.nb - 1}.")
    return int(body)


def _units(robot: Robot, J: np.ndarray) -> dict[str, np.ndarray]:
    """How large a change is plausible in each number whose nominal value is zero, and so gives no scale of its own.

    For `inertia` and `payload` it is the diagonal of a pseudo-inertia. All follow from the robot's typical mass and
    length.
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
        "payload": mass * robot.nb * np.array([area / 10, area / 10, area / 10, 1]),
        "armature": rotor,
        "damping": rotor / seconds,
        "friction": mass * 9.81 * np.where(turns, np.sqrt(area), 1),
    }


def _from_frame(robot: Robot, frame: str) -> np.ndarray:
    """The matrix that takes ten inertial parameters in a frame to those in its body's."""
    index, geometry = robot.frame_index(frame), robot.geometry
    placement = pose(geometry.frame_positions[index], nearest_rotation(np.asarray(geometry.frame_rotations[index])))
    return parameters_of(placement @ pseudo_inertia(np.eye(10)) @ placement.T).T


class Unknowns:
    """Ten numbers for each fitted body and for any payload, then `nv` for each of `joint_leaves`.

    A vector of them counts from `nominal`, which carries no payload.

    Attributes:
        nominal: The robot, with each fitted number moved to the nearest physical value.
        units: What one unit of each entry of the vector stands for.
        torque_unit: How large a torque is plausible in each joint.
        blocks: The matrices that are positive definite if the robot is physical.
    """

    def __init__(self, robot: Robot, fit: list[str], bodies: Any, payload_frame: str | None = None):
        if bodies is not None and "inertia" not in fit:
            raise Error("`bodies` chooses whose inertia to fit, but `fit` does not hold 'inertia'.")
        chosen = range(robot.nb) if bodies is None else {_body(robot, body) for body in several(bodies)}
        if not chosen:
            raise Error("`bodies` is empty. To fit no body, leave 'inertia' out of `fit`.")
        fitted = np.array(sorted(chosen) if "inertia" in fit else [], int)
        self.joint_leaves = [name for name in FITTED[1:] if name in fit]
        self.payload_frame = payload_frame

        inertia = np.array(robot.inertia, np.float64)
        mending = shortfall(pseudo_inertia(inertia), 0)
        units = _units(robot, pseudo_inertia(inertia) + mending)
        inertia[fitted] += parameters_of(mending)[fitted]
        leaves = {name: np.maximum(np.asarray(getattr(robot, name), np.float64), 0) for name in self.joint_leaves}
        self.nominal = robot.replace(**leaves, **({"inertia": inertia} if "inertia" in fit else {}))
        self.torque_unit = units["friction"]

        # A solid is a fitted body or the payload. Each has a body that carries it, and a matrix to that body's frame.
        solids, solid_units = inertia[fitted], units["inertia"][fitted]
        self._carriers, self._to_carriers = fitted, np.tile(np.eye(10), (len(fitted), 1, 1))
        if payload_frame is not None:
            solids, solid_units = np.vstack([solids, np.zeros(10)]), np.vstack([solid_units, units["payload"]])
            self._carriers = np.append(fitted, robot.body_index(payload_frame))
            self._to_carriers = np.concatenate([self._to_carriers, _from_frame(robot, payload_frame)[None]])
        self._of_solids = slice(0, solids.size)
        self.has_inertia = len(solids) > 0

        root = np.sqrt(solid_units)
        scale = root[:, None] * root[:, :, None]
        parameter_units = scale[:, [3, 0, 0, 0, 0, 0, 0, 0, 0, 0], [3, 3, 3, 3, 0, 0, 0, 0, 0, 0]]
        basis = pseudo_inertia(np.eye(10)) * parameter_units[..., None, None] / scale[:, None]
        joint_units = np.ravel([units[name] for name in leaves])
        joint_values = (np.ravel(list(leaves.values())) / joint_units).reshape(-1, 1, 1)
        self.units = np.concatenate([parameter_units.ravel(), joint_units])
        self.blocks = [
            Blocks(pseudo_inertia(solids) / scale, basis),
            Blocks(joint_values, np.ones((len(joint_values), 1, 1, 1))),
        ]

    def slopes(self, v: np.ndarray, a: np.ndarray) -> list[np.ndarray]:
        """The torque that a unit of each of `joint_leaves` takes."""
        slopes = {"armature": a, "damping": v, "friction": np.tanh(v / self.nominal.friction_width)}
        return [slopes[name] for name in self.joint_leaves]

    def onto(self, base: BaseParameters) -> np.ndarray:
        """The matrix that takes the vector to the change in the base parameters."""
        by_body = base.projection.reshape(len(base.columns), self.nominal.nb, 10)
        by_solid = np.einsum("bsi,sij->bsj", by_body[:, self._carriers], self._to_carriers)
        projection = np.zeros((len(base.columns), len(self.units)))
        projection[:, self._of_solids] = by_solid.reshape(len(base.columns), self._of_solids.stop)
        return projection * self.units

    def seen_by(self, dof: int, base: BaseParameters) -> tuple[np.ndarray, np.ndarray]:
        """The regressor's columns through which the vector changes one joint torque, and a matrix.

        The matrix takes the vector to the base parameters of those columns, then to the joint's own `joint_leaves`.
        """
        tree, projection = self.nominal._tree, self.onto(base)
        segments = [tree.body_segments[body] for body in range(self.nominal.nb)]
        is_carried = tree.moved_by[segments] @ (tree.coupling[:, dof] != 0)
        projection[:, self._of_solids] *= np.repeat(is_carried[self._carriers], 10)
        is_seen = is_carried[base.columns // 10] & projection.any(1)
        own = np.diag(self.units)[self._of_solids.stop + dof :: self.nominal.nv]
        return base.columns[is_seen], np.vstack([projection[is_seen], own])

    def changes(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """How the vector changes each of the robot's leaves. Any axes that `x` has after its first stay last."""
        of_solids, of_joints = np.split((x.T * self.units).T, [self._of_solids.stop])
        changes = dict(zip(self.joint_leaves, of_joints.reshape(len(self.joint_leaves), self.nominal.nv, *x.shape[1:])))
        if self.has_inertia:
            changes["inertia"] = np.zeros((self.nominal.nb, 10, *x.shape[1:]))
            carried = np.einsum("sij,sj...->si...", self._to_carriers, of_solids.reshape(-1, 10, *x.shape[1:]))
            np.add.at(changes["inertia"], self._carriers, carried)
        return changes

    def payload(self, x: np.ndarray) -> np.ndarray:
        """The payload's ten parameters in its own frame, for each row of `x`."""
        return (x * self.units)[..., self._of_solids][..., -10:]

    def robot(self, x: np.ndarray) -> Robot:
        changes = self.changes(x).items()
        return self.nominal.replace(**{name: getattr(self.nominal, name) + change for name, change in changes})
