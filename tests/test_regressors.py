"""The dynamics as functions of the inertial parameters, and the coordinates of physical bodies."""

import jax
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable, slopes
from loaded_robots import load_quietly, real_robot
from trees import named_tree

import jrbd

UNPHYSICAL = {
    "massless": np.zeros(10),
    "point at the origin": np.eye(10)[0],
    "point": pin.Inertia(2.0, np.array([0.1, -0.2, 0.3]), np.zeros((3, 3))).toDynamicParameters(),
    "rod": np.array([1, 0, 0, 0, 0.1, 0, 0.1, 0, 0, 0]),
    "triangle inequality": np.array([1, 0, 0, 0, 0.1, 0, 0.1, 0, 0, 0.3]),
    "inertia without mass": np.array([0, 0, 0, 0, 0.1, 0, 0.1, 0, 0, 0.1]),
    "negative mass": np.array([-1, 0.1, 0, 0, 0.1, 0, 0.1, 0, 0, 0.1]),
}


def pseudo_inertia(p):
    return pin.PseudoInertia.FromDynamicParameters(np.asarray(p, float)).toMatrix()


def on_bodies(case, columns):
    return columns[..., (10 * (np.array(case.carriers) - 1)[:, None] + np.arange(10)).ravel()]


def test_regressors_match_pinocchio(case):
    robot, model, (q, v, a) = case.robot, case.model, case.state()
    state = case.positions(q), case.coupling @ v, case.coupling @ a
    Y = pin.computeJointTorqueRegressor(model, model.createData(), *state).copy()
    assert_close(jrbd.inverse_dynamics_regressor(robot, q, v, a), case.coupling.T @ on_bodies(case, Y))
    kinetic = pin.computeKineticEnergyRegressor(model, model.createData(), *state[:2]).copy()
    potential = pin.computePotentialEnergyRegressor(model, model.createData(), state[0]).copy()
    assert_close(jrbd.energy_regressors(robot, q, v), (on_bodies(case, kinetic), on_bodies(case, potential)))


def test_parameter_gradient_of_forward_dynamics(case):
    robot, (q, v, tau), options = case.robot, case.state(), dict(f_ext=case.wrenches()[0], passive=True)

    def accelerations(d):
        return jrbd.forward_dynamics(robot.replace(inertia=robot.inertia + d.reshape(-1, 10)), q, v, tau, **options)

    expected = slopes(accelerations, 10 * robot.nb, 1e-4)
    assert_close(jrbd.forward_dynamics_parameter_gradient(robot, q, v, tau, **options), expected, 1e-8)


def test_values_and_gradients_follow_the_parameters():
    case = named_tree("floating")
    robot, (q, v, a) = case.robot, case.state()
    params = robot.with_payload("tool2", 1.5, [0.1, 0.2, 0.3]).inertia
    Y = jrbd.inverse_dynamics_regressor(robot, q, v, a)
    tau = jrbd.inverse_dynamics_wrt_params(robot, params, q, v, a)
    assert_close(tau, Y @ params.ravel() + robot.armature * a)
    assert_close(jrbd.forward_dynamics_wrt_params(robot, params, q, v, tau), a)
    assert_close(jax.jacrev(jrbd.inverse_dynamics_wrt_params, 1)(robot, params, q, v, a).reshape(Y.shape), Y)
    assert_differentiable(lambda p: jrbd.forward_dynamics_wrt_params(robot, p, q, v, tau), params, forward=False)
    with pytest.raises(jrbd.Error, match=r"`params` has shape \(40,\), expected \(4, 10\)"):
        jrbd.inverse_dynamics_wrt_params(robot, params.ravel(), q, v, a)


def test_parameters_can_mend_a_singular_robot():
    robot, state = jrbd.robots.cartpole(), np.ones((3, 2))
    hollow = robot.replace(inertia=0)
    assert_close(jrbd.forward_dynamics_wrt_params(hollow, robot.inertia, *state), jrbd.forward_dynamics(robot, *state))
    with pytest.raises(jrbd.ModelError, match="singular"):
        jrbd.forward_dynamics_parameter_gradient(hollow, *state)


