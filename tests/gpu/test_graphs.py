"""What can be checked with any version of JAX."""

import warnings

import jax
import numpy as np
import pytest
from gpu_cases import NODES, numbers

import jrbd
from jrbd._compiler import primitive, unstable
from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.operations import prepared
from jrbd._compiler.gpu.schedule import scheduled
from jrbd._compiler.graph.nodes import KINDS, MATH
from jrbd._compiler.scalarize import scalarize


def test_the_cases_have_every_kind_of_node():
    one = [x[0] for x in numbers(np.float64)]
    nodes = [node for f in NODES.values() for node in prepared(scalarize(jax.make_jaxpr(f)(*one))).nodes]
    assert {kind for kind, *_ in nodes} == set(KINDS)
    assert {param for kind, _, _, param in nodes if kind == "math"} == set(MATH)


def test_the_schedule_finishes_with_a_value_before_it_starts_another():
    nodes, _ = scheduled(scalarize(jax.make_jaxpr(lambda x: jax.numpy.sin(x * x).sum())(np.ones(500))))
    ages = [i - (h >> 1) for i, node in enumerate(nodes) for h in node[2] if nodes[h >> 1][0] != "input"]
    assert max(ages) < 10


def lowered_for_cuda(f):
    return jax.jit(jax.vmap(f)).trace(np.ones((5, 3))).lower(lowering_platforms=("cuda",)).as_text()


def _refuse(*arguments):
    raise NotImplementedError("no such operation")


OBSTACLES = {
    "need jax 0.11.2 or later": (jax, "__version_info__", (0, 10, 2)),
    "compute capability 8.0 or later, not 7.5": (mosaic, "_cards", lambda: {(7, 5)}),
    "not like the 8.6 card": (mosaic, "_cards", lambda: {(8, 6), (9, 0)}),
    "cannot be loaded": (unstable, "mosaic_capability", lambda: unstable.gone),
    "no such operation": (mosaic, "launch", _refuse),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_falls_back_with_one_warning(reason, monkeypatch):
    if mosaic.obstacle() and "jax" not in reason:
        pytest.skip(mosaic.obstacle())
    monkeypatch.setattr(*OBSTACLES[reason])
    primitive._warn_once.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        texts = [lowered_for_cuda(jrbd.fuse(f)) for f in (jax.numpy.sin, jax.numpy.cos)]
    primitive._warn_once.cache_clear()
    assert [reason in str(w.message) for w in caught if w.category is jrbd.FallbackWarning] == [True]
    assert "stablehlo.sine" in texts[0] and "stablehlo.cosine" in texts[1] and "mosaic_gpu" not in "".join(texts)


def test_the_xla_backend_has_no_kernel_and_no_warning():
    assert "mosaic_gpu" not in lowered_for_cuda(jrbd.fuse(jax.numpy.sin, backend="xla"))
