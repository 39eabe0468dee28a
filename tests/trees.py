"""Seeded random robots of every joint type, each with the same tree built in Pinocchio."""

import dataclasses
import functools

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

import jrbd

# Between them, every kind of joint both as a parent and as a child, in both conventions, with and without followers.
TREES = {
    "fixed": dict(kinds=("revolute", "spherical", "prismatic", "helical", "planar"), parents=(-1, 0, 1, 1, 0)),
    "floating": dict(kinds=("free", "continuous", "translation", "revolute"), parents=(-1, 0, 1, 0)),
    "mujoco": dict(
        kinds=("free", "helical", "spherical", "prismatic"), parents=(-1, 0, 1, -1), convention="mujoco", base=True
    ),
    "mimic": dict(
        kinds=("planar", "revolute", "prismatic", "revolute", "free", "helical"),
        parents=(-1, 0, 1, 0, 3, 0),
        leaders={1: 3, 5: 3},
    ),
}


@dataclasses.dataclass
class Case:
    """Pinocchio's model has no followers: `q` and `v` reach it through `positions` and `coupling`."""

    robot: jrbd.Robot
    model: pin.Model
    selection: np.ndarray
    offset: np.ndarray
    coupling: np.ndarray
    carriers: list
    """Pinocchio's joint for each body."""

    def positions(self, q):
        return self.selection @ q + self.offset

    def state(self, seed=0):
        """A configuration and two velocities."""
        random, robot = np.random.default_rng(seed), self.robot
        q = pin.integrate(self.model, pin.neutral(self.model), random.normal(size=self.model.nv))
        own = (self.selection == 1) & (self.offset == 0)[:, None]
        return q[own.argmax(0)], *random.normal(size=(2, robot.nv))

    def wrenches(self, seed=0):
        """External forces, for jrbd and for Pinocchio."""
        f_ext, forces = np.random.default_rng(seed).normal(size=(self.robot.nb, 6)), pin.StdVec_Force()
        for joint in range(self.model.njoints):
            forces.append(pin.Force(f_ext[self.carriers.index(joint)]) if joint in self.carriers else pin.Force.Zero())
        return f_ext, forces

    def mass_matrix(self, q):
        upper = np.triu(pin.crba(self.model, self.model.createData(), self.positions(q)))
        return self.coupling.T @ (upper + np.triu(upper, 1).T) @ self.coupling + np.diag(self.robot.armature)

    def torques(self, q, v, a, *forces):
        state = self.positions(q), self.coupling @ v, self.coupling @ a
        return (
            self.coupling.T @ pin.rnea(self.model, self.model.createData(), *state, *forces) + self.robot.armature * a
        )


def _pinocchio_joints(kind, axis, pitch, convention):
    if kind == "planar":
        return [pin.JointModelPX(), pin.JointModelPY(), pin.JointModelRZ()]
    if kind == "free" and convention == "mujoco":
        return [pin.JointModelTranslation(), pin.JointModelSpherical()]
    if kind == "helical":
        return [pin.JointModelHelicalUnaligned(axis, pitch)]
    if kind in ("revolute", "continuous", "prismatic"):
        return [(pin.JointModelPrismaticUnaligned if kind == "prismatic" else pin.JointModelRevoluteUnaligned)(axis)]
    return [
        dict(spherical=pin.JointModelSpherical, translation=pin.JointModelTranslation, free=pin.JointModelFreeFlyer)[
            kind
        ]()
    ]


def random_tree(seed, kinds, parents, leaders=(), convention="pinocchio", base=False):
    """`parents` is in depth-first order. Body `i` is `link{i}`, and has a frame `tool{i}`."""
    random, builder, model = np.random.default_rng(seed), jrbd.Builder(convention=convention), pin.Model()

    def placement():
        return pin.SE3(Rotation.random(rng=random).as_matrix(), random.normal(size=3) / 3)

    builder.add_link("ground")
    stand, carriers, couplings = placement() if base else pin.SE3.Identity(), [], {}
    for i, (kind, parent) in enumerate(zip(kinds, parents)):
        mass, com, spread = random.uniform(0.5, 2), random.normal(size=3) / 5, random.normal(size=(3, 3)) / 5
        inertia = np.trace(spread @ spread.T) * np.eye(3) - spread @ spread.T
        axis = np.eye(3)[2] if kind == "planar" else Rotation.random(rng=random).as_matrix()[0]
        place, tool, pitch = placement(), placement(), random.normal() / 5 * (kind == "helical")
        options = {name: random.uniform(0.05, 0.3) for name in ("armature", "damping", "friction", "stiffness")}
        if i in leaders:
            couplings[i] = random.normal(size=2)
            options = dict(mimic=f"joint{leaders[i]}", multiplier=couplings[i][0], offset=couplings[i][1])
        builder.add_link(f"link{i}", mass, com, inertia)
        links = ("ground" if parent < 0 else f"link{parent}"), f"link{i}"
        options |= dict(position=place.translation, rotation=place.rotation, axis=axis, pitch=pitch)
        builder.add_joint(f"joint{i}", kind, *links, **options)
        builder.add_frame(f"tool{i}", f"link{i}", tool.translation, tool.rotation)
        last, place = (0, stand * place) if parent < 0 else (carriers[parent], place)
        for k, joint in enumerate(_pinocchio_joints(kind, axis, pitch, convention)):
            last, place = model.addJoint(last, joint, place, f"joint{i}.{k}"), pin.SE3.Identity()
        model.appendBodyToJoint(last, pin.Inertia(mass, com, inertia), pin.SE3.Identity())
        model.addFrame(pin.Frame(f"tool{i}", last, tool, pin.FrameType.OP_FRAME))
        carriers.append(last)
    robot = builder.build().replace(gravity=random.normal(size=3) * 5)
    robot = robot.with_base(stand.translation, stand.rotation) if base else robot
    model.gravity.linear = np.array(robot.gravity)

    selection, offset, coupling = [], [], []
    for i, kind in enumerate(kinds):
        name, (multiplier, shift) = f"joint{dict(leaders).get(i, i)}", couplings.get(i, (1, 0))
        rows = multiplier * np.eye(robot.nq)[robot.q_slice(name)]
        if convention == "mujoco" and kind in ("free", "spherical"):
            rows[-4:] = np.roll(rows[-4:], -1, 0)
        selection.append(rows)
        offset += [shift] * len(rows)
        coupling.append(multiplier * np.eye(robot.nv)[robot.v_slice(name)])
    return Case(robot, model, np.vstack(selection), np.array(offset), np.vstack(coupling), carriers)


@functools.cache
def named_tree(name):
    return random_tree(list(TREES).index(name), **TREES[name])


def seeded_tree(seed, size=6):
    """A tree whose shape and kinds of joint are random too."""
    random, path, parents = np.random.default_rng(seed), [-1], []
    for i in range(size):
        path = path[: random.integers(max(len(path) - 1, 1), len(path) + 1)]
        parents.append(path[-1])
        path.append(i)
    kinds = random.choice(sorted({kind for tree in TREES.values() for kind in tree["kinds"]}), size).tolist()
    return random_tree(seed, kinds, parents, convention=("pinocchio", "mujoco")[seed % 2])
