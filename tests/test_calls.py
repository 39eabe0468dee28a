"""The direct route from the host's arrays to a kernel: it is taken, it compiles once, and it is never stale."""

import collections
import contextlib
import copy
import dataclasses
import gc
import pickle
import subprocess
import sys
import warnings
import weakref

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import jrbd
import jrbd.numpy as jn
import jrbd.torch as jt
from jrbd import _boundary
from jrbd._compiler import closures, route
from jrbd._compiler.cpu import cpython, engine, launch
from jrbd._front_ends import tensors

ROBOT = jrbd.robots.cartpole()
Q, V, TAU = np.random.default_rng(0).normal(size=(3, 2))


def assert_close(actual, expected, tolerance=1e-12):
    actual, expected = (list(map(np.asarray, jax.tree.leaves(tree))) for tree in (actual, expected))
    chex.assert_trees_all_equal_shapes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def refusing(*places):
    """Fails if any of these, each an owner and a name, is called."""
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in places:
            patch.setattr(owner, name, lambda *_, name=name, **__: pytest.fail(f"`{name}` was called"))
        yield


XLA, COMPILER, PYTHON = (_boundary._Boundary, "on_jax"), (engine, "object_code"), (launch.Launch, "__call__")


def test_any_size_of_batch_takes_the_same_machine_code():
    def states(*batch):
        return np.random.default_rng(0).normal(size=(*batch, 2)), V, np.ones((*batch, 2))

    for batch in [(1,), (2, 2)]:
        jn.forward_dynamics(ROBOT, *states(*batch))
    batches = [(1,), (2,), (7,), (100_001,), (3, 5), (1, 1)]
    with refusing(XLA, COMPILER, PYTHON):
        results = [jn.forward_dynamics(ROBOT, *states(*batch)) for batch in batches]
    for batch, result in zip(batches, results):
        np.testing.assert_array_equal(result, jrbd.forward_dynamics(ROBOT, *states(*batch)), strict=True)
    assert jn.forward_dynamics(ROBOT, *states(0)).shape == (0, 2)
    with pytest.raises(jrbd.Error, match="do not broadcast"):
        jn.forward_dynamics(ROBOT, np.ones((3, 2)), V, np.ones((4, 2)))
    with pytest.raises(jrbd.Error, match=r"`q` has shape \(3, 1\)"):
        jn.forward_dynamics(ROBOT, np.ones((3, 1)), V, np.ones((3, 2)))


@pytest.mark.parametrize("shapes", [[(4, 1), (3,)], [(2, 1, 3), (2, 5, 3)], [(1,), (6,)], [(6,), (1, 1)]])
def test_batches_that_broadcast(shapes):
    q, v = (np.random.default_rng(k).normal(size=(*shape, 2)) for k, shape in enumerate(shapes))
    expected = jrbd.nonlinear_effects(ROBOT, q, v)
    with refusing(XLA):
        assert_close([jn.nonlinear_effects(ROBOT, q, v) for _ in range(2)], [expected] * 2)


def test_a_look_up_in_a_large_table_takes_the_route():
    random = np.random.default_rng(0)
    terrain, xy = jrbd.Terrain(random.normal(size=(300, 300)), 0.1), random.uniform(-1, 31, (50, 2))
    with refusing(XLA):
        heights = jn.terrain_height(terrain, xy)
    assert_close(heights, jrbd.terrain_height(terrain, xy))


def test_a_target_is_frozen():
    target = jrbd.Target("tip", np.zeros(3))
    with pytest.raises(AttributeError):
        target.weight = 2.0
    assert not any(leaf.flags.writeable for leaf in jax.tree.leaves(target))


def test_other_robots_targets_and_lists_need_no_python():
    def calls(robot, k):
        q, target = Q + k, jrbd.Target("tip", [k, 0, 1.0], np.eye(3), weight=k)
        return lambda m: [
            m.integrator(robot, q, q, q, 0.1 * k, f_ext=np.full((2, 6), k)),
            m.end_effector_pose(robot, q, frame=["tip", "cart"]),
            m.end_effector_pose(robot, q, frame=["cart", "tip"]),
            m.frame_cost(robot, np.r_[q, q], target, k),
            m.kinematics(robot, q).world_position("tip", [0, k, 0]),
        ]

    calls(ROBOT, 1.0)(jn)
    others = [ROBOT.replace(gravity=[1, 2, 3]), pickle.loads(pickle.dumps(ROBOT)), jrbd.robots.cartpole()]
    for k, robot in enumerate(others):
        with refusing(XLA, COMPILER, PYTHON), jax.enable_x64(False):
            actual = calls(robot, k + 2.0)(jn)
        assert_close(actual, calls(robot, k + 2.0)(jrbd))


