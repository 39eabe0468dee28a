"""What a release promises: its interface, and the files that its users keep.

Run as a script with a release first on the path, this writes `inputs/stored/VERSION`. Those files are never written
again. The tests call the same functions on the present code, and compare.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import pickle
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

import jrbd

STORED = Path(__file__).parent / "inputs" / "stored"
MODULES = ("jrbd", "jrbd.spatial", "jrbd.robots", "jrbd.numpy", "jrbd.torch")
COMMANDS = ("demo", "export", "info", "view")
TETRAHEDRON = [[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0, 0, 0.1]]
MJCF = """<mujoco model="hopper"><asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1" refpos=".1 0 0"/></asset>
<worldbody><geom type="plane" size="1 2 1"/><body name="trunk" pos="0 0 1"><freejoint name="free"/><geom size=".1"/>
  <site name="trunk"/><geom type="mesh" mesh="m" mass="0"/>
  <body name="leg" pos="0 .1 0"><joint name="hip" pos="0 0 .1" ref="10" range="-40 50" stiffness="2"/>
    <joint name="knee" type="slide"/><geom type="ellipsoid" size=".1 .2 .3"/><site name="toe" pos="0 0 -.3"/>
</body></body></worldbody>
<actuator><motor joint="knee" ctrlrange="-3 3"/></actuator><keyframe><key name="low" qpos="0 0 .5 1 0 0 0 .1 .2"/>
</keyframe></mujoco>"""


def every_kind():
    """A chain with each kind of joint, a follower and each way to give a visual."""
    builder, parent = jrbd.Builder("every kind", gravity=(0.1, 0.2, -9.0)), "stand"
    builder.add_link(parent)
    joints = {
        "free": {},
        "revolute": dict(lower=-1, upper=2, velocity_limit=3, effort_limit=4, input_limit=3.5, reference=0.1),
        "continuous": dict(mimic="revolute_joint", multiplier=-2, offset=0.1),
        "prismatic": dict(armature=0.1, damping=0.2, friction=0.3, stiffness=0.4, spring_reference=0.5),
        "helical": dict(pitch=0.05),
        "spherical": dict(anchor=(0, 0.1, 0)),
        "planar": {},
        "translation": {},
    }
    for kind, options in joints.items():
        builder.add_link(kind, 1.5, (0.1, 0, 0.05), (0.02, 0.03, 0.04))
        placement = dict(position=(0.1, 0.2, 0.3), rpy=(0.3, 0, 0.1), axis=(1, 2, 2))
        builder.add_joint(f"{kind}_joint", kind, parent, kind, **placement, **options)
        parent = kind
    builder.add_frame("tip", parent, (0, 0, 0.2), rpy=(0, 1, 0))
    builder.add_visual("stand", "box", (1, 2, 3), color=(1, 0, 0))
    builder.add_visual("tip", "mesh", vertices=TETRAHEDRON, faces=[[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
    builder.add_visual("planar", "mesh", 2.0, file="package://arm/planar.stl")
    builder.add_keyframe("bent", {"revolute_joint": 0.7})
    return builder.build()


def robots():
    """Between them, they hold every class and every field that a robot can."""
    chain = every_kind().with_frame("tool", "tip", (0.1, 0, 0))
    longer = chain.geometry._replace(joint_positions=1.1 * chain.geometry.joint_positions)
    quarter_turn = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    cartpole = jrbd.robots.cartpole()
    return {
        "every_kind": chain.with_geometry(longer).with_base((1, 2, 3), quarter_turn).replace(friction_width=0.1),
        "mjcf": jrbd.load(MJCF),
        "go2": jrbd.robots.go2(),
        "singular": cartpole.replace(inertia=0, backend="xla"),
        "stacked": jrbd.stack(cartpole.replace(damping=damping) for damping in (0.1, 0.2)),
    }


def others():
    """What users pickle beside robots. Its classes have moved between modules."""
    cartpole, state = jrbd.robots.cartpole(), np.array([0.1, 0.2, 0.3, 0.4])
    builder = jrbd.Builder("pendulum")
    builder.add_link("stand")
    builder.add_link("bob", 1.0, (0, 0, -0.5), (0.1, 0.1, 0.1))
    builder.add_joint("pivot", "revolute", "stand", "bob", axis=(0, 1, 0))
    builder.add_frame("tip", "bob", (0, 0, -1))
    builder.add_visual("bob", "box", (0.1, 0.2, 0.3))
    pendulum = builder.build()
    trees = {
        "terrain": jrbd.Terrain([[0, 1], [2, 3]], 0.5),
        "target": jrbd.Target("tip", (0.1, 0, 0.3), np.eye(3)),
        "cost": jrbd.Cost(*[state] * len(jrbd.Cost._fields)),
        "step_gradient": jrbd.StepGradient(*[state] * len(jrbd.StepGradient._fields)),
        "identification": jrbd.Identification(cartpole, state, state),
        "visual_poses": jrbd.visual_poses(pendulum, [0.3]),
        "visual_mesh": jrbd.visual_mesh(pendulum),
    }
    return jax.tree.map(np.asarray, trees) | {"builder": builder}


def described(robot):
    """All that a robot tells of itself, as plain values."""
    names = "name convention nq nv nu nb joint_names body_names frame_names actuated_indices backend friction_width"
    names += " lower upper velocity_limit effort_limit input_limit"
    facts = {name: np.asarray(getattr(robot, name)).tolist() for name in names.split()}
    facts["keyframes"] = {name: robot.keyframe(name).tolist() for name, _ in robot._tree.keyframes}
    facts["site frames"] = {name: robot.frame_index(name) for name, _ in robot._tree.aliases if "site:" in name}
    facts["visuals"] = [repr(tuple(visual)) for visual in robot.visuals]
    facts["leaves"] = [leaf.tolist() for leaf in jax.tree.leaves(robot)]
    return facts


def computed(robot):
    """Torques and poses at one state, which depend on every leaf and every placement."""
    d, v, a = np.sin(np.arange(3 * robot.nv)).reshape(3, -1)
    q = jrbd.integrate(robot, jrbd.neutral(robot), d)
    positions = jrbd.kinematics(robot, q).world_position(robot.frame_names[-1])
    return [np.asarray(x).tolist() for x in (jrbd.inverse_dynamics(robot, q, v, a, passive=True), positions)]


def _parameters(function):
    """Each parameter's name, kind and default."""
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)] for p in parameters]


