import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from checks import assert_close, assert_differentiable, slope, slopes
from trees import named_tree, random_tree

import jrbd

pytestmark = pytest.mark.filterwarnings("ignore::jrbd.StabilityWarning")

ORDERS = dict(euler=1, semi_implicit_euler=1, constant_acceleration=1, midpoint=2, trapezoidal=2, rk4=4)

SPRUNG = """
<mujoco><option timestep="0.004"><flag contact="disable"/></option>
  <default><joint damping="0.7" stiffness="2" armature="0.02"/>
    <geom type="box" size=".1 .2 .05" pos=".1 0 0"/></default>
  <worldbody><body pos="0 0 1"><joint type="free" damping="0.2"/><geom/>
    <body pos=".3 0 0"><joint type="ball" pos="0 .1 0"/><geom/></body>
    <body pos="0 .3 0"><joint name="a" axis="1 1 0" springref="20" ref="5"/><joint name="b" type="slide"/><geom/></body>
  </body></worldbody>
  <actuator><motor joint="b"/><motor joint="a"/></actuator>
</mujoco>"""


@pytest.mark.parametrize("name", ["floating", "mujoco"])
@pytest.mark.parametrize("method", ORDERS)
def test_order_of_convergence(name, method):
    case = named_tree(name)
    robot, (q, v, tau) = case.robot, case.state()

    def final(steps, method):
        x = q, 2 * v
        for _ in range(steps):
            x = jrbd.integrator(robot, *x, tau, 0.2 / steps, method=method)
        return x

    exact = final(512, "rk4")
    coarse, fine = (np.linalg.norm(jrbd.difference(robot, exact.q, final(steps, method).q)) for steps in (32, 64))
    assert np.log2(coarse / fine) == pytest.approx(ORDERS[method], abs=0.15)


def test_rollout_follows_mujoco():
    model, random = mujoco.MjModel.from_xml_string(SPRUNG), np.random.default_rng(0)
    data, us = mujoco.MjData(model), random.normal(size=(20, 2))
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 0.5)
    data.qvel = random.normal(size=model.nv)
    expected = [np.r_[data.qpos, data.qvel]]
    for data.ctrl in us:
        mujoco.mj_step(model, data)
        expected.append(np.r_[data.qpos, data.qvel])
    assert_close(jrbd.rollout(jrbd.from_mujoco(model), expected[0], us, 0.004), np.array(expected), 1e-10)


@pytest.mark.parametrize("method", ["semi_implicit_euler", "rk4"])
def test_rollout_is_differentiable(method):
    case = named_tree("floating")
    robot, us = case.robot, np.random.default_rng(0).normal(size=(3, 4, case.robot.nu))
    args = robot, np.concatenate(case.state()[:2]), us, 0.01
    assert_differentiable(lambda *args: jrbd.rollout(*args, method=method), *args, forward=method != "rk4")


@pytest.mark.parametrize("second", [jax.jacfwd, jax.jacrev])
def test_a_rollout_has_the_second_derivatives_of_its_steps(second):
    """Its gradient uses the accelerations that it kept, which must still depend on the inputs."""
    robot, x0 = jrbd.robots.cartpole().replace(damping=[0.3, 0.1]), np.array([0, 0.7, 0.5, -1])
    us = np.array([[3.0], [-2.0], [1.0]])

    def rolled(us):
        return jrbd.rollout(robot, x0, us, 0.05)[-1, 3] ** 2

    def stepped(us):
        return jax.lax.scan(lambda x, u: (jrbd.plant_step(robot, x, u, 0.05), None), x0, us)[0][3] ** 2

    assert_close(second(jax.grad(rolled))(us), jax.hessian(stepped)(us), 1e-10)


def test_float32_keeps_its_quaternion_unit():
    robot = named_tree("floating").robot.replace(gravity=0.0, friction=0.0, damping=1e-3, stiffness=0.01)
    with jax.enable_x64(False):
        xs = jrbd.rollout(robot, np.r_[jrbd.neutral(robot), np.ones(robot.nv)], np.zeros((100_000, robot.nu)), 1e-4)
    assert xs.dtype == np.float32
    assert_close(np.linalg.norm(xs[:, 3:7], axis=1), np.ones(len(xs)), 1e-6)


