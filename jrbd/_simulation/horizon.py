"""Chooses how a rollout runs: as one kernel, or as a loop of XLA's round the kernel of one step."""

from typing import Any

import jax

from jrbd._compiler.fuse import suits_a_kernel

# The numbers in one trajectory. Each lane of a kernel holds a few trajectories while it works on a gradient.
_LONGEST_IN_A_KERNEL = 2**22


def is_one_kernel(arguments: dict[str, Any]) -> bool:
    """Given those of `rollout`."""
    x0, us, policy = arguments["x0"], arguments["us"], arguments["policy"]
    if max((len(us) + 1) * x0.size, us.size) > _LONGEST_IN_A_KERNEL:
        return False
    return policy is None or suits_a_kernel(policy, x0, jax.ShapeDtypeStruct(us.shape[1:], us.dtype))
