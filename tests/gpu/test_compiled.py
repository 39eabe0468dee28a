"""The lowering for CUDA, and XLA's real pipeline down to cubins, with no GPU."""

import re

import jax
import numpy as np
import pytest
from gpu_cases import CONSTRAINED, DYNAMICS, NODES, W, X, each, numbers, robot_named, smooth, states

import jrbd
from benchmarks.gpu import deviceless, traffic
from benchmarks.gpu.functions import FUNCTIONS
from jrbd._compiler.gpu import mosaic

pytestmark = pytest.mark.skipif(mosaic.obstacle() is not None, reason=str(mosaic.obstacle()))
needs_plugin = pytest.mark.skipif(deviceless.obstacle() is not None, reason=str(deviceless.obstacle()))


def cubins(f, *arguments):
    kernels = deviceless.compiled(f, *deviceless.placed(arguments)).kernels
    assert kernels and all(kernel.architecture.startswith("sm_90") for kernel in kernels)
    return kernels


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("robot", ["iiwa14", "go2"])
def test_lowering_holds_a_kernel(robot, name):
    robot = robot_named(robot)
    with jax.enable_x64(False):
        traced = jax.jit(FUNCTIONS[name]).trace(robot, *states(robot, np.float32))
        assert "@mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


_BOXES = jrbd.Obstacles("box", np.full((30, 3), 0.1), np.linspace([0.5, -1, 0.2], [0.5, 1, 0.8], 30))
_TOOL = jrbd.Target("panda_hand_tcp", [0.4, 0, 0.6])
WITH_OBSTACLES = {
    "distances": lambda robot, q: jrbd.distances(robot, q, _BOXES),
    "clearance's gradient": lambda robot, q: jax.grad(lambda q: jrbd.clearance(robot, q, _BOXES).sum())(q),
    "inverse_kinematics": lambda robot, q: jrbd.inverse_kinematics(robot, _TOOL, q, obstacles=_BOXES),
    "differential_ik": lambda robot, q: jrbd.differential_ik(robot, q, _TOOL.frame, q[:, :6], 0.01, obstacles=_BOXES),
}


@pytest.mark.filterwarnings("error::jrbd.FallbackWarning")
@pytest.mark.parametrize("name", WITH_OBSTACLES)
def test_collision_functions_lower_to_kernels(name):
    robot = jrbd.robots.panda()
    with jax.enable_x64(False):
        traced = jax.jit(WITH_OBSTACLES[name]).trace(robot, states(robot, np.float32)[0])
        assert "@mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.filterwarnings("error::jrbd.FallbackWarning")
def test_optimal_control_lowers_to_kernels():
    def solve(x0):
        problem = jrbd.robots.cartpole(), x0, np.zeros((32, 1), np.float32), 0.02, lambda x, u, t: u, lambda x: x
        sampled = jrbd.mppi(*problem, key=jax.random.key(0), noise=1.0)
        return jrbd.ilqr(*problem, inequality=lambda x, u, t: x - 1).us.sum(), sampled

    with jax.enable_x64(False):
        traced = jax.jit(jax.vmap(jax.grad(solve, has_aux=True))).trace(np.zeros((256, 4), np.float32))
        assert "@mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("name", CONSTRAINED)
def test_rigid_constraints_lower(name):
    robot = robot_named("iiwa14")
    with jax.enable_x64(False):
        traced = jax.jit(CONSTRAINED[name]).trace(robot, *states(robot, np.float32))
        assert "@mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@needs_plugin
@pytest.mark.parametrize("name", ["inverse_dynamics", "forward_dynamics"])
def test_an_arm_compiles_to_128_registers_without_spills(name):
    robot = robot_named("iiwa14")
    with jax.enable_x64(False):
        (kernel,) = cubins(DYNAMICS[name], robot, *states(robot, np.float32))
    assert kernel.registers <= 128 and (kernel.spill_stores, kernel.spill_loads) == (0, 0)


@needs_plugin
@pytest.mark.parametrize("name", ["crba", "forward_dynamics_gradient", "rollout"])
def test_a_ragged_batch_is_one_launch_that_moves_no_more_than_it_must(name):
    robot, function = robot_named("two links"), FUNCTIONS[name].function
    arrays = jax.eval_shape(FUNCTIONS[name].arrays, robot, *states(robot, np.float64, 10_001))
    launches, moved = traffic.measured(deviceless.compiled(function, *deviceless.placed((robot, *arrays))).text)
    assert launches == 1 and moved < 1.01 * traffic.ideal_bytes(arrays, jax.eval_shape(function, robot, *arrays))


@needs_plugin
@pytest.mark.parametrize(
    "robot, name, dtype",
    [
        ("go2", "crba", np.float64),
        ("g1", "forward_dynamics", np.float32),
    ],
)
def test_robots_compile(robot, name, dtype):
    robot = robot_named(robot)
    with jax.enable_x64(dtype == np.float64):
        assert len(cubins(DYNAMICS[name], robot, *states(robot, dtype))) == 1


@needs_plugin
def test_every_kind_of_node_compiles():
    def everything(*xs):
        return [jax.vmap(jrbd.fuse(f))(*xs) for f in NODES.values()]

    with jax.enable_x64(False):
        assert len(cubins(everything, *numbers(np.float32))) >= len(NODES)


@needs_plugin
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_batch_stays_sharded(kind):
    mesh = jax.sharding.Mesh(deviceless.devices(2), ("i",), axis_types=(kind,))
    w, x = (deviceless.placed(a, jax.NamedSharding(mesh, spec)) for a, spec in ((W, jax.P()), (X, jax.P("i"))))
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        text = deviceless.compiled(jax.grad(lambda w, x: each(jrbd.fuse(smooth))(w, x).sum(), (0, 1)), w, x).text
    assert "mosaic_gpu" in text and re.search(r" all-reduce(-start)?\(", text) and "all-gather" not in text
