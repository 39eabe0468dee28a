"""Checks that need several devices, and so a process of their own: `python sharded.py`."""

import itertools
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType

import jrbd

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
warnings.simplefilter("error", jrbd.FallbackWarning)

W, X = np.array([0.3, -0.7, 0.9]), np.random.default_rng(0).normal(size=(12, 6, 3))
EXCHANGES = re.compile(r" (all-gather|all-to-all|collective-permute)(?:-start)?\(")


def smooth(w, x):
    return jnp.sin(w * x) * (w @ x)


def each(f):
    return jax.vmap(f, (None, 0))


def grid(f):
    return each(each(f))


def with_gradients(mapped):
    def loss(w, x):
        y = mapped(w, x)
        return (y**2).sum(), y

    return jax.grad(loss, (0, 1), has_aux=True)


def in_scan(f):
    return lambda w, x: jax.lax.scan(lambda x, _: (each(f)(w, x), None), x, length=3)[0]


def outer(f):
    """Each operand is broadcast along one axis of the batch."""
    return lambda w, x: jax.vmap(each(f), (0, None))(w * x[:, 0], w * X[0])


def closing_over(f):
    """A kernel around another, which reads the sharded operand from its closure."""
    return each(lambda w, x: jrbd.fuse(lambda w: f(w, x))(w))


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-12), actual, expected)


