"""Hands memory between PyTorch and JAX, without copying where it can."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.dlpack
import numpy as np
import torch
from torch.autograd import forward_ad

from jrbd._compiler.devices import on_cpu
from jrbd._compiler.route import ON_HOST
from jrbd._errors import Error
from jrbd._front_ends.memory import for_jax, from_jax

CPU = torch.device("cpu")
_ALIGNMENT = 256  # What XLA asks of a GPU's buffers, and less than PyTorch gives a new one.


def are_tracked(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether autograd, in either mode, or a transform of `torch.func` follows any of these."""
    records = torch.is_grad_enabled()
    for x in tensors:
        if (records and x.requires_grad) or torch.func.debug_unwrap(x, recurse=False) is not x:
            return True
        if forward_ad.unpack_dual(x).tangent is not None:
            return True
    return False


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Where the results go. As in PyTorch, a single number on the CPU goes with any device."""
    devices = {x.device for x in tensors if x.ndim or not x.is_cpu}
    if len(devices) > 1:
        raise Error(f"The tensors lie on several devices: {', '.join(sorted(map(str, devices)))}.")
    return devices.pop() if devices else CPU if tensors else torch.get_default_device()


def needs_x64(tensors: Sequence[torch.Tensor]) -> bool:
    dtypes = [x.dtype for x in tensors if x.is_floating_point()]
    return torch.float64 in (dtypes or [torch.get_default_dtype()])


def widened(x: torch.Tensor) -> torch.Tensor:
    """The tensor in at least float32, the least that jrbd computes in."""
    return x.float() if x.is_floating_point() and x.dtype.itemsize < 4 else x


def to_jax(x: torch.Tensor) -> Any:
    """An array on the tensor's memory. On a CPU that is a NumPy array, which JAX takes sooner than a DLPack capsule."""
    if x.layout != torch.strided or x.is_meta:
        raise Error(f"A tensor has the layout {x.layout} on the device {x.device}, expected a dense one with values.")
    if x.is_cpu:
        return for_jax(x.numpy(force=True))
    return through_dlpack(x)


def through_dlpack(x: torch.Tensor) -> jax.Array:
    """An array of the tensor's own precision on its own device. XLA takes only memory that is dense and aligned."""
    x = x.detach().resolve_neg().contiguous()
    try:
        with jax.enable_x64(True) if x.dtype == torch.float64 else contextlib.nullcontext():
            return jax.dlpack.from_dlpack(x.clone() if x.data_ptr() % _ALIGNMENT else x)
    except RuntimeError as error:
        raise Error(f"JAX cannot take a tensor on {x.device}. Is it installed for that device? {error}") from None


def to_torch(y: Any, device: torch.device, *, is_fresh: bool = False) -> torch.Tensor:
    """A tensor on a result's memory. A NumPy array that is not fresh may be an argument, so it is copied."""
    if not isinstance(y, jax.Array):
        tensor = torch.from_numpy(y if is_fresh else np.array(y))
    elif device == CPU and y.dtype.kind != "V":  # Sooner than DLPack. PyTorch does not take NumPy's bfloat16.
        tensor = torch.from_numpy(from_jax(y))
    else:
        tensor = torch.from_dlpack(y)
    return tensor if tensor.device == device else tensor.to(device)


@contextlib.contextmanager
def computing_on(device: torch.device, x64: bool) -> Iterator[None]:
    """JAX's mode for a call on these tensors. On a CPU, public functions take the direct route."""
    token = ON_HOST.set("in JAX's mode" if device == CPU else None)
    try:
        with on_cpu(x64) if device == CPU else jax.enable_x64(x64):
            yield
    finally:
        ON_HOST.reset(token)
