"""The kernels on a GPU, against the CPU's kernels and plain JAX."""

import jax
import numpy as np
import pytest
from checks import assert_close
from functions import FUNCTIONS, arguments
from gpu_cases import (
    BATCHES,
    DYNAMICS,
    NODES,
    PROBLEMS,
    assert_same,
    landing_go2,
    numbers,
    plant_step,
    robot_named,
    states,
)
from table_functions import TABLE_FUNCTIONS

import jrbd

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")
both_precisions = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def on_both(f, *args):
    """The results on the GPU, and on the CPU."""
    cpu = jax.devices("cpu")[0]
    return jax.device_get([jax.jit(f)(*jax.device_put(args, device)) for device in (jax.devices()[0], cpu)])


@both_precisions
@pytest.mark.parametrize("name", NODES)
def test_nodes(name, dtype):
    with jax.enable_x64(dtype == np.float64):
        assert_same(*on_both(jax.vmap(jrbd.fuse(NODES[name])), *numbers(dtype)), dtype)


@pytest.mark.parametrize("name", FUNCTIONS | TABLE_FUNCTIONS)
def test_rules(name):
    actual, expected = on_both(jax.vmap(jrbd.fuse((FUNCTIONS | TABLE_FUNCTIONS)[name])), *arguments(PROBLEMS))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9), actual, expected)


@pytest.mark.parametrize("name", BATCHES)
def test_batches(name):
    assert_close(BATCHES[name](jrbd.fuse), BATCHES[name](jax.jit), 1e-13)


@both_precisions
@pytest.mark.parametrize("name", DYNAMICS)
@pytest.mark.parametrize("robot", ["iiwa14", "go2", "g1"])
def test_dynamics(robot, name, dtype):
    robot = robot_named(robot)
    with jax.enable_x64(dtype == np.float64):
        actual, expected = on_both(DYNAMICS[name], robot, *states(robot, dtype, 1000))
    assert_close(actual, expected, 1e-10 if dtype == np.float64 else 2e-3)


def test_a_plant():
    assert_close(*on_both(plant_step, *landing_go2()), 1e-8)


def test_a_million_states():
    robot = robot_named("iiwa14")
    assert_close(*on_both(jrbd.inverse_dynamics, robot, *states(robot, np.float64, 1_000_001)), 1e-12)
