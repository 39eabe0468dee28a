"""A compiled MJCF beside the robot that was read from it: where each of its elements ended up."""

from typing import Any

import numpy as np

from jrbd._building.description import ROOT_JOINT, Description
from jrbd._files.mjcf.compile import mujoco_module
from jrbd._forces.actuators import UNBOUNDED, Range
from jrbd._kinematics.motion import Mount
from jrbd._model.lengths import Length, Term
from jrbd._model.robot import Robot
from jrbd._model.tree import Floats, snapped
from jrbd.spatial._host import quaternion_rotation


def floats(values: Any) -> Floats:
    return tuple(np.asarray(values, float).tolist())


def range_if(is_limited: Any, limits: np.ndarray) -> Range:
    return (float(limits[0]), float(limits[1])) if is_limited else UNBOUNDED


def softness_of(solref: np.ndarray, solimp: np.ndarray) -> Floats:
    return floats([*solref, *solimp[:4]])


def word(enumeration: str, value: Any) -> str:
    """A member of one of MuJoCo's enumerations in plain form, such as `"hinge"`."""
    return getattr(mujoco_module(), enumeration)(int(value)).name.split("_", 1)[1].lower()


class MjcfModel:
    """The options `lock`, `floating` and `convention` make the robot's coordinates differ from the model's."""

    def __init__(self, model: Any, description: Description, robot: Robot, lock: Any) -> None:
        self.model, self.robot, self.findings = model, robot, description.findings
        self.frames = [robot.frame_index(link) for link in description.links]
        """Of each body."""
        self.joints = [name for name, joint in description.joints.items() if joint.kind != "fixed"]
        if len(self.joints) > model.njnt:
            self.joints.remove(ROOT_JOINT)
        self._lock = lock or {}

    def is_on(self, *flags: str) -> bool:
        """Whether the file leaves all of these features enabled."""
        bits = mujoco_module().mjtDisableBit
        return not any(self.model.opt.disableflags & int(getattr(bits, f"mjDSBL_{flag}")) for flag in flags)

    def name(self, kind: str, index: int) -> str:
        mujoco = mujoco_module()
        return (
            mujoco.mj_id2name(self.model, getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}"), index) or f"{kind}_{index}"
        )

    def leave_out(self, what: str, kind: str, *indices: int) -> None:
        self.findings.add(f"{what}, not modelled", *(self.name(kind, index) for index in indices))

    def joint_kind(self, joint: int) -> str:
        return word("mjtJoint", self.model.jnt_type[joint])

    def start(self, joint: int) -> Term | None:
        """A joint's first coordinate and dof in the robot. None if it is locked."""
        slices = self.robot._tree.slices.get(self.joints[joint])
        return None if slices is None else Term(slices[0].start, slices[1].start)

    def model_dofs(self) -> np.ndarray:
        """For each of the robot's dofs, the model's; -1 for those that `floating` adds."""
        dofs = np.full(self.robot.nv, -1)
        for joint, name in enumerate(self.joints):
            if self.start(joint):
                dofs[self.robot.v_slice(name)] = np.flatnonzero(self.model.dof_jntid == joint)
        return dofs

    def joint_length(self, joint: int) -> Length:
        """Of a hinge or a slide."""
        term = self.start(joint)
        return Length((term,)) if term else Length((), float(np.ravel(self._lock[self.joints[joint]])[0]))

    def tendon_length(self, tendon: int) -> Length | None:
        """None for a spatial tendon."""
        model = self.model
        wraps = range(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
        if word("mjtWrap", model.wrap_type[wraps[0]]) != "joint":
            return None
        parts = [self.joint_length(model.wrap_objid[wrap]).scaled(float(model.wrap_prm[wrap])) for wrap in wraps]
        return Length(tuple(term for part in parts for term in part.terms), sum(part.offset for part in parts))

    def mount(self, body: int, position: Any = (0, 0, 0), wxyz: Any = (1, 0, 0, 0)) -> Mount:
        return Mount(
            self.frames[body], snapped(position), snapped(quaternion_rotation(np.roll(wxyz, -1).astype(float)))
        )

    def site(self, site: int) -> Mount:
        return self.mount(self.model.site_bodyid[site], self.model.site_pos[site], self.model.site_quat[site])

    def centre(self, body: int) -> Mount:
        """A body's centre of mass and principal axes."""
        return self.mount(body, self.model.body_ipos[body], self.model.body_iquat[body])
