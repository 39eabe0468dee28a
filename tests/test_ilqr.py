"""iLQR against the Riccati recursion and SciPy, and its derivatives against finite differences."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, slope
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize
from scripts import command_for

import jrbd
from jrbd._optimal.jacobians import sheared

pytestmark = pytest.mark.filterwarnings("error::jrbd.FallbackWarning")

CART = jrbd.robots.cartpole()
STEPS, DT = 10, 0.08
HANGING, STILL = np.array([0, np.pi, 0, 0]), np.zeros((STEPS, 1))


def effort(x, u, t):
    return jnp.concatenate([0.05 * u, 0.1 * x[3:]])


def test_a_linear_quadratic_problem_takes_one_step_from_any_states():
    """The system changes with time, is unstable, and has more inputs than the robot."""
    random = np.random.default_rng(0)
    A, B, C = (random.normal(size=(STEPS, *shape)) for shape in ((4, 4), (4, 2), (7, 6)))
    x0, end, guess = random.normal(size=4), random.normal(size=(4, 4)), random.normal(size=(STEPS + 1, 4))
    V, gains = end.T @ end, []
    for a, b, c in zip(A[::-1], B[::-1], C[::-1]):
        Q = c.T @ c + np.c_[a, b].T @ V @ np.c_[a, b]
        gains.insert(0, -np.linalg.solve(Q[4:, 4:], Q[4:, :4]))
        V = Q[:4, :4] + Q[:4, 4:] @ gains[0]
    xs = [x0]
    for a, b, K in zip(A, B, gains):
        xs.append((a + b @ K) @ xs[-1])

    A, B, C = map(jnp.asarray, (A, B, C))
    options = {"xs": guess, "step": lambda x, u, t: A[t] @ x + B[t] @ u, "input_limits": False}
    plan = jrbd.ilqr(
        CART, x0, np.ones((STEPS, 2)), DT, lambda x, u, t: C[t] @ jnp.append(x, u), lambda x: end @ x, **options
    )
    assert plan.converged and plan.iterations == 2 and plan.violation == 0
    us = np.einsum("tij,tj->ti", gains, xs[:-1])
    assert_close(plan[:4], (np.array(xs), us, np.array(gains), x0 @ V @ x0 / 2), 1e-11)


class Push(eqx.Module):
    """The cart is to stop at a goal, within limits on its force, its speed and its power, and short of a wall."""

    goal: float = 0.8
    weight: float = 3.0
    mass: float = 0.3
    start: float = 0.1
    force: float = 4.0
    speed: float = 0.72
    power: float = 0.75
    wall: float = 0.44

    def arrival(self, x):
        return self.weight * jnp.array([x[0] - self.goal, 0.3 * x[2], jnp.sin(x[1])])

    def inequality(self, x, u, t):
        return jnp.array([x[2] - self.speed, x[2] * u[0] - self.power, x[0] - self.wall])

    @property
    def robot(self):
        return CART.with_payload("tip", self.mass)

    @property
    def x0(self):
        return HANGING + self.start * jnp.array([0, 1.0, 0, 0])

    def solve(self, **options):
        options = {
            "inequality": self.inequality,
            "input_limits": (-self.force, self.force),
            "tolerance": 1e-10,
        } | options
        return jrbd.ilqr(self.robot, self.x0, STILL, DT, effort, self.arrival, passive=False, **options)


NUMBERS, as_push = ravel_pytree(Push())
pushed = jax.jit(lambda numbers: as_push(numbers).solve())


def scipys_optimum(push):
    def outcome(us):
        xs = jrbd.rollout(push.robot, push.x0, us[:, None], DT, passive=False)
        residuals = jnp.append(jax.vmap(effort)(xs[:-1], us[:, None], us), push.arrival(xs[-1]))
        gs = jax.vmap(push.inequality, (0, 0, None))(xs, jnp.append(us, us[-1])[:, None], 0)
        return jnp.append(residuals @ residuals / 2, -gs)

    f, J = jax.jit(outcome), jax.jit(jax.jacfwd(outcome))
    kept = {"type": "ineq", "fun": lambda us: np.array(f(us)[1:]), "jac": lambda us: np.array(J(us)[1:])}
    options = {"bounds": [(-push.force, push.force)] * STEPS, "constraints": kept, "tol": 1e-15, "method": "SLSQP"}
    best = minimize(lambda us: float(f(us)[0]), np.zeros(STEPS), jac=lambda us: np.array(J(us)[0]), **options)
    return best, -kept["fun"](best.x).reshape(-1, 3)


def test_limits_and_inequalities_give_scipys_optimum():
    (best, gs), plan = scipys_optimum(Push()), pushed(NUMBERS)
    is_held = abs(best.x) > Push().force - 1e-9
    assert is_held.any() and (gs.max(0) > -1e-9).all(), "each kind of limit is to be active"
    assert plan.converged and plan.violation < 2e-9 and abs(plan.us).max() <= Push().force
    assert_close((plan.us[:, 0], plan.cost), (best.x, best.fun), 1e-6)
    assert (plan.gains[is_held] == 0).all() and plan.gains[~is_held].any((1, 2)).all()


def summary(plan):
    return jnp.concatenate([plan.us[:, 0], plan.xs[-1], plan.cost[None]])


def test_derivatives_with_limits_active():
    """In the cost, the robot, the start, the limits and the inequalities."""
    expected = np.stack([slope(lambda h, e=e: summary(pushed(NUMBERS + h * e)), 1e-4) for e in np.eye(8)], 1)
    assert (abs(expected).max(0) > 0.01).all()
    assert_close(jax.jit(jax.jacrev(lambda numbers: summary(pushed(numbers))))(NUMBERS), expected, 1e-5)


def reached(weight, goal, **options):
    def arrival(x):
        return weight * jnp.array([x[0] + jnp.sin(x[1]) - goal, 0.3 * x[2]])

    return jrbd.ilqr(CART, HANGING, STILL, DT, effort, arrival, input_limits=(-3.0, 3.0), passive=False, **options)


def test_second_derivatives_and_those_of_the_gains():
    def outputs(goal):
        plan = reached(3.0, goal, tolerance=0.0)
        return jnp.append(summary(plan), plan.gains[STEPS // 2])

    def first(goal):
        return jax.jvp(outputs, (goal,), (1.0,))

    both = jax.jit(lambda goal: jax.jvp(first, (goal,), (1.0,)))
    assert_close(both(0.8)[1], slope(lambda h: both(0.8 + h)[0]), 1e-6)


def test_a_second_derivative_sees_the_solves_in_a_scan():
    """Reverse mode of a `scan` drops a plain `custom_jvp`."""

    def loss(goal, scale):
        def cycle(position, _):
            position = reached(3.0, goal + position, tolerance=0.0).xs[-1, 0]
            return position, jnp.sin(scale * position)

        return jax.lax.scan(cycle, 0.0, length=2)[1].sum()

    both = jax.jit(lambda goal: jax.jvp(lambda goal: jax.grad(loss, 1)(goal, 0.7), (goal,), (1.0,)))
    assert_close(both(0.2)[1], slope(lambda h: both(0.2 + h)[0]), 1e-6)
    assert abs(both(0.2)[1]) > 0.1


def test_a_failure_leaves_the_other_problems_and_their_gradient_alone():
    def loss(weight, goals):
        plans = jax.vmap(reached, (None, 0))(weight, goals)
        return plans.us.sum() + jnp.nansum(plans.cost), plans

    run = jax.jit(jax.grad(loss, has_aux=True))
    (clean_slope, clean), (slope_, plans) = run(3.0, np.array([0.8, 0.8])), run(3.0, np.array([0.8, np.nan]))
    assert plans.converged.tolist() == [True, False] and plans.iterations[1] == 0 and np.isnan(plans.cost[1])
    assert all(np.isfinite(x).all() for x in plans[:3])
    assert all((x[0] == y[0]).all() for x, y in zip(plans, clean))
    assert clean_slope != 0 and slope_ == pytest.approx(clean_slope / 2)


def test_an_infeasible_problem_says_so():
    """The wall is behind the start. The plan still gets behind it as soon as it can."""
    plan = pushed(NUMBERS.at[-1].set(-0.05))
    assert not plan.converged and plan.violation == pytest.approx(0.05) and plan.iterations < 300
    assert all(np.isfinite(x).all() for x in plan) and plan.xs[4:, 0].max() < -0.049
    assert not pushed(NUMBERS.at[4].set(-1.0)).converged, "the limits are crossed"


def test_a_start_that_is_not_finite_gives_a_finite_plan():
    plan = pushed(NUMBERS.at[3].set(np.nan))
    assert not plan.converged and np.isnan(plan.cost) and all(np.isfinite(x).all() for x in plan[:3])


def test_a_swing_up_in_float32_from_a_straight_line_of_states():
    line = np.linspace(HANGING, np.zeros(4), 61, dtype=np.float32)
    plan = jrbd.ilqr(CART, line[0], np.zeros((60, 1), np.float32), 0.03, effort, lambda x: 30 * x, xs=line)
    assert plan.converged and plan.xs.dtype == np.float32 and abs(plan.xs[-1]).max() < 0.02
    assert abs(plan.us).max() == CART.input_limit
    assert_close(jrbd.plant_step(CART, plan.xs[:-1], plan.us, 0.03), plan.xs[1:], 1e-4)


BALL = (
    """<mujoco><worldbody><body><freejoint/><geom type="box" size=".1 .2 .3" mass="1"/></body></worldbody></mujoco>"""
)


def test_a_free_body_turns_in_its_tangent_space():
    """It is driven by a wrench through a step of the user's own, from states that are far from feasible."""
    body = jrbd.load(BALL)
    rest = np.r_[jrbd.neutral(body), np.zeros(6)]

    def step(x, u, t):
        return jrbd.plant_step(body, x, np.zeros(body.nu), DT, f_ext=u[None], passive=False)

    def residuals(angle):
        goal = jrbd.state_integrate(body, rest, jnp.array([0.3, 0, 0.2, angle, 0.5, -0.3, *[0] * 6]))
        return goal, lambda x, u, t: 0.05 * u, lambda x: jrbd.state_difference(body, goal, x)

    def solve(angle):
        goal, *costs = residuals(angle)
        options = {"xs": jnp.tile(goal, (6, 1)), "step": step, "input_limits": False, "tolerance": 0.0}
        return jrbd.ilqr(body, rest, np.zeros((5, 6)), DT, *costs, **options)

    def cost(us):
        _, residual, final = residuals(0.8)
        x, _ = jax.lax.scan(lambda x, u: (step(x, u, 0), None), rest, us)
        return ((residual(x, us, 0) ** 2).sum() + final(x) @ final(x)) / 2

    both = jax.jit(lambda angle: jax.jvp(solve, (angle,), (1.0,)))
    plan, change = both(0.8)
    assert plan.converged and plan.gains.shape == (5, 6, 12)
    assert_close(jax.jit(jax.value_and_grad(cost))(plan.us), (plan.cost, np.zeros((5, 6))), 1e-6)
    assert_close(change[:4], slope(lambda h: both(0.8 + h)[0][:4], 0.02), 1e-4)


