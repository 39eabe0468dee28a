"""Every use of Pallas and its Mosaic GPU back end, which are slow to import and so imported when first needed."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


def _dialect(name: str) -> Any:
    return importlib.import_module(f"jaxlib.mlir.dialects.{name}")


def _mosaic() -> Any:
    return importlib.import_module("jax.experimental.mosaic.gpu")


def _in_mosaic(
    f: Callable[..., list[Any]], dtypes: Sequence[Any], ref: Any, *xs: Any, writes: bool = False
) -> list[Any]:
    """Code for one thread in Mosaic's own terms, for what Pallas cannot say.

    `f` takes `ref`, unless that is None, and the thread's number from each of `xs`. It gives one for each of `dtypes`.
    """
    pallas, refs = _pallas(), [] if ref is None else [ref]
    layout = pallas.Layout.WG_STRIDED((BLOCK,), vec_size=1)
    results = [pallas.ShapeDtypeStruct((BLOCK,), np.dtype(dtype), layout=layout) for dtype in dtypes]
    # Where Pallas can be told, it takes a ref to be written unless it is, and refuses a write to an operand.
    ref_type = pallas.RefType(write=writes) if hasattr(pallas.RefType, "write") else pallas.RefType()

    @pallas.inline_mgpu(arg_types=[ref_type] * len(refs) + [layout] * len(xs), return_type=results)
    def lowered(context: Any, *args: Any) -> list[Any]:
        numbers = [_dialect("vector").extract(x.registers.item(), [], [0]) for x in args[len(refs) :]]
        return [_fragment(y, dtype) for y, dtype in zip(f(*args[: len(refs)], *numbers), dtypes, strict=True)]

    return lowered(*refs, *map(in_each_thread, xs))


def _fragment(number: Any, dtype: Any) -> Any:
    """Each thread's own number, as an array of Mosaic's."""
    mosaic, is_signed = _mosaic(), None if np.dtype(dtype).kind == "f" else True
    return mosaic.FragmentedArray.splat(number, (BLOCK,), mosaic.WGStridedFragLayout((BLOCK,), 1), is_signed=is_signed)


def _address(index: Any, offset: int) -> list[Any]:
    """Added in 64 bits, a known offset becomes part of the instruction."""
    arith, wide = _dialect("arith"), unstable.mlir_ir.IndexType.get()
    return [arith.addi(arith.index_cast(wide, index), arith.constant(wide, offset))]


def thread_number() -> Any:
    """Within its block."""
    return lax.rem(_in_mosaic(lambda: [_mosaic().thread_idx()], [np.int32], None)[0], np.int32(BLOCK))


def load(ref: Any, index: Any, offset: int) -> Any:
    """Element `index + offset` of a flat array. `index` is None, a scalar, or a number for each thread."""
    if index is None or not index.shape:
        return ref[offset if index is None else lax.add(index, np.int32(offset))]

    def lowered(memory: Any, i: Any) -> list[Any]:
        return [_dialect("memref").load(memory, _address(i, offset))]

    return _in_mosaic(lowered, [ref.dtype], ref, index)[0]


def load_alone(ref: Any, position: int) -> Any:
    """An operand's float. LLVM would load its neighbours with it, and they would hold registers until their turn."""
    size = ref.dtype.itemsize

    def lowered(memory: Any) -> list[Any]:
        llvm, ir = _dialect("llvm"), unstable.mlir_ir
        address = llvm.addrspacecast(ir.Type.parse("!llvm.ptr<1>"), pointer_to(memory))
        code, registers = f"ld.global.nc.f{8 * size} $0, [$1+{size * position}];", "=f,l" if size == 4 else "=d,l"
        return [llvm.inline_asm(ir.MemRefType(memory.type).element_type, [address], code, registers)]

    return _in_mosaic(lowered, [ref.dtype], ref)[0]


def pointer_to(memory: Any) -> Any:
    return importlib.import_module("jax.experimental.mosaic.gpu.utils").memref_ptr(memory)


def store(ref: Any, index: Any, offset: int, value: Any) -> None:
    def lowered(memory: Any, i: Any, x: Any) -> list[Any]:
        _dialect("memref").store(x, memory, _address(i, offset))
        return []

    _in_mosaic(lowered, [], ref, index, value, writes=True)


def barrier() -> None:
    """Waits for all the block's threads, and for what they have written to shared memory."""

    def lowered() -> list[Any]:
        _mosaic().warpgroup_barrier()
        return []

    _in_mosaic(lowered, [], None)


def sincos_unless(are_right: Any, angles: Sequence[Any], pairs: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """`pairs`, or in a thread where they are not right, CUDA's sine and cosine, which reduce any angle exactly."""
    dtype, given = angles[0].dtype, [x for pair in pairs for x in pair]

    def lowered(condition: Any, *numbers: Any) -> list[Any]:
        scf, math, xs, ys = _dialect("scf"), _dialect("math"), numbers[: len(angles)], numbers[len(angles) :]
        branch = scf.IfOp(condition, [y.type for y in ys], has_else=True)
        with unstable.mlir_ir.InsertionPoint(branch.then_block):
            scf.yield_(ys)
        with unstable.mlir_ir.InsertionPoint(branch.else_block):
            scf.yield_([function(x) for x in xs for function in (math.sin, math.cos)])
        return list(branch.results)

    results = _in_mosaic(lowered, [dtype] * len(given), None, are_right, *angles, *given)
    return [results[k : k + 2] for k in range(0, len(results), 2)]


class Grid(NamedTuple):
    """A launch's blocks, of which `together` make one of CUDA's. So there may be up to `together - 1` spare ones."""

    blocks: int
    together: int


def launch(
    name: str, body: Callable[..., None], ins: Sequence[Any], outs: Sequence[Any], tiles: Sequence[Any], grid: Grid
) -> list[Any]:
    """Runs `body(block, in_refs, out_refs, tile_refs)` for each block. Refs are flat, and tiles are shared memory."""
    pallas, first_tile = _pallas(), len(ins) + len(outs)
    # Pallas has no sum over a block's threads in a kernel that names its parts, even if there is only one.
    parts = {"num_threads": grid.together, "thread_name": "part"} if grid.together > 1 else {}

    def kernel(*refs: Any) -> None:
        block = lax.axis_index("block")
        if parts:
            block = lax.add(lax.mul(block, np.int32(grid.together)), lax.axis_index("part"))
        body(block, refs[: len(ins)], refs[len(ins) : first_tile], refs[first_tile:])

    kernel.__name__ = name
    # A thread reads another's writes only in a tile, which has barriers of its own.
    options = pallas.CompilerParams(lowering_semantics=pallas.LoweringSemantics.Lane, unsafe_no_auto_barriers=True)
    call = pallas.kernel(
        kernel,
        out_type=tuple(jax.ShapeDtypeStruct((x.size,), x.dtype) for x in outs),
        scratch_types=[pallas.SMEM(tile.shape, tile.dtype) for tile in tiles],
        grid=(-(-grid.blocks // grid.together),),
        grid_names=("block",),
        compiler_params=options,
        **parts,
    )
    return [y.reshape(spec.shape) for y, spec in zip(call(*(x.ravel() for x in ins)), outs)]
