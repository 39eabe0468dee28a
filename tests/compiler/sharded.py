"""Checks that need several devices, and so a process of their own."""

import jax
import jax.numpy as jnp
import numpy as np

import jrbd

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)


def smooth(p, x):
    return jnp.sin(p * x) * (p @ x)


def check(mapped, x):
    def outcome(f):
        return jax.jit(jax.value_and_grad(lambda p, x: (mapped(f)(p, x) ** 2).sum(), (0, 1)))(P, x)

    jax.tree.map(np.testing.assert_allclose, outcome(jrbd.fuse(smooth)), outcome(smooth))


P, X = np.array([0.3, -0.7, 0.9]), np.random.default_rng(0).normal(size=(20, 3))
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("batch",), axis_types=(kind,))
    sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("batch")))
    specs = dict(mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P("batch"))
    with jax.set_mesh(mesh):
        check(lambda f: jax.vmap(f, (None, 0)), sharded)
        check(lambda f, specs=specs: jax.shard_map(jax.vmap(f, (None, 0)), **specs), sharded)