@pytest.mark.parametrize("convention", ["mujoco", "pinocchio"])
def test_the_riccati_pass_factors_the_jacobians_of_free_and_ball_joints(convention):
    limb = '<body pos="0 0 .4"><joint type="ball" damping=".1"/><geom size=".1" pos=".1 0 0"/></body></body>'
    robot = jrbd.load(BALL.replace("</body>", limb), convention=convention)
    x = np.r_[jrbd.neutral(robot), np.random.default_rng(0).normal(size=robot.nv) * 5]
    arguments = robot, x, np.ones(robot.nu), DT
    dynamics, v = jrbd.plant_step_gradient(*arguments), jrbd.plant_step(*arguments)[robot.nq :]
    problem = SimpleNamespace(plant=robot, method=None, own_step=None, substeps=1, ndx=2 * robot.nv, dt=DT)
    shear, (A, B) = jax.jit(lambda: sheared(problem, dynamics, v))()
    assert_close((shear @ A, shear @ B), dynamics)


def test_a_plant_is_lifted_off_the_floor():
    plant = jrbd.load_plant("""<mujoco><worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 .1">
    <joint name="up" type="slide"/><geom size=".1" mass="1"/></body></worldbody>
    <actuator><motor joint="up" gear="2" ctrlrange="0 9"/></actuator></mujoco>""")

    def solve(height):
        costs = lambda x, u, t: 0.003 * u, lambda x: x[:1] - height
        return jrbd.ilqr(plant, np.zeros(2), np.full((8, 1), 6.0), 0.02, *costs, substeps=4, tolerance=0.0)

    both = jax.jit(lambda height: jax.jvp(solve, (height,), (1.0,)))
    plan, change = both(0.2)
    assert plan.converged and plan.us.max() == 9 and plan.xs[-1, 0] > 0.05
    assert_close(plan.xs, jrbd.rollout(plant, np.zeros(2), plan.us, 0.02, substeps=4), 1e-7)
    assert_close(change[:2], slope(lambda h: both(0.2 + h)[0][:2]), 1e-5)


