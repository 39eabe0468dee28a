"""Runs a graph as kernels, split at the nodes that a thread cannot compute from its registers. XLA runs those."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jrbd._compiler.gpu.kernel import Store, run_kernel
from jrbd._compiler.gpu.mosaic import whole_blocks
from jrbd._compiler.gpu.operations import fits_in_kernel, prepared
from jrbd._compiler.gpu.tables import Home, Table, collect
from jrbd._compiler.graph import ZERO, Function, Loop, Node

# The assembler's time grows faster than a kernel's length, so a longer run of nodes is cut into equal parts.
KERNEL_LENGTH = 16_000
# Up to this many values for each problem, threads write their own rows. Beyond it, XLA transposes a table.
_NARROW_OUTPUT = 8

Operands = Sequence[Sequence[Home]]
"""The home of each element of each operand."""


class Output(NamedTuple):
    type: str
    is_summed: bool = False


class _Stage(NamedTuple):
    """The nodes of a kernel, or of one operation of XLA."""

    is_kernel: bool
    order: list[int]


def _stages(nodes: Sequence[Node]) -> list[_Stage]:
    """Each node goes as early as it can. Kernels take the even levels, and XLA the odd ones."""
    levels, groups = [-1] * len(nodes), collections.defaultdict(list)
    keys: dict[int, tuple[Any, ...]] = {}
    for i, (kind, t, args, param) in enumerate(nodes):
        if kind in ("const", "input"):
            continue
        level = max([levels[h >> 1] for h in args], default=-1)
        if kind == "pick":
            keys[i] = keys[args[0] >> 1]
        elif fits_in_kernel(nodes[i]):
            keys[i] = (level + level % 2,)
        else:
            keys[i] = (level + 1 + level % 2, *((param, t) if kind == "math" else (i,)))
        levels[i] = keys[i][0]
        groups[keys[i]].append(i)
    stages = []
    for key in sorted(groups, key=lambda key: key[0]):
        is_kernel = len(key) == 1
        stages += [_Stage(is_kernel, part) for part in (_cut(nodes, groups[key]) if is_kernel else [groups[key]])]
    return stages


def _cut(nodes: Sequence[Node], order: Sequence[int]) -> list[list[int]]:
    count = -(-len(order) // KERNEL_LENGTH)
    part_of, parts = {}, [[] for _ in range(count)]
    for place, i in enumerate(order):
        part_of[i] = part_of[nodes[i][2][0] >> 1] if nodes[i][0] == "pick" else place * count // len(order)
        parts[part_of[i]].append(i)
    return [part for part in parts if part]


def run_graph(
    name: str, function: Function, operands: Operands, outputs: Sequence[Output], problems: int
) -> list[Table]:
    """A table for each output, padded to whole blocks as the operands are. A summed output's table is shared."""
    nodes, results = prepared(function)
    homes = {i: operands[param[0]][param[1]] for i, (kind, _, _, param) in enumerate(nodes) if kind == "input"}
    stages, run = _stages(nodes), _Run(name, nodes, homes, problems)
    if not stages or not stages[-1].is_kernel:
        stages.append(_Stage(True, []))
    place, last = {i: k for k, stage in enumerate(stages) for i in stage.order}, len(stages) - 1

    # The last kernel writes sums and narrow outputs. XLA collects the others, so that no value is stored twice.
    kept, direct = {h >> 1 for i, k in place.items() for h in nodes[i][2] if place.get(h >> 1, k) != k}, {}
    for j, ((t, is_summed), handles) in enumerate(zip(outputs, results, strict=True)):
        if is_summed and any(handles):
            direct[j] = Store(t, sorted(set(handles) - {ZERO}), "summed")
        elif len(handles) <= _NARROW_OUTPUT and any(place.get(h >> 1) == last for h in handles):
            direct[j] = Store(t, handles, "by problem")
        kept.update(h >> 1 for h in handles if j not in direct or place.get(h >> 1) != last)

    for is_kernel, order in stages[:-1]:
        if is_kernel:
            run.kernel(order, kept, [])
        else:
            run.on_xla(order)
    written = dict(zip(direct, run.kernel(stages[-1].order, kept, list(direct.values()))))

    def table(j: int) -> Table:
        (t, is_summed), handles = outputs[j], results[j]
        if not is_summed:
            return Table(written[j], "by problem") if j in written else Table(run.collect(t, handles), "by value")
        if j not in written:
            return Table(jnp.zeros(len(handles), t), "shared")
        totals = jnp.pad(written[j].sum(1, dtype=t), (1, 0))
        return Table(totals[np.searchsorted([ZERO, *direct[j].handles], handles)], "shared")

    return list(map(table, range(len(outputs))))


