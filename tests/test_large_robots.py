"""The loops that very large robots take in place of straight-line code, tried on small ones."""

import functools

import jax
import numpy as np
import pytest
from checks import assert_close, assert_differentiable
from test_derivatives import pinocchio_gradient
from trees import random_tree

import jrbd
from jrbd._dynamics import mass, terms
from jrbd._linalg import box_qp


@pytest.fixture
def as_large(monkeypatch):
    """Lowers the thresholds, and gives a function that renames a robot so that no earlier trace serves it."""
    monkeypatch.setattr(mass, "_STRAIGHT_PRODUCTS", 0)
    monkeypatch.setattr(mass, "_STRAIGHT_FACTORS", 0)
    monkeypatch.setattr(terms, "_STRAIGHT_ENTRIES", 0)
    return lambda robot: robot.replace(name="large")


def test_mass_matrix_by_columns(case, as_large, monkeypatch):
    robot, q, calls, by_columns = as_large(case.robot), case.state()[0], [], mass._by_columns
    monkeypatch.setattr(mass, "_by_columns", lambda *args: calls.append(args) or by_columns(*args))
    robot, expected = robot.replace(name="counted"), case.mass_matrix(q)
    assert_close(jrbd.crba(robot, q), expected)
    assert_close(jrbd.minv(robot, np.stack([q, q])), np.linalg.inv(np.stack([expected] * 2)))
    assert len(calls) == 2


def test_gradients_by_dense_products(case, as_large):
    robot, (q, v, a), (f_ext, forces) = as_large(case.robot), case.state(), case.wrenches()
    (dq, dv), inverse = pinocchio_gradient(case, q, v, a, forces), np.linalg.inv(case.mass_matrix(q))
    actual = jrbd.forward_dynamics_gradient(robot, q, v, case.torques(q, v, a, forces), f_ext=f_ext)
    assert_close(actual, (-inverse @ dq, -inverse @ dv, inverse))
    assert_close(jrbd.coriolis_matrix(robot, q, v) @ v, case.torques(q, v, 0 * a) - case.torques(q, 0 * v, 0 * a))


def test_osc_inertia_by_a_loop(case, as_large):
    q = case.state()[0]
    J = np.asarray(jrbd.frame_jacobian(case.robot, q, "tool2"))
    expected = np.linalg.inv(J @ np.linalg.solve(case.mass_matrix(q), J.T) + 0.1 * np.eye(6))
    assert_close(jrbd.osc_inertia(as_large(case.robot), q, "tool2", damping=0.1), expected)


@pytest.mark.parametrize("leaders", [(), {2: 1}])
def test_the_loops_are_differentiable(as_large, leaders):
    case = random_tree(0, ("spherical", "prismatic", "revolute"), (-1, 0, 0), leaders)
    assert_differentiable(jrbd.forward_dynamics_gradient, as_large(case.robot), *case.state())


def test_differential_ik_by_loops(as_large, monkeypatch):
    robot, rng = jrbd.robots.panda(), np.random.default_rng(0)
    q, twists = robot.keyframe("home"), rng.normal(size=(5, 6))

    def velocities(robot, twists):
        return jrbd.differential_ik(robot, q, "panda_hand_tcp", twists, 0.01, damping=1e-3).v

    expected = jax.vjp(functools.partial(velocities, robot), twists)
    assert (abs(expected[0]) == robot.velocity_limit).any()
    monkeypatch.setattr(box_qp, "_STRAIGHT_VARIABLES", 0)
    actual = jax.vjp(functools.partial(velocities, as_large(robot)), twists)
    assert_close(*([v, pull(v)] for v, pull in (actual, expected)), 1e-9)
