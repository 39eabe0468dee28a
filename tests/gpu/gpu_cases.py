"""What the GPU kernels are checked on. Nothing here needs Pinocchio or MuJoCo."""

import functools
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from functions import guarded_loop
from jax import lax

import jrbd
from benchmarks.gpu.functions import FUNCTIONS
from jrbd._compiler.graph.nodes import MATH

PROBLEMS = 131
"""One whole block, and a little of another."""
EDGES = [0, 0.5, -0.5, 1, -1, 2.5, 1e10, -1e10, 2.0**31, -(2.0**31), 2.0**63, 1e30, -1e30, np.inf, -np.inf, np.nan]


def numbers(dtype):
    """Two floats and an integer for each problem. The first float takes every awkward value."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, PROBLEMS))
    x[: len(EDGES)] = EDGES
    return x.astype(dtype), y.astype(dtype), random.integers(-6, 7, PROBLEMS, np.int32)


def arithmetic(x, y, i):
    return jnp.stack(
        [x - y, y * y - x * y + 2, 1 - x * y, -x / y, x / 3, abs(x), jnp.sqrt(x), -y, jnp.floor(x), jnp.rint(x)]
    )


def elementary(x, y, i):
    binary = [jnp.arctan2(x, y), jnp.arctan2(-x, -abs(y)), jnp.fmod(x, y), abs(y) ** x]
    return jnp.stack([getattr(lax, name)(x) for name in MATH if name not in ("atan2", "fmod", "pow")] + binary)


def logic_and_integers(x, y, i):
    chosen = jnp.where(y > 0, np.int32(-3), i)
    flags = jnp.stack([x < y, x >= y, x == x, (i > 0) & ~(y > 0), chosen < 0, i <= 2])
    integers = jnp.stack(
        [-i * i, i * np.int32(2**30), lax.div(i + 9, i), chosen // 2, x.astype(np.int32), i.astype(int)]
    )
    return flags, integers.astype(np.int32), x.astype(int), i.astype(x.dtype) + y.astype(np.float32), jnp.maximum(x, y)


def loops_in_the_kernel(x, y, i):
    halvings = lax.while_loop(lambda c: abs(c[0]) > 0.1, lambda c: (c[0] / 2, c[1] + 1), (y, np.int32(-2)))
    nested = lax.fori_loop(0, i, lambda k, c: c + guarded_loop(jnp.stack([y, y])), y)
    counted = lax.scan(lambda c, _: (jnp.cos(c) * y / 4 + 0.5, None), y, length=400)[0]

    def stage(c, weight):
        return functools.reduce(lambda c, _: c * 0.9 + weight * y, range(40), c), None

    return *halvings, nested, counted, lax.scan(stage, y, jnp.linspace(-y, 1, 30))[0]


def _stacks(y, i, squash):
    def step(carry, t):
        z = functools.reduce(lambda z, _: z * 0.9 + t, range(90), squash(carry[0]))
        return (z, carry[1] + i), (-z, z > y, carry[1])

    return lax.scan(step, (y, i), jnp.linspace(-y, 1, 12), reverse=True)


def tables_in_the_kernel(x, y, i):
    carries, (zs, flags, _) = _stacks(y, i, jnp.sin)
    constants = jnp.asarray(np.random.default_rng(0).normal(size=(9, 40)), y.dtype)
    costly = lax.cond(y > 2, lambda: functools.reduce(lambda z, _: z / y - 1, range(60), y), lambda: -y)
    return carries, zs, zs[i], flags[i], constants[i, 3 * i], jnp.linspace(y, 1, 7)[i], costly


def joined_tables(x, y, i):
    _, (zs, _, _) = _stacks(y, i, jnp.tanh)
    return jnp.concatenate([y[None], zs, jnp.stack([-y, y * y]), zs])


def scatter(x, y, i):
    return jnp.zeros(20, y.dtype).at[jnp.stack([i, 2 * i, i])].add(jnp.stack([y, y * y, 1 + y])) * y


def loops_around_kernels(x, y, i):
    shrunk = lax.while_loop(lambda c: c[0] > 0.3, lambda c: (jnp.log1p(c[0]) * 0.8, c[1] + 1), (abs(y), i))
    return _stacks(y, i, jnp.arcsinh), shrunk


def product(x, y, i):
    """Large enough to be a node of its own, though made of few values."""
    values = jnp.stack([y, -y * y, y + 1, jnp.asarray(2, y.dtype), i.astype(y.dtype)])
    left, right = np.random.default_rng(0).integers(0, 5, (2, 17, 18))
    result = values[left] @ values[right[:16]].T
    return -result, result[0, :3] * y


NODES = {
    f.__name__: f
    for f in (
        *(arithmetic, elementary, logic_and_integers, loops_in_the_kernel, tables_in_the_kernel),
        *(joined_tables, scatter, loops_around_kernels, product),
    )
}
"""Between them, these have every kind of node."""

_LIMBS = {"two links": [2], "floating": [1, 1], "iiwa14": [7], "go2": [3, 3, 3, 3], "g1": [6, 6, 3, 7, 7]}


def _limbs(name, lengths, floating):
    """Chains of hinges on one root, with nothing in their geometry but right angles, as in most real robots."""
    builder, random = jrbd.Builder(name), np.random.default_rng(0)
    builder.add_link("root", 5.0, inertia=(0.1, 0.1, 0.1))
    for limb, length in enumerate(lengths):
        for k in range(length):
            link, parent = f"{limb}.{k}", f"{limb}.{k - 1}" if k else "root"
            builder.add_link(link, 1.0, random.uniform(-0.1, 0.1, 3), random.uniform(0.01, 0.02, 3))
            builder.add_joint(
                f"joint {link}", "revolute", parent, link, position=random.uniform(-0.2, 0.2, 3), axis=np.eye(3)[k % 3]
            )
    return builder.build(floating=floating)


@functools.cache
def robot_named(name):
    """The real robot if its file is beside the repository, or else one with as many joints in as many limbs."""
    lengths = _LIMBS[name]
    path = Path(__file__).parents[3] / f"shared/robots/{name}.urdf"
    if not path.exists():
        return _limbs(name, lengths, len(lengths) > 1)
    with warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        return jrbd.load(path, floating=len(lengths) > 1)


def states(robot, dtype, count=PROBLEMS):
    random = np.random.default_rng(0)
    q = random.normal(size=(count, robot.nq))
    if robot.nq > robot.nv:
        q[:, 3:7] /= np.linalg.norm(q[:, 3:7], axis=1, keepdims=True)
    return tuple(np.asarray(x, dtype) for x in (q, *random.normal(size=(2, count, robot.nv))))


DYNAMICS = FUNCTIONS | {
    "grad in the robot": jax.grad(lambda *arguments: jrbd.forward_dynamics(*arguments).sum()),
    "grad of a rollout": jax.grad(lambda *arguments: FUNCTIONS["rollout"](*arguments).sum(), (0, 1, 2, 3)),
}
"""Functions of a robot and a batch of states."""


def _held(robot):
    return jrbd.Constraint(robot.body_names[-1], kind="weld", point=[0, 0.1, 0.2], damping=10.0)


CONSTRAINED = {
    "value": lambda robot, *state: jrbd.constrained_dynamics(robot, *state, _held(robot)),
    "gradient": lambda robot, *state: jrbd.constrained_dynamics_gradient(robot, *state, _held(robot)),
    "grad": jax.grad(lambda robot, *state: jrbd.constrained_dynamics(robot, *state, _held(robot)).a.sum(), 1),
    "impulse": lambda robot, q, v, tau: jrbd.impulse_dynamics(robot, q, v, _held(robot)),
    "projection": lambda robot, q, v, tau: jrbd.project_configuration(robot, q, _held(robot)),
    "step": lambda robot, *state: jrbd.integrator(robot, *state, 0.01, passive=True, constraints=_held(robot)),
}
"""The same, under a rigid constraint."""


def landing_go2():
    """A plant, and states and inputs in which some of its feet touch the ground."""
    robot, random = jrbd.robots.go2(), np.random.default_rng(0)
    feet = [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")]
    plant = jrbd.Plant(robot, ground=0.0, shapes=feet)
    q = jrbd.integrate(robot, robot.keyframe("home"), random.normal(size=(PROBLEMS, robot.nv)) / 30)
    return plant, np.hstack([q, random.normal(size=(PROBLEMS, robot.nv))]), random.normal(size=(PROBLEMS, robot.nu))


def plant_step(plant, x, u):
    return jrbd.plant_step(plant, x, u, 0.002)


def smooth(w, x):
    return jnp.sin(w * x) * (w @ x)


def look_up(table, x):
    return table[(100 * x).astype(int)] @ x


def each(f):
    return jax.vmap(f, (None, 0))


W, X = np.array([0.3, -0.7, 0.9]), np.random.default_rng(0).normal(size=(2 * PROBLEMS, 3))
WIDE = np.random.default_rng(0).normal(size=(PROBLEMS, 5, 8))
BATCHES = {
    "one problem": lambda fuse: fuse(smooth)(W, X[0]),
    "no problem": lambda fuse: jax.value_and_grad(lambda w: each(fuse(smooth))(w, X[:0]).sum())(W),
    "sum of whole blocks": lambda fuse: jax.grad(lambda w: each(fuse(smooth))(w, X[:256]).sum())(W),
    "grid": lambda fuse: jax.grad(lambda w: jax.vmap(each(fuse(smooth)), (0, None))(w, X[:45]).sum())(X[:3]),
    "constant sums": lambda fuse: jax.grad(lambda w: each(fuse(lambda w, x: 2 * w[0] - w[2] * x))(w, X).sum())(W),
    "wide": lambda fuse: jax.vmap(fuse(lambda x: (x[0, ::3] * x[4, 1], -x.T, jnp.eye(4) * (x[0, 0] + 1), x[:0])))(WIDE),
    "look-up": lambda fuse: jax.value_and_grad(lambda w: each(fuse(look_up))(w, X).sum())(np.tile(W, 100)),
    "booleans": lambda fuse: each(fuse(lambda a, b: (a ^ b, ~jnp.tile(a & b, 4))))(W > 0, X > 0),
}
"""Ways to batch a function. Each takes `jrbd.fuse`, or else `jax.jit`."""


def assert_same(actual, expected, dtype):
    """To some tens of roundings: the GPU has its own elementary functions, and fuses other products."""
    tolerance = 2e-5 if dtype == np.float32 else 1e-13
    for k, (a, b) in enumerate(zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {k}"
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"result {k}")