def test_unknown_method():
    robot = named_tree("fixed").robot
    with pytest.raises(jrbd.Error, match=r"Unknown method 'rk45'.*'rk4'"):
        jrbd.plant_step(robot, np.ones(robot.nq + robot.nv), np.ones(robot.nu), 0.1, method="rk45")


def chart(robot, step, x, u):
    """A step between tangents: a function of the changes in `x` and `u`."""
    n, following = 2 * robot.nv, step(x, u)
    return lambda z: jrbd.state_difference(robot, following, step(jrbd.state_integrate(robot, x, z[:n]), u + z[n:]))


def small(name):
    """A robot, a state and an input."""
    case = random_tree(
        3, ("free", "spherical") if name == "pinocchio" else ("free", "revolute"), (-1, 0), convention=name
    )
    q, v, tau = case.state()
    return case.robot.replace(friction_width=0.5), np.r_[q, 3 * v], tau[6:]


@pytest.mark.parametrize("method", ORDERS)
@pytest.mark.parametrize("name", ["pinocchio", "mujoco"])
def test_step_gradient(name, method):
    (robot, x, u), options = small(name), dict(f_ext=np.ones((2, 6)), method=method)
    for dt in (0.01, 0.2):  # Turns on either side of where the series end.
        step = chart(robot, lambda x, u: jrbd.plant_step(robot, x, u, dt, **options), x, u)  # noqa: B023
        expected = slopes(step, 2 * robot.nv + robot.nu, 1e-4)
        assert_close(np.hstack(jrbd.plant_step_gradient(robot, x, u, dt, **options)), expected, 1e-7)


def test_integrator_gradient_with_followers():
    case = named_tree("mimic")
    robot, (q, v, tau) = case.robot, case.state()

    def step(x, tau):
        return jnp.concatenate(jrbd.integrator(robot, x[: robot.nq], x[robot.nq :], tau, 0.05))

    expected = np.split(slopes(chart(robot, step, np.r_[q, v], tau), 3 * robot.nv), [2 * robot.nv], 1)
    assert_close(jrbd.integrator_gradient(robot, q, v, tau, 0.05), expected, 1e-8)
    assert_close(jrbd.linearize(robot, step, np.r_[q, v], tau), expected, 1e-8)


@pytest.mark.parametrize("name, method", [("mujoco", "semi_implicit_euler"), ("pinocchio", "rk4")])
def test_step_hessian(name, method):
    robot, x, u = small(name)
    step = chart(robot, lambda x, u: jrbd.plant_step(robot, x, u, 0.05, method=method), x, u)
    a, b = np.random.default_rng(0).normal(size=(2, 2 * robot.nv + robot.nu)) / 3
    expected = slope(lambda s: slope(lambda t: step(s * a + t * b), 3e-3), 3e-3)
    assert_close(jrbd.plant_step_hessian(robot, x, u, 0.05, method=method) @ a @ b, expected, 1e-7)


def test_linearize_takes_modules_batches_and_custom_rules():
    robot, double = jrbd.robots.cartpole(), jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))
    step = jax.tree_util.Partial(lambda gain, x, u: double(x) + gain * u, jnp.arange(4.0))
    expected = np.tile(2 * np.eye(4), (3, 1, 1)), np.tile(np.arange(4.0)[:, None], (3, 1, 1))
    assert_close(jrbd.linearize(robot, step, np.ones((3, 4)), np.ones(1)), expected)
    with pytest.raises(jrbd.Error, match=r"`step` returns shape \(1,\)"):
        jrbd.linearize(robot, lambda x, u: u, np.ones(4), np.ones(1))
    with pytest.raises(jrbd.Error, match=r"`step\(x, u\)` is not an array"):
        jrbd.linearize(robot, lambda x, u: (x, u), np.ones(4), np.ones(1))


def test_substeps_are_equal_steps_with_the_input_held():
    robot, x, u = small("mujoco")
    expected = jrbd.rollout(robot, x, np.tile(u, (6, 1)), 0.01)
    assert_close(jrbd.rollout(robot, x, np.tile(u, (2, 1)), 0.03, substeps=3), expected[::3], 1e-12)
    step = chart(robot, lambda x, u: jrbd.plant_step(robot, x, u, 0.03, substeps=3), x, u)
    gradient = jrbd.plant_step_gradient(robot, x, u, 0.03, substeps=3)
    assert_close(np.hstack(gradient), slopes(step, 2 * robot.nv + robot.nu, 1e-4), 1e-7)


