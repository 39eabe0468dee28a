"""Drops what a graph's outputs do not depend on, inside its loops too."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from jrbd._compiler.graph.nodes import (
    CARRIES,
    INVARIANTS,
    Function,
    Loop,
    Node,
    handle_of,
    node_of,
    nodes_of,
    renamed,
)


def reordered(nodes: Sequence[Node], outputs: Iterable[Sequence[int]], order: Iterable[int]) -> Function:
    """The same function with just these nodes, in this order."""
    new, kept = [0] * len(nodes), []
    for i in order:
        kind, type_, args, param = nodes[i]
        new[i] = handle_of(len(kept))
        kept.append((kind, type_, tuple(renamed(args, new)), param))
    return Function(kept, [renamed(output, new) for output in outputs])


def depth_first(
    reads: Sequence[Sequence[int]] | Mapping[int, Sequence[int]], leaves: Iterable[int], roots: Sequence[int]
) -> list[int]:
    """Each root in turn, after all that it reads and that is neither a leaf nor listed yet."""
    order, seen, stack = [], set(leaves), [(root, False) for root in reversed(roots)]
    while stack:
        i, is_ready = stack.pop()
        if is_ready:
            order.append(i)
        elif i not in seen:
            seen.add(i)
            stack += [(i, True), *((j, False) for j in reversed(reads[i]))]
    return order


def pruned(nodes: Sequence[Node], outputs: Sequence[Sequence[int]]) -> Function:
    """The nodes that the outputs depend on, in their order."""
    nodes, is_live = list(nodes), bytearray(len(nodes))
    is_live[0] = True
    for output in outputs:
        for i in nodes_of(output):
            is_live[i] = True
    picks = collections.defaultdict(list)
    for i in reversed(range(len(nodes))):
        if not is_live[i]:
            continue
        kind, type_, args, param = nodes[i]
        if kind == "pick":
            picks[node_of(args[0])].append(i)
        elif kind == "loop":
            narrow = _narrowed(param, {nodes[pick][3] for pick in picks[i]})
            args = tuple(args[k] for k in narrow.arguments)
            nodes[i] = kind, type_, args, narrow.loop
            for pick in picks[i]:
                nodes[pick] = (*nodes[pick][:3], narrow.results[nodes[pick][3]])
        for j in nodes_of(args):
            is_live[j] = True
    return reordered(nodes, outputs, [i for i in range(len(nodes)) if is_live[i]])


def carries_read(nodes: Sequence[Node], new_carries: Sequence[int], roots: Iterable[int]) -> set[int]:
    """The carries that some values of a loop's body depend on, in this step or through earlier ones."""
    carries, seen, stack = set(), set(), nodes_of(list(roots))
    while stack:
        i = stack.pop()
        if i in seen:
            continue
        seen.add(i)
        kind, _, args, param = nodes[i]
        if kind == "input" and param[0] == CARRIES:
            carries.add(param[1])
            args = [new_carries[param[1]]]
        stack += nodes_of(args)
    return carries


class _Narrowed(NamedTuple):
    loop: Loop
    arguments: list[int]
    """Those of the original that it takes."""
    results: dict[int, int]
    """Where the results of the original have gone."""


def _positions(kept: Iterable[int]) -> dict[int, int]:
    return {old: new for new, old in enumerate(kept)}


def _narrowed(loop: Loop, wanted: Collection[int]) -> _Narrowed:
    """The loop with only what these results need."""
    first_stack = len(loop.carries)
    stacks = sorted(k - first_stack for k in wanted if k >= first_stack)
    rows = [loop.rows[k] for k in stacks]
    needed = {k for k in wanted if k < first_stack}
    if loop.length is None:
        needed.add(0)
    roots = [loop.new_carries[k] for k in needed] + [handle for row in rows for handle in row]
    carries = sorted(needed | carries_read(loop.body.nodes, loop.new_carries, roots))
    nodes, outputs = pruned(loop.body.nodes, [[loop.new_carries[k] for k in carries], *rows])

    invariants = sorted(param[1] for kind, _, _, param in nodes if kind == "input" and param[0] == INVARIANTS)
    positions = {INVARIANTS: _positions(invariants), CARRIES: _positions(carries)}
    for i, (kind, type_, args, param) in enumerate(nodes):
        if kind == "input" and param[0] in positions:
            operand, element = param
            nodes[i] = kind, type_, args, (operand, positions[operand][element])
    narrow = dataclasses.replace(
        loop,
        body=Function(nodes, outputs),
        invariants=[loop.invariants[k] for k in invariants],
        carries=[loop.carries[k] for k in carries],
        stacks=[loop.stacks[k] for k in stacks],
    )
    arguments = invariants + [len(loop.invariants) + k for k in carries]
    return _Narrowed(narrow, arguments, _positions(carries + [first_stack + k for k in stacks]))
