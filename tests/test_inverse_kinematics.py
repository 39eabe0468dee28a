import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, assert_differentiable, slope
from scipy.optimize import lsq_linear
from trees import named_tree

import jrbd

TOOL, PANDA = "panda_hand_tcp", jrbd.robots.panda()
HOME = PANDA.keyframe("home")
TIGHT = dict(position_tolerance=1e-13, rotation_tolerance=1e-13)


def reachable(robot, frames, count, **options):
    k = jrbd.kinematics(robot, jrbd.random_configuration(robot, jax.random.split(jax.random.key(0), count)))
    return [
        jrbd.Target(f, k.world_position(f, options.get("point")), k.world_orientation(f), **options) for f in frames
    ]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_reachable_panda_poses(dtype):
    (target,) = reachable(PANDA, [TOOL], 1000)
    q, residual, converged = jrbd.inverse_kinematics(PANDA, target, HOME.astype(dtype))
    assert q.dtype == dtype and converged.mean() >= 0.998
    assert ((PANDA.lower.astype(dtype) <= q) & (q <= PANDA.upper.astype(dtype))).all()
    assert_close(residual[:, 0], jrbd.pose_error(PANDA, q, target), 1e-6)
    assert (np.linalg.norm(residual[converged].reshape(-1, 2, 3), axis=-1) <= [5e-4, 5e-3]).all()


def test_every_joint_type(case):
    targets = reachable(case.robot, ["tool2", "tool3"], 50, point=(0.1, 0, 0.2), rotation_mask=(1, 1, 0))
    q, _, converged = jrbd.inverse_kinematics(case.robot, targets)
    assert converged.all()
    assert_close(jrbd.normalize(case.robot, q), q)
    assert all(abs(jrbd.pose_error(case.robot, q, target)).max() < 5e-3 for target in targets)


def test_a_good_start_is_kept_and_other_joints_stay():
    position = jrbd.kinematics(PANDA, HOME).world_position(TOOL)
    np.testing.assert_array_equal(jrbd.inverse_kinematics(PANDA, jrbd.Target(TOOL, position), HOME).q, HOME)
    target, names = jrbd.Target(TOOL, position + 0.05), PANDA.joint_names[:4]
    q, _, converged = jrbd.inverse_kinematics(PANDA, target, HOME, joints=names)
    assert converged and abs(q - HOME).max() < 0.5
    np.testing.assert_array_equal(q[4:], HOME[4:])


def test_out_of_reach_gives_the_closest_pose():
    robot, goals = jrbd.robots.cartpole(), np.array([[0.3, 0.5, 5.0], [np.nan, 0, 0]])
    tip = jrbd.kinematics(robot, np.array([0.3, 0])).world_position("tip")

    def solve(goals):
        return jrbd.inverse_kinematics(robot, jrbd.Target("tip", goals), np.array([0, 2.0]))

    q, residual, converged = jax.jit(solve)(goals)
    assert not converged.any() and np.isfinite(q).all()
    assert_close(residual[0, 0, :3], tip - goals[0], 1e-3)
    assert np.isfinite(jax.grad(lambda goal: solve(goal).q.sum())(goals[0])).all()


def test_custom_limits_weights_and_keys():
    (target,) = reachable(PANDA, [TOOL], 50)
    narrow = jrbd.inverse_kinematics(PANDA, target, limits=(HOME - 0.1, HOME + 0.1), restarts=2)
    assert abs(narrow.q - HOME).max() <= 0.1 + 1e-15
    first, second = (jrbd.inverse_kinematics(PANDA, target, key=jax.random.key(seed)).q for seed in range(2))
    assert 0 < (first != second).any(1).sum() < 50
    rivals = [jrbd.Target(TOOL, (0.4, y, 0.4), weight=weight) for y, weight in ((0.0, 3), (0.2, 1))]
    assert_close(jrbd.inverse_kinematics(PANDA, rivals, restarts=1).residual[:, 1], np.array([0.05, -0.15]), 1e-4)


def test_derivatives_are_of_minimum_norm():
    position = np.array([0.4, 0.1, 0.5])

    def solve(position):
        return jrbd.inverse_kinematics(PANDA, jrbd.Target(TOOL, position), HOME).q

    expected = np.linalg.pinv(jrbd.frame_jacobian(PANDA, solve(position), TOOL)[:3])
    assert_close((jax.jacfwd(solve)(position), jax.jacrev(solve)(position)), (expected, expected))


