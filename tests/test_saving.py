"""`save`: JSON keeps every bit, and Pinocchio and MuJoCo read URDF and MJCF back to the same dynamics."""

import json
import os
import pickle

import jax
import mujoco
import numpy as np
import pinocchio as pin
import pytest
import released
from loaded_robots import INPUTS, assert_close, load_quietly, real_robot
from saved_robots import assert_identical, assert_mujoco_agrees, assert_pinocchio_agrees, saved, state
from scipy.spatial.transform import Rotation

import jrbd
from jrbd._cli import main

CARTPOLE = jrbd.robots.cartpole()
ODD_NAME = "bras <&> \"é\" 'ü'\n機械"


def tree(convention, *, has_ball=True):
    """Branches whose names are out of order, with every kind of joint and of solid, moved, reshaped and loaded."""
    builder, random = jrbd.Builder(ODD_NAME, gravity=(0.5, 0, -9)), np.random.default_rng(0)
    builder.add_link("stand")
    joints = [
        ("z", "free", "stand", dict(damping=0.1)),
        (
            "y",
            "revolute",
            "z",
            dict(anchor=(0.1, 0, 0.2), reference=0.3, lower=-1, upper=2, stiffness=2, effort_limit=5),
        ),
        ("x", "prismatic", "z", dict(reference=-0.2, upper=0.5, armature=0.1, friction=0.2, velocity_limit=3)),
        ("w", "helical", "x", dict(pitch=0.05, reference=0.1)),
        (ODD_NAME, "continuous", "w", dict(mimic="y joint", multiplier=-2, offset=0.1, reference=0.2)),
        ("v", "planar", "stand", dict(damping=(0.1, 0.2, 0.3), anchor=(0, 0.1, 0))),
        ("u", "translation", "v", {}),
        *[("t", "spherical", "u", dict(anchor=(0, 0, 0.1), damping=0.3))] * has_ball,
    ]
    for name, kind, parent, options in joints:
        builder.add_link(name, random.uniform(1, 2), random.normal(0, 0.1, 3), (0.02, 0.03, 0.04))
        position, rpy, axis = random.normal(0, 0.3, (3, 3))
        builder.add_joint(f"{name} joint", kind, parent, name, position=position, rpy=rpy, axis=axis, **options)
    builder.add_joint("chained", "revolute", "z", "y", chained=True, position=(0, 0.1, 0), rpy=(0, np.pi / 2, 1))
    builder.add_frame("tool", "w", (0.1, 0.2, 0.3), rpy=(1, -np.pi / 2, 0))
    for frame, shape, size in [("stand", "box", (1, 2, 3)), ("y", "sphere", 0.1), ("tool", "cylinder", (0.1, 0.2))]:
        builder.add_visual(frame, shape, size, position=(0.1, 0, 0), rpy=(1, 2, 3), color=(1, 0.5, 0))
        builder.add_shape(frame, shape, size, position=(0, 0.1, 0), friction=0.5)
    builder.add_shape("z", "capsule", (0.1, 0.3))
    builder.add_shape("u", "mesh", 2.0, vertices=released.TETRAHEDRON)
    builder.add_keyframe("bent", {"y joint": 0.7})
    robot = builder.build(convention=convention).without_collisions([("y", "tool")])
    geometry = jax.tree.map(lambda x: x + random.normal(0, 1e-4, x.shape), robot.geometry)
    robot = robot.with_geometry(geometry).with_base((1, 2, 3), Rotation.from_rotvec((0.1, 0.2, 0.3)).as_matrix())
    return robot.with_payload("tool", 1.5, (0, 0, 0.1))


def named_pairs(robot):
    return {frozenset(robot.shapes[i].name for i in pair) for pair in robot.collision_pairs}


def assert_same_solids(actual, expected):
    for ours, theirs in zip(sorted(actual), sorted(expected), strict=True):
        assert (ours.frame, ours.shape) == (theirs.frame, theirs.shape)
        if ours.shape != "mesh":
            assert_close(*(np.r_[solid.size, solid.position, solid.rotation] for solid in (ours, theirs)))


def test_json_keeps_every_bit(tmp_path):
    nothing_moves = jrbd.load('<robot><link name="a"/></robot>')
    for robot in [tree("mujoco"), *released.robots().values(), nothing_moves.with_geometry(nothing_moves.geometry)]:
        assert not saved(robot, tmp_path / "robot.json")
        assert_identical(jrbd.load(tmp_path / "robot.json"), robot)


def test_json_of_each_version_opens():
    stored = pickle.loads((released.STORED / "0.1.0/every_kind.pickle").read_bytes())
    assert_identical(jrbd.load(released.STORED / "every_kind-1.json"), stored)


