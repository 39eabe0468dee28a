"""Sampling finds nearly the optimum, and reports the plan that it returns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close
from scipy.optimize import minimize

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.FallbackWarning")

CART = jrbd.robots.cartpole()
HANGING, DT, KEY = np.array([0, np.pi, 0, 0]), 0.05, jax.random.key(0)
STILL = np.zeros((12, 1))


def effort(x, u, t):
    return 0.02 * u


@jax.jit
def pushed(goal, wall, key):
    """The cart, brought to rest at a goal. Beyond x = 0.7 the cost is NaN."""

    def arrival(x):
        return jnp.array([10 * (x[0] - goal), x[2], 1e-9 * jnp.sqrt(0.7 - x[0])])

    options = {"key": key, "noise": 3.0, "iterations": 30, "annealing": 0.01, "input_limits": (-4.0, 5.0)}
    return jrbd.mppi(CART, HANGING, STILL, DT, effort, arrival, inequality=lambda x, u, t: x[:1] - wall, **options)


def cost_of(us, goal):
    x = jrbd.rollout(CART, HANGING, us, DT)[-1]
    return (((0.02 * us) ** 2).sum() + (10 * (x[0] - goal)) ** 2 + x[2] ** 2) / 2


def test_it_comes_near_the_optimum_and_reports_its_own_plan():
    xs, us, cost = pushed(0.35, 9.0, KEY)
    both = jax.jit(jax.value_and_grad(lambda us: cost_of(us[:, None], 0.35)))
    best = minimize(both, np.zeros(12), jac=True, bounds=[(-4, 5)] * 12, method="L-BFGS-B")
    assert best.x.min() == -4 and us.min() == -4 and us.max() <= 5
    assert best.fun <= cost < 1.1 * best.fun
    assert_close((xs, cost), (jrbd.rollout(CART, HANGING, us, DT), cost_of(us, 0.35)))


def test_it_keeps_an_inequality():
    assert 0.19 < pushed(0.35, 0.2, KEY).xs[:, 0].max() < 0.2001


def test_samples_that_are_not_finite_count_for_nothing():
    assert 0.65 < pushed(2.0, 9.0, KEY).xs[-1, 0] <= 0.7
    xs, us, cost = pushed(np.nan, 9.0, KEY)
    assert np.isnan(cost) and np.isfinite(xs).all() and (us == STILL).all()


def test_the_key_alone_decides_the_noise():
    first, again, other = (pushed(0.35, 9.0, key).us for key in (KEY, KEY, jax.random.key(1)))
    assert (first == again).all() and (first != other).any()


def test_a_batch_of_keys_on_a_plant_with_contact():
    """A ball is thrown at a height, from the floor on which it lies."""
    plant = jrbd.load_plant("""<mujoco><worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 .1">
    <joint name="up" type="slide"/><geom size=".1" mass="1"/></body></worldbody>
    <actuator><motor joint="up" ctrlrange="-20 20"/></actuator></mujoco>""")
    keys, guess = jax.random.split(KEY, 2), np.zeros((10, 1))
    options = {"key": keys, "noise": 10.0, "samples": 64, "substeps": 10}
    xs, us, cost = jrbd.mppi(
        plant, np.zeros(2), guess, 0.04, lambda x, u, t: 1e-3 * u, lambda x: x[:1] - 0.3, **options
    )
    assert cost.shape == (2,) and abs(xs[:, -1, 0] - 0.3).max() < 0.02 and abs(us).max() <= 20
    assert_close(xs, jrbd.rollout(plant, np.zeros(2), us, 0.04, substeps=10))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"key": 0}, "`key` is 0"),
        ({"noise": -1.0}, "`noise` is -1.0"),
        ({"noise": np.ones(3)}, r"`noise` has shape \(3,\)"),
        ({"samples": 1}, "`samples` is 1"),
        ({"temperature": 0.0}, "`temperature` is 0.0"),
    ],
)
def test_bad_settings_are_named(change, words):
    with pytest.raises(jrbd.Error, match=words):
        jrbd.mppi(CART, HANGING, STILL, DT, effort, **{"key": KEY, "noise": 1.0} | change)