@pytest.mark.parametrize("module", [jn, jt, jrbd], ids=["numpy", "torch", "jax"])
def test_sees_every_change_in_place(module):
    robot, q = jax.tree.map(np.array, ROBOT), Q.copy()
    given = torch.from_numpy(q) if module is jt else q
    for change in (0.0, 0.0, 1.0, 2.0):
        robot.gravity[0], q[1] = change, q[1] + change
        expected = jax.jit(jrbd.generalized_gravity)(ROBOT.replace(gravity=robot.gravity), q.copy())
        assert_close(module.generalized_gravity(robot, given), expected)


def test_what_is_static_is_compared_at_every_call():
    frames, slow = ["tip"], ROBOT.replace(friction=1.0)
    for frames[0] in ("tip", "tip", "cart"):
        assert_close(jn.fk_batched(ROBOT, Q, frames), jrbd.fk_batched(ROBOT, Q, frames))
    for robot in (slow, slow, slow.replace(friction_width=3.0)):
        assert_close(jn.passive_torque(robot, Q, V), jrbd.passive_torque(robot, Q, V))
    for passive in (True, False):
        assert_close(jn.rnea(slow, Q, V, passive=passive), jrbd.rnea(slow, Q, V, passive=passive))


GAIN = 1.0


class Controller:
    def __init__(self):
        self.gain, self.log = 1.0, []

    def scaled(self, x):
        return self.gain * GAIN * x


@pytest.mark.parametrize("module", [jn, jrbd], ids=["numpy", "jax"])
def test_a_function_is_traced_again_only_when_what_it_reads_has_changed(module, monkeypatch):
    array, table, number, controller, traces = np.ones(4), {"gain": [1.0]}, 1.0, Controller(), []

    def step(x, u):
        traces.append(1)
        return controller.scaled(x) * array * table["gain"][0] * number

    def slope():
        return module.linearize(ROBOT, step, np.ones(4), np.ones(1))[0][0, 0]

    slopes, count = [slope()], len(traces)
    controller.log.append("not read")
    assert slope() == 1 and len(traces) == count
    array[0] = 2
    slopes.append(slope())
    table["gain"][0], number = 3.0, 5.0
    slopes.append(slope())
    controller.gain = 7.0
    slopes.append(slope())
    monkeypatch.setitem(globals(), "GAIN", 11.0)
    assert [*slopes, slope()] == [1, 2, 30, 210, 2310]


class Policy(eqx.Module):
    weights: np.ndarray

    def __call__(self, x, u):
        return GAIN * (self.weights @ x) + u


def test_a_policy_is_never_stale(monkeypatch):
    policy, arguments = Policy(np.ones((1, 4))), (ROBOT, np.ones(4), np.ones((2, 1)), 0.01)
    for gain, weight in [(1.0, 1.0), (1.0, 1.0), (1.0, 2.0), (3.0, 2.0)]:
        monkeypatch.setitem(globals(), "GAIN", gain)
        policy.weights[:] = weight
        xs = jn.rollout(*arguments, policy=policy)
        assert_close(xs[1], jn.plant_step(ROBOT, xs[0], [4 * gain * weight + 1], 0.01))


def test_a_gain_that_changes_in_place_is_read_anew_in_float32():
    gain = np.ones((1, 4))

    def policy(x, _):
        return jnp.dot(gain, x)

    with jax.enable_x64(False):
        for value in (1.0, 2.0):
            gain[:] = value
            xs = jrbd.rollout(ROBOT, np.ones(4), np.ones((1, 1)), 0.01, policy=policy)
            np.testing.assert_allclose(xs[1], jrbd.plant_step(ROBOT, xs[0], [4 * value], 0.01), 1e-5)


@dataclasses.dataclass(slots=True)
class Settings:
    gain: float
    others: dict

    def __getitem__(self, key):
        return self.others[key]


def test_a_change_is_noticed_however_a_function_reads_it():
    settings, mapping, modes, tensor = Settings(1, {"gain": 1}), collections.UserDict(gain=1), {1}, torch.ones(1)
    for read, change in [
        (lambda: settings.gain, lambda: setattr(settings, "gain", 2)),
        (lambda: [getattr(settings, name) for name in ["gain"]], lambda: setattr(settings, "gain", 3)),
        (lambda: settings["gain"], lambda: settings.others.update(gain=2)),
        (lambda: mapping["gain"], lambda: mapping.update(gain=2)),
        (lambda: 2 in modes, lambda: modes.add(2)),
        (lambda: tensor.numpy(), lambda: tensor.mul_(2)),
    ]:
        before = closures.version(read)
        assert closures.version(read) == before
        change()
        assert closures.version(read) != before


