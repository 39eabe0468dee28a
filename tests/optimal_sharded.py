"""Optimal control over several devices, which needs a process of its own: `python optimal_sharded.py`."""

import re
import warnings

import jax
import numpy as np
from checks import assert_close
from jax import P
from jax.sharding import AxisType

import jrbd

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
warnings.simplefilter("error", jrbd.FallbackWarning)

CART, GOALS = jrbd.robots.cartpole(), np.linspace(0.1, 2, 6)


def solve(weight, goal):
    """A point mass, since the dynamics are beside the point."""
    problem = CART, np.zeros(4), np.zeros((4, 1)), 0.1, lambda x, u, t: weight * u, lambda x: x[:1] - goal
    options = {"step": lambda x, u, t: x + u, "input_limits": (-0.3, 0.3)}
    sampled = jrbd.mppi(*problem, key=jax.random.key(0), noise=0.1, samples=8, iterations=2, **options)
    return jrbd.ilqr(*problem, **options).us, jax.lax.stop_gradient(sampled.us)


def with_gradient(mapped):
    def loss(weight, goals):
        plans = mapped(weight, goals)
        return plans[0].sum(), plans

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))


each = jax.vmap(solve, (None, 0))
# All four inputs are equal: `goal / (4 + weight²)`, or their limit.
free = GOALS / 4.25
is_free = free < 0.3
us = np.tile(np.minimum(free, 0.3)[:, None, None], (4, 1))
slopes = (is_free * -4 * free / 4.25).sum(), is_free * 4 / 4.25
samples = []
by_hand = jax.shard_map(each, in_specs=(P(), P("i")), out_specs=P("i"))
for kind, mapped in [(AxisType.Auto, each), (AxisType.Explicit, each), (AxisType.Explicit, by_hand)]:
    with jax.set_mesh(jax.make_mesh((2,), ("i",), axis_types=(kind,))):
        goals = jax.device_put(GOALS, P("i"))
        compiled = with_gradient(mapped).lower(0.5, goals).compile()
        actual = compiled(0.5, goals)
    samples.append(np.asarray(actual[1][1]))
    assert_close(jax.device_get(actual), (slopes, (us, samples[0])))
    assert not re.search(r" (all-gather|all-to-all)(-start)?\(", compiled.as_text())
    assert not actual[1][0].sharding.is_fully_replicated