def check(mesh, spec, transform, x, reference=None, backend="auto", is_sharded=True):
    """The values and gradients are those of one device, and no device sees another's problems."""
    expected = jax.jit(with_gradients((reference or transform)(smooth)))(W, x)
    sharded = jax.device_put(x, jax.NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        compiled = jax.jit(with_gradients(transform(jrbd.fuse(smooth, backend=backend)))).lower(W, sharded).compile()
        actual = compiled(W, sharded)
    assert_close(actual, expected)
    assert ('custom_call_target="jrbd' in compiled.as_text()) == (backend == "auto")
    if is_sharded:
        assert not EXCHANGES.search(compiled.as_text()), compiled.as_text()
        assert actual[1].sharding.is_equivalent_to(sharded.sharding, x.ndim), actual[1].sharding


def check_meshes(kind):
    line = jax.make_mesh((4,), ("i",), axis_types=(kind,))
    square = jax.make_mesh((2, 2), ("i", "j"), axis_types=(kind, kind))
    rows = X[:, 0]
    check(line, P("i"), each, rows)
    check(line, P("i"), each, rows[:4])  # One problem on each device.
    check(line, P("i"), each, rows, backend="xla")
    check(line, P(), each, rows)
    check(line, P("i"), in_scan, rows)
    check(line, P("i"), outer, X)
    check(square, P("j"), each, rows)
    check(square, P(("j", "i")), each, rows)
    check(square, P("j", "i"), grid, X)
    check(square, P(None, "i"), grid, X)
    check(line, P(None, "i"), lambda f: lambda w, x: each(f)(x[0], x), X[:3, :4, 0], is_sharded=False)

    specs = {"in_specs": (P(), P("i")), "out_specs": P("i")}
    check(line, P("i"), lambda f: jax.shard_map(each(f), **specs), rows, each)
    check(line, P("i"), lambda f: jax.shard_map(each(f), **specs), rows, each, backend="xla")
    check(line, P("i"), lambda f: jax.shard_map(closing_over(f), **specs), rows, each)
    check(line, P("i"), closing_over, rows, each)
    # At the edge of such a `shard_map`, jax 0.10 gathers the other explicit axes, whatever the function.
    stays = kind == AxisType.Auto or jax.__version_info__ >= (0, 11)
    check(square, P("i", "j"), lambda f: jax.shard_map(grid(f), axis_names={"i"}, **specs), X, grid, is_sharded=stays)


def check_dynamics(kind):
    """Bare calls, with no `jit` and no mesh in scope, and the gradient in a robot's parameters."""
    robot, mesh = jrbd.robots.cartpole(), jax.make_mesh((4,), ("i",), axis_types=(kind,))
    state = tuple(X[:, :3, :2].swapaxes(0, 1))
    sharded = jax.device_put(state, jax.NamedSharding(mesh, P("i")))
    result = jrbd.forward_dynamics(robot, *sharded)
    assert_close(result, jrbd.forward_dynamics(robot, *state))
    assert result.sharding.is_equivalent_to(sharded[0].sharding, 2)
    # Batched arguments that are not sharded, such as a target's weights, follow those that are.
    assert_close(jrbd.forward_dynamics(robot, state[0], sharded[1], state[2]), result)
    error = jax.jit(lambda q, p: jrbd.pose_error(robot, q, jrbd.Target(robot.frame_names[-1], p)))
    assert_close(error(sharded[0], X[:, 0]), error(state[0], X[:, 0]))

    gradient = jax.jit(jax.grad(lambda robot, state: (jrbd.forward_dynamics(robot, *state) ** 2).sum()))
    expected = gradient(robot, state)
    with jax.set_mesh(mesh):
        assert_close(gradient(robot, sharded), expected)
        assert not EXCHANGES.search(gradient.lower(robot, sharded).compile().as_text())


def check_rollouts():
    """Derivatives are traced after the mesh has gone out of scope, from rules that were traced while it was there."""
    robot, x0, us = jrbd.robots.cartpole(), X[:, :4, 0], X[:, :3, 1:2]
    mesh = jax.make_mesh((4,), ("i",), axis_types=(AxisType.Explicit,))
    sharded = jax.device_put((x0, us), jax.NamedSharding(mesh, P("i")))

    def rollout(robot, inputs):
        return jrbd.rollout(robot, *inputs, 0.01)

    expected = jax.tree.leaves(jax.jit(with_gradients(rollout))(robot, (x0, us)))
    mapped = jax.shard_map(rollout, mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"))
    for f, backend in itertools.product((rollout, mapped), ("auto", "xla")):
        arguments = robot.replace(backend=backend), sharded
        with jax.set_mesh(mesh):
            compiled = jax.jit(with_gradients(f)).lower(*arguments).compile()
            assert_close(jax.tree.leaves(compiled(*arguments)), expected)
        assert not EXCHANGES.search(compiled.as_text())


def check_terrain(kind):
    terrain, mesh = jrbd.Terrain(X[:, 0], 0.3, (-1, -0.3)), jax.make_mesh((4,), ("i",), axis_types=(kind,))
    xy, heights = X[:, 0, :2], jax.jit(with_gradients(jrbd.terrain_height))
    sharded = jax.device_put(xy, jax.NamedSharding(mesh, P("i")))
    expected = jax.tree.leaves(heights(terrain, xy))
    with jax.set_mesh(mesh):
        compiled = heights.lower(terrain, sharded).compile()
        assert_close(jax.tree.leaves(compiled(terrain, sharded)), expected)
    assert not EXCHANGES.search(compiled.as_text())

    captured = jrbd.capture(jrbd.terrain_height, terrain, sharded)
    with np.testing.assert_raises_regex(jrbd.Error, "other devices"):
        captured(terrain, jax.device_put(xy, jax.devices()[1]))


def check_export(kind):
    mesh = jax.make_mesh((4,), ("i",), axis_types=(kind,))
    spec = jax.ShapeDtypeStruct((12, 3), float, sharding=jax.NamedSharding(mesh.abstract_mesh, P("i")))
    exported = jax.export.export(jax.jit(lambda x: each(jrbd.fuse(smooth, backend="xla"))(W, x)))(spec)
    assert_close(exported.call(jax.device_put(X[:, 0], jax.NamedSharding(mesh, P("i")))), each(smooth)(W, X[:, 0]))


def check_uneven():
    """XLA pads a batch that does not divide among the devices. The padding must not reach a sum."""

    def constrained(f):
        return lambda w, x: each(lambda w, x: f(w, x + 1))(w, jax.lax.with_sharding_constraint(x, P("i")))

    mesh = jax.make_mesh((4,), ("i",), axis_types=(AxisType.Auto,))
    for count in (7, 10):
        check(mesh, P(), constrained, X[:count, 0], lambda f: lambda w, x: each(f)(w, x + 1), is_sharded=False)


# A context, not the global flag: XLA may call back from a thread of its own, where the context does not hold.
with jax.enable_x64(True):
    for kind in (AxisType.Auto, AxisType.Explicit):
        check_meshes(kind)
        check_dynamics(kind)
        check_terrain(kind)
        check_export(kind)
    check_rollouts()
    check_uneven()
