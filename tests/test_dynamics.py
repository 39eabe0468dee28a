import dataclasses

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable, like, moved, slope
from trees import named_tree, seeded_tree

import jrbd


def test_inverse_dynamics_matches_pinocchio(case):
    robot, (q, v, a), (f_ext, forces) = case.robot, case.state(), case.wrenches()
    assert_close(jrbd.inverse_dynamics(robot, q, v, a, f_ext=f_ext), case.torques(q, v, a, forces))
    assert_close(jrbd.nonlinear_effects(robot, q, v), case.torques(q, v, 0 * a))
    assert_close(jrbd.generalized_gravity(robot, q), case.torques(q, 0 * v, 0 * a))


def test_mass_matrix_and_forward_dynamics_match_pinocchio(case):
    robot, (q, v, tau), (f_ext, forces) = case.robot, case.state(), case.wrenches()
    M = case.mass_matrix(q)
    assert_close(jrbd.crba(robot, q), M)
    assert_close(jrbd.minv(robot, q), np.linalg.inv(M))
    expected = np.linalg.solve(M, tau - case.torques(q, v, 0 * v, forces))
    assert_close(jrbd.forward_dynamics(robot, q, v, tau, f_ext=f_ext), expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_trees_in_a_batch(seed):
    case = seeded_tree(seed)
    q, v, a = map(np.array, zip(*map(case.state, range(11))))
    tau = np.array([case.torques(*state) for state in zip(q, v, a)])
    assert_close(jrbd.inverse_dynamics(case.robot, q, v, a), tau)
    assert_close(jrbd.forward_dynamics(case.robot, q, v, tau), a)


def test_energy_matches_pinocchio(case):
    (q, v, _), model = case.state(), case.model
    potential = pin.computePotentialEnergy(model, model.createData(), case.positions(q))
    assert_close(jrbd.energy(case.robot, q, v), (v @ case.mass_matrix(q) @ v / 2, potential))


def test_passive_torque(case):
    robot, (q, v, a) = case.robot, case.state()
    v = v / 100
    stretch = pin.difference(case.model, case.positions(robot.spring_reference), case.positions(q))
    stretch = np.linalg.lstsq(case.coupling, stretch)[0]
    passive = -robot.damping * v - robot.friction * np.tanh(v / robot.friction_width) - robot.stiffness * stretch
    assert_close(jrbd.passive_torque(robot, q, v), passive)
    tau = case.torques(q, v, a) - passive
    assert_close(jrbd.inverse_dynamics(robot, q, v, a, passive=True), tau)
    assert_close(jrbd.forward_dynamics(robot, q, v, tau, passive=True), a)


@pytest.mark.parametrize("function", [jrbd.inverse_dynamics, jrbd.forward_dynamics])
def test_derivatives_in_the_state_and_in_every_leaf(case, function):
    q, v, a = case.state()

    def f(robot, q, v, a, f_ext):
        return function(robot, q, v, a, f_ext=f_ext, passive=True)

    # Quaternions of any length are valid, and their gradients must allow for that.
    assert_differentiable(f, case.robot, 1.3 * q, v, a, case.wrenches()[0])


def test_second_and_third_derivatives():
    case = named_tree("floating")
    q, v, tau = case.state()
    direction = like(q)

    def f(q):
        return jrbd.forward_dynamics(case.robot, q, v, tau) @ v

    gradient, hessian = jax.jit(jax.grad(f)), jax.jit(jax.hessian(f))
    assert_close(hessian(q) @ direction, slope(lambda t: gradient(moved(q, direction, t))), 1e-7)
    third = jax.jit(jax.grad(lambda q: jax.grad(lambda q: jax.grad(f)(q) @ direction)(q) @ direction))(q)
    assert_close(third, slope(lambda t: hessian(moved(q, direction, t))) @ direction, 1e-7)


def test_mass_matrix_is_differentiable():
    case = named_tree("mimic")
    assert_differentiable(jrbd.minv, case.robot, case.state()[0])


def test_xla_backend_agrees_and_has_no_kernel():
    case = named_tree("floating")
    plain, state = case.robot.replace(backend="xla"), case.state()
    assert_close(jrbd.forward_dynamics(plain, *state), jrbd.forward_dynamics(case.robot, *state), 1e-12)
    gradient = jax.jit(jax.grad(lambda *args: jrbd.forward_dynamics(*args).sum(), 1))
    assert "jrbd_" not in gradient.lower(plain, *state).as_text()
    assert "jrbd_" in gradient.lower(case.robot, *state).as_text()
    exported = jax.export.export(jax.jit(lambda q: jrbd.crba(plain, q)))(state[0])
    assert_close(exported.call(state[0]), case.mass_matrix(state[0]))


def test_float32_is_kept_and_accurate(case):
    q, v, a = case.state()
    single = [x.astype(np.float32) for x in (q, v, case.torques(q, v, a))]
    result = jrbd.forward_dynamics(case.robot, *single)
    assert result.dtype == np.float32
    assert_close(result, a, 2e-4)


def test_float32_keeps_the_small_inertia_of_a_rod_that_hangs_along_an_axis():
    robot = jrbd.load("""<mujoco><worldbody><body><joint axis="0 0 1"/><geom size=".001"/>
      <body><joint axis="0 1 0"/><geom type="capsule" size=".001" fromto="0 0 0 1 0 0"/></body>
    </body></worldbody></mujoco>""")
    q, v, tau = np.float32([0.3, 1.571]), np.zeros(2, np.float32), np.float32([1e-6, 0])
    expected = jrbd.forward_dynamics(robot, *(x.astype(np.float64) for x in (q, v, tau)))
    assert_close(jrbd.forward_dynamics(robot, q, v, tau), expected, 1e-5)


def test_one_robot_serves_both_precision_modes():
    case = seeded_tree(0, 2)
    state = case.state()
    with jax.enable_x64(False):
        single = jax.jit(lambda: jrbd.inverse_dynamics(case.robot, *state))
        assert single().dtype == np.float32
    assert_close(jrbd.inverse_dynamics(case.robot, *state), case.torques(*state), 1e-14)


def test_robots_and_states_broadcast():
    case = named_tree("fixed")
    robots = [case.robot.with_payload("tool2", mass) for mass in (0.0, 1.0, 2.0)]
    q, v, a = map(np.array, zip(*map(case.state, range(5))))
    expected = np.array([[jrbd.rnea(robot, *state, a[0]) for robot in robots] for state in zip(q, v)])
    np.testing.assert_array_equal(jrbd.rnea(jrbd.stack(robots), q[:, None], v[:, None], a[0].tolist()), expected)
    assert jrbd.rnea(case.robot, q[:0], v[:0]).shape == (0, case.robot.nv)


def test_a_nan_stays_in_its_state():
    case = named_tree("fixed")
    q, v, a = map(np.array, zip(*map(case.state, range(20))))
    clean = jrbd.aba(case.robot, q, v, a)
    q[3, 0] = np.nan
    dirty = jrbd.aba(case.robot, q, v, a)
    assert np.isnan(dirty[3]).any()
    np.testing.assert_array_equal(np.delete(dirty, 3, 0), np.delete(clean, 3, 0))


def test_changing_a_leaf_does_not_trace_again():
    case = named_tree("fixed")

    @jax.jit
    @chex.assert_max_traces(n=1)
    def f(robot):
        return jrbd.generalized_gravity(robot, case.state()[0])

    assert_close(f(case.robot.replace(gravity=2 * case.robot.gravity)), 2 * f(case.robot))


def test_a_massless_leaf_is_named():
    builder = jrbd.Builder()
    for name, mass in (("base", 0), ("arm", 1), ("ghost", 0)):
        builder.add_link(name, mass, (1, 0, 0), [mass] * 3)
    builder.add_joint("shoulder", "revolute", "base", "arm")
    builder.add_joint("wrist", "revolute", "arm", "ghost")
    robot, x = builder.build(), np.zeros(2)
    for call in (lambda: jrbd.forward_dynamics(robot, x, x, x), lambda: jax.jit(jrbd.minv)(robot, x)):
        with pytest.raises(jrbd.Error, match="'wrist'"):
            call()
    assert_close(jrbd.crba(robot, x), np.diag([2.0, 0]))
    for mended in (robot.replace(armature=1.0), eqx.tree_at(lambda r: r.armature, robot, np.ones(2))):
        assert_close(jrbd.minv(mended, x), np.diag([1 / 3, 1]))


def test_a_robot_without_joints():
    builder = jrbd.Builder()
    builder.add_link("rock")
    robot, x = builder.build(), np.zeros(0)
    assert jrbd.forward_dynamics(robot, x, x, x).shape == jrbd.plant_step(robot, x, x, 0.1).shape == (0,)
    assert jrbd.minv(robot, x).shape == (0, 0)
    assert jrbd.energy(robot, x, x) == (0, 0)


def test_bad_arguments_are_named():
    case = named_tree("floating")
    robot, (q, v, a) = case.robot, case.state()
    for args, options, message in [
        ((robot, v, v, a), {}, r"`q` has shape \(11,\), expected \(12,\)"),
        ((robot, q, v, a), {"f_ext": np.zeros(6)}, r"`f_ext` has shape \(6,\), expected \(4, 6\)"),
        ((robot, np.stack([q] * 2), np.stack([v] * 3), a), {}, r"do not broadcast: \(2,\) for `q`, \(3,\) for `v`"),
        ((q, q, v, a), {}, "`robot` is a ndarray, expected a Robot"),
        ((robot, q, None, a), {}, "`v` is None"),
        ((robot, q, v * 1j, a), {}, "`v` has dtype complex128"),
        ((robot, q, jnp.asarray(v * 1j), a), {}, "`v` has dtype complex128"),
        ((robot, q, v, a), {"passive": "no"}, "expected True or False"),
        ((robot, q, v, a), {"passive": jnp.array(True)}, "`passive` is static"),
        ((dataclasses.replace(robot, armature=v[1:]), q, v, a), {}, r"`robot.armature` has shape \(10,\)"),
    ]:
        with pytest.raises(jrbd.Error, match=message):
            jrbd.forward_dynamics(*args, **options)
    with pytest.raises(TypeError, match="unexpected keyword argument 'gravity'"):
        jrbd.forward_dynamics(robot, q, v, a, gravity=0)
