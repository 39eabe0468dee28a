import jax
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable
from scipy.spatial.transform import Rotation
from trees import named_tree

import jrbd
from jrbd import spatial


@pytest.mark.parametrize("scale", [0, 1e-9, 0.05, 0.28, 1])
def test_integrate_and_difference_match_pinocchio(case, scale):
    robot, (q, v, _) = case.robot, case.state()
    v = scale * np.clip(v, -1.5, 1.5)
    end = np.asarray(jrbd.integrate(robot, q, v))
    expected = pin.integrate(case.model, case.positions(q), case.coupling @ v)
    assert_close(pin.difference(case.model, expected, case.positions(end)), np.zeros(case.model.nv))
    assert_close(jrbd.difference(robot, q, end), v, 1e-13)
    assert_close(jrbd.difference(robot, q, jrbd.interpolate(robot, q, end, 0.3)), 0.3 * v, 1e-13)


def test_derivatives_at_zero(case):
    robot, q = case.robot, case.state()[0]
    assert_differentiable(lambda q, v: jrbd.integrate(robot, q, v), q, np.zeros(robot.nv))
    assert_differentiable(lambda q0, q1: jrbd.difference(robot, q0, q1), q, q)
    hessian = jax.hessian(lambda v: (jrbd.difference(robot, q, jrbd.integrate(robot, q, v)) ** 2).sum() / 2)
    assert_close(hessian(np.zeros(robot.nv)), np.eye(robot.nv))


def test_random_configurations_are_within_limits():
    robot = named_tree("floating").robot
    lower, upper = np.full((2, robot.nq), np.inf) * [[-1], [1]]
    lower[8], upper[9], lower[11], upper[11] = 5, -5, 0.1, 0.2
    robot = robot.replace(lower=lower, upper=upper)
    q = np.asarray(jrbd.random_configuration(robot, jax.random.split(jax.random.key(0), 2000)))
    assert ((lower <= q) & (q <= upper)).all()
    assert_close(np.linalg.norm(q[:, 3:7], axis=1), np.ones(2000))
    assert_close(q[:, [0, 7, 11]].max(0), np.array([1, np.pi, 0.2]), 0.01)
    assert jrbd.random_configuration(robot, jax.random.PRNGKey(0)).shape == (robot.nq,)
    with pytest.raises(jrbd.Error, match="expected a key"):
        jrbd.random_configuration(robot, 0)


def test_followers_expand_and_reduce():
    case = named_tree("mimic")
    robot, (q, v, _) = case.robot, case.state()
    assert_close(jrbd.expand_positions(robot, q), case.positions(q))
    assert_close(jrbd.expand_velocities(robot, v), case.coupling @ v)
    assert_close(jrbd.reduce_positions(robot, case.positions(q)), q)
    assert_close(jrbd.reduce_velocities(robot, case.coupling @ v), v)


def test_convert_state_keeps_the_energy():
    builder = jrbd.Builder()
    for name in ("trunk", "head", "tail"):
        builder.add_link(name, 1, (0.1, 0.2, 0.3), (1, 1.2, 1.5))
    builder.add_joint("neck", "spherical", "trunk", "head", position=(1, 0, 0))
    builder.add_joint("wag", "revolute", "trunk", "tail")
    source, target = (builder.build(floating=True, convention=name) for name in ("pinocchio", "mujoco"))
    state = jrbd.random_configuration(source, jax.random.key(0)), np.arange(10.0)
    converted = jrbd.convert_state(source, target, *state)
    assert_close(jrbd.energy(target, *converted), jrbd.energy(source, *state))
    assert_close(jrbd.convert_state(target, source, *converted), state)
    locked = builder.build(floating=True, lock={"wag": 0.0})
    with pytest.raises(jrbd.Error, match="'wag'"):
        jrbd.convert_state(locked, source, jrbd.neutral(locked), np.zeros(9))


@pytest.mark.parametrize("angle", [0, 1e-8, 0.19, 0.21, 0.49, 0.51, 2, np.pi - 1e-7])
def test_rotations_match_scipy_and_pinocchio(angle):
    w = angle * Rotation.random(9, rng=0).as_matrix()[:, 0]
    rotations, twists = Rotation.from_rotvec(w), np.hstack([w[::-1] + 1, w])
    R = rotations.as_matrix()
    assert_close(spatial.so3_exp(w), R, 1e-14)
    assert_close(spatial.so3_log(R), w, 1e-14)
    assert_close(spatial.matrix_to_quaternion(R), rotations.as_quat(canonical=True), 1e-14)
    assert_close(spatial.quaternion_to_matrix(3 * rotations.as_quat(scalar_first=True), convention="mujoco"), R, 1e-14)
    assert_close(spatial.matrix_to_rpy(R), rotations.as_euler("xyz"), 1e-13)
    assert_close(spatial.rpy_to_matrix(rotations.as_euler("xyz")), R, 1e-14)
    assert_close(spatial.se3_exp(twists), np.array([pin.exp6(x).homogeneous for x in twists]))
    assert_close(spatial.se3_log(spatial.se3_exp(twists)), twists, 1e-13)
