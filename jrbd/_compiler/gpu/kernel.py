"""One Pallas kernel: a run of nodes, with each value loaded when it is first read and stored once it is known."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.memory import Home, Slab, stored
from jrbd._compiler.gpu.operations import Values
from jrbd._compiler.gpu.spans import Span, Workspace, as_stored, room_for
from jrbd._compiler.graph.nodes import Node, Table, Unsupported, all_nodes, entry_type, handle_of, nodes_of


class Written(NamedTuple):
    """An array that a kernel writes. If it is `summed`, its shape is (values, blocks)."""

    type: str
    handles: Sequence[int]
    layout: Literal["by value", "by problem", "summed"]

    def spec(self, width: int) -> jax.ShapeDtypeStruct:
        shape = (len(self.handles), width // mosaic.BLOCK if self.layout == "summed" else width)
        return jax.ShapeDtypeStruct(shape[::-1] if self.layout == "by problem" else shape, stored(self.type))


def run_kernel(
    name: str,
    nodes: Sequence[Node],
    order: Sequence[int],
    homes: Mapping[int, Home],
    written: Sequence[Written],
    problems: int,
) -> tuple[list[Any], dict[int, Home]]:
    """Computes the nodes of `order`, from those in `homes`. The arrays have whole blocks, of which `problems` count.

    Gives the arrays of `written`, and the homes of the tables among the nodes.
    """
    width, computed = mosaic.whole_blocks(problems), set(order)
    read = [j for i in order for j in nodes_of(nodes[i][2])] + [j for x in written for j in nodes_of(x.handles)]
    slabs = list(dict.fromkeys(homes[i].slab for i in read if i not in computed and nodes[i][0] != "const"))
    everything = list(all_nodes([nodes[i] for i in order]))
    constants = list(dict.fromkeys(param for kind, _, _, param in everything if kind == "data"))
    arrays = [slab.array for slab in (*slabs, *map(Slab.of, constants))]
    if is_masked := width != problems and any(x.layout == "summed" for x in written):
        arrays.append(jnp.arange(width, dtype=np.int32))
    room, starts = room_for(everything), {}
    due = collections.defaultdict(list)
    for k, x in enumerate(written):
        for position, i in enumerate(nodes_of(x.handles)):
            due[i if i in computed else None].append((k, position))

    def body(block: Any, lanes: Any, ins: Sequence[Any], outs: Sequence[Any]) -> None:
        refs = dict(zip(slabs, ins))
        workspace = Workspace(dict(zip(constants, ins[len(slabs) :])), dict(zip(room, outs[len(written) :])), lanes)
        is_real = lax.lt(ins[-1][lanes], np.int32(problems)) if is_masked else None

        def load(i: int) -> Any:
            (slab, position), t = homes[i], nodes[i][1]
            span = Span(entry_type(t), refs[slab], slab.layout, position, lanes)
            return span if isinstance(t, Table) else span.read()

        def write(k: int, position: int) -> None:
            t, handles, layout = written[k]
            x = values.read(t, handles[position])
            if layout != "summed":
                return Span(t, outs[k], layout, position, lanes).write(x)
            x, zero = as_stored(t, x), np.array(0, stored(t))
            x = mosaic.in_each_thread(x) if is_real is None else mosaic.select(is_real, x, zero)
            outs[k][position, block] = lax.reduce_sum(x, (0,))

        values = Values(nodes, load, workspace)
        for i in order:
            values.compute(i)
            if isinstance(nodes[i][1], Table):
                starts[i] = values.read(nodes[i][1], handle_of(i)).start
            for k, position in due.get(i, ()):
                write(k, position)
        for k, position in due[None]:
            write(k, position)

    specs = [x.spec(width) for x in written] + [jax.ShapeDtypeStruct((size, width), t) for t, size in room.items()]
    if (size := max(x.size for x in (*arrays, *specs))) >= 2**31:
        raise Unsupported(f"it needs an array of {size:,} numbers, which 32 bits cannot index")
    results = mosaic.launch(name, body, arrays, specs, width // mosaic.BLOCK)
    made = {t: Slab(array, "by value") for t, array in zip(room, results[len(written) :])}
    return results[: len(written)], {i: Home(made[stored(nodes[i][1].type)], start) for i, start in starts.items()}