def _by_type(types: Sequence[str]) -> dict[str, list[int]]:
    return {t: [k for k, own in enumerate(types) if own == t] for t in dict.fromkeys(types)}


def _homes(types: Sequence[str], arrays: Sequence[Any]) -> list[Home]:
    """The homes of values of mixed types, which lie in one array for each type."""
    homes = {}
    for places, array in zip(_by_type(types).values(), arrays, strict=True):
        homes.update(zip(places, Table(array, "by value").homes()))
    return [homes[k] for k in range(len(types))]


class _Run:
    """Runs stages in turn. Each adds to `homes` the values that later ones need."""

    def __init__(self, name: str, nodes: Sequence[Node], homes: dict[int, Home], problems: int) -> None:
        self.name, self.nodes, self.homes, self.problems = name, nodes, homes, problems
        self.width = whole_blocks(problems)

    def collect(self, t: str, handles: Sequence[int]) -> Any:
        return collect(self.nodes, self.homes, t, handles, self.width)

    def kernel(self, order: Sequence[int], kept: set[int], extra: list[Store]) -> list[Any]:
        """The arrays of the `extra` stores."""
        keep = [i for i in order if i in kept]
        types = [self.nodes[i][1] for i in keep]
        stores = [Store(t, [2 * keep[k] for k in places], "by value") for t, places in _by_type(types).items()]
        if not stores and not extra:
            return []
        arrays = run_kernel(self.name, self.nodes, order, self.homes, stores + extra, self.problems)
        self.homes.update(zip(keep, _homes(types, arrays[: len(stores)])))
        return arrays[len(stores) :]

    def on_xla(self, order: Sequence[int]) -> None:
        """Runs one elementary function for many nodes, or else one product or loop, which its picks follow."""
        kind, t, args, param = self.nodes[order[0]]
        if kind == "math":
            columns = [self.collect(t, column) for column in zip(*(self.nodes[i][2] for i in order))]
            function = lax.rem if param == "fmod" else getattr(lax, param)
            self.homes.update(zip(order, Table(function(*columns), "by value").homes()))
            return
        results = self._product(t, args, *param) if kind == "matmul" else self._loop(args, param)
        self.homes.update({i: results[self.nodes[i][3]] for i in order[1:]})

    def _product(self, t: str, args: Sequence[int], m: int, k: int, n: int) -> list[Home]:
        a, b = self.collect(t, args[: m * k]).reshape(m, k, -1), self.collect(t, args[m * k :]).reshape(k, n, -1)
        product = jnp.einsum("ikp,kjp->pij", a, b, precision=lax.Precision.HIGHEST)
        return Table(product.reshape(-1, m * n), "by problem").homes()

    def _loop(self, args: Sequence[int], loop: Loop) -> list[Home]:
        """A loop of XLA's, whose body is kernels."""
        rest, length = iter(args), loop.length or 0

        def arrays(types: Sequence[str], count: int) -> list[Any]:
            """The next `count` rows of arguments: for each type, an array of shape (count, values, width)."""
            rows = [list(itertools.islice(rest, len(types))) for _ in range(count)]
            return [
                self.collect(t, [row[k] for row in rows for k in places]).reshape(count, len(places), self.width)
                for t, places in _by_type(types).items()
            ]

        invariants = _homes(loop.invariants, [x[0] for x in arrays(loop.invariants, 1)])
        carries, inputs = [x[0] for x in arrays(loop.carries, 1)], arrays(loop.inputs, length)
        parts = [
            (t, [handles[k] for k in places])
            for types, handles in zip((loop.carries, loop.outputs), loop.body.outputs)
            for t, places in _by_type(types).items()
        ]
        body, outputs = Function(loop.body.nodes, [handles for _, handles in parts]), [Output(t) for t, _ in parts]

        def step(carries: list[Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
            operands = invariants, _homes(loop.carries, carries), _homes(loop.inputs, inputs)
            results = [table.by_value() for table in run_graph(self.name, body, operands, outputs, self.problems)]
            return results[: len(carries)], results[len(carries) :]

        if loop.length is None:
            carries = lax.while_loop(lambda carries: carries[0][0].any(), lambda c: step(c, [])[0], carries)
            return _homes(loop.carries, carries)
        carries, stacks = lax.scan(step, carries, inputs, length)
        stacks = [stack.reshape(-1, self.width) for stack in stacks]
        return _homes(loop.carries, carries) + _homes(loop.outputs * length, stacks)
