"""The PyTorch front end, its `capture`, and exported PyTorch source."""

import subprocess
import sys

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import public_calls
import pytest
import torch
from compiler.functions import FUNCTIONS, arguments
from compiler.table_functions import TABLE_FUNCTIONS
from leaves import assert_same_leaves
from torch.autograd import gradcheck, gradgradcheck

import jrbd
import jrbd.torch as jt

ROBOT = jrbd.robots.cartpole()
BALL = jrbd.load(public_calls.SMALL, convention="pinocchio")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    torch.set_num_threads(1)


def random(*shapes, dtype=torch.float64, grad=True):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator).requires_grad_(grad) for shape in shapes]


def arrays(*tensors):
    return [x.detach().numpy() for x in tensors]


def assert_tensors(actual, expected, tolerance=1e-12):
    """`expected` may hold any arrays."""
    actual = arrays(*jax.tree.leaves(actual))
    expected = jax.tree.map(lambda x: x.detach() if torch.is_tensor(x) else x, expected)
    is_single = any(x.dtype == np.float32 for x in actual)
    assert_same_leaves(actual, expected, max(tolerance, 1e-6) if is_single else tolerance)


def check_derivatives(f, args):
    assert gradcheck(f, args, check_forward_ad=True)
    assert gradgradcheck(f, args, check_fwd_over_rev=True)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_keeps_the_dtype_whatever_jaxs_mode(dtype, x64):
    q, v = random((3, 2), (2,), dtype=dtype)
    with jax.enable_x64(x64):
        a = jt.forward_dynamics(ROBOT, q, v, [1, 2])
        a.sum().backward()
        assert jt.crba(ROBOT, q.detach()).dtype == a.dtype == q.grad.dtype == dtype
    assert_tensors(a, jrbd.forward_dynamics(ROBOT, *arrays(q, v, v.new_tensor([1, 2]))))
    assert jt.neutral(ROBOT).dtype == torch.float32 and jt.crba(ROBOT, q.bfloat16()).dtype == torch.float32


def test_non_contiguous_tensors():
    A, v = random((4, 6), (2,))
    for q in (A[:, :2], A.T[:4, ::2], v.expand(4, 2), A[:, 1:3].detach()):
        assert_tensors(jt.inverse_dynamics(ROBOT, q, v), jrbd.inverse_dynamics(ROBOT, *arrays(q.contiguous(), v)))
    assert gradcheck(lambda A: jt.inverse_dynamics(ROBOT, A.T[:4, ::2], v), A)


def test_derivatives_of_a_batch_with_shared_parameters():
    params = torch.tensor(ROBOT.inertia, requires_grad=True)
    check_derivatives(lambda *xs: jt.forward_dynamics_wrt_params(ROBOT, *xs), [params, *random((2, 2), (2,), (2, 2))])


def test_derivatives_of_a_floating_robot():
    check_derivatives(lambda q, v: jt.forward_dynamics(BALL, q, v, np.ones(7)), random((8,), (7,)))


def test_torch_func_transforms():
    (q,), v = random((3, 2), grad=False), np.array([0.3, -0.7])
    f, g = (lambda q, module=module: module.energy(ROBOT, q, v).kinetic for module in (jt, jrbd))
    assert_tensors(torch.vmap(f)(q), g(q.numpy()))
    assert_tensors(torch.vmap(torch.func.grad(f))(q), jax.vmap(jax.grad(g))(q.numpy()))
    assert_tensors(torch.func.hessian(f)(q[0]), jax.hessian(g)(q[0].numpy()))


def test_pytrees_in_and_out():
    def loss(module, q, point, gravity):
        robot = eqx.tree_at(lambda robot: robot.gravity, ROBOT, gravity)
        tip = module.kinematics(robot, q).world_position("pole", point)
        x = (torch if module is jt else jnp).concatenate([q, module.generalized_gravity(robot, q)])
        cost = module.frame_cost(robot, x, module.Target("cart", tip, weight=2.0), 1.0)
        return (cost * point[0] + module.com_cost(robot, x, point, 0.5)).value + x[3]

    args = random((2,), (3,), (3,))
    value, expected = loss(jt, *args), jax.value_and_grad(loss, (1, 2, 3))(jrbd, *arrays(*args))
    assert_tensors((value, torch.autograd.grad(value, args)), expected)


