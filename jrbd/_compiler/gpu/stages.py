"""Runs a graph as kernels, split at the nodes that a thread cannot compute. XLA runs those."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jrbd._compiler.gpu.kernel import Kernel, Written
from jrbd._compiler.gpu.memory import Home, Slab, collect
from jrbd._compiler.gpu.operations import fits_in_kernel, prepared
from jrbd._compiler.graph.nodes import (
    CARRIES,
    INDEX,
    INVARIANTS,
    LEAVES,
    STEP,
    ZERO,
    Function,
    Loop,
    Node,
    Table,
    entry_type,
    handle_of,
    is_negated,
    node_of,
    nodes_of,
    table_in,
)

# The assembler's time grows faster than a kernel's length, so a longer run of nodes is cut into equal parts.
KERNEL_LENGTH = 16_000

Operands = Callable[[int, int | None], Home]
"""The home of an element of an operand, as an `input` node names it."""


class Output(NamedTuple):
    type: str
    layout: Literal["by value", "by problem", "summed"]


class _Stage(NamedTuple):
    """The nodes of a kernel, or of one operation of XLA."""

    is_kernel: bool
    order: list[int]


def _stages(nodes: Sequence[Node], skipped: set[int]) -> list[_Stage]:
    """Each node goes as early as it can. Kernels take the even levels, and XLA the odd ones."""
    levels, groups = [-1] * len(nodes), collections.defaultdict(list)
    keys: dict[int, tuple[Any, ...]] = {}
    for i, (kind, t, args, param) in enumerate(nodes):
        if kind in LEAVES or i in skipped:
            continue
        level = max([levels[j] for j in nodes_of(args)], default=-1)
        if kind == "pick":
            keys[i] = keys[node_of(args[0])]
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
        kind, _, args, _ = nodes[i]
        part_of[i] = part_of[node_of(args[0])] if kind == "pick" else place * count // len(order)
        parts[part_of[i]].append(i)
    return [part for part in parts if part]


def _scattered_sums(function: Function, outputs: Sequence[Output]) -> set[int]:
    """The `scatter_add` nodes that only sums over the batch read. No problem needs a table of its own for these."""
    nodes, results = function
    read = {i for node in nodes for i in nodes_of(node[2])}
    read.update(i for result, output in zip(results, outputs) if output.layout != "summed" for i in nodes_of(result))
    return {i for i, node in enumerate(nodes) if node[0] == "scatter_add" and i not in read}


def _tables_in_place(nodes: Sequence[Node], homes: Mapping[int, Home]) -> dict[int, Home]:
    """The `pack` nodes whose entries already lie evenly spaced in an operand, so that they need no copy."""
    found = {}
    for i, (kind, _, args, _) in enumerate(nodes):
        if kind != "pack" or len(args) < 2 or any(is_negated(x) or node_of(x) not in homes for x in args):
            continue
        entries = [homes[j] for j in nodes_of(args)]
        slab, first, step = entries[0].slab, entries[0].position, entries[1].position - entries[0].position
        if step > 0 and entries == [Home(slab, first + k * step) for k in range(len(args))]:
            found[i] = Home(slab, first, step)
    return found


def run_graph(name: str, function: Function, operands: Operands, outputs: Sequence[Output], problems: int) -> list[Any]:
    """An array for each output, in its layout. A summed one is a single row."""
    nodes, results = function = prepared(function)
    homes = {i: operands(*param) for i, (kind, _, _, param) in enumerate(nodes) if kind == "input"}
    homes.update({i: Home(Slab.of(param), 0) for i, (kind, _, _, param) in enumerate(nodes) if kind == "data"})
    homes.update(_tables_in_place(nodes, homes))
    scattered_sums, run = _scattered_sums(function, outputs), _Run(name, nodes, homes, problems)
    stages = _stages(nodes, scattered_sums.union(homes))
    if not stages or not stages[-1].is_kernel:
        stages.append(_Stage(True, []))
    place, last = {i: k for k, stage in enumerate(stages) for i in stage.order}, len(stages) - 1

    # The last kernel writes the results. XLA sums tables, and collects what a loop of its own carries.
    kept = {j for i, node in enumerate(nodes) for j in nodes_of(node[2]) if place.get(j) != place.get(i)}
    direct = {}
    for k, ((t, layout), handles) in enumerate(zip(outputs, results, strict=True)):
        if layout == "summed" and any(handles) and not table_in(nodes, handles):
            direct[k] = Written(t, sorted(set(handles) - {ZERO}), layout)
        elif layout == "by problem" and handles:
            direct[k] = Written(t, handles, layout)
        kept.update(i for i in nodes_of(handles) if k not in direct or place.get(i) != last)

    for is_kernel, order in stages[:-1]:
        if is_kernel:
            run.kernel(order, kept, [])
        else:
            run.on_xla(order)
    written = dict(zip(direct, run.kernel(stages[-1].order, kept, list(direct.values()))))

    def total(k: int) -> Any:
        t, handles = outputs[k].type, results[k]
        if table := table_in(nodes, handles):
            if node_of(handles[0]) not in scattered_sums:
                return run.table(handles[0]).sum(1, dtype=t)
            places, terms = map(run.table, nodes[node_of(handles[0])][2])
            return jnp.zeros(table.size, t).at[places].add(terms, mode="promise_in_bounds")
        if k not in written:
            return jnp.zeros(len(handles), t)
        totals = jnp.pad(written[k].sum(1, dtype=t), (1, 0))
        return totals[np.searchsorted([ZERO, *direct[k].handles], handles)]

    def result(k: int) -> Any:
        t, layout = outputs[k]
        if layout == "summed":
            return total(k)
        return run.array(t, results[k]) if layout == "by value" else written.get(k, jnp.zeros((problems, 0), t))

    return list(map(result, range(len(outputs))))


class _Bundle:
    """Values of mixed types as arrays of shape (values, problems): one for each table, and one for each other type."""

    def __init__(self, types: Sequence[str | Table]) -> None:
        groups: dict[Any, list[int]] = collections.defaultdict(list)
        for k, t in enumerate(types):
            groups[k if isinstance(t, Table) else t].append(k)
        self._count, self._groups = len(types), list(groups.values())
        self.types = [entry_type(types[group[0]]) for group in self._groups]

    def split(self, handles: Sequence[int]) -> list[list[int]]:
        """The handles of each array."""
        return [[handles[k] for k in group] for group in self._groups]

    def homes(self, arrays: Sequence[Any]) -> list[Home]:
        homes = {}
        for group, array in zip(self._groups, arrays, strict=True):
            slab = Slab(array, "by value")
            homes.update({k: Home(slab, position) for position, k in enumerate(group)})
        return [homes[k] for k in range(self._count)]


class _Run:
    """Runs stages in turn. Each adds to `homes` the values that later ones need."""

    def __init__(self, name: str, nodes: Sequence[Node], homes: dict[int, Home], problems: int) -> None:
        self.name, self.nodes, self.homes, self.problems = name, nodes, homes, problems

    def table(self, handle: int) -> Any:
        return self.homes[node_of(handle)].table(self.nodes[node_of(handle)][1].size, self.problems)

    def array(self, t: str, handles: Sequence[int]) -> Any:
        """Some values, or one table, with shape (values, problems)."""
        if table_in(self.nodes, handles):
            return self.table(handles[0])
        return collect(self.nodes, self.homes, t, handles, self.problems)

    def kernel(self, order: Sequence[int], kept: set[int], extra: list[Written]) -> list[Any]:
        """The arrays of `extra`."""
        if not order and not extra:
            return []
        keep = [i for i in order if i in kept and not isinstance(self.nodes[i][1], Table)]
        bundle = _Bundle([self.nodes[i][1] for i in keep])
        parts = bundle.split(list(map(handle_of, keep)))
        written = [Written(t, handles, "by value") for t, handles in zip(bundle.types, parts)]
        arrays, tables = Kernel(self.nodes, order, self.homes, written + extra, kept, self.problems).run(self.name)
        self.homes.update(zip(keep, bundle.homes(arrays[: len(written)])))
        self.homes.update(tables)
        return arrays[len(written) :]

    def on_xla(self, order: Sequence[int]) -> None:
        """Runs one elementary function for many nodes, or else one other node, which its picks follow."""
        kind, t, args, param = self.nodes[order[0]]
        if kind == "math":
            columns = [self.array(t, column) for column in zip(*(self.nodes[i][2] for i in order))]
            function = lax.rem if param == "fmod" else getattr(lax, param)
            self.homes.update(zip(order, Slab(function(*columns), "by value").homes()))
        elif kind == "scatter_add":
            places, terms = map(self.table, args)
            sums = jnp.zeros((t.size, self.problems), t.type).at[places, np.arange(self.problems, dtype=INDEX)[None]]
            self.homes[order[0]] = Home(Slab(sums.add(terms, mode="promise_in_bounds"), "by value"), 0)
        else:
            results = self._product(t, args, *param) if kind == "matmul" else self._loop(args, param)
            self.homes.update({i: results[self.nodes[i][3]] for i in order[1:]})

    def _product(self, t: str, args: Sequence[int], m: int, k: int, n: int) -> list[Home]:
        left, right = np.reshape(args[: m * k], (m, k)), np.reshape(args[m * k :], (k, n))
        a, b = (self.array(t, x.ravel().tolist()).reshape(*x.shape, -1) for x in (left, right))
        product = jnp.einsum("ikp,kjp->pij", a, b, precision=lax.Precision.HIGHEST)

        def without_zeros() -> Any:
            is_term = (left != ZERO)[:, :, None, None] & (right != ZERO)[None, :, :, None]
            return jnp.where(is_term, a[:, :, None] * b[None], 0).sum(1).transpose(2, 0, 1)

        if ZERO in args:  # A constant zero times NaN is zero.
            product = lax.cond(jnp.isnan(product).any(), without_zeros, lambda: product)
        return Slab(product.reshape(-1, m * n), "by problem").homes()

    def _arrays(self, bundle: _Bundle, handles: Sequence[int]) -> list[Any]:
        return list(map(self.array, bundle.types, bundle.split(handles)))

    def _loop(self, args: Sequence[int], loop: Loop) -> list[Home]:
        """A loop of XLA's, whose body is kernels."""
        given, firsts = loop.split(args)
        fixed, carried = _Bundle(loop.invariants), _Bundle(loop.carries)
        invariants = fixed.homes(self._arrays(fixed, given))
        for k, (handle, t) in enumerate(zip(given, loop.invariants)):
            if isinstance(t, Table):  # Read where it is, a shared table stays one copy.
                invariants[k] = self.homes[node_of(handle)]
        body = Function(loop.body.nodes, [*carried.split(loop.new_carries), *loop.rows])
        outputs = [Output(t, "by value") for t in (*carried.types, *(stack.type for stack in loop.stacks))]

        def step(carries: list[Any], number: Any) -> tuple[list[Any], list[Any]]:
            homes = {INVARIANTS: invariants, CARRIES: carried.homes(carries), STEP: [Home(Slab(number, "shared"), 0)]}
            results = run_graph(self.name, body, lambda operand, k: homes[operand][k or 0], outputs, self.problems)
            return results[: len(carries)], results[len(carries) :]

        carries = self._arrays(carried, firsts)
        if loop.length is None:
            return carried.homes(lax.while_loop(lambda c: c[0][0].any(), lambda c: step(c, None)[0], carries))
        numbers = jnp.arange(loop.length, dtype=INDEX)[:, None]
        carries, stacks = lax.scan(step, carries, numbers, reverse=loop.is_reversed)
        return carried.homes(carries) + [
            Home(Slab(stack.reshape(-1, self.problems), "by value"), 0) for stack in stacks
        ]
