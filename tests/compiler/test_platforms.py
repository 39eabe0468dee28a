"""What other systems need of the compiler, as far as this one can show it."""

import functools
import re
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest

import jrbd
from jrbd._compiler import primitive
from jrbd._compiler.cpu import engine, target

WINDOWS = target.Processor("x86_64-pc-windows-msvc", "haswell", "+avx,+avx2,+fma")


def test_windows_keeps_the_registers_that_its_callers_count_on(monkeypatch):
    texts = []

    def spy(ir, _):
        texts.append(ir)
        raise NotImplementedError

    monkeypatch.setattr(target, "host", lambda: WINDOWS)
    monkeypatch.setattr(engine, "register", spy)
    robot = jrbd.robots.panda().replace(name="on Windows")
    with pytest.raises(NotImplementedError):
        jrbd.numpy.crba(robot, np.ones((9, 7)))
    assert engine.object_code(texts[0], WINDOWS)[:4] == b"\x7fELF"
    functions = engine._machine(WINDOWS).emit_assembly(llvm.parse_assembly(texts[0])).split("@function")
    entries = [text.partition("#APP")[0] for text in functions if "#APP" in text]
    assert entries and all(re.search(rf"%xmm{k}, -?\d*\(%r[sb]p\)", text) for text in entries for k in range(6, 16))


def test_the_linker_that_windows_has():
    script = """if True:
        import numpy as np, jrbd
        from jrbd._compiler.cpu import target
        target.Processor.is_windows = True
        target.Processor.object_triple = target.host().triple
        robot, q = jrbd.robots.cartpole(), np.linspace(0, 1e6, 100_000).reshape(-1, 2)
        expected = jrbd.numpy.minv(robot.replace(backend="xla"), q)
        assert np.allclose(jrbd.numpy.minv(robot, q), expected) and np.allclose(jrbd.numpy.minv(robot, q), expected)
        assert np.allclose(jrbd.minv(robot, q[0]), expected[0])
    """
    result = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("stage", ["object_code", "_linker"])
def test_a_failure_to_compile_or_link_falls_back_with_one_warning(monkeypatch, stage):
    def fail(*_):
        raise RuntimeError(f"not here, {np.random.random()}")

    monkeypatch.setattr(engine, stage, fail)
    monkeypatch.setattr(engine, "_failures", [])
    monkeypatch.setattr(primitive, "_warn_once", functools.cache(primitive._warn_once.__wrapped__))
    x, factor = np.arange(3.0), 0.12345 * len(stage)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [
            jax.vmap(jrbd.fuse(lambda x: jnp.sin(x) * factor))(x),
            jrbd.numpy.fuse(lambda x: jnp.sin(x) * factor)(x),
            jrbd.numpy.capture(lambda x: jnp.sin(x) * factor, x)(x),
        ]
    np.testing.assert_allclose(results, [np.sin(x) * factor] * 3)
    assert [(w.category, "not here" in str(w.message)) for w in caught] == [(jrbd.FallbackWarning, True)]