def _members(cls):
    """A class's own public attributes. Methods have parameters, and the others None."""
    members = {}
    for name in [name for name in vars(cls) if name == "__init__" or not name.startswith("_")]:
        is_method = inspect.isfunction(inspect.unwrap(getattr(cls, name)))
        members[name] = _parameters(getattr(cls, name)) if is_method else None
    if dataclasses.is_dataclass(cls):
        members |= {field.name: None for field in dataclasses.fields(cls) if not field.name.startswith("_")}
    return members


def interface():
    """The public names, signatures, tuples' fields, errors' bases and command-line options."""
    found = {"names": {}, "signatures": {}, "fields": {}, "bases": {}, "options": {}}
    for module in map(importlib.import_module, MODULES):
        found["names"][module.__name__] = [name for name in module.__all__ if hasattr(module, name)]
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            is_mirrored = module.__name__ in ("jrbd.numpy", "jrbd.torch") and name not in ("capture", "fuse")
            if is_mirrored or inspect.ismodule(value):
                continue
            if not inspect.isclass(value):
                found["signatures"][full_name] = _parameters(value)
            elif issubclass(value, tuple):
                found["fields"][full_name] = list(value._fields)
            elif issubclass(value, Exception):
                found["bases"][full_name] = [base.__name__ for base in value.__mro__]
            else:
                members = _members(value)
                found["names"][full_name] = list(members)
                found["signatures"] |= {f"{full_name}.{key}": p for key, p in members.items() if p is not None}
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"jrbd._cli.{command}").add_arguments(parser)
        found["options"][command] = [flag for action in parser._actions for flag in action.option_strings]
    return found


def _write_json(path, groups):
    """With one entry on each line."""

    def entries(group):
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in group.items())

    text = ",\n".join(f" {json.dumps(name)}: {{\n{entries(group)}\n }}" for name, group in groups.items())
    path.write_text(f"{{\n{text}\n}}\n", encoding="utf-8")


def store(version):
    folder, facts = STORED / version, {}
    folder.mkdir()
    for name, robot in robots().items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(robot))
        eqx.tree_serialise_leaves(folder / f"{name}.eqx", robot)
        facts[name] = described(robot) | {"computed": computed(robot)}
    (folder / "others.pickle").write_bytes(pickle.dumps(others()))
    _write_json(folder / "robots.json", facts)
    _write_json(folder / "interface.json", interface())


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    store(sys.argv[1])