def test_json_is_strict_and_outlasts_other_tools(tmp_path):
    path = tmp_path / "robot.JSON"
    jrbd.save(CARTPOLE, path)
    content = json.loads(path.read_text(), parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
    text = json.dumps(content, indent="\t", sort_keys=True).replace(".0,", ",").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert_identical(jrbd.load(path), CARTPOLE)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "not from `jrbd.save`"),
        (lambda text: text.replace("-9.81", "-9.82"), "checksum"),
        (lambda text: text.replace('"robot": {', '"robots": {'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version is 99.*Upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "one"'), "damaged"),
    ],
)
def test_a_damaged_json_is_refused(damage, message, tmp_path):
    path = tmp_path / "robot.json"
    jrbd.save(CARTPOLE, path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(jrbd.ModelError, match=f"robot.json: .*{message}"):
        jrbd.load(path)


def test_json_takes_only_the_options_that_can_act(tmp_path):
    jrbd.save(released.every_kind(), tmp_path / "robot.json")
    for option in (dict(floating=True), dict(lock={"revolute_joint": 0}), dict(convention="mujoco")):
        with pytest.raises(jrbd.ModelError, match=f"`{next(iter(option))}` cannot be used"):
            jrbd.load(tmp_path / "robot.json", **option)
    driven = jrbd.load(tmp_path / "robot.json", actuated=["revolute_joint", "free_joint"])
    assert driven.actuated_indices.tolist() == [6, *range(6)] and driven.input_limit[:2].tolist() == [3.5, np.inf]
    (tmp_path / "planar.stl").touch()
    assert jrbd.load(tmp_path / "robot.json", mesh_paths=tmp_path).visuals[2].file == str(tmp_path / "planar.stl")


def test_mujoco_reads_every_kind_back(tmp_path):
    robot, path = tree("mujoco"), tmp_path / "robot.xml"
    warning = saved(robot, path)
    assert all(word in warning for word in ("helical", "follower", "velocity limits", "'x joint'"))
    model = assert_mujoco_agrees(robot, path)
    assert model.joint("y joint").range.tolist() == [-1, 2] and model.joint("x joint").frictionloss == 0.2
    data = mujoco.MjData(model)
    data.qpos, data.ctrl = model.key("bent").qpos, np.linspace(-1, 1, robot.nu)
    mujoco.mj_forward(model, data)
    assert abs(data.efc_pos[: data.ne]).max() < 1e-12  # The keyframe meets the followers' constraints.
    assert_close(data.qfrc_actuator[data.qfrc_actuator != 0], data.ctrl[data.ctrl != 0])
    back = load_quietly(path)
    assert back.name == ODD_NAME and named_pairs(back) == named_pairs(robot)
    assert back.shape("y_0").friction == robot.shape("y_0").friction
    assert_same_solids(back.shapes, robot.shapes)
    assert_same_solids(back.visuals, robot.visuals)


def test_pinocchio_reads_every_kind_back(tmp_path):
    robot, path = tree("pinocchio", has_ball=False), tmp_path / "robot.urdf"
    warning = saved(robot, path)
    assert all(word in warning for word in ("gravity", "springs", "armature", "keyframes", "contact parameters"))
    model = assert_pinocchio_agrees(robot, path)
    assert pin.buildGeomFromUrdf(model, str(path), pin.COLLISION, package_dirs=[str(tmp_path)]).ngeoms == 5
    back = load_quietly(path, rotors=True)
    for name in ("lower", "upper", "velocity_limit", "effort_limit", "armature", "damping", "friction"):
        np.testing.assert_array_equal(getattr(back, name), getattr(robot, name))
    assert back.visuals[0].color == (1, 0.5, 0, 1) and os.path.isfile(back.shape("u_0").file)
    assert_same_solids(back.shapes, robot.shapes)
    assert_same_solids(back.visuals, robot.visuals)


def test_a_ball_joint_becomes_hinges_in_a_urdf(tmp_path):
    assert "spherical joint" in saved(tree("mujoco"), tmp_path / "robot.urdf")
    assert pin.buildModelFromUrdf(str(tmp_path / "robot.urdf")).existJointName("t joint_z")


def test_loops_are_written_or_named(tmp_path):
    robot = load_quietly("""<mujoco><worldbody><body name="a" pos="0 0 1"><joint type="ball"/><geom size=".1"/></body>
      <body name="b" pos="1 0 1" euler="10 20 30"><freejoint/><geom size=".1"/></body></worldbody><equality>
      <connect body1="b" anchor=".1 0 0" active="false"/><weld body1="a" body2="b" anchor="0 .2 0" solref=".05 .7"/>
      </equality></mujoco>""")
    assert "loops: 'b to world', 'a to b'" in saved(robot, tmp_path / "robot.urdf")
    for name in ("robot.json", "robot.xml"):
        assert not saved(robot, tmp_path / name)
        loops = load_quietly(tmp_path / name).loops
        assert jax.tree.structure(loops) == jax.tree.structure(robot.loops)
        assert_close(*(np.hstack(list(map(np.ravel, jax.tree.leaves(each)))) for each in (loops, robot.loops)))


def test_a_payload_is_counted_once(tmp_path):
    panda = jrbd.robots.panda().with_payload("panda_hand_tcp", 1.5, (0, 0, 0.1)).replace(friction=0.3)
    assert "keyframes: 'home'" in saved(panda, tmp_path / "panda.urdf")
    back = jrbd.load(tmp_path / "panda.urdf")
    assert (back.joint_names, set(back.frame_names)) == (panda.joint_names, set(panda.frame_names))
    assert_close(back.inertia, panda.inertia, 1e-14)


@pytest.mark.parametrize("name", ["several_joints_per_body.xml", "massless_intermediate_links.urdf"])
def test_joints_without_a_body_between_them_are_read_back(name, tmp_path):
    path = INPUTS / "accept" / name
    for suffix, convention in (("urdf", "pinocchio"), ("xml", "mujoco")):
        robot = load_quietly(path, convention=convention)
        saved(robot, tmp_path / f"robot.{suffix}")
        back = load_quietly(tmp_path / f"robot.{suffix}", convention=convention, rotors=True)
        assert back.joint_names == robot.joint_names
        assert_close(*(jrbd.numpy.crba(each, state(robot)[0]) for each in (back, robot)))


def test_a_real_robot_is_read_back(tmp_path):
    path = real_robot("scenes/robotiq_2f85.xml")
    checks = {"mujoco": ("robot.xml", assert_mujoco_agrees), "pinocchio": ("robot.urdf", assert_pinocchio_agrees)}
    for convention, (name, check) in checks.items():
        robot = load_quietly(path, convention=convention)
        saved(robot, tmp_path / name)
        check(robot, tmp_path / name)


def test_what_mujoco_would_refuse_is_mended_or_left_out(tmp_path):
    (tmp_path / "ascii.stl").write_text(
        "solid t\n"
        + "".join(
            "facet normal 0 0 0\nouter loop\n"
            + "".join("vertex {} {} {}\n".format(*released.TETRAHEDRON[i]) for i in face)
            + "endloop\nendfacet\n"
            for face in ([0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3])
        )
        + "endsolid t\n"
    )
    builder = jrbd.Builder()
    builder.add_link("stand")
    builder.add_link("world", 1.0, inertia=(1, 1, 3))
    builder.add_joint("pivot", "revolute", "stand", "world")
    builder.add_visual("world", "mesh", file=tmp_path / "ascii.stl", name="text")
    builder.add_visual("world", "mesh", file=tmp_path / "absent.stl", name="absent")
    builder.add_visual("world", "plane", (1, 1), name="wing")
    with pytest.warns(jrbd.ModelWarning):
        warning = saved(builder.build(), tmp_path / "robot.xml")
    assert all(word in warning for word in ("no solid has", "'absent'", "'wing'", "renamed"))
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml")).mesh_facenum.tolist() == [4]


@pytest.mark.parametrize(
    ("robot", "name", "message"),
    [
        (CARTPOLE, "robot.sdf", "must end in"),
        (jrbd.stack([CARTPOLE] * 2), "robot.urdf", "batch axes"),
        (CARTPOLE.replace(name="bell\a"), "robot.xml", "XML cannot hold"),
        (CARTPOLE.replace(inertia=-CARTPOLE.inertia), "robot.urdf", "mass of -"),
        (jax.tree.map(lambda x: x * np.nan, CARTPOLE), "robot.json", "NaN"),
    ],
)
def test_a_refusal_leaves_the_file_as_it_was(robot, name, message, tmp_path):
    (tmp_path / name).write_text("before")
    with pytest.raises(jrbd.Error, match=message):
        jrbd.save(robot, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "robot.json").write_text("before")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*robot\.json"):
        jrbd.save(CARTPOLE, tmp_path / "robot.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_convert_tells_what_is_lost_either_way(tmp_path, capsys):
    source = INPUTS / "behave/position_servo.xml"
    assert main(["convert", str(source), str(tmp_path / "robot.json")]) == 0
    assert main(["convert", str(tmp_path / "robot.json"), str(tmp_path / "robot.urdf")]) == 0
    assert "in reading position_servo.xml: servos" in capsys.readouterr().out
    assert_close(jrbd.load(tmp_path / "robot.urdf").inertia, load_quietly(source).inertia)
    assert main(["convert", str(source), str(tmp_path / "absent/robot.urdf")]) == 1
    assert "No such file" in capsys.readouterr().err
