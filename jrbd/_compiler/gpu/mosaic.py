"""Every use of Pallas and its Mosaic GPU back end, which are slow to import and so imported when first needed."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jrbd._compiler import unstable

BLOCK = 128
"""The threads of a block, which is the fewest that Mosaic allows."""

_OLDEST_JAX = (0, 11, 2)
_OLDEST_CARD = (8, 0)


def _pallas() -> Any:
    return importlib.import_module("jax.experimental.pallas.mosaic_gpu")


def _cards() -> set[tuple[int, ...]]:
    """The compute capabilities of this process's GPUs. There are none when compiling for another machine."""
    try:
        return {tuple(map(int, device.compute_capability.split("."))) for device in jax.local_devices(backend="cuda")}
    except RuntimeError:
        return set()


def obstacle() -> str | None:
    """Why there can be no kernels here, if so. This must be asked first: LLVM aborts on a card that it cannot serve."""
    if jax.__version_info__ < _OLDEST_JAX:
        return f"the kernels need jax {'.'.join(map(str, _OLDEST_JAX))} or later, and this is {jax.__version__}"
    try:
        _pallas()
        assumed = unstable.mosaic_capability()
    except (ImportError, AttributeError) as error:
        return f"Mosaic GPU cannot be loaded ({error})"
    for card in sorted(_cards()):
        if card < _OLDEST_CARD:
            return f"the kernels need compute capability {_OLDEST_CARD[0]}.0 or later, not {card[0]}.{card[1]}"
        if card != assumed:
            return f"Mosaic GPU compiles for JAX's default device, which is not like the {card[0]}.{card[1]} card here"
    return None


def whole_blocks(problems: int) -> int:
    return -(-problems // BLOCK) * BLOCK


def in_each_thread(x: Any) -> Any:
    """A value that every thread holds for itself. Mosaic tells these apart from values that all threads share."""
    pallas = _pallas()
    return pallas.layout_cast(
        x if x.shape else lax.broadcast(x, (BLOCK,)), pallas.Layout.WG_STRIDED((BLOCK,), vec_size=1)
    )


def select(condition: Any, a: Any, b: Any) -> Any:
    if not (condition.shape or a.shape or b.shape):
        return lax.select(condition, a, b)
    # Were `a` the same in all threads, Mosaic would take an integer result to be unsigned, as the condition is.
    return lax.select(*map(in_each_thread, (condition, a, b)))


def count(length: int, step: Callable[[Any, Any], Any], first: Any = None) -> Any:
    """`lax.fori_loop` from zero, with a counter of 32 bits whatever JAX's mode."""

    def advance(state: tuple[Any, Any]) -> tuple[Any, Any]:
        done, carry = state
        return lax.add(done, np.int32(1)), step(done, carry)

    return lax.while_loop(lambda state: lax.lt(state[0], np.int32(length)), advance, (np.int32(0), first))[1]


def gathered(ref: Any, rows: Any) -> Any:
    """For each thread, its own row of `ref`: of its own column if there are two axes. Pallas has no such operation."""
    pallas = _pallas()
    layout = pallas.Layout.WG_STRIDED((BLOCK,), vec_size=1)
    result = pallas.ShapeDtypeStruct((BLOCK,), ref.dtype, layout=layout)
    is_signed = None if ref.dtype.kind == "f" else True

    @pallas.inline_mgpu(arg_types=(pallas.RefType(), layout), return_type=result)
    def load(context: Any, memory: Any, indices: Any) -> Any:
        return unstable.mosaic_gather(memory, indices, is_signed)

    return load(ref, in_each_thread(rows))


def launch(name: str, body: Callable[..., None], ins: Sequence[Any], outs: Sequence[Any], blocks: int) -> list[Any]:
    """Runs `body(block, lanes, in_refs, out_refs)` for each block. `lanes` is the block's slice of the batch."""
    pallas, dynamic_slice = _pallas(), importlib.import_module("jax.experimental.pallas").ds

    def kernel(*refs: Any) -> None:
        block = lax.axis_index("block")
        body(block, dynamic_slice(block * BLOCK, BLOCK), refs[: len(ins)], refs[len(ins) :])

    kernel.__name__ = name
    # No thread reads what another writes, so there is nothing for the automatic barriers to order.
    options = pallas.CompilerParams(lowering_semantics=pallas.LoweringSemantics.Lane, unsafe_no_auto_barriers=True)
    call = pallas.kernel(kernel, out_type=tuple(outs), grid=(blocks,), grid_names=("block",), compiler_params=options)
    return list(call(*ins))
