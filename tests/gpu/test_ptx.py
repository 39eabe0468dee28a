"""The PTX that a card would run, executed by an interpreter, against the CPU's kernels."""

import jax
import numpy as np
import pytest
from checks import assert_close
from emulation import emulated
from gpu_cases import (
    BATCHES,
    DYNAMICS,
    NODES,
    W,
    X,
    assert_same,
    each,
    landing_go2,
    numbers,
    plant_step,
    robot_named,
    smooth,
    states,
)

import jrbd
from benchmarks.gpu import deviceless
from jrbd._compiler.gpu import mosaic, stages

pytestmark = pytest.mark.skipif(deviceless.obstacle() is not None, reason=str(deviceless.obstacle()))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", NODES)
def test_nodes(name, dtype):
    f, arguments = jax.vmap(jrbd.fuse(NODES[name])), numbers(dtype)
    with jax.enable_x64(dtype == np.float64):
        actual, launches = emulated(f, *arguments)
        assert_same(actual, f(*arguments), dtype)
    assert (len(launches) > 1) == (name in ("elementary", "scatter", "loops_around_kernels", "product"))


@pytest.mark.parametrize(
    "robot, name, dtype",
    [
        ("iiwa14", "inverse_dynamics", np.float32),
        ("iiwa14", "crba", np.float32),
        ("iiwa14", "forward_dynamics_gradient", np.float64),
        ("iiwa14", "grad in the robot", np.float64),
        ("iiwa14", "rollout", np.float32),
        ("two links", "grad of a rollout", np.float64),
        ("go2", "forward_dynamics", np.float64),
    ],
)
def test_dynamics(robot, name, dtype):
    arguments = robot_named(robot), *states(robot_named(robot), dtype)
    with jax.enable_x64(dtype == np.float64):
        actual, launches = emulated(DYNAMICS[name], *arguments)
        assert_close(actual, DYNAMICS[name](*arguments), 1e-12 if dtype == np.float64 else 1e-4)
    assert len(launches) == 1


def test_a_plant():
    actual, launches = emulated(plant_step, *landing_go2())
    assert_close(actual, plant_step(*landing_go2()), 1e-8)
    assert launches


@pytest.mark.parametrize("name", BATCHES)
def test_batches(name):
    actual, launches = emulated(lambda: BATCHES[name](jrbd.fuse))
    assert_close(actual, BATCHES[name](jax.jit), 1e-13)
    assert bool(launches) == (name != "no problem")


def test_a_long_graph_is_cut(monkeypatch):
    monkeypatch.setattr(stages, "KERNEL_LENGTH", 12)

    def f(w, x):
        return jax.vjp(each(jrbd.fuse(lambda w, x: smooth(w, smooth(w, x)))), w, x)[1](x)

    actual, launches = emulated(f, W, X)
    assert_close(actual, f(W, X), 1e-13)
    assert len(launches) > 4


@pytest.mark.parametrize(
    "name, fault, message",
    [
        ("barrier", lambda: None, "races"),
        ("load", lambda ref, index, offset, load=mosaic.load: load(ref, index, offset + 1), "out of bounds"),
    ],
)
def test_the_interpreter_notices_a_faulty_kernel(name, fault, message, monkeypatch):
    monkeypatch.setattr(mosaic, name, fault)
    with pytest.raises(Exception, match=message):
        emulated(lambda: BATCHES["wide"](jrbd.fuse))
