"""The built-in robots, against their makers' descriptions."""

import numpy as np
import pytest
from loaded_robots import EXAMPLE_ROBOTS, assert_close, frame_in_body, load_quietly, real_robot

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")


def assert_matches_file(robot, loaded):
    assert (robot.joint_names, robot.body_names) == (loaded.joint_names, loaded.body_names)
    assert_close(robot.inertia, loaded.inertia, 1e-12)
    for ours, theirs in zip(robot.geometry[:3], loaded.geometry[:3]):
        assert_close(ours, theirs, 1e-12)
    for field in ("lower", "upper", "velocity_limit", "effort_limit", "damping", "actuated_indices"):
        np.testing.assert_array_equal(getattr(robot, field), getattr(loaded, field))
    for frame in robot.frame_names:
        assert_close(frame_in_body(robot, frame), frame_in_body(loaded, frame), 1e-12)
    assert (robot.lower <= robot.keyframe("home")).all() and (robot.keyframe("home") <= robot.upper).all()


def test_panda():
    robot, path = jrbd.robots.panda(), EXAMPLE_ROBOTS / "panda_description/urdf/panda.urdf"
    assert (robot.nq, robot.nv, robot.nu, robot.body_index("panda_hand_tcp")) == (7, 7, 7, 6)
    assert_matches_file(robot, load_quietly(path, lock={"panda_finger_joint1": 0.0}))


def test_go2():
    robot = jrbd.robots.go2()
    assert (robot.nq, robot.nv, robot.nu, robot.joint_names[0]) == (19, 18, 12, "root_joint")
    assert_matches_file(robot, load_quietly(real_robot("go2.urdf"), floating=True))


def test_cartpole_dynamics_are_the_textbook_ones():
    robot = jrbd.robots.cartpole()
    assert robot.actuated_indices.tolist() == [0]
    angle, rate, force, total, moment = 0.3, -1.2, 4.0, 1.1, 0.05
    push = (force + moment * rate**2 * np.sin(angle)) / total
    turn = (9.81 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - moment * np.cos(angle) ** 2 / total)
    expected = [push - moment * turn * np.cos(angle) / total, turn]
    assert_close(jrbd.forward_dynamics(robot, [0.5, angle], [0.7, rate], [force, 0.0]), expected)
