"""Hands memory between PyTorch and JAX, without copying where it can."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.dlpack
import numpy as np
import torch
from torch.autograd import forward_ad

from jrbd._errors import Error
from jrbd._front_ends.memory import for_jax, from_jax

CPU = torch.device("cpu")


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
    try:
        return jax.dlpack.from_dlpack(x.detach().resolve_neg().contiguous())
    except RuntimeError as error:
        raise Error(f"JAX cannot take a tensor on {x.device}. Is it installed for that device? {error}") from None


def to_torch(y: Any, device: torch.device) -> torch.Tensor:
    """A tensor on a result's memory. A NumPy array may be an argument, or read-only, so it is copied."""
    if not isinstance(y, jax.Array):
        tensor = torch.from_numpy(np.array(y))
    elif device == CPU and y.dtype.kind != "V":  # Sooner than DLPack. PyTorch does not take NumPy's bfloat16.
        tensor = torch.from_numpy(from_jax(y))
    else:
        tensor = torch.from_dlpack(y)
    return tensor if tensor.device == device else tensor.to(device)
