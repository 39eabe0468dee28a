"""Inverse kinematics, of poses and of twists, that keeps a clearance."""

import jax
import numpy as np
import pytest
from checks import assert_close, assert_differentiable
from scipy.optimize import minimize

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.FallbackWarning")


def snake():
    """Five links that turn in a plane, with more freedom than a position needs and enough to tie a knot."""
    builder = jrbd.Builder("snake")
    builder.add_link("0")
    for k in range(1, 6):
        builder.add_link(str(k), 1.0, inertia=(1, 1, 1))
        place = {"position": (0.2 * (k > 1), 0, 0), "lower": -2.8, "upper": 2.8, "velocity_limit": 3}
        builder.add_joint(f"joint{k}", "revolute", str(k - 1), str(k), **place)
        for x in (0.05, 0.1, 0.15):
            builder.add_shape(str(k), "sphere", 0.03, position=(x, 0, 0))
    builder.add_frame("tip", "5", (0.2, 0, 0))
    return builder.build()


SNAKE, CLEARANCE = snake(), 0.02
POSTS = np.array([[0.4, 0.2, 0], [0.4, -0.25, 0], [-0.3, 0.3, 0]])


def posts(positions=POSTS):
    return jrbd.Obstacles("cylinder", np.tile([0.1, 1], (3, 1)), positions)


@jax.jit
def solve(position, q0, positions, clearance):
    target = jrbd.Target("tip", position)
    return jrbd.inverse_kinematics(SNAKE, target, q0, obstacles=posts(positions), clearance=clearance)


@pytest.fixture(scope="module")
def problems():
    """Reachable positions, and first guesses that reach them but mostly collide."""
    q = np.random.default_rng(0).uniform(-2.8, 2.8, (2000, 5))
    clear = q[np.asarray(jrbd.clearance(SNAKE, q, posts())) > CLEARANCE + 0.005][:200]
    positions = jrbd.kinematics(SNAKE, clear).world_position("tip")
    return np.array(positions), jrbd.inverse_kinematics(SNAKE, jrbd.Target("tip", positions), q[:200]).q


def test_poses_are_reached_clear_of_the_robot_and_of_obstacles(problems):
    positions, blind = problems
    own, others = jrbd.distances(SNAKE, blind, posts())
    assert np.mean(own.min(1) < CLEARANCE) > 0.2 and np.mean(others.min(1) < CLEARANCE) > 0.2
    q, residual, converged = solve(positions, blind, POSTS, CLEARANCE)
    assert converged.all()
    assert abs(residual).max() < 5e-4 and (abs(q) <= 2.8).all()
    assert (jrbd.clearance(SNAKE, q, posts()) >= CLEARANCE).all()
    was_fine = jrbd.clearance(SNAKE, blind, posts()) > CLEARANCE + 1e-3
    assert_close(q[was_fine], blind[was_fine])


def test_without_a_clear_solution_it_does_not_converge(problems):
    positions, blind = problems
    inside = solve(np.broadcast_to(POSTS[0], positions.shape), blind, POSTS, CLEARANCE)
    assert not inside.converged.any() and np.isfinite(inside.q).all()
    assert not solve(positions, blind, POSTS * [[1], [1], [np.nan]], CLEARANCE).converged.any()
    with pytest.raises(jrbd.Error, match="`clearance` is nan"):
        jrbd.inverse_kinematics(SNAKE, jrbd.Target("tip", POSTS[0]), clearance=np.nan)


def test_derivatives_keep_the_target_and_the_clearance(problems):
    positions, blind = problems
    moves = np.ones_like(positions) * [1, -2, 0], np.zeros_like(blind), np.ones_like(POSTS) * [0.5, 1, 0], 0.3

    def outcome(*problem):
        q = solve(*problem).q
        tip = jrbd.kinematics(SNAKE, q).world_position("tip")
        return tip, jrbd.clearance(SNAKE, q, posts(problem[2])), q

    problem = positions, blind, POSTS, CLEARANCE
    (_, clearance, q), (tip_rate, clearance_rate, _) = jax.jvp(outcome, problem, moves)
    is_free = (abs(q) < 2.8).all(1)
    assert np.median(abs(tip_rate - moves[0])[is_free].max(1)) < 1e-6
    is_held = is_free & (clearance < CLEARANCE + 1e-3)
    assert is_held.sum() > 10
    assert np.mean(abs(clearance_rate[is_held] - 0.3) < 1e-3) > 0.8

    pulled = jax.grad(lambda x: outcome(positions, blind, x, CLEARANCE)[2].sum())(POSTS)
    pushed = jax.jvp(lambda x: outcome(positions, blind, x, CLEARANCE)[2].sum(), (POSTS,), (moves[2],))[1]
    assert_close(np.vdot(pulled, moves[2]), pushed)


