"""The default step is stable in dry friction, in value and in gradient, and the other methods say when they are not."""

import warnings

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from checks import assert_close, inner, moved, slope
from loaded_robots import SCENES, load_quietly
from trees import named_tree

import jrbd

PENDULUM = jrbd.load("""<mujoco><worldbody><body><joint name="elbow" axis="0 1 0" frictionloss="0.2"/>
<inertial pos="0.1 0 0" mass="0.1" diaginertia="1e-4 1e-4 1e-4"/></body></worldbody></mujoco>""")
SMOOTH = PENDULUM.replace(friction=0.0)


def test_friction_holds_a_light_arm_without_chatter():
    xs = jrbd.rollout(PENDULUM, np.zeros(2), np.zeros((500, 1)), 0.002)
    creep = PENDULUM.friction_width * np.arctanh(0.0981 * np.cos(xs[-21:-1, 0]) / 0.2)
    assert_close(xs[-20:, 1], creep, 1e-8)


@pytest.mark.parametrize("name", ["floating", "mimic"])
def test_a_step_meets_the_friction_of_its_end(name):
    case, random = named_tree(name), np.random.default_rng(0)
    q, shape = case.state()[0], (500, case.robot.nv)
    robot = case.robot.replace(friction=10 ** random.uniform(-3, 5, shape), stiffness=0.0)
    v = random.normal(size=shape) * 10 ** random.uniform(-4, 1, shape)
    tau, dt = robot.friction * random.normal(size=shape), 10 ** random.uniform(-4, 0, (500, 1))
    end = jrbd.integrator(robot, q, v, tau, dt[:, 0], passive=True).v
    needed = jrbd.inverse_dynamics(robot, q, v, (end - v) / dt) - jrbd.passive_torque(robot, q, end)
    assert abs((needed - tau) / robot.friction.max(1, keepdims=True)).max() < 1e-9


@pytest.mark.parametrize("x64", [False, True])
def test_no_gradient_grows_however_often_a_joint_reverses(x64):
    friction = 10.0 ** np.arange(-3, 7)[:, None, None]
    us = friction[..., None] * np.array([0.5, 3, 30])[:, None, None] * np.sin(0.3 * np.arange(1000))[:, None]
    robot = PENDULUM.replace(friction=friction, gravity=0)
    with jax.enable_x64(x64):
        start = jnp.zeros((*us.shape[:2], 2))
        slopes = jax.grad(lambda x0: jrbd.rollout(robot, x0, us, 0.002)[..., -1, 1].sum())(start)
    assert abs(slopes).max() <= 1


def test_derivatives_in_a_friction_of_zero():
    def speed(friction):
        return jrbd.plant_step(PENDULUM.replace(friction=friction), np.array([0, 0.004]), np.array([-0.1]), 0.002)[1]

    first = jax.jit(jax.grad(speed))
    assert_close(first(0.0), slope(speed, 1e-5), 1e-8)
    assert_close(jax.jit(jax.grad(first))(0.0), slope(first, 1e-5), 1e-8)


def traits(path):
    """Many of the files are one maker's variants of a robot, which are alike in these."""
    model = mujoco.MjModel.from_xml_path(str(path))
    passive = model.dof_frictionloss.any(), model.dof_damping.any(), model.jnt_stiffness.any()
    return frozenset(model.jnt_type), *passive, model.opt.timestep, model.nv if passive[0] else None


@pytest.mark.parametrize("path", {traits(path): path for path in SCENES}.values(), ids=lambda path: path.stem)
def test_real_robots_at_their_own_time_step(path):
    model = mujoco.MjModel.from_xml_path(str(path))
    robot, random = load_quietly(path), np.random.default_rng(0)
    # Each driven joint is shaken hard enough to break away, and to reverse several times.
    size = (1.5 * robot.friction + 1 / model.dof_invweight0)[robot.actuated_indices]
    us = size * np.sin(random.uniform(0.1, 0.4, robot.nu) * np.arange(150)[:, None])
    start = np.r_[model.key_qpos[0] if model.nkey else model.qpos0, np.zeros(robot.nv)], us

    @jax.jit
    @jax.value_and_grad
    def final(start):
        return jrbd.rollout(robot, *start, model.opt.timestep)[-1, : robot.nq].sum()

    direction = random.normal(size=len(start[0])), size * random.normal(size=us.shape)
    expected = slope(lambda t: final(moved(start, direction, t))[0], 1e-7)
    assert_close(inner(final(start)[1], direction), expected, 1e-5)
    assert abs(expected) < 1e3


@pytest.mark.parametrize(
    ("robot", "method", "cause"),
    [
        (PENDULUM, "rk4", "friction"),
        (SMOOTH.replace(damping=2.0), "euler", "damping"),
        (SMOOTH.replace(damping=[[0.0], [2.0]]), "midpoint", "damping"),
        (SMOOTH.replace(stiffness=1e4), "rk4", "spring"),
        (SMOOTH.replace(stiffness=1e4), "semi_implicit_euler", "spring"),
    ],
)
def test_a_step_that_is_too_long_is_named(robot, method, cause):
    x, us = np.array([1e-3, 1e-3]), np.zeros((3, 1))
    for call in (
        lambda: jrbd.rollout(robot, x, us, 0.002, method=method),
        lambda: jrbd.numpy.plant_step(robot, x, us[0], 0.002, method=method),
        lambda: jax.jit(lambda x: jrbd.plant_step_gradient(robot, x, us[0], 0.002, method=method)).trace(x),
    ):
        with pytest.warns(jrbd.StabilityWarning, match=f"The {cause} of joint 'elbow'.*{method}"):
            call()
    with warnings.catch_warnings(action="error"):
        jrbd.plant_step(robot, x, us[0], 0.002, method=method, substeps=32)
        jax.eval_shape(lambda x: jrbd.plant_step(robot, x, us[0], 0.002, method=method, passive=False), x)


@pytest.mark.parametrize(("method", "limit"), [("euler", 2), ("trapezoidal", 2), ("rk4", 2.785)])
def test_the_warning_begins_where_the_method_fails(method, limit):
    robot = SMOOTH.replace(damping=limit * 1.1e-3 / 0.002)
    with warnings.catch_warnings(action="error"):
        jrbd.plant_step(robot, np.zeros(2), np.zeros(1), 0.00195, method=method)
    with pytest.warns(jrbd.StabilityWarning):
        jrbd.plant_step(robot, np.zeros(2), np.zeros(1), 0.00205, method=method)
