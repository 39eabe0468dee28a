import jax
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable, slopes, tangent_slopes
from trees import named_tree, random_tree, seeded_tree

import jrbd


def pinocchio_gradient(case, q, v, a, *forces):
    G, data = case.coupling, case.model.createData()
    jacobians = pin.computeRNEADerivatives(case.model, data, case.positions(q), G @ v, G @ a, *forces)
    return [G.T @ jacobian @ G for jacobian in jacobians[:2]]


def test_first_order_matches_pinocchio(case):
    robot, (q, v, a), (f_ext, forces) = case.robot, case.state(), case.wrenches()
    (dq, dv), inverse = pinocchio_gradient(case, q, v, a, forces), np.linalg.inv(case.mass_matrix(q))
    assert_close(jrbd.inverse_dynamics_gradient(robot, q, v, a, f_ext=f_ext), (dq, dv))
    actual = jrbd.forward_dynamics_gradient(robot, q, v, case.torques(q, v, a, forces), f_ext=f_ext)
    assert_close(actual, (-inverse @ dq, -inverse @ dv, inverse))


@pytest.mark.parametrize("seed", range(4))
def test_first_order_on_random_trees(seed):
    case = seeded_tree(seed, 7)
    assert_close(jrbd.inverse_dynamics_gradient(case.robot, *case.state()), pinocchio_gradient(case, *case.state()))


def test_second_order_matches_finite_differences(case):
    robot, (q, v, a) = case.robot.replace(friction_width=0.5), case.state()
    options = dict(f_ext=case.wrenches()[0], passive=True)
    tau = jrbd.inverse_dynamics(robot, q, v, a, **options)

    def first(q, v):
        inverse = jrbd.inverse_dynamics_gradient(robot, q, v, a, **options)
        return (*inverse, jrbd.crba(robot, q)), jrbd.forward_dynamics_gradient(robot, q, v, tau, **options)

    in_q, in_v = tangent_slopes(robot, lambda q: first(q, v), q), slopes(lambda d: first(q, v + d), robot.nv)
    expected = [(x[0], y[1], x[1], x[2]) for x, y in zip(in_q, in_v)]
    assert_close(jrbd.idsva_so(robot, q, v, a, **options), expected[0], 1e-8)
    assert_close(
        jrbd.fdsva_so(robot, np.stack([q, q]), v, tau, **options), [np.stack([x, x]) for x in expected[1]], 1e-8
    )
    passive_in_q = tangent_slopes(robot, lambda q: jrbd.inverse_dynamics(robot, q, v, a, **options), q)
    passive_in_v = slopes(lambda d: jrbd.inverse_dynamics(robot, q, v + d, a, **options), robot.nv)
    assert_close(first(q, v)[0][:2], (passive_in_q, passive_in_v), 1e-8)


def test_second_order_matches_autodiff():
    case = named_tree("floating")
    robot, (q, v, a) = case.robot, case.state()
    hessian = jax.hessian(lambda d: jrbd.inverse_dynamics(robot, jrbd.integrate(robot, q, d), v, a))(np.zeros(robot.nv))
    dq_dq = jrbd.idsva_so(robot, q, v, a).dq_dq
    assert_close((dq_dq + dq_dq.mT) / 2, hessian)


@pytest.mark.parametrize("function", [jrbd.forward_dynamics_gradient, jrbd.fdsva_so])
def test_derivatives_are_differentiable(function):
    case = random_tree(0, ("spherical", "prismatic"), (-1, 0))
    assert_differentiable(function, case.robot, *case.state())