def test_a_data_frame_counts_by_its_numbers():
    frame = pytest.importorskip("pandas").DataFrame({"gain": [1.0], "name": ["a"]})

    def read():
        return frame["gain"].to_numpy()

    before = closures.version(read)
    assert closures.version(read) == before
    frame.loc[0, "gain"] = 2.0
    assert closures.version(read) != before


def test_a_second_bare_call_hands_over_none_of_the_robot(monkeypatch):
    robot, q, given = jax.tree.map(np.array, ROBOT), jnp.asarray(Q), []
    callee = route.CALLEES[jrbd.crba]
    expected = jrbd.crba(robot, q)
    monkeypatch.setattr(callee, "_jitted", lambda *args, call=callee._jitted: given.extend(args[1:]) or call(*args))
    with refusing((jax, "device_put")):
        assert_close(jrbd.crba(robot, q), expected)
    assert all(isinstance(x, jax.Array) for x in given)
    with jax.enable_x64(False):
        assert jrbd.crba(robot, Q).dtype == np.float32
    held = weakref.ref(given[-1])
    del robot, given[:]
    gc.collect()
    assert held() is None


def test_the_hosts_arrays_stay_on_the_cpu_when_jax_would_choose_another_device():
    script = """if True:
        import jax, numpy as np, jrbd
        jax.config.update("jax_num_cpu_devices", 2)
        cpu, other = jax.devices()
        jax.config.update("jax_default_device", other)
        jax.default_backend = lambda: "gpu"
        from jrbd._front_ends import on_numpy
        on_numpy.from_jax = lambda y: y.device
        robot = jrbd.robots.cartpole().replace(backend="xla")
        assert jrbd.crba(robot, np.ones(2)).device == other
        assert jrbd.numpy.crba(robot, np.ones(2)) == cpu
        assert jrbd.numpy.capture(jrbd.crba, robot, np.ones(2))(robot, np.ones(2)) == cpu
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_bad_input_is_refused_after_good():
    for _ in range(2):
        jn.rnea(ROBOT, Q, V, passive=True), jn.minv(ROBOT, Q)
    for q, message in [(Q[:1], "has shape"), (Q + 0j, "real numbers"), (None, "is None"), ("ab", "real numbers")]:
        with pytest.raises(jrbd.Error, match=message):
            jn.rnea(ROBOT, q, V, passive=True)
    with pytest.raises(jrbd.Error, match="True or False"):
        jn.rnea(ROBOT, Q, V, passive="no")
    with pytest.raises(TypeError, match="pasive"):
        jn.rnea(ROBOT, Q, V, pasive=True)
    with pytest.raises(jrbd.Error, match=r"robot\.gravity"):
        jn.minv(eqx.tree_at(lambda robot: robot.gravity, ROBOT, np.zeros(2)), Q)
    singular = ROBOT.replace(inertia=0)
    assert_close(jn.minv(eqx.tree_at(lambda robot: robot.inertia, singular, ROBOT.inertia), Q), jn.minv(ROBOT, Q))
    with pytest.raises(jrbd.Error, match="is singular"):
        jn.minv(singular, Q)


def test_a_check_of_values_sees_each_change():
    robot = ROBOT.replace(damping=5.0)
    for dt, is_unstable in [(1e-4, False)] * 3 + [(1.0, True)] * 2 + [(1e-4, False)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jn.integrator(robot, Q, V, TAU, dt, method="euler", passive=True)
        assert [(w.category, w.filename) for w in caught] == [(jrbd.StabilityWarning, __file__)] * is_unstable


@pytest.mark.parametrize("module", [jn, jrbd], ids=["numpy", "jax"])
def test_arrays_in_the_other_byte_order(module):
    doubled, swapped = module.fuse(lambda x: 2 * x), Q.astype(">f8")
    robot = eqx.tree_at(lambda robot: robot.inertia, ROBOT, ROBOT.inertia.astype(">f8"))
    captured, expected = module.capture(jrbd.crba, ROBOT, Q), module.crba(ROBOT, Q)
    assert_close([doubled(x) for x in (Q, Q, swapped)], [2 * Q] * 3)
    assert_close([f(robot, swapped) for f in (module.crba, captured)], [expected] * 2)
    assert_close(module.capture(jrbd.crba, robot, swapped)(ROBOT, Q), expected)


def test_arrays_of_any_type_and_layout():
    q = np.array([1.0, 2.0])
    unaligned, expected = np.frombuffer(b"\0" + q.tobytes(), offset=1), jrbd.crba(ROBOT, q)
    with refusing(XLA):
        for x in (q, q.repeat(2)[::2], unaligned, [1, 2], q.astype("f4"), q.astype("f2"), q.astype("u1"), jnp.array(q)):
            assert_close([jn.crba(ROBOT, x), jn.crba(ROBOT, x), jn.crba(jax.device_put(ROBOT), x)], [expected] * 3)
    for _ in range(2):
        assert np.isnan(jn.end_effector_pose_runtime(ROBOT, q, np.array([2**32]))).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_take_the_route(dtype):
    q = torch.tensor(np.stack([Q, V, TAU]), dtype=dtype)
    jt.forward_dynamics(ROBOT, q[:2], q[0], q[:2])
    with refusing(XLA, COMPILER, PYTHON):
        a = jt.forward_dynamics(ROBOT, q, q[0], q.flip(0))
    assert a.dtype == dtype
    assert_close(a, jrbd.forward_dynamics(ROBOT, q.numpy(), q[0].numpy(), q.flip(0).numpy()), 1e-6)


def test_a_fused_function_takes_the_route_and_keeps_nothing_alive():
    fused = jn.fuse(lambda gains, q, times: {"u": times * gains["kp"] * q})
    gains = {"kp": 2.0}
    fused(gains, Q, 3)
    gains["kp"], q = 5.0, V.copy()
    with refusing(COMPILER, PYTHON):
        result = fused(gains, q, 3)["u"]
    assert_close([result, fused(gains, q, 4)], [15 * V, 20 * V])
    held = [weakref.ref(x) for x in (q, result)]
    del q, result
    gc.collect()
    assert [x() for x in held] == [None, None]


def test_more_patterns_than_a_chain_holds(monkeypatch):
    monkeypatch.setattr(route, "_LONGEST_CHAIN", 2)
    scaled = jn.fuse(lambda q, times: times * q)
    assert_close([scaled(Q, k % 3 + 2) for k in range(20)], [(k % 3 + 2) * Q for k in range(20)])


def test_a_python_whose_objects_are_laid_out_otherwise(monkeypatch):
    monkeypatch.setattr(cpython, "layout_is_known", lambda: False)
    sine = jn.fuse(jnp.sin)
    assert_close([sine(Q), sine(V)], [np.sin(Q), np.sin(V)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_of_other_devices_keep_their_precision_and_may_be_sliced(dtype):
    """By the path that a GPU's tensors take."""
    block = torch.linspace(0, 1, 24, dtype=dtype).reshape(8, 3)
    for x in (block, block[1:], block[:, 1:], block.T, block[2], block[2, 1], block[:1].expand(4, 3)):
        with jax.enable_x64(False):
            array = tensors.through_dlpack(x)
        assert array.unsafe_buffer_pointer() % 64 == 0
        torch.testing.assert_close(torch.from_dlpack(array), x, rtol=0, atol=0)


