"""Finds the work in a loop that does not wait for earlier steps.

A single problem leaves the lanes idle, so they do that work for several steps at once. It is all of a `lax.map`, and
most of a backward pass along a trajectory.
"""

from typing import NamedTuple

from jrbd._compiler.graph.nodes import CARRIES, LEAVES, STEP, Function, Table, all_nodes, nodes_of
from jrbd._compiler.graph.uniform import uniform_nodes

_LEAST_STEPS = 3
_LEAST_WORK = 32
_LARGEST_TABLE = 2**16  # Each lane has a copy.
_WORK = {"load": 0, "pick": 0, "math": 20, "loop": 1000, "matmul": 1000}
"""In operations, where it is not one."""


class Division(NamedTuple):
    """Nodes of a loop's body. Those that are the same at every step are in both parts."""

    ahead: list[int]
    in_turn: list[int]
    handed: list[int]
    """Those of the first part that the second reads, or that are outputs."""


def divided(body: Function, length: int | None) -> Division | None:
    """None if too little would be gained."""
    if length is None or length < _LEAST_STEPS:
        return None
    nodes, outputs = body
    ignores_carries = uniform_nodes(nodes, lambda operand, _: operand != CARRIES)
    ignores_step = uniform_nodes(nodes, lambda operand, _: operand != STEP)
    moved = {i for i, node in enumerate(nodes) if ignores_carries[i] and not ignores_step[i] and node[0] not in LEAVES}
    in_turn = [i for i in range(len(nodes)) if i not in moved]
    # The outputs come first, so that a row of them lies in its order.
    read = [i for handles in (*outputs, *(nodes[i][2] for i in in_turn)) for i in nodes_of(handles)]
    handed = [i for i in dict.fromkeys(read) if i in moved]

    work = sum(_WORK.get(nodes[i][0], 1) for i in moved)
    made = (t for kind, t, _, _ in all_nodes([nodes[i] for i in moved]) if kind not in ("input", "data"))
    if work < _LEAST_WORK + len(handed) / 2 or any(isinstance(t, Table) and t.size > _LARGEST_TABLE for t in made):
        return None
    return Division([i for i in range(len(nodes)) if ignores_carries[i]], in_turn, handed)
