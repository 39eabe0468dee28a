"""Exported NumPy and C source, against the kernels. PyTorch source is in tests/test_torch.py."""

import ast
import re
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from functions import FUNCTIONS, arguments, guarded_loop
from leaves import assert_same_leaves
from table_functions import TABLE_FUNCTIONS

import jrbd

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def swaps(x, A, i):
    """Carries that trade places, stay, and turn constant."""
    step = lambda c: (c[1], -c[0], c[2], 2.0, c[3] * c[0], c[5] + 1)  # noqa: E731
    return jax.lax.while_loop(lambda c: c[5] < i, step, (x[0], x[1], x[2], 1.0, 0.0, -i))


CASES = FUNCTIONS | TABLE_FUNCTIONS | {"swaps": swaps, "guarded": lambda x, A, i: guarded_loop(x)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_node(name):
    f, args = CASES[name], arguments(7)
    expected, states = jax.vmap(jrbd.fuse(f))(*args), list(zip(*args))
    rows = [jax.tree.map(lambda y, k=k: np.asarray(y)[k], expected) for k in range(7)]
    exported = jrbd.export(f, *states[0])
    assert_same_leaves(exported(*args), expected)
    assert_same_leaves(exported(*states[3]), rows[3])
    if shutil.which("cc"):
        in_c = jrbd.export(f, *states[0], target="c")
        assert_same_leaves([in_c(*state) for state in states], rows)


def test_numpy_source_runs_alone_with_live_parameters_and_broadcasts(tmp_path):
    robot, random = jrbd.robots.go2(), np.random.default_rng(0)
    q, (v, tau) = random.normal(size=(3, 1, robot.nq)), random.normal(size=(2, 4, robot.nv))
    with jax.enable_x64(False):  # The source is float64 all the same.
        exported = jrbd.export(jrbd.forward_dynamics, robot, q[0, 0].astype(np.float32), v[0], tau[0])
    heavier = robot.replace(inertia=robot.inertia * np.linspace(1, 2, 4)[:, None, None], gravity=[1, 0, -3])
    (tmp_path / "model.py").write_text(exported.source)
    np.savez(tmp_path / "in.npz", *jax.tree.leaves(heavier), q, v, tau)
    script = (
        "import sys; sys.modules.update(jax=None, jrbd=None); import model, numpy as np;"
        "np.save('out', model.forward_dynamics(*np.load('in.npz').values()))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = np.asarray(jrbd.forward_dynamics(heavier, q, v, tau))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=0, atol=1e-12 * abs(expected).max())
    assert re.search(r"robot_inertia +\(13, 10\) +float", exported.source)
    assert [type(node) for node in ast.parse(exported.source).body] == [ast.Import, ast.FunctionDef]
    assignments = re.findall(r"^ +(t\d+) = ", exported.source, re.M)
    assert len(set(assignments)) < len(assignments) / 4, "temporaries are reused"


@needs_cc
def test_c_source_is_strict_c99_and_runs_alone(tmp_path):
    robot, q = jrbd.robots.panda(), np.linspace(-1, 1, 7)

    def cost(q, unused):
        return jrbd.end_effector_pose_hessian(robot, q, robot.frame_names[-1]).sum()

    exported = jrbd.export(jax.grad(cost), q, 1.0, target="c", name="slope")
    assert "void slope(const double *in0, const double *in1, double *out0)" in exported.source
    main = f"""
        #include <stdio.h>
        int main(void) {{
            double q[] = {{{", ".join(map(repr, q.tolist()))}}}, out[7];
            slope(q, q, out);
            for (int i = 0; i < 7; ++i) printf("%.17g ", out[i]);
            return 0;
        }}
    """
    (tmp_path / "main.c").write_text(exported.source + main.rstrip(" "))
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout
    assert_same_leaves(np.array(printed.split(), float), np.asarray(jax.grad(cost)(q, 1.0)))


def test_takes_pytrees_or_leaves_and_keeps_other_arguments_fixed():
    robot, q = jrbd.robots.cartpole(), np.array([0.2, 0.3])
    frame, other = robot.frame_names[-1], robot.frame_names[0]
    exported, expected = jrbd.export(jrbd.frame_jacobian, robot, q, frame), jrbd.frame_jacobian(robot, q, frame)
    assert_same_leaves(exported(robot, q, frame), expected)
    assert_same_leaves(exported(*jax.tree.leaves(robot), q.tolist()), expected)
    scaled = jrbd.export(lambda gains, q: gains["kp"] * q, {"kp": 1.0}, q)
    assert_same_leaves([scaled({"kp": 2.0}, q), scaled(2.0, q)], [2 * q] * 2)
    assert isinstance(jrbd.export(jrbd.com, robot, q)(robot, q), jrbd.CenterOfMass)
    with pytest.raises(jrbd.Error, match=f"`frame` is '{other}'"):
        exported(robot, q, other)
    with pytest.raises(jrbd.Error, match=r"`q` has shape \(3,\), expected \(2,\)"):
        exported(robot, np.zeros(3), frame)
    with pytest.raises(jrbd.Error, match="`n` has dtype float64"):
        jrbd.export(lambda n: n + 1, 1)(0.5)


def test_no_arguments_and_empty_arrays():
    assert_same_leaves(jrbd.export(lambda: jnp.arange(2.0))(), np.arange(2.0))
    assert jrbd.export(lambda x, y: (x, y), np.zeros(0), 1.0)(np.zeros(0), np.ones(3))[0].shape == (3, 0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: jnp.linalg.eigvalsh(x), "`eigh`"),
        (lambda x: (jax.debug.print("{}", x), x), "`debug_"),
        (lambda x: x * 1j, "complex"),
        (lambda x: None, "returns no array"),
    ],
)
def test_names_what_it_cannot_translate(f, message):
    with pytest.raises(jrbd.Error, match=f"cannot be exported.*{message}"):
        jrbd.export(f, np.eye(2))