def test_backward_sees_views_as_they_were():
    v, q = np.ones(2), torch.ones(3, 2, dtype=torch.float64, requires_grad=True)
    robot = eqx.tree_at(lambda robot: robot.gravity, ROBOT, np.broadcast_to(v[:1], 3))
    losses = [jt.forward_dynamics(robot, q, np.broadcast_to(v, (3, 2)), np.zeros(2)).sum() for _ in range(2)]
    expected = torch.autograd.grad(losses[0], q)
    v *= 5
    assert_close(torch.autograd.grad(losses[1], q), expected)


def test_a_module_that_holds_compiled_functions_can_be_copied():
    module, q = torch.nn.Module(), torch.ones(2)
    module.functions = [jt.capture(jt.crba, ROBOT, q), jt.fuse(jrbd.crba), jt.crba]
    assert_close([f(ROBOT, q) for f in copy.deepcopy(module).functions], [jt.crba(ROBOT, q)] * 3)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_calls_kernels_and_is_told_where_it_cannot_work():
    script = """if True:
        import os, signal, jax, numpy as np, jrbd, jrbd.numpy as jn
        robot, q = jrbd.robots.cartpole(), np.ones((50_000, 2))
        expected, fused = np.asarray(jrbd.crba(robot, q)), jrbd.fuse(lambda x: 2 * x)
        captured, key = jrbd.capture(jrbd.crba, robot, q), jax.random.key(0)
        if os.fork():
            raise SystemExit(os.wait()[1] != 0)
        signal.alarm(60)
        assert np.allclose(jn.crba(robot, q), expected)
        assert jn.inverse_kinematics(robot, jrbd.Target("cart", [0.1, 0, 0])).converged
        calls = lambda: jrbd.crba(robot, q), lambda: fused(q[0]), lambda: captured(robot, q)
        for call in (*calls, lambda: jn.random_configuration(robot, key), lambda: jn.base_parameters(robot)):
            try:
                call()
            except jrbd.Error as error:
                print("spawn" in str(error), flush=True)
        os._exit(0)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["True"] * 5), result.stderr
