"""Whatever `load` leaves out or has to guess is named in its one warning, and the rest of the file is read."""

import numpy as np
import pytest
from loaded_robots import INPUTS, assert_close, assert_same_robot, frame_in_body, load_quietly, pinocchio_model
from test_mjcf import BOX, hinged, mjcf
from test_urdf import INERTIAL, LIMIT, follower, urdf

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")
BEHAVE = INPUTS / "behave"
QUATERNION = '<origin quat_xyzw="0 0 1 0"/>'


def warned(source, *words, **options):
    """The robot, whose one warning must hold all these words."""
    with pytest.warns(jrbd.ModelWarning) as caught:
        robot = jrbd.load(source, **options)
    (message,) = (str(warning.message).split("\n", 1)[1] for warning in caught)
    assert all(word in message for word in words), message
    return robot


def with_version(version, text):
    return text.replace("<robot ", f'<robot version="{version}" ')


@pytest.mark.parametrize(
    ("name", "words", "nv"),
    [
        ("coupled_fingers.xml", ["equality"], 2),
        ("drake_frame.urdf", ["<frame>", "'tool'"], 1),
        ("drake_implicit_world.urdf", ["'world'"], 1),
        ("follower_limit.urdf", ["past its own limits", "'follow'"], 1),
        ("no_inertial_collision.urdf", ["no mass"], 1),
        ("one_sided_motor.xml", ["one-sided", "'j'"], 1),
        ("position_servo.xml", ["servos", "`ctrl`"], 1),
        ("quadrotor.xml", ["actuators on sites", "'actuator_3'"], 6),
        ("tendon_gripper.xml", ["actuators on tendons", "`u`", "'actuator_1'"], 3),
    ],
)
def test_what_is_left_out_is_named(name, words, nv):
    assert warned(BEHAVE / name, *words).nv == nv


def test_rotors_are_read_on_request():
    path = BEHAVE / "drake_rotor_inertia.urdf"
    assert_close(jrbd.crba(warned(path, "`rotors=True`", "'shoulder'"), [0.0]), [[0.05]])
    assert_close(jrbd.crba(jrbd.load(path, rotors=True), [0.0]), [[1.05]])
    with pytest.raises(jrbd.ModelError, match="Unknown joint 'elbow'"):
        jrbd.load(path.read_text().replace('<joint name="shoulder"/>', '<joint name="elbow"/>'), rotors=True)


def test_lower_above_upper_is_no_limit():
    robot = warned(BEHAVE / "lower_above_upper.urdf", "`lower` above `upper`", "'shoulder'")
    assert (robot.lower, robot.upper, robot.effort_limit) == (-np.inf, np.inf, 10)


def test_the_first_of_repeated_tags_is_taken_as_in_pinocchio():
    path = BEHAVE / "two_limit_tags.urdf"
    assert warned(path, "several <limit>", "'shoulder'").upper == pinocchio_model(path).upperPositionLimit == 1


def test_an_sdf_is_told_what_it_is():
    with pytest.raises(jrbd.ModelError, match=r"This is SDF.*Convert it"):
        jrbd.load(BEHAVE / "pendulum.sdf")


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (urdf(link=INERTIAL.replace(' ixy="0" ixz="0"', "")), "products of inertia"),
        (urdf(link=INERTIAL + INERTIAL.replace('"2"', '"3"')), "several <inertial>"),
        (urdf(more='<xacro:include filename="$(find arm)/gazebo.xacro"/>'), "<xacro:include> on line 5"),
        (urdf(more='<xacro:macro name="leg"><link name="${side}"/></xacro:macro>'), "<xacro:macro>"),
        (urdf(more='<drake:linear_bushing_rpy name="rubber"/>'), "'rubber'"),
        (urdf(LIMIT + '<dynamics stiffness="20" armature="0.0"/>'), "`stiffness`"),
        (with_version("2.0", urdf()), "'2.0'"),
    ],
    ids=lambda value: value[:20],
)
def test_an_untidy_urdf_is_the_same_robot(text, word):
    assert_same_robot(warned(text, word), jrbd.load(urdf()))