def test_a_policy_closes_the_loop_and_takes_gradients():
    robot, x0, goals = jrbd.robots.cartpole(), np.array([0, 0.3, 0, 0]), np.linspace(0, 1, 10).reshape(5, 2)
    network = eqx.nn.MLP(6, 1, 8, 1, jnp.tanh, key=jax.random.key(0))
    arrays, rest = eqx.partition(network, eqx.is_array)

    def act(network, x, goal):
        return network(jnp.concatenate([x, goal]))

    xs = [x0]
    for goal in goals:
        xs.append(jrbd.plant_step(robot, xs[-1], act(network, xs[-1], goal), 0.02))
    assert_close(jrbd.rollout(robot, x0, goals, 0.02, policy=eqx.Partial(act, network)), np.array(xs), 1e-12)

    def as_pytree(arrays):
        return jrbd.rollout(robot, x0, goals, 0.02, policy=eqx.Partial(act, eqx.combine(arrays, rest)))

    @jax.jit
    def as_closure(gains):
        return jrbd.rollout(robot, x0, goals, 0.02, policy=lambda x, goal: goal[:1] - gains @ x)

    assert_differentiable(as_pytree, arrays, forward=False)
    assert_differentiable(as_closure, np.ones((1, 4)))


@pytest.mark.parametrize(
    ("width", "options", "message"),
    [
        (2, {}, r"`us` has shape \(3, 2\), expected \(3, 1\)"),
        (1, dict(substeps=0), "`substeps` is 0"),
        (1, dict(substeps=2.5), "`substeps` is 2.5"),
        (1, dict(policy=np.ones(4)), "`policy` is a ndarray"),
        (1, dict(policy=lambda x, u: x), r"`policy` returns shape \(4,\)"),
    ],
)
def test_bad_rollouts_are_named(width, options, message):
    with pytest.raises(jrbd.Error, match=message):
        jrbd.rollout(jrbd.robots.cartpole(), np.zeros(4), np.zeros((3, width)), 0.01, **options)


def kernels_in(f, *args):
    text = jax.jit(f).lower(*args).compile().as_text()
    return text.count('custom_call_target="jrbd_'), " while(" in text


@pytest.mark.parametrize("steps", [3, 700])
def test_a_rollout_and_its_gradient_are_one_kernel_each(steps):
    robot, x, gains = jrbd.robots.cartpole(), np.array([0.1, 0.2, 0, 0]), np.full((1, 4), 0.1)
    us = np.random.default_rng(0).normal(size=(5, steps, 1))

    def rolled(us, gains):
        return jrbd.rollout(robot, x, us, 0.002, substeps=2, policy=lambda x, u: u - gains @ x)

    def stepped(us, gains):
        def step(x, u):
            return (jrbd.plant_step(robot, x, u - x @ gains.T, 0.002, substeps=2),) * 2

        return jax.lax.scan(step, np.tile(x, (5, 1)), us.swapaxes(0, 1))[1].swapaxes(0, 1)

    def slope(f):
        return jax.grad(lambda us, gains: f(us, gains)[:, -steps:].sum(), (0, 1))

    assert kernels_in(rolled, us, gains) == kernels_in(slope(rolled), us, gains) == (1, False)
    assert_close(slope(rolled)(us, gains), slope(stepped)(us, gains), 1e-10)


def test_a_policy_that_no_kernel_can_hold_runs_between_kernels():
    robot, x = jrbd.robots.cartpole(), np.array([0.1, 0.2, 0, 0])

    def noise(x, t):
        return jax.random.normal(jax.random.key(t[0].astype(int)), (1,))

    times = np.arange(5.0)[:, None]
    with warnings.catch_warnings(action="error", category=jrbd.FallbackWarning):
        actual = jrbd.rollout(robot, x, times, 0.01, policy=noise)
    assert_close(actual, jrbd.rollout(robot, x, np.array([noise(x, t) for t in times]), 0.01), 1e-13)
