"""`capture` for JAX and for NumPy, whose direct call handles Python's objects in machine code."""

import gc
import inspect
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leaves import assert_same_leaves

import jrbd
from jrbd._compiler.cpu import cpython, runner

ROBOT = jrbd.robots.cartpole()
Q, V, TAU = np.random.default_rng(0).normal(size=(3, 2))
both = pytest.mark.parametrize("capture", [jrbd.capture, jrbd.numpy.capture], ids=["jax", "numpy"])


@both
@pytest.mark.parametrize("batch", [(), (1,), (3, 5), (200,), (0,)])
def test_traces_once_and_keeps_its_arguments_live(capture, batch):
    traces = []

    def step(robot, q, v, dt):
        traces.append(1)
        return jrbd.integrator(robot, q, v, TAU, dt)

    q = np.random.default_rng(1).normal(size=(*batch, 2))
    captured = capture(step, ROBOT, 0 * q, V, 0.1)
    assert inspect.isbuiltin(captured) or capture is jrbd.capture or batch in [(200,), (0,)]
    for robot in (ROBOT, ROBOT.replace(gravity=[1, 0, -2])):
        for v, dt in [(V, 0.2), (V[::-1], np.float64(0.3)), ([1, 2], 1), (jnp.asarray(V), np.array(0.4))]:
            result = captured(robot, q, v, dt)
            assert isinstance(result, jrbd.State)
            assert_same_leaves(result, jrbd.integrator(robot, q, v, TAU, dt))
    assert traces == [1]


@both
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((ROBOT, np.zeros(3), "pole"), r"`q` has shape \(3,\).*captured for shape \(2,\)"),
        ((ROBOT, np.zeros((1, 2)), "pole"), r"`q` has shape \(1, 2\)"),
        ((ROBOT, 1.0, "pole"), r"`q` has shape \(\)"),
        ((ROBOT, Q.astype(np.float32), "pole"), "dtype float32.*dtype float64"),
        ((ROBOT, Q.astype(np.int64), "pole"), "dtype int64"),
        ((ROBOT, [[1], [2, 3]], "pole"), "`q` is not an array"),
        ((ROBOT, None, "pole"), "`q` has dtype object"),
        ((ROBOT, "ab", "pole"), "`q` has dtype <U2"),
        ((ROBOT, Q, "cart"), "`frame` is 'cart'"),
        ((jrbd.robots.panda(), Q, "pole"), "`robot` differs"),
        ((jrbd.stack([ROBOT] * 2), Q, "pole"), r"`robot.inertia` has shape \(2, 2, 10\)"),
        ((ROBOT, Q), r"\(robot, q, frame\), but got 2"),
        ((), "but got 0"),
    ],
)
def test_refuses_other_arguments(capture, args, message, made={}):  # noqa: B006
    if capture not in made:
        made[capture] = capture(jrbd.frame_jacobian, ROBOT, Q, "pole")
    with pytest.raises(jrbd.Error, match=message):
        made[capture](*args)


@both
def test_refuses_tracers(capture):
    with pytest.raises(jrbd.Error, match="is traced"):
        jax.jit(capture(jnp.sin, Q))(Q)


@pytest.mark.parametrize(
    "f", [np.sin, lambda q: math.sin(q[0]), lambda q: q if q[0] else -q, lambda q: np.linalg.inv(jnp.diag(q))]
)
def test_advises_against_what_needs_values(f):
    for call in (jrbd.capture, jrbd.numpy.capture, jrbd.export, lambda f, q: jrbd.numpy.fuse(f)(q)):
        with pytest.raises(jrbd.Error, match=r"Use `jax\.numpy` in place of") as caught:
            call(f, Q)
        assert isinstance(caught.value, type(caught.value.__cause__))


def test_keeps_its_precision_whatever_the_later_mode():
    double = jrbd.capture(jrbd.crba, ROBOT, Q)
    with jax.enable_x64(False):
        single, on_numpy = jrbd.capture(jrbd.crba, ROBOT, Q), jrbd.numpy.capture(jrbd.numpy.crba, ROBOT, Q)
        widened = jrbd.numpy.capture(jrbd.crba, ROBOT, Q.astype(np.float32))
        results = [double(ROBOT, Q), on_numpy(ROBOT, Q)]
    assert_same_leaves(results, [jrbd.crba(ROBOT, Q)] * 2)
    assert single(ROBOT, Q).dtype == np.float32 and widened(ROBOT, Q.astype(np.float32)).dtype == np.float64