DT = 0.05


@jax.jit
def steer(q, twist, positions):
    options = {"weights": [1, 1, 1, 0, 0, 0], "damping": 1e-2, "clearance": CLEARANCE}
    return jrbd.differential_ik(SNAKE, q, "tip", twist, DT, obstacles=posts(positions), **options)


@jax.jit
def every_distance(q):
    """Of each pair, and from each shape to each post."""
    singles = jrbd.Obstacles("cylinder", [[0.1, 1]], POSTS[:, None])
    pairs, others = jrbd.distances(SNAKE, q, singles)
    return jax.numpy.concatenate([pairs[0], others.ravel()])


@pytest.fixture(scope="module")
def near_misses():
    random = np.random.default_rng(1)
    q = random.uniform(-2.6, 2.6, (2000, 5))
    clearance = np.asarray(jrbd.clearance(SNAKE, q, posts()))
    return q[(clearance > CLEARANCE) & (clearance < CLEARANCE + 0.01)][:32], random.normal(size=(32, 6))


def test_twists_solve_the_programme_with_every_pair_in_it(near_misses):
    v, feasible = steer(*near_misses, POSTS)
    assert feasible.all()
    gradients, held = jax.jit(jax.jacfwd(every_distance)), []
    for q, twist, ours in zip(*near_misses, np.asarray(v)):
        J, rows = np.asarray(jrbd.frame_jacobian(SNAKE, q, "tip"))[:3], np.asarray(gradients(q))
        floors = (CLEARANCE - np.asarray(every_distance(q))) / DT
        H, g = J.T @ J + 1e-2 * np.eye(5), -J.T @ twist[:3]
        expected = minimize(
            lambda x, H=H, g=g: (x @ H @ x / 2 + g @ x, H @ x + g),
            np.zeros(5),
            jac=True,
            bounds=[(-3, 3)] * 5,
            constraints={"type": "ineq", "fun": lambda x, A=rows, b=floors: A @ x - b, "jac": lambda _, A=rows: A},
            options={"ftol": 1e-14},
        )
        assert_close(ours, expected.x, 1e-4)
        held.append(np.sum(rows @ expected.x - floors < 1e-8))
    assert max(held) >= 2 and np.mean(np.array(held) > 0) > 0.3


def test_twists_have_derivatives_and_say_when_they_cannot_keep_clear(near_misses):
    q, twists = near_misses
    scale = 1e-2  # Small steps, so that the same pairs are held.
    assert_differentiable(
        lambda dq, dx: steer(q + scale * dq, twists, POSTS + scale * dx).v, 0 * q, 0 * POSTS, tolerance=1e-3
    )
    engulfed = steer(q, twists, np.tile([0.02, 0, 0], (3, 1)))
    assert not engulfed.feasible.any() and (abs(engulfed.v) <= 3).all()
    lost = steer(q, twists, POSTS * np.nan)
    assert not lost.feasible.any() and np.isnan(lost.v).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_panda_slides_along_a_table(dtype):
    panda, table = jrbd.robots.panda(), jrbd.Obstacles("box", [[0.6, 1, 0.2]], [[0.55, 0, 0.2]])

    def step(q, _):
        twist = np.array([0.02, 0.1, -0.5, 0, 0, 0], dtype)
        v, feasible = jrbd.differential_ik(panda, q, "panda_hand_tcp", twist, 0.01, obstacles=table, clearance=0.02)
        return q + 0.01 * v, (q, feasible)

    _, (q, feasible) = jax.lax.scan(step, panda.keyframe("home").astype(dtype), length=100)
    clearance = jrbd.clearance(panda, q, table)
    assert feasible.all() and clearance.min() > 0.0197 and clearance[-1] < 0.0203
    assert_close(jrbd.kinematics(panda, q[-1]).world_position("panda_hand_tcp")[1], 0.099, 1e-3)
