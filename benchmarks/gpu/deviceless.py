"""Compiles for an NVIDIA GPU that is not there. It needs JAX's CUDA plugin and CUDA's assembler, but no driver."""

import importlib.metadata
import os
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

from jrbd._compiler.gpu import mosaic

_H100 = """
    gpu_device_info {
      threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
      shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
      memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84978434048
      registers_per_core_limit: 65536 registers_per_block_limit: 65536 cuda_compute_capability { major: 9 minor: 0 }
    }
    platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } device_description_str: "NVIDIA H100"
"""
_REPORT = re.compile(r"for '(sm_\w+)'.*?(\d+) bytes spill stores, (\d+) bytes spill loads.*?Used (\d+) registers", re.S)


class Kernel(NamedTuple):
    """What the assembler says of a cubin. Spills are in bytes."""

    architecture: str
    spill_stores: int
    spill_loads: int
    registers: int


class Compilation(NamedTuple):
    kernels: list[Kernel]
    text: str
    """The optimised HLO."""
    lower_seconds: float
    """Tracing included."""
    compile_seconds: float


def obstacle() -> str | None:
    """Why nothing can be compiled here, if so."""
    if not any(
        re.fullmatch(r"xla_cuda\d+", point.name) for point in importlib.metadata.entry_points(group="jax_plugins")
    ):
        return mosaic.obstacle() or "JAX's CUDA plugin is not installed"
    return mosaic.obstacle()


def devices(count: int = 1) -> list[Any]:
    return topologies.get_topology_desc("", "cuda", target_config=_H100, topology=f"1x1x{count}").devices


def placed(arguments: Any, sharding: Any = None) -> Any:
    """The types of some arrays, on one H100 unless there is a `sharding`."""
    sharding = sharding or jax.sharding.make_single_device_sharding(devices()[0])
    types = jax.eval_shape(lambda: arguments)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), types)


def _printed(action: Callable[[], Any], flag: str) -> tuple[Any, str]:
    """What `action` returns, and what Mosaic prints meanwhile, from C++, if asked by `flag`."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as file, mock.patch.dict(os.environ, {flag: "1"}):
        original = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            result = action()
        finally:
            os.dup2(original, 1)
            os.close(original)
        file.seek(0)
        return result, file.read()


def _processor_seconds() -> float:
    """Those of this process and of the assembler, which other work on the machine changes less than the clock's."""
    return sum(os.times()[:4])


def _lowered(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))


def compiled(function: Callable[..., Any], *arguments: Any) -> Compilation:
    """Takes a function of `placed` arguments through XLA's whole pipeline."""
    start = _processor_seconds()
    lowered = _lowered(function, *arguments)
    middle = _processor_seconds()
    executable, report = _printed(lowered.compile, "MOSAIC_GPU_DUMP_PTXAS")
    kernels = [Kernel(name, *map(int, rest)) for name, *rest in _REPORT.findall(report)]
    return Compilation(kernels, executable.as_text(), middle - start, _processor_seconds() - middle)


def ptx(function: Callable[..., Any], *arguments: Any) -> str:
    """That of the function's kernel. Mosaic prints it only the first time that a process compiles it."""
    return _printed(_lowered(function, *arguments).compile, "MOSAIC_GPU_DUMP_PTX")[1]