def test_a_schedule_of_constraints_is_the_same_as_that_step():
    """The cart is held for the first steps."""

    def held(t):
        return [jrbd.Constraint("cart", active=t < 3)]

    def solve(**options):
        return jrbd.ilqr(CART, HANGING + 0.1, STILL, DT, effort, lambda x: x[:1] - 1, **options)

    plan = solve(constraints=held)
    assert plan.converged and abs(plan.us[:3]).max() < 1e-6 < abs(plan.us[3])
    assert_close(plan[:4], solve(step=lambda x, u, t: jrbd.plant_step(CART, x, u, DT, constraints=held(t)))[:4])


@jax.custom_vjp
def reverse_only_sine(x):
    return jnp.sin(x)


reverse_only_sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, cotangent: (cotangent * jnp.cos(x),))


def test_jacobians_by_loops_in_either_mode_give_the_same_plan(monkeypatch):
    """As for a large function. The residual has no forward mode, and the inequality more rows than directions."""

    def solve(sine):
        def residual(x, u, t):
            return jnp.concatenate([sine(x[:2] - 0.5), 0.1 * u])

        def inequality(x, u, t):
            return jnp.concatenate([x - 3.3, -x - 0.3])

        return jrbd.ilqr(CART, HANGING, STILL, DT, residual, inequality=inequality, passive=False)

    expected = solve(jnp.sin)
    monkeypatch.setattr("jrbd._optimal.jacobians._WRITTEN_OUT", 0)
    assert expected.converged and expected.xs[:, 1].max() > 3.2999
    assert_close(solve(reverse_only_sine), expected, 1e-8)


