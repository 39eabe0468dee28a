"""Robots described from Python."""

import numpy as np
import pytest
from loaded_robots import assert_close, assert_same_robot, frame_in_body

import jrbd


def pendulum(kind="revolute", **options):
    builder = jrbd.Builder("pendulum")
    builder.add_link("stand", 5.0)
    builder.add_link("bob", 2.0, (0, 0, -0.5), (0.1, 0.1, 0.1))
    builder.add_joint("pivot", kind, "stand", "bob", **options)
    return builder


def test_inertia_is_about_the_origin_and_leaves_out_what_is_fixed_to_the_world():
    assert_close(pendulum().build().inertia, [[2, 0, 0, -1, 0.6, 0, 0.6, 0, 0, 0.1]])


def test_a_pendulums_torque():
    robot = pendulum(axis=(0, 3, 0), armature=0.25, reference=0.1).build()
    assert_close(jrbd.inverse_dynamics(robot, [0.4], [1.0], [2.0]), [0.85 * 2 + 9.81 * np.sin(0.3)])


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        *((kind, (1, 1, 1)) for kind in ("revolute", "continuous", "prismatic", "helical")),
        ("spherical", (4, 3, 3)),
        ("planar", (3, 3, 3)),
        ("translation", (3, 3, 3)),
        ("free", (7, 6, 0)),
        ("fixed", (0, 0, 0)),
    ],
)
def test_sizes_of_each_kind_of_joint(kind, sizes):
    robot = pendulum(kind).build()
    assert (robot.nq, robot.nv, robot.nu) == sizes


def test_joints_are_in_depth_first_order_however_they_are_added():
    builder = jrbd.Builder()
    for parent, child in ("bd", "ab", "ac"):
        builder.add_joint(child, "revolute", parent, child)
    for link in "dcba":
        builder.add_link(link, 1.0)
    assert builder.build().joint_names == ("b", "d", "c")


def test_fixed_links_and_frames_join_their_body():
    builder = pendulum()
    builder.add_link("tool", 1.0, (1, 0, 0))
    builder.add_joint("weld", "fixed", "bob", "tool", position=(0, 0, 1), rpy=(0, 0, np.pi / 2))
    builder.add_frame("tip", "tool", (2, 0, 0))
    robot = builder.build()
    assert (robot.body_names, robot.body_index("tip")) == (("bob",), 0)
    assert_close(robot.inertia[0, :4], [3, 0, 1, 0])
    assert_close(frame_in_body(robot, "tip")[:3, 3], [0, 2, 1])


def test_floating_and_keyframes_follow_the_convention():
    builder = pendulum()
    builder.add_keyframe("up", {"pivot": 3.0, "root_joint": (1, 2, 3, 2, 0, 0, 0)})
    robot = builder.build(floating=True, convention="mujoco")
    assert (robot.joint_names, robot.body_names) == (("root_joint", "pivot"), ("stand", "bob"))
    assert robot.keyframe("up").tolist() == [1, 2, 3, 0, 1, 0, 0, 3]


def test_a_locked_joint_is_welded_where_it_is_locked():
    robot = pendulum(axis=(0, 1, 0), anchor=(0, 0, 1)).build(lock={"pivot": np.pi / 2})
    assert robot.nv == 0
    assert_close(frame_in_body(robot, "bob")[:3, 3], [-1, 0, 1])


def test_building_leaves_the_builder_as_it_was():
    builder = pendulum()
    builder.build(floating=True, lock={"pivot": 1.0})
    assert_same_robot(builder.build(), pendulum().build())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "hinge"}, "Unknown type"),
        ({"axis": (0, 0, 0)}, "length zero"),
        ({"position": (0, 1)}, r"shape \(2,\), expected \(3,\)"),
        ({"position": (0, 0, np.nan)}, "finite"),
        ({"rotation": 2 * np.eye(3)}, "not a rotation"),
        ({"rotation": np.eye(3), "rpy": (0, 0, 0)}, "not both"),
        ({"lower": 1, "upper": 0}, "exceeds"),
        ({"effort_limit": -1}, "negative"),
        ({"pitch": 0.1}, "helical"),
        ({"multiplier": 2}, "mimic"),
        ({"mimic": "absent"}, "absent"),
        ({"chained": True}, "chained"),
        ({"kind": "continuous", "lower": -1}, "no `lower` limit"),
    ],
)
def test_a_bad_joint_is_named(options, cause):
    with pytest.raises(jrbd.ModelError, match=f"'pivot'.*{cause}"):
        pendulum(**options).build()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: b.add_link("bob"), "duplicate"),
        (lambda b: b.add_link("loose"), "2 root links"),
        (lambda b: b.add_link("odd", -1.0), "negative"),
        (lambda b: b.add_link("odd", 1.0, inertia=np.triu(np.ones(3))), "not symmetric"),
        (lambda b: b.add_joint("back", "fixed", "bob", "stand"), "cycle"),
        (lambda b: b.add_frame("tip", "bop"), "'bob'"),
        (lambda b: b.add_keyframe("up", {"pivit": 1.0}), "'pivot'"),
    ],
)
def test_a_bad_description_is_refused(change, cause):
    builder = pendulum()
    with pytest.raises(jrbd.ModelError, match=cause):
        change(builder)
        builder.build()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"convention": "drake"}, "'mujoco'"),
        ({"lock": {"pivit": 0}}, "'pivot'"),
        ({"lock": ["pivot"]}, "dictionary"),
        ({"actuated": "pivot"}, "list of joint names"),
        ({"actuated": ["pivot", "pivot"]}, "twice"),
        ({"actuated": ["pivot"], "lock": {"pivot": 0}}, "locked"),
    ],
)
def test_a_bad_option_says_what_is_expected(options, cause):
    with pytest.raises(jrbd.Error, match=cause):
        pendulum().build(**options)
