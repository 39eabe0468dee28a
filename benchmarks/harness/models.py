"""A jrbd robot as each peer's model: the same bodies and joints in the same order, and nothing else to compute."""

import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import jrbd

_MUJOCO_TYPES = {"revolute": "hinge", "prismatic": "slide", "spherical": "ball", "free": "free"}


class Unavailable(Exception):
    """Why a peer has no figure."""


class _Body(NamedTuple):
    """A body and the joint that carries it. `inertia` is about `com`, and the world is parent -1."""

    joint: str
    kind: str
    parent: int
    position: np.ndarray
    rotation: np.ndarray
    axis: np.ndarray
    mass: float
    com: np.ndarray
    inertia: np.ndarray


def _bodies(robot: jrbd.Robot) -> list[_Body]:
    bodies = []
    for joint in robot._tree.joints:
        kind = "revolute" if joint.kind == "continuous" else joint.kind
        if kind not in _MUJOCO_TYPES:
            raise Unavailable(f"the benchmark cannot export the {kind} joint `{joint.name}`")
        if joint.body is None or any(joint.anchor):
            raise Unavailable(f"the benchmark cannot export `{joint.name}`, which is off its body's origin or chained")
        position, rotation, axis = np.array(joint.position), np.reshape(joint.rotation, (3, 3)), np.array(joint.axis)
        if joint.reference and kind == "prismatic":
            position = position - joint.reference * rotation @ axis
        elif joint.reference:
            rotation = rotation @ Rotation.from_rotvec(-joint.reference * axis).as_matrix()
        parameters = np.asarray(robot.inertia[joint.body])
        mass, com = parameters[0], parameters[1:4] / (parameters[0] or 1)
        inertia = parameters[[[4, 5, 7], [5, 6, 8], [7, 8, 9]]] - mass * (com @ com * np.eye(3) - np.outer(com, com))
        bodies.append(_Body(joint.name, kind, joint.parent, position, rotation, axis, mass, com, inertia))
    return bodies


def _text(values: Any) -> str:
    return " ".join(map(repr, np.ravel(values).tolist()))


def pinocchio_model(robot: jrbd.Robot) -> Any:
    import pinocchio as pin

    def joint_model(body: _Body) -> Any:
        if body.kind in ("free", "spherical"):
            return pin.JointModelFreeFlyer() if body.kind == "free" else pin.JointModelSpherical()
        # Pinocchio's own URDF reader picks these faster types for the coordinate axes, too.
        for letter, axis in zip("XYZ", np.eye(3)):
            if np.array_equal(body.axis, axis):
                return getattr(pin, f"JointModel{body.kind[0].upper()}{letter}")()
        return getattr(pin, f"JointModel{body.kind.title()}Unaligned")(body.axis)

    model = pin.Model()
    for body in _bodies(robot):
        index = model.addJoint(body.parent + 1, joint_model(body), pin.SE3(body.rotation, body.position), body.joint)
        model.appendBodyToJoint(index, pin.Inertia(body.mass, body.com, body.inertia), pin.SE3.Identity())
    for frame in robot._tree.frames:
        placement = pin.SE3(np.reshape(frame.rotation, (3, 3)), np.array(frame.position))
        model.addFrame(pin.Frame(frame.name, frame.body + 1, placement, pin.FrameType.OP_FRAME))
    model.armature = np.array(robot.armature)
    model.gravity.linear = np.array(robot.gravity)
    return model


def mujoco_model(robot: jrbd.Robot) -> Any:
    import mujoco

    bodies = _bodies(robot)

    def children(parent: int) -> str:
        return "".join(element(index, body) for index, body in enumerate(bodies) if body.parent == parent)

    def element(index: int, body: _Body) -> str:
        # MuJoCo diagonalises a full inertia only to about six digits, so it is given the principal axes.
        moments, axes = np.linalg.eigh(body.inertia)
        return f"""
            <body pos="{_text(body.position)}" xyaxes="{_text(body.rotation.T[:2])}">
              <joint type="{_MUJOCO_TYPES[body.kind]}" axis="{_text(body.axis)}"/>
              <inertial mass="{body.mass}" pos="{_text(body.com)}" xyaxes="{_text(axes.T[:2])}"
                        diaginertia="{_text(moments)}"/>
              {children(index)}
            </body>"""

    flags = " ".join(f'{flag}="disable"' for flag in ("constraint", "contact", "actuation", "sensor"))
    option = f'<option gravity="{_text(robot.gravity)}"><flag {flags}/></option>'
    try:
        model = mujoco.MjModel.from_xml_string(f"<mujoco>{option}<worldbody>{children(-1)}</worldbody></mujoco>")
    except ValueError as error:
        raise Unavailable(f"it refuses the model ({str(error).splitlines()[0]})") from error
    model.dof_armature[:] = robot.armature
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def frax_model(robot: jrbd.Robot) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It recommends XLA flags, which `libraries.frax` tries.
        import frax

    bodies = _bodies(robot)
    floating = bodies[0].kind == "free"
    jointed = list(enumerate(bodies))[floating:]
    if any(body.kind in ("free", "spherical") or (floating and body.parent < 0) for _, body in jointed):
        raise Unavailable("it has only hinges and slides, on one fixed or free root")
    if np.any(robot.armature):
        raise Unavailable("it has no armature")

    # frax needs an inertia on every link, even a fixed root's, where it has no effect.
    root = [] if floating else [(-1, bodies[0])]
    elements = []
    for index, body in [*root, *enumerate(bodies)]:
        entries = " ".join(f'i{"xyz"[i]}{"xyz"[j]}="{body.inertia[i, j]}"' for i, j in zip(*np.triu_indices(3)))
        inertial = f'<origin xyz="{_text(body.com)}" rpy="0 0 0"/><mass value="{body.mass}"/><inertia {entries}/>'
        elements.append(f'<link name="link{index}"><inertial>{inertial}</inertial></link>')
    for index, body in jointed:
        angles = Rotation.from_matrix(body.rotation).as_euler("xyz", suppress_warnings=True)
        elements.append(f"""
            <joint name="joint{index}" type="{body.kind}">
              <parent link="link{body.parent}"/><child link="link{index}"/>
              <origin xyz="{_text(body.position)}" rpy="{_text(angles)}"/><axis xyz="{_text(body.axis)}"/>
              <limit lower="-10" upper="10" effort="1" velocity="1"/>
            </joint>""")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "robot.urdf")
        path.write_text(f'<robot name="robot">{"".join(elements)}</robot>')
        order = [f"joint{index}" for index, _ in jointed]
        return frax.Robot(str(path), joint_ordering=order, floating_base="quaternion" if floating else None)
