"""Every function of jrbd with PyTorch tensors in and out, and with autograd in both modes and to any order."""

from typing import TYPE_CHECKING

import jrbd

try:
    from jrbd._front_ends import on_torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("jrbd.torch needs PyTorch, which jrbd's `torch` extra installs.", name="torch") from None

if TYPE_CHECKING:  # Editors read names, signatures and docstrings from the one definition.
    from jrbd import *  # noqa: F403
else:
    globals().update(on_torch.MIRROR.namespace())

capture = on_torch.capture
fuse = on_torch.fuse

__all__ = []
__all__ += jrbd.__all__