def test_refuses_other_targets_and_traced_closures():
    with pytest.raises(jrbd.Error, match="'numpy'"):
        jrbd.export(jnp.sin, 1.0, target="numpi")
    with pytest.raises(jrbd.Error, match="closes over a traced value"):
        jax.jit(lambda y: jrbd.export(lambda x: x * y, 1.0))(2.0)


@pytest.mark.parametrize("target", ["numpy", "torch", "c"])
def test_no_outside_name_becomes_code(target):
    text = '"""*/\nPAYLOAD()\n/*"""'
    for name in (text, "f(x): pass\ndef g", "", "while", "é", "a\n", 3, "sin" if target == "c" else "range"):
        with pytest.raises(jrbd.Error, match="`name` is"):
            jrbd.export(jnp.sin, 1.0, target=target, name=name)
    robot = jrbd.robots.cartpole().replace(name=text)
    robot = robot.with_frame(text, robot.frame_names[-1], [0, 0, 1])

    def f(robot, q, frame, gains):
        return {frame: gains[text] * jrbd.end_effector_pose(robot, q, frame)}

    f.__name__ = f.__doc__ = text
    source = jrbd.export(f, robot, np.zeros(2), text, {text: 1.0}, target=target).source
    assert "PAYLOAD" not in source and " exported(" in source


def test_arguments_may_be_named_like_the_sources_own_variables():
    def pack(np, t0, out0, batch, range, pack, a, a_b):
        y = jnp.sin(np) * t0 + out0
        return y * y + batch * range - pack + a["b"] * a_b

    args = 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, {"b": 7.0}, 8.0
    assert_same_leaves(jrbd.export(pack, *args)(*args), pack(*args))


def test_error_functions_need_only_numpy():
    x = np.r_[np.linspace(-26, 26, 1041), 1e-300, np.inf, -np.inf, np.nan]
    exported = jrbd.export(lambda x: (jax.lax.erf(x), jax.lax.erfc(x)), 1.0)
    assert re.findall(r"import (\w+)", exported.source) == ["numpy"]
    np.testing.assert_allclose(exported(x), (scipy.special.erf(x), scipy.special.erfc(x)), rtol=1e-13)
