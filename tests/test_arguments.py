"""Unusual arguments give the right value, or an error that names them."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close
from public_calls import ON_DEVICE, arguments, keywords

import jrbd

ROBOT, Q = jrbd.robots.cartpole(), np.array([0.1, 0.2])
HINGE = """<robot name="r"><link name="a"/><link name="b"/><joint name="j" type="revolute"><parent link="a"/>
<child link="b"/><limit lower="-1.79769e308" upper="1.79769e308" effort="1e100" velocity="2"/></joint></robot>"""


@pytest.mark.parametrize("dtype", [">f8", ">f4", np.longdouble])
def test_any_real_dtype_is_read(dtype):
    q = np.array([0.25, 0.5])
    assert_close(jrbd.crba(ROBOT, q.astype(dtype)), jrbd.crba(ROBOT, q), 1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_unsigned_indices_run_in_a_kernel(dtype):
    indices = jnp.array(np.array([ROBOT.frame_index("tip"), np.iinfo(dtype).max], dtype))
    with warnings.catch_warnings(action="error", category=jrbd.FallbackWarning):
        poses = jrbd.end_effector_pose_runtime(ROBOT, Q, indices)
    assert_close(poses[0], jrbd.end_effector_pose(ROBOT, Q, "tip"))
    assert np.isnan(poses[1]).all()


@pytest.fixture
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("name", ON_DEVICE)
def test_strict_promotion(name, strict):
    """Each function and its gradient can be traced, with a float64 robot and float32 states, and keep the precision."""
    args = arguments(name, ROBOT)
    places = [i for i, x in enumerate(args) if isinstance(x, np.ndarray) and x.dtype == float]

    def total(states):
        result = getattr(jrbd, name)(*(states.get(i, x) for i, x in enumerate(args)), **keywords(name))
        floats = [y for y in jax.tree.leaves(result) if y.dtype.kind == "f"]
        assert not states or all(y.dtype == np.float32 for y in floats)
        return sum(y.sum() for y in floats)

    jax.eval_shape(jax.grad(total), {i: args[i].astype(np.float32) for i in places})


def test_strict_promotion_in_methods_and_compiled_gradients(strict):
    def loss(q, mass):
        robot = ROBOT.with_payload("tip", mass, q[0] * jnp.ones((4, 3), q.dtype)).with_base(jnp.tile(q[:1], 3))
        pose = jrbd.kinematics(robot.replace(damping=mass), q, q)
        target = jrbd.Target("tip", pose.world_position("tip", [0, 0, 1]), pose.world_orientation("tip"))
        x = jnp.concatenate([q, q])
        cost = mass * jrbd.frame_cost(robot, x, target, 1.0) + jrbd.joint_limit_cost(robot, x, 1.0) / 2
        solved = jrbd.inverse_kinematics(robot, target, q, restarts=1).q
        return cost.sum().value + jrbd.rollout(robot, x, solved[..., None, :1], 0.01).sum()

    slopes = jax.jit(jax.grad(loss, (0, 1)))(Q.astype(np.float32), np.float32(1))
    assert all(np.isfinite(slope).all() for slope in slopes)


def test_strict_promotion_in_a_plants_state(strict):
    plant = jrbd.Plant(ROBOT)
    assert_close(jax.jit(lambda q: plant.state(q, np.zeros(2)))(np.ones(2, np.float32)), np.array([1.0, 1, 0, 0]))


def test_strict_promotion_on_the_host(strict):
    q, v, a = np.random.default_rng(0).normal(size=(3, 200, 2))
    tau = jrbd.capture(jrbd.inverse_dynamics, ROBOT, q, v, a)(ROBOT, q, v, a)
    assert_close(jrbd.identify(ROBOT, q, v, a, tau).residual, np.zeros(2), 1e-6)
    assert jrbd.base_parameters(ROBOT).columns.size
    assert_close(jax.vmap(jrbd.fuse(lambda q: jrbd.crba(ROBOT, q)))(q), jrbd.numpy.crba(ROBOT, q))


def test_python_floats_without_jit():
    with jax.disable_jit():
        assert_close(jrbd.quadratic_input_cost(Q, 0.0, 2.0).value, Q @ Q)


def test_limits_near_the_largest_float_are_none():
    loaded = jrbd.load(HINGE)
    for robot in (loaded, loaded.replace(lower=-1e300, upper=1e300)):
        assert (robot.lower[0], robot.upper[0], robot.input_limit[0]) == (-np.inf, np.inf, np.inf)
        assert abs(jrbd.random_configuration(robot, jax.random.key(0))) <= np.pi
        assert_close(jrbd.joint_limit_cost(robot, np.zeros(2, np.float32), 1.0).value, 0.0)


def test_an_added_frames_rotation_is_made_orthonormal():
    robot = ROBOT.with_frame("typed", "tip", [0, 0, 0], [[0.707, -0.707, 0], [0.707, 0.707, 0], [0, 0, 1]])
    turn = jrbd.kinematics(robot, Q).relative_transform("typed", "tip")[:3, :3]
    assert_close(turn, jrbd.spatial.so3_exp([0, 0, np.pi / 4]))


def test_a_payloads_inertia_may_be_a_diagonal():
    full = ROBOT.with_payload("tip", 1.0, inertia=np.diag([1, 2, 3]))
    assert_close(ROBOT.with_payload("tip", 1.0, inertia=[1, 2, 3]), full)


def test_a_traced_payload_mends_only_the_joints_that_carry_it():
    builder = jrbd.Builder()
    for name, mass in (("stand", 0), ("cart", 1), ("feather", 0)):
        builder.add_link(name, mass, inertia=[mass] * 3)
    builder.add_joint("track", "prismatic", "stand", "cart", axis=(1, 0, 0))
    builder.add_joint("lift", "prismatic", "cart", "feather")
    inverse = jax.jit(lambda robot, mass, frame: jrbd.minv(robot.with_payload(frame, mass), Q), static_argnums=2)
    assert_close(inverse(builder.build(), 1.0, "feather"), np.diag([0.5, 1]))
    with pytest.raises(jrbd.ModelError, match="'lift'"):
        inverse(builder.build(), 1.0, "cart")


def test_zero_turns_gravity_off():
    assert ROBOT.replace(gravity=0).gravity.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ROBOT.replace(gravity=-9.81), r"`gravity` has shape \(\), expected \(3,\)"),
        (lambda: ROBOT.replace(friction_width="wide"), "`friction_width`"),
        (lambda: ROBOT.replace(inertia=np.ones((3, 2, 10)), armature=np.ones((4, 2))), r"\(4,\) for `armature`"),
        (lambda: ROBOT.with_payload("tip", np.ones(3), np.ones((2, 3))), r"\(3,\) for `mass`, \(2,\) for `com`"),
        (lambda: ROBOT.with_payload("tip", 1.0, inertia=np.tri(3)), "not symmetric"),
        (lambda: ROBOT.with_frame("", "tip", [0, 0, 0]), "name is ''"),
        (lambda: ROBOT.filter(["inertia"]), "Unknown leaf"),
        (lambda: ROBOT.q_slice(["cart"]), "Unknown joint"),
        (lambda: jrbd.stack(ROBOT), "expected a list of robots"),
        (lambda: jrbd.stack([ROBOT, 1]), "expected a Robot"),
        (lambda: jrbd.load(HINGE, floating="no"), "`floating` is 'no'"),
        (lambda: jrbd.load("<mujoco/>", floating="no"), "`floating` is 'no'"),
        (lambda: jrbd.load(HINGE, mimic="false"), "`mimic` is 'false'"),
        (lambda: jrbd.random_configuration(ROBOT, np.zeros(3, np.uint32)), r"`key` has shape \(3,\)"),
        (lambda: jrbd.crba(eqx.filter(ROBOT, ROBOT.filter("inertia")), Q), "`robot.gravity` is None.*eqx.combine"),
        (lambda: jrbd.crba(eqx.tree_at(lambda r: r.gravity, ROBOT, [0.0, 0.0, 1.0]), Q), "`robot.gravity` is a list"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(jrbd.Error, match=message):
        call()
