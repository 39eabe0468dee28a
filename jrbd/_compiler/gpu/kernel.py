"""One Pallas kernel: a run of nodes, with each value loaded when it is first read and stored once it is known."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.operations import Values, select
from jrbd._compiler.gpu.tables import Home, stored
from jrbd._compiler.graph import BOOL, Node, Unsupported


class Store(NamedTuple):
    """An array that a kernel writes. If it is `summed`, its shape is (values, blocks)."""

    type: str
    handles: Sequence[int]
    layout: Literal["by value", "by problem", "summed"]


def run_kernel(
    name: str,
    nodes: Sequence[Node],
    order: Sequence[int],
    homes: Mapping[int, Home],
    stores: Sequence[Store],
    problems: int,
) -> list[Any]:
    """Computes the nodes of `order`, from those in `homes`. The arrays have whole blocks, of which `problems` count."""
    width, computed = mosaic.whole_blocks(problems), set(order)
    blocks = width // mosaic.BLOCK
    read = [h >> 1 for i in order for h in nodes[i][2]] + [h >> 1 for store in stores for h in store.handles]
    tables = list(dict.fromkeys(homes[i].table for i in read if i not in computed and nodes[i][0] != "const"))
    arrays = [table.array for table in tables]
    if is_masked := width != problems and any(store.layout == "summed" for store in stores):
        arrays.append(jnp.arange(width, dtype=np.int32))
    due = collections.defaultdict(list)
    for k, store in enumerate(stores):
        for position, handle in enumerate(store.handles):
            due[handle >> 1 if handle >> 1 in computed else None].append((k, position))

    def body(block: Any, lanes: Any, ins: Sequence[Any], outs: Sequence[Any]) -> None:
        refs = dict(zip(tables, ins))
        is_real = lax.lt(ins[-1][lanes], np.int32(problems)) if is_masked else None

        def at(layout: str, position: int) -> Any:
            return position if layout == "shared" else (position, lanes) if layout == "by value" else (lanes, position)

        def load(i: int) -> Any:
            table, position = homes[i]
            x = refs[table][at(table.layout, position)]
            return lax.ne(x, np.int32(0)) if nodes[i][1] == BOOL else x

        def write(k: int, position: int) -> None:
            t, handles, layout = stores[k]
            x, zero = values.read(t, handles[position]), np.array(0, stored(t))
            x = select(x, np.array(1, stored(t)), zero) if t == BOOL else x
            if layout == "summed":
                x = mosaic.in_each_thread(x) if is_real is None else select(is_real, x, zero)
                outs[k][position, block] = lax.reduce_sum(x, (0,))
            else:
                outs[k][at(layout, position)] = x if x.shape else mosaic.in_each_thread(x)

        values = Values(nodes, load)
        for i in (*order, None):
            if i is not None:
                values.compute(i)
            for k, position in due.get(i, ()):
                write(k, position)

    def spec(store: Store) -> jax.ShapeDtypeStruct:
        shape = (len(store.handles), blocks if store.layout == "summed" else width)
        return jax.ShapeDtypeStruct(shape[::-1] if store.layout == "by problem" else shape, stored(store.type))

    specs = list(map(spec, stores))
    if (size := max(x.size for x in (*arrays, *specs))) >= 2**31:
        raise Unsupported(f"it needs an array of {size:,} numbers, which 32 bits cannot index")
    return mosaic.launch(name, body, arrays, specs, blocks)