def test_arrays_that_the_kernel_cannot_read_in_place():
    A = np.arange(6.0).reshape(2, 3)
    captured = jrbd.numpy.capture(lambda A: A @ A.T, A)
    unaligned = np.frombuffer(b"\0" + A.tobytes(), offset=1).reshape(2, 3)
    for x in (np.asfortranarray(A), np.repeat(A, 2, 1)[:, ::2], unaligned, pickle.loads(pickle.dumps(A))):
        assert_same_leaves(captured(x), A @ A.T)
    assert_same_leaves(captured(A.astype(">f8")), A @ A.T)


def test_sees_changes_inside_its_examples():
    robot, gains = jax.tree.map(np.array, ROBOT), {"kp": 2.0}
    gravity = jrbd.numpy.capture(jrbd.generalized_gravity, robot, Q)
    scaled = jrbd.numpy.capture(lambda gains, q: gains["kp"] * q, gains, Q)
    robot.gravity[:], gains["kp"] = 0, 3.0
    assert_same_leaves([gravity(robot, Q), scaled(gains, Q)], [0 * Q, 3 * Q])


def test_a_network_is_an_argument_like_any_other():
    networks = [eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(seed)) for seed in range(2)]
    captured = jrbd.numpy.capture(lambda network, q: network(q), networks[0], Q)
    assert inspect.isbuiltin(captured)
    assert_same_leaves([captured(network, V) for network in networks], [network(V) for network in networks])


def test_results_are_fresh_and_of_any_type():
    def f(x, i, flag):
        return {"same": x, "again": x, "empty": x[:0], "i": i + 1, "flag": ~flag, "constant": jnp.ones(2)}

    args = Q, np.array(3, np.int32), np.array(True)
    captured = jrbd.numpy.capture(f, *args)
    first, second = captured(*args), captured(*args)
    assert inspect.isbuiltin(captured)
    assert_same_leaves(first, f(*map(jnp.asarray, args)))
    assert all(y.flags.owndata and y.flags.writeable and y is not second[key] for key, y in first.items())


@pytest.mark.parametrize("f", [jrbd.forward_dynamics, jrbd.inverse_dynamics_gradient])
def test_reference_counts(f):
    q, strided, wrong = Q.copy(), np.repeat(Q, 2)[::2], np.zeros(3)
    captured = jrbd.numpy.capture(f, ROBOT, q, V, TAU)

    def counts():
        for _ in range(200):
            results = [weakref.ref(y) for x in (q, strided) for y in jax.tree.leaves(captured(ROBOT, x, V, TAU))]
            assert not any(result() is not None for result in results)
            with pytest.raises(jrbd.Error):
                captured(ROBOT, wrong, V, TAU)
        gc.collect()
        return list(map(sys.getrefcount, (q, strided, wrong, ROBOT, ROBOT.inertia, np.empty, captured.__self__)))

    assert counts() == counts()
    owner = weakref.ref(captured.__self__)
    captured = None
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize("batch", [(), (9,)])  # A batch lets go of the interpreter's lock.
def test_threads(batch):
    states = np.random.default_rng(2).normal(size=(4, 3, *batch, 2))
    captured = jrbd.numpy.capture(jrbd.forward_dynamics, ROBOT, *states[0])

    def repeats(state):
        expected = captured(ROBOT, *state)
        return all((captured(ROBOT, *state) == expected).all() for _ in range(2000))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(repeats, states))


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_a_batch_is_shared_out_over_threads(monkeypatch, threads):
    monkeypatch.setattr(runner, "thread_count", lambda: threads)
    states = np.random.default_rng(3).normal(size=(2, 3, 100_003, 2))
    captured = jrbd.numpy.capture(jrbd.forward_dynamics, ROBOT, *states[0])
    assert inspect.isbuiltin(captured)
    expected = [np.asarray(jrbd.forward_dynamics(ROBOT, *state)) for state in states]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda k: (captured(ROBOT, *states[k % 2]) == expected[k % 2]).all(), range(40)))


def test_goes_through_xla_where_no_one_kernel_will_do(monkeypatch):
    A, Qs = np.eye(2) + 1, np.stack([Q, V])
    for f, args in [
        (jnp.linalg.eigvalsh, (A,)),
        (jnp.sin, (np.ones(3000),)),
        (jrbd.crba, (ROBOT.replace(backend="xla"), Q)),
        (lambda q: jrbd.crba(ROBOT, q.T), (Qs,)),
        (lambda q: 2 * jrbd.crba(ROBOT, q), (Qs,)),
        (lambda q: (jrbd.crba(ROBOT, q), q), (Qs,)),
    ]:
        captured = jrbd.numpy.capture(f, *args)
        assert not inspect.isbuiltin(captured)
        assert_same_leaves(captured(*args), f(*args))
    monkeypatch.setattr(cpython, "layout_is_known", lambda: False)
    assert_same_leaves(jrbd.numpy.capture(jnp.sin, Q)(Q), np.sin(Q))