def test_a_robots_methods_and_a_users_function_through_fuse():
    mass, q = random((), (2,))
    loaded = jt.fuse(lambda mass: ROBOT.with_payload("pole", mass, [0, 0, 0.5]))
    assert gradcheck(lambda mass, q: jt.crba(loaded(mass), q), (mass, q))


def test_results_that_have_no_derivative_and_options_that_are_arrays():
    goal = torch.tensor([0.3, 0, 0], dtype=torch.float64, requires_grad=True)
    target = jt.Target("cart", goal, position_mask=[True, False, False])
    q, _, converged = jt.inverse_kinematics(ROBOT, target, goal.new_zeros(2), limits=(-np.ones(2), np.ones(2)))
    assert converged.dtype == torch.bool and converged
    assert_tensors(torch.autograd.grad(q[0], goal)[0], np.array([1.0, 0, 0]), 1e-3)
    pose = jt.end_effector_pose_runtime(ROBOT, q, torch.tensor([1]))
    assert pose.requires_grad and pose.shape == (1, 6)


def test_backward_compiles_once_and_sees_the_values_of_the_forward_pass():
    (q,), v = random((2,)), np.ones(2)
    f = jt.fuse(chex.assert_max_traces(lambda q, v, gain: gain * q * v, n=2))
    for gain in (1.0, 2.0, 3.0):
        v[:] = 1
        y = f(q, v, gain).sum()
        v[:] = 0
        assert_tensors(torch.autograd.grad(y, q)[0], np.full(2, gain))
    y = jt.crba(ROBOT, changed := q + 1)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_bad_input():
    (q,) = random((2,))
    with pytest.raises(jrbd.Error, match=r"`q` has shape \(1,\)"):
        jt.crba(ROBOT, q[:1])
    with pytest.raises(jrbd.Error, match="several devices: cpu, meta"):
        jt.inverse_dynamics(ROBOT, q, q.to("meta"))
    with pytest.raises(jrbd.Error, match="closes over a tensor that requires a gradient"):
        jt.capture(lambda v: jt.inverse_dynamics(ROBOT, q, v), q)
    with pytest.raises(jrbd.Error, match="`gravity` is a tensor that autograd follows"):
        ROBOT.replace(gravity=random((3,))[0])