def test_derivatives_match_finite_differences():
    """With one joint held the solution is unique nearby, so differences see the same derivative."""
    k, names = jrbd.kinematics(PANDA, HOME + 0.1), PANDA.joint_names[:2] + PANDA.joint_names[3:]

    def solve(position, turn, base, q0):
        target = jrbd.Target(TOOL, position, jrbd.spatial.so3_exp(turn) @ k.world_orientation(TOOL))
        return jrbd.inverse_kinematics(PANDA.with_base(base), target, q0, joints=names, **TIGHT).q

    position, *others = np.asarray(k.world_position(TOOL)), np.zeros(3), np.zeros(3), HOME
    assert_differentiable(jax.jit(solve), position, *others)
    gradient = jax.jit(jax.grad(lambda p: solve(p, *others)[3]))
    assert_close(jax.jacfwd(gradient)(position)[0], slope(lambda t: gradient(position + t * np.eye(3)[0])), 1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(restarts=-1), "`restarts` is -1"),
        (dict(max_step=0), "`max_step` is 0"),
        (dict(joints=["elbow"]), "Unknown joint 'elbow'"),
        (dict(limits=(HOME, HOME - 1)), "exceeds its upper"),
        (dict(limits=(9.0, HOME)), "exceeds its upper"),
        (dict(limits=(np.zeros((2, 7)), np.ones((3, 7)))), r"shapes \(2, 7\) and \(3, 7\)"),
        (dict(limits=(np.zeros(3), np.ones(3))), r"`lower` has shape \(3,\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jrbd.Error, match=message):
        jrbd.inverse_kinematics(PANDA, jrbd.Target(TOOL, np.ones(3)), **options)


def test_qp_matches_an_independent_solver():
    random, n, dt, weights = np.random.default_rng(0), 200, 0.05, np.arange(1.0, 7)
    q = np.clip(random.normal(HOME, 2, (n, 7)), PANDA.lower + 0.01, PANDA.upper - 0.01)
    twist, v, posture = (random.normal(size=(n, size)) * random.uniform(0, 0.6, (n, 1)) for size in (6, 7, 7))
    options = dict(weights=weights, v=v, acceleration_limit=30.0, posture_velocity=posture, damping=1e-4)
    actual, feasible = jrbd.differential_ik(PANDA, q, TOOL, twist, dt, **options)
    lower = np.maximum(np.maximum((PANDA.lower - q) / dt, -PANDA.velocity_limit), v - 30 * dt)
    upper = np.minimum(np.minimum((PANDA.upper - q) / dt, PANDA.velocity_limit), v + 30 * dt)
    np.testing.assert_array_equal(feasible, (lower <= upper).all(1))
    assert ((actual == lower) | (actual == upper)).any(1).mean() > 0.3
    for i, J in enumerate(jrbd.frame_jacobian(PANDA, q, TOOL)):
        A, b = (
            np.vstack([J * weights[:, None] ** 0.5, 0.01 * np.eye(7)]),
            np.r_[twist[i] * weights**0.5, posture[i] / 100],
        )
        if feasible[i]:
            assert_close(actual[i], lsq_linear(A, b, (lower[i], upper[i]), "bvls", tol=1e-15, max_iter=99).x, 1e-8)


def test_position_limits_win():
    q = np.where(np.arange(7) == 0, PANDA.upper - 0.001, HOME)
    v, feasible = jrbd.differential_ik(PANDA, q, TOOL, np.zeros(6), 0.01, v=np.full(7, 2.0), acceleration_limit=1.0)
    assert not feasible
    assert_close(v[0], 0.1)
    assert_close(v[1:], np.full(6, 2.0), 0.0051)


def test_qp_derivatives_with_limits_active():
    def solve(q, twist, dt, v, limit):
        return jrbd.differential_ik(PANDA, q, TOOL, twist, dt, v=v, acceleration_limit=limit, damping=1e-3).v

    args = HOME, np.array([0.5, -0.3, 0.2, 0.1, 0.4, -0.2]), 0.1, np.zeros(7), np.array([2, 3, np.pi, 20, 20, 20, 20])
    assert 0 < np.isclose(abs(solve(*args)), args[-1] * 0.1).sum() < 7
    assert_differentiable(jax.jit(solve), *args)


def test_qp_for_several_frames_of_a_floating_robot():
    case, frames, point = named_tree("floating"), ["tool2", "tool3"], np.ones(3)
    robot, (q, v, _) = case.robot, case.state()
    v[robot.v_slice("joint1")] = 0
    J = jnp.stack([jrbd.frame_jacobian(robot, q, frame, point=point, reference="local") for frame in frames])
    options = dict(point=point, reference="local", joints=["joint0", "joint2", "joint3"], damping=0.0)
    assert_close(jrbd.differential_ik(robot, q, frames, J @ v, 0.01, **options).v, v)
    with pytest.raises(jrbd.Error, match=r"`twist` has shape \(6,\), expected \(2, 6\)"):
        jrbd.differential_ik(robot, q, frames, np.ones(6), 0.01)
    with pytest.raises(jrbd.Error, match="needs the present velocity"):
        jrbd.differential_ik(robot, q, "tool2", np.ones(6), 0.01, acceleration_limit=1)


def test_what_is_traced_and_could_not_be_refused_never_converges():
    robot, one = jrbd.robots.cartpole(), np.eye(3)
    tip = jrbd.kinematics(robot, np.zeros(2)).world_position("tip")

    @jax.jit
    def solve(rotation, base, upper, tolerance, weight):
        target = jrbd.Target("tip", tip, rotation, weight=weight)
        options = dict(limits=(0.0, upper), position_tolerance=tolerance, restarts=2)
        return jrbd.inverse_kinematics(robot.with_base(np.zeros(3), base), target, np.zeros(2), **options)

    sound = dict(rotation=one, base=one, upper=1.0, tolerance=1e-3, weight=1.0)
    assert solve(**sound).converged
    assert solve(**sound | dict(rotation=1.001 * one)).converged
    assert solve(**sound | dict(rotation=0 * one, weight=0.0)).converged
    for matrix in (0 * one, -one, np.diag([1.0, 1, -1]), 2 * one, np.diag([1.0, 1, 0])):
        for name in ("rotation", "base"):
            q, residual, converged = solve(**sound | {name: matrix})
            assert not converged and np.isnan(residual[0, 3:]).all() and np.isfinite(q).all()
    assert not solve(**sound | dict(upper=-1e-9)).converged
    assert not solve(**sound | dict(tolerance=-1.0)).converged