def test_where_urdfdom_would_read_otherwise():
    turned = jrbd.load(with_version("1.1", urdf(LIMIT + QUATERNION)))
    assert_same_robot(warned(urdf(LIMIT + QUATERNION), "`quat_xyzw`", "'épaule'"), turned)
    assert warned(with_version("1.2", urdf('<limit upper="1"/>')), "only one of `lower` and `upper`").lower == 0
    assert_same_robot(warned(urdf("", kind="planar"), "planar"), jrbd.load(urdf('<axis xyz="0 0 1"/>', kind="planar")))


def test_a_follower_within_its_limits_is_not_remarked_on():
    inside = '<mimic joint="épaule" multiplier="-2" offset="1"/><limit lower="-3" upper="{}"/>'
    assert jrbd.load(urdf(more=follower("finger", inside.format(2.9999)))).nv == 1
    warned(urdf(more=follower("finger", inside.format(2.9))), "'finger'")
    warned(urdf("", kind="continuous", more=follower("finger", inside.format(3))), "'finger'")


@pytest.mark.parametrize(
    ("actuators", "option", "word"),
    [
        ('<velocity name="m" joint="hinge"/>', "", "servos"),
        ('<motor name="m" joint="hinge" gear="50"/>', "", "gear"),
        ('<motor joint="hinge"/><motor joint="hinge"/>', "", "not one actuator"),
        ('<motor joint="hinge" forcerange="-1 2"/>', "", "unequal torque range"),
        ('<motor name="m" joint="hinge" group="2"/>', '<option actuatorgroupdisable="2"/>', "disables"),
        ('<motor name="m" joint="hinge"/>', '<option><flag actuation="disable"/></option>', "disables"),
        ('<adhesion name="m" body="arm" ctrlrange="0 1"/>', "", "actuators on bodies"),
    ],
)
def test_each_way_in_which_u_is_not_ctrl_is_named(actuators, option, word):
    warned(mjcf(hinged(BOX), f"{option}<actuator>{actuators}</actuator>"), word, "'m'" if "name" in actuators else "'h")


def test_a_control_range_that_mujoco_does_not_apply_is_no_limit():
    more = '<option><flag clampctrl="disable"/></option><actuator><motor joint="hinge" ctrlrange="-1 1"/></actuator>'
    assert jrbd.load(mjcf(hinged(BOX), more)).input_limit == np.inf


@pytest.mark.parametrize("lock", [None, {"shoulder": 0.2}])
def test_a_joints_name_means_its_child_link(lock):
    robot = jrbd.load(BEHAVE / "joint_name_as_frame.urdf", lock=lock, floating=True)
    assert robot.frame_names == ("base", "arm", "flange")
    assert [robot.frame_index(joint) for joint in ("root_joint", "shoulder", "tcp_joint")] == [0, 1, 2]
    q = jrbd.neutral(robot)
    assert_close(*(jrbd.kinematics(robot, q).world_position(name) for name in ("tcp_joint", "flange")))
    assert_close(*(robot.with_payload(name, 1.0).inertia for name in ("tcp_joint", "flange")))
    # A frame of that name comes first.
    assert robot.with_frame("tcp_joint", "shoulder", (1, 0, 0)).frame_index("tcp_joint") == 3


def test_joints_name_frames_in_an_mjcf_and_in_a_builder():
    robot = load_quietly(INPUTS / "accept/several_joints_per_body.xml")
    assert robot.body_index("root_z") == robot.body_index("root_pitch") == robot.body_index("hip_pitch") - 1
    builder = jrbd.Builder()
    builder.add_link("stand")
    builder.add_link("bob", 1.0, inertia=(1, 1, 1))
    builder.add_joint("pivot", "revolute", "stand", "bob", position=(0, 0, 1))
    builder.add_frame("tip", "pivot", (1, 0, 0))
    builder.add_visual("pivot", "sphere", 0.1)
    robot = builder.build()
    assert (robot.visuals[0].frame, *frame_in_body(robot, "tip")[:3, 3]) == ("bob", 1, 0, 0)
