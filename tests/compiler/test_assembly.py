"""The x86 assembly gives the bits of LLVM's code. AVX-512's is run on AVX2 too, half a register at a time."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jrbd
from jrbd._compiler.cpu import engine, target

HOST = target.host()
AVX2 = HOST._replace(cpu="haswell", features="+avx,+avx2,+fma")
AVX512 = HOST._replace(cpu="skylake-avx512", features="+avx,+avx2,+fma,+avx512f,+avx512vl")
pytestmark = pytest.mark.skipif(not (HOST.has("avx2") and HOST.has("fma")), reason="needs AVX2 and FMA")


def tangle(seed, length, reach):
    """Arithmetic on values drawn from the last `reach`, so that few or most of them are spilled."""

    def f(x, p, *others):
        rng, values = np.random.default_rng(seed), [*x, *p, *(y[0] for y in others)]
        pool = [*values, 0.3, -1.7]
        for _ in range(length):
            a = values[-1 - rng.integers(min(reach, len(values)))]
            b, c = ((pool + values[-reach:])[rng.integers(len(pool) + min(reach, len(values)))] for _ in range(2))
            forms = (a * b + c, c - a * b, a * b - c, -(a * b) - c, a * a - a, a - b, b - a, a + b, a * b)
            y = forms[rng.integers(len(forms))]
            values.append(y / (1 + y * y))
        return jnp.stack(values[::7]), -jnp.stack(values[::3]), sum(values[::2])

    return f


def results(dtype, seed, length, reach, buffers):
    rng = np.random.default_rng(seed)
    x, p, *others = (rng.uniform(-2, 2, shape).astype(dtype) for shape in [(37, 9), 40, *[1] * buffers])
    f = jrbd.fuse(tangle(seed, length, reach))
    return jax.device_get([jax.vmap(lambda x: f(x, p, *others))(x), f(x[0], p, *others)])


def on_avx2(line):
    """An instruction as AVX2 code, on a file of 32 registers in the stack."""
    name, operands = line.split(" ")
    operands, lines = operands.split(","), []

    def address(operand, half):
        if operand.startswith("%"):
            return f"{64 * int(operand[4:]) + half}(%rsp)"
        offset, rest = operand.split("(")
        return f"{int(offset) + half}({rest}"

    is_scalar = operands[-1].startswith("%x") or operands[0].startswith("%x")
    r, move = ("%xmm", "vmovs" + name[-1] if name != "vmovaps" else "vmovups") if is_scalar else ("%ymm", "vmovups")
    for half in (0,) if is_scalar else (0, 32):
        for k, operand in enumerate(operands):
            if name.startswith("vbroadcast") and not k:
                lines.append(f"{name} {operand},{r}0")
            elif broadcast := re.fullmatch(r"(.*)\{1to(\d+)\}", operand):
                assert int(broadcast[2]) == {"d": 8, "s": 16}[name[-1]]
                lines.append(f"vbroadcasts{name[-1]} {broadcast[1]},{r}{k}")
            else:
                lines.append(f"{move} {address(operand, half)},{r}{k}")
        if len(operands) == 3:
            lines.append(f"{name} {r}0,{r}1,{r}2")
        lines.append(f"{move} {r}{2 * (len(operands) == 3)},{address(operands[-1], half)}")
    return lines


def emulated(ir):
    def translate(call):
        lines = [part for line in call[1].split("\\0A") for part in on_avx2(line)]
        text = "\\0A".join(["lea -4096(%rsp),%rsp", *lines, "lea 4096(%rsp),%rsp"])
        return f'asm sideeffect "{text}", "{re.sub(r"~{[xz]mm[0-9]+},", "", call[2])},~{{ymm0}},~{{ymm1}},~{{ymm2}}"'

    return re.sub(r'asm sideeffect "([^"]*)", "([^"]*)"', translate, ir)


@pytest.mark.parametrize(
    "case", [(np.float64, 0, 500, 200, 0), (np.float32, 1, 120, 12, 3), (np.float64, 2, 40, 9, 20)]
)
@pytest.mark.parametrize("name", ["AVX2", "AVX-512", "AVX-512 on AVX2"])
def test_assembly_gives_llvms_bits(name, case, monkeypatch):
    if name == "AVX-512" and not HOST.has("avx512vl"):
        pytest.skip("this processor has no AVX-512")
    texts, register = [], engine.register

    def spy(ir, chosen):
        texts.append(ir)
        if name != "AVX-512 on AVX2":
            return register(ir, chosen)
        engine.object_code(ir, chosen)  # The real text assembles.
        return register(emulated(ir), AVX2)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "register", spy)
        patch.setattr(target, "host", lambda: AVX2 if name == "AVX2" else AVX512)
        actual = results(*case)
    # With more buffers than pointers, a stretch is left to LLVM.
    assert [" asm " in text for text in texts] == [case[-1] < 12] * 2
    assert name == "AVX2" or case[-1] > 12 or "{1to" in texts[0]
    monkeypatch.setattr(target.Processor, "is_assembled", False)
    expected = results(*case)
    assert all(np.isfinite(x).all() and x.std() > 0.01 for x in expected[0])
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