@pytest.mark.parametrize("batch", [(), (100,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_capture(batch, dtype):
    q, v = random((*batch, 2), (2,), dtype=dtype, grad=False)
    captured = jt.capture(jt.integrator, ROBOT, q, v, v, 0.1)
    for robot in (ROBOT, jax.tree.map(lambda x: torch.tensor(x, dtype=dtype), ROBOT.replace(gravity=[1, 1, 1]))):
        result = captured(robot, q, v, v[:1].expand(2), 0.2)
        assert isinstance(result, jrbd.State)
        assert_tensors(result, jt.integrator(robot, q, v, v[:1].expand(2), 0.2))
    for wrong in (q[None], q.half(), q.long(), q.double() if dtype == torch.float32 else q.float(), q.to("meta")):
        with pytest.raises(jrbd.Error, match=r"captured for|several devices"):
            captured(ROBOT, wrong, v, v, 0.1)


def test_capture_has_autograd():
    args = random((2,), (2,))
    captured = jt.capture(lambda q, v: jrbd.inverse_dynamics(ROBOT, q, jnp.tanh(v)), *args)
    check_derivatives(captured, args)
    assert_tensors(torch.vmap(captured)(*(x[None] for x in args))[0], captured(*args))


@pytest.mark.parametrize("name", sorted((FUNCTIONS | TABLE_FUNCTIONS).keys() - {"gradients"}))
def test_exported_source_has_every_kind_of_node(name):
    f, args = (FUNCTIONS | TABLE_FUNCTIONS)[name], arguments(7)
    exported = jrbd.export(f, *(x[0] for x in args), target="torch")
    assert_tensors(exported(*map(torch.from_numpy, args)), jax.vmap(f)(*args), 1e-11)


@pytest.mark.parametrize("name", ["difference", "fk_batched", "frame_cost", "interpolate", "plant_step"])
def test_exported_functions_have_the_front_ends_gradients_at_rest(name):
    args = public_calls.arguments(name, BALL, at_rest=True)
    exported = jrbd.export(getattr(jrbd, name), *args, target="torch")
    args = [torch.tensor(x, requires_grad=True) if isinstance(x, np.ndarray) else x for x in args]
    losses = [jax.tree.leaves(f(*args))[0].exp().sum() for f in (exported, getattr(jt, name))]
    assert_tensors(*(torch.autograd.grad(y, [*filter(torch.is_tensor, args)]) for y in losses), 1e-11)


def test_exported_source_runs_alone_and_follows_its_arguments(tmp_path):
    q, v = random((3, 8), (7,), grad=False)
    exported = jrbd.export(jrbd.forward_dynamics, BALL, q[0], v, v, target="torch")
    (tmp_path / "model.py").write_text(exported.source)
    torch.save([*map(torch.tensor, jax.tree.leaves(BALL)), q, v, v], tmp_path / "in.pt")
    script = (
        "import sys; sys.modules.update(jax=None, jrbd=None); import model, torch;"
        "torch.save(model.forward_dynamics(*torch.load('in.pt')), 'out.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_tensors(torch.load(tmp_path / "out.pt"), jt.forward_dynamics(BALL, q, v, v))
    assert exported(BALL, q.float(), v.float(), v.float()).dtype == torch.float32
    assert exported(BALL, q.to("meta"), v.to("meta"), v.numpy()).is_meta


def test_exported_source_is_differentiable_in_the_parameters():
    q, v, tau = random((2, 2), (2,), (2,))
    exported = jrbd.export(jrbd.forward_dynamics, ROBOT, v, v, v, target="torch")
    leaves = [torch.tensor(x, requires_grad=True) for x in jax.tree.leaves(ROBOT)]
    check_derivatives(exported, [*leaves, q, v, tau])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exported_source_has_finite_derivatives_at_zero_angle(dtype):
    def f(q, v):
        moved = jrbd.integrate(BALL, q, v)
        error = jrbd.pose_error(BALL, moved, jrbd.Target("arm", np.zeros(3), np.eye(3)))
        barrier = jrbd.joint_limit_cost(BALL.replace(lower=-0.5, upper=0.5), jnp.append(q, v), 0.1).value
        return jrbd.difference(BALL, q, moved).sum() + (error + jrbd.end_effector_pose(BALL, q, "arm")).sum() + barrier

    state = np.array(jrbd.neutral(BALL)), np.zeros(7)
    q, v = (torch.tensor(x, dtype=dtype, requires_grad=True) for x in state)
    gradients = torch.autograd.grad(jrbd.export(f, q, v, target="torch")(q, v), (q, v), create_graph=True)
    assert_tensors(
        [x.double() for x in gradients], jax.grad(f, (0, 1))(*state), 1e-4 if dtype == torch.float32 else 1e-11
    )
    assert all(x.isfinite().all() for x in torch.autograd.grad(sum(map(torch.sum, gradients)), (q, v)))


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_calls_the_kernels():
    (q,) = random((2,))
    captured = jt.capture(jt.minv, ROBOT, q)

    def loss(q):
        return (jt.crba(ROBOT, 2 * q) * captured(ROBOT, q)).sum() + jt.kinematics(ROBOT, q).positions.sum()

    actual, expected = (torch.autograd.grad(f(q), q) for f in (torch.compile(loss, backend="eager"), loss))
    torch.testing.assert_close(actual, expected)
