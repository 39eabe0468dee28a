import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, slopes
from scipy.spatial.transform import Rotation
from trees import named_tree

import jrbd

GOAL = np.array([0.3, -0.2, 0.5])
TARGET = jrbd.Target("tool2", GOAL, Rotation.from_rotvec(GOAL).as_matrix(), point=GOAL, rotation_mask=[1, 0, 1])


def state(case, seed=0):
    return np.concatenate(case.state(seed)[:2])


def state_slopes(robot, f, x):
    return slopes(lambda dx: f(jrbd.state_integrate(robot, x, dx)), 2 * robot.nv, 1e-4)


@pytest.mark.parametrize("name", ["state", "frame", "com", "momentum"])
def test_least_squares_costs(case, name):
    robot, x, x_des, n = case.robot, state(case), state(case, 1), case.robot.nq
    cost, goal, residual = {
        "state": (jrbd.quadratic_state_cost, x_des, lambda x: jrbd.state_difference(robot, x_des, x)),
        "frame": (jrbd.frame_cost, TARGET, lambda x: jrbd.pose_error(robot, x[:n], TARGET)),
        "com": (jrbd.com_cost, GOAL, lambda x: jrbd.com(robot, x[:n]).position - GOAL),
        "momentum": (jrbd.momentum_cost, np.ones(6), lambda x: jrbd.ccrba(robot, x[:n], x[n:]).momentum - 1),
    }[name]
    r, J = residual(x), state_slopes(robot, residual, x)
    w = np.linspace(1, 2, len(r))
    assert_close(cost(robot, x, goal, w), (w @ r**2 / 2, (w * r) @ J, J.T * w @ J), 1e-8)


def test_scalar_weights_and_the_input_cost():
    assert_close(jrbd.quadratic_input_cost([1, 3], [0, 1], 2), (5.0, np.array([2, 4]), 2 * np.eye(2)))
    case = named_tree("fixed")
    args = case.robot, state(case), GOAL
    assert_close(jrbd.com_cost(*args, 2.0), jrbd.com_cost(*args, [2, 2, 2]))
    with pytest.raises(jrbd.Error, match=r"`weights` has shape \(2,\), expected \(3,\)"):
        jrbd.com_cost(*args, [1, 2])


@pytest.mark.parametrize("share", [0, 0.5, 0.995, 1.5])
def test_barriers(share):
    robot = jrbd.robots.panda()
    x = np.r_[(robot.upper + robot.lower + share * (robot.upper - robot.lower)) / 2, -share * robot.velocity_limit]
    for cost, point in ((jrbd.joint_limit_cost, x), (jrbd.input_limit_cost, share * robot.input_limit)):
        value, gradient, hessian = cost(robot, point, 0.1)
        assert_close(slopes(lambda d: cost(robot, point + d, 0.1)[:2], len(point), 1e-4), (gradient, hessian), 1e-8)  # noqa: B023
        if share < 0.99:
            assert_close(value, -0.1 * len(point) * np.log(1 - share**2))


def test_barriers_without_limits_are_zero():
    case = named_tree("floating")
    assert not any(part.any() for part in jrbd.joint_limit_cost(case.robot, state(case), 1.0))


def test_costs_behave_as_numbers():
    cost = jrbd.quadratic_input_cost(np.eye(2), 0, 1)
    for doubled in (cost + cost, 2 * cost, cost * 2.0, np.float64(2) * cost, jnp.full(2, 2.0) * cost, sum([cost] * 2)):
        assert isinstance(doubled, jrbd.Cost)
        assert_close(doubled - cost / 2, [1.5 * part for part in cost])
    assert_close(cost.sum(), (1.0, np.ones(2), 2 * np.eye(2)))
    assert_close((cost.sum() + np.ones(3)).sum(), (6.0, 3 * np.ones(2), 6 * np.eye(2)))
    assert_close((1 - cost / [1, 2]).sum(), (1.25, np.array([-1, -0.5]), -1.5 * np.eye(2)))
    with pytest.raises(jrbd.Error, match="sizes 2 and 3"):
        cost + jrbd.quadratic_input_cost(np.ones(3), 0, 1)
