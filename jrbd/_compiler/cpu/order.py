"""The order in which a CPU kernel computes a graph's nodes."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from jrbd._compiler.graph.nodes import COMPARISONS, Node, nodes_of
from jrbd._compiler.graph.prune import depth_first

Item = int | list[int]
"""A node, or elementary functions that one call computes."""

_STEPS_OF_THEIR_OWN = ("loop", "matmul", "pack", "join", "scatter_add")
_CHOICES = ("select", "and", *COMPARISONS)
_SHARE_OF_CHOICES = 0.04
"""Found by measurement: dynamics have next to none, and collision and solvers far more."""


def routine_of(node: Node) -> tuple[str, str]:
    _, t, _, name = node
    return "sincos" if name in ("sin", "cos") else name, t


def _grouped(nodes: Sequence[Node], order: Sequence[int]) -> list[Item]:
    """`order`, with elementary functions moved as early as they can go, in groups that one call computes.

    A call clobbers every vector register, so it is cheapest before there is much in them.
    """
    if not any(nodes[i][0] == "math" for i in order):
        return list(order)
    depth = [0] * len(nodes)
    for i in order:
        depth[i] = max([depth[j] for j in nodes_of(nodes[i][2])], default=0) + (nodes[i][0] == "math")
    deadline = [len(nodes)] * len(nodes)
    before, groups = collections.defaultdict(list), collections.defaultdict(dict)
    for i in reversed(order):
        if nodes[i][0] == "math":
            deadline[i] = depth[i]
            groups[depth[i]].setdefault(routine_of(nodes[i]), []).append(i)
        else:
            before[deadline[i]].append(i)
        for j in nodes_of(nodes[i][2]):
            deadline[j] = min(deadline[j], deadline[i])
    items: list[Item] = []
    for stage in sorted({*before, *groups}):
        items += reversed(before[stage])
        items += [group[::-1] for group in groups[stage].values()]
    return items


def _by_elements(nodes: Sequence[Node], run: Sequence[int]) -> Sequence[int]:
    """Straight-line code, with each node just before its first reader if much of it chooses between values.

    Such code is mostly elementwise. Array by array, as it was written, every value would pass through memory. Plain
    arithmetic stays as it was written, where neighbours seldom wait for each other.
    """
    if sum(nodes[i][0] in _CHOICES for i in run) <= _SHARE_OF_CHOICES * len(run):
        return run
    members = set(run)
    reads = {i: sorted(members.intersection(nodes_of(nodes[i][2]))) for i in run}
    read = set(itertools.chain.from_iterable(reads.values()))
    return depth_first(reads, (), [i for i in run if i not in read])


def ordered(nodes: Sequence[Node], wanted: Iterable[int]) -> list[Item]:
    def is_straight(item: Item) -> bool:
        return not isinstance(item, list) and nodes[item][0] not in _STEPS_OF_THEIR_OWN

    items: list[Item] = []
    for straight, group in itertools.groupby(_grouped(nodes, list(wanted)), is_straight):
        run: list[Any] = list(group)
        items += _by_elements(nodes, run) if straight else run
    return items