def test_regressor_in_batches_in_float32_and_under_grad():
    robot, (q, v, a) = jrbd.robots.cartpole(), np.random.default_rng(0).normal(size=(3, 5, 2))
    Y = jrbd.inverse_dynamics_regressor(robot, *(x.astype(np.float32) for x in (q, v, a)))
    assert Y.dtype == np.float32
    assert_close(Y @ robot.inertia.ravel(), jrbd.inverse_dynamics(robot, q, v, a), 1e-5)
    assert_differentiable(lambda *state: jrbd.inverse_dynamics_regressor(robot, *state), q, v, a)


def test_a_shared_gradient_needs_no_array_per_state():
    robot, states = jrbd.robots.panda(), 100_000
    gradient = jax.jit(jax.grad(lambda p, *state: jrbd.inverse_dynamics_wrt_params(robot, p, *state).sum()))
    compiled = gradient.lower(robot.inertia, *[jax.ShapeDtypeStruct((states, 7), float)] * 3).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < states * robot.inertia.nbytes / 5


@pytest.mark.parametrize(("name", "count"), [("iiwa14", 43), ("panda", 43), ("go2", 94)])
def test_number_of_base_parameters(name, count):
    robot = load_quietly(real_robot("iiwa14.urdf")) if name == "iiwa14" else getattr(jrbd.robots, name)()
    with jax.enable_x64(False):
        columns, projection = jrbd.base_parameters(robot)
    assert (columns.shape, projection.shape, projection.dtype) == ((count,), (count, 10 * robot.nb), np.float64)


def test_base_parameters_span_the_regressor(case):
    columns, projection = jrbd.base_parameters(case.robot)
    states = map(np.array, zip(*map(case.state, range(100))))
    Y = np.asarray(jrbd.inverse_dynamics_regressor(case.robot, *states)).reshape(-1, 10 * case.robot.nb)
    assert_close(Y[:, columns] @ projection, Y)
    assert np.linalg.matrix_rank(Y[:, columns]) == len(columns)


def test_base_parameters_take_one_concrete_robot():
    robot = jrbd.robots.cartpole()
    assert jax.jit(lambda: len(jrbd.base_parameters(robot).columns))() == 4
    with pytest.raises(jrbd.Error, match="cannot be traced"):
        jax.jit(jrbd.base_parameters)(robot)
    with pytest.raises(jrbd.Error, match="takes one robot"):
        jrbd.base_parameters(jrbd.stack([robot, robot]))


def test_log_cholesky_matches_pinocchio():
    theta = np.random.default_rng(0).normal(size=(3, 4, 10))
    params = jrbd.inertia_from_unconstrained(theta)
    expected = [pin.LogCholeskyParameters(t).toDynamicParameters() for t in theta.reshape(-1, 10)]
    assert_close(params.reshape(-1, 10), np.array(expected))
    assert_close(jrbd.inertia_to_unconstrained(params), theta)


def test_log_cholesky_of_an_unphysical_body_can_be_exported():
    params = np.array(list(UNPHYSICAL.values()), float)
    theta = jrbd.export(jrbd.inertia_to_unconstrained, params[0])(params)
    expected = jrbd.inertia_from_unconstrained(jrbd.inertia_to_unconstrained(params))
    assert_close(jrbd.inertia_from_unconstrained(theta), expected)


def test_log_cholesky_is_differentiable_at_a_ball():
    ball = np.array([2, 0, 0, 0, 1, 0, 1, 0, 0, 1.0])
    assert_differentiable(jrbd.inertia_to_unconstrained, ball)
    assert_differentiable(jrbd.inertia_from_unconstrained, np.zeros(10))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-5)])
def test_unphysical_bodies_move_to_the_nearest_physical_one(dtype, tolerance):
    params = np.array([*UNPHYSICAL.values(), *jrbd.robots.go2().inertia], dtype)
    theta = jrbd.inertia_to_unconstrained(params)
    assert theta.dtype == dtype and np.isfinite(theta).all()
    if dtype == np.float32:  # The likelier to overflow.
        assert np.isfinite(jax.grad(lambda p: jrbd.inertia_to_unconstrained(p).sum())(params)).all()
    for before, after in zip(params, jrbd.inertia_from_unconstrained(theta)):
        values, vectors = np.linalg.eigh(pseudo_inertia(before))
        assert_close(pseudo_inertia(after), vectors * np.maximum(values, 0) @ vectors.T, tolerance)