def test_both_solvers_run_under_sharding():
    subprocess.run(command_for(Path(__file__).with_name("optimal_sharded.py")), check=True, timeout=300)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"residual": lambda x, u, t: x @ x}, r"`residual\(x, u, t\)` returns shape \(\)"),
        ({"residual": lambda x, u, t: None}, r"`residual\(x, u, t\)` returns None"),
        ({"residual": lambda x, u, t: (x, u)}, r"`residual\(x, u, t\)` is not an array"),
        ({"residual": lambda x: x}, r"`residual\(x, u, t\)` fails for `x` of shape"),
        ({"residual": lambda x, u, t: np.ones((STEPS, 4))[t] - x}, "is traced by JAX"),
        ({"final_residual": lambda x: jnp.outer(x, x)}, r"`final_residual\(x\)` returns shape \(4, 4\)"),
        ({"inequality": lambda x, u, t: x > 0}, r"`inequality\(x, u, t\)` returns truth values"),
        ({"step": lambda x, u, t: x[:2]}, r"`step\(x, u, t\)` returns shape \(2,\), expected that of a state"),
        ({"step": lambda x, u, t: x, "substeps": 2}, "`substeps` is an option of `plant_step`, which `step` replaces"),
        ({"step": lambda x, u, t: x, "us": np.zeros((3, 2))}, "the plant's 1 limits are not theirs"),
        ({"constraints": lambda t: "cart"}, r"`constraints\(t\)` returns 'cart'"),
        ({"sub_steps": 2}, "sub_steps"),
        ({"us": np.zeros((3, 2))}, r"`us` has shape \(3, 2\), expected \(steps, 1\)"),
        ({"us": np.zeros((0, 1))}, "at least one step"),
        ({"xs": np.zeros((STEPS, 4))}, "`xs` has 10 rows, expected 11"),
        ({"input_limits": (1.0, -1.0)}, "a lower limit that exceeds"),
        ({"input_limits": (np.zeros(2), 1.0)}, r"`input_limits\[0\]` has shape \(2,\)"),
        ({"input_limits": 3.0}, "`input_limits` must be"),
        ({"iterations": 0}, "`iterations` is 0"),
        ({"tolerance": -1.0}, "`tolerance` is -1.0"),
        ({"plant": "cart"}, "`plant` is a str"),
    ],
)
def test_a_bad_description_is_named(change, words):
    with pytest.raises(jrbd.Error, match=words):
        jrbd.ilqr(**{"plant": CART, "x0": HANGING, "us": STILL, "dt": DT, "residual": effort} | change)
