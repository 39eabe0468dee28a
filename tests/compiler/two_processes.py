"""One of two processes that share a batch: `python two_processes.py PORT INDEX`."""

import sys
import warnings

import jax
import numpy as np
from jax.sharding import AxisType

import jrbd

port, index = map(int, sys.argv[1:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate")
warnings.simplefilter("error", jrbd.FallbackWarning)


def loss(robot, state):
    accelerations = jrbd.forward_dynamics(robot, *state)
    return (accelerations**2).sum(), accelerations


robot, state = jrbd.robots.cartpole(), tuple(np.random.default_rng(0).normal(size=(3, 20, 2)))
gradient, own = jax.jit(jax.grad(loss, has_aux=True)), slice(10 * index, 10 * index + 10)
expected_gradient, expected = jax.device_get(gradient(robot, state))
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("batch",), axis_types=(kind,))
    sharding = jax.NamedSharding(mesh, jax.P("batch"))
    sharded = tuple(jax.make_array_from_process_local_data(sharding, x[own]) for x in state)
    with jax.set_mesh(mesh):
        compiled = gradient.lower(robot, sharded).compile()
        actual_gradient, actual = compiled(robot, sharded)
    assert "all-gather" not in compiled.as_text() and 'custom_call_target="jrbd' in compiled.as_text()
    np.testing.assert_allclose(np.concatenate([shard.data for shard in actual.addressable_shards]), expected[own])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), actual_gradient, expected_gradient)
