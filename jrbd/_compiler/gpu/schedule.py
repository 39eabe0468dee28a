"""Orders a graph's nodes so that few values are alive at once. What does not fit a thread's registers is spilled."""

import itertools
from collections.abc import Iterable, Sequence

from jrbd._compiler.graph.nodes import LEAVES, Function, Node, nodes_of
from jrbd._compiler.graph.prune import depth_first, reordered

# About what is left of a thread's 255 registers after addresses and the assembler's own needs.
_REGISTERS = 200
Reads = Sequence[Sequence[int]]
"""For each node, the distinct nodes that it reads, other than constants."""


def _reads(nodes: Sequence[Node]) -> Reads:
    return [sorted({i for i in nodes_of(args) if nodes[i][0] != "const"}) for _, _, args, _ in nodes]


def most_alive(nodes: Sequence[Node], order: Sequence[int]) -> int:
    """How many values a thread holds at once, at the most."""
    return _pressure(_reads(nodes), order)[1]


def scheduled(function: Function) -> Function:
    """The function in the better of two orders: as it was written, or each output in turn from what it needs."""
    nodes, outputs = function
    reads = _reads(nodes)
    leaves = [i for i, node in enumerate(nodes) if node[0] in LEAVES]
    written = [i for i, node in enumerate(nodes) if node[0] not in LEAVES]
    roots = sorted({i for output in outputs for i in nodes_of(output)}.difference(leaves))
    orders = (_eager(reads, leaves, order) for order in (written, depth_first(reads, leaves, roots)))
    return reordered(nodes, outputs, leaves + min(orders, key=lambda order: _pressure(reads, order)))


def _eager(reads: Reads, leaves: Iterable[int], order: Sequence[int]) -> list[int]:
    """`order`, except that a node runs as soon as it can if it takes no more registers than it frees."""
    readers: list[set[int]] = [set() for _ in reads]
    for i in order:
        for j in reads[i]:
            readers[j].add(i)
    unloaded, done, result = set(leaves), [False] * len(reads), []

    def is_free(i: int) -> bool:
        if done[i] or not all(done[j] for j in reads[i]):
            return False
        return not readers[i] or any(len(readers[j]) == 1 for j in reads[i])

    for first in order:
        stack = [first]
        while stack:
            i = stack.pop()
            if done[i]:
                continue
            loaded = [j for j in reads[i] if j in unloaded]  # An input is loaded when it is first read.
            unloaded.difference_update(loaded)
            for j in (i, *loaded):
                done[j] = True
            result.append(i)
            for j in reads[i]:
                readers[j].discard(i)
            touched = [i, *loaded, *(j for j in reads[i] if len(readers[j]) == 1)]
            stack += sorted({k for j in touched for k in readers[j] if is_free(k)}, reverse=True)
    return result


def _pressure(reads: Reads, order: Sequence[int]) -> tuple[int, int]:
    """The live values beyond the registers, summed over time, and then the most that are ever alive."""
    born, last = {}, {}
    for time, i in enumerate(order):
        born[i] = time
        for j in reads[i]:
            born.setdefault(j, time)
            last[j] = time
    changes = [0] * (len(order) + 1)
    for j, time in last.items():
        changes[born[j]] += 1
        changes[time] -= 1
    alive = list(itertools.accumulate(changes))
    return sum(n - _REGISTERS for n in alive if n > _REGISTERS), max(alive)
