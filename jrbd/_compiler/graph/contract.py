"""Chooses the fused multiply-adds. Doing it here, not in LLVM, gives a state the same bits in every kernel."""

from collections.abc import Sequence

from jrbd._compiler.graph.nodes import (
    FLOATS,
    Function,
    Node,
    handle_of,
    is_negated,
    node_of,
    nodes_of,
    renamed,
    signed_like,
    unsigned,
)

Product = tuple[int, int]
"""Two factors, of which the first bears the sign."""

# Waiting keeps the factors alive, and a long sum would lengthen the path from the term that it joins.
_LONGEST_WAITING_SUM = 3


def _read_by_one_sum(function: Function) -> list[bool]:
    weights = [0] * len(function.nodes)
    for kind, t, args, _ in function.nodes:
        weight = 1 if kind == "add" and t in FLOATS else 2
        for i in nodes_of(args):
            weights[i] += weight
    for output in function.outputs:
        for i in nodes_of(output):
            weights[i] += 2
    return [weight == 1 for weight in weights]


def _append_sum(made: list[Node], t: str, products: Sequence[Product], total: int | None) -> int:
    """Appends the nodes that add these products to `total`, and gives the handle of the result."""
    products = list(products)
    if total is None:
        # A plain multiplication cannot negate, so begin with a positive product where there is one.
        first = next((k for k, (a, _) in enumerate(products) if not is_negated(a)), 0)
        a, b = products.pop(first)
        total = signed_like(handle_of(len(made)), a)
        made.append(("mul", t, (unsigned(a), b), None))
    for a, b in products:
        made.append(("fma", t, (a, b, total), None))
        total = handle_of(len(made) - 1)
    return total


def contracted(function: Function) -> Function:
    """The function with each product that only one sum reads fused into that sum.

    A sum of such products also joins the sum that reads it: `x + (a b + c d)` takes two operations, not three. No other
    additions are reordered.
    """
    may_wait = _read_by_one_sum(function)
    made: list[Node] = []
    new = [0] * len(function.nodes)
    waiting: dict[int, list[Product]] = {}
    for i, (kind, t, args, param) in enumerate(function.nodes):
        products, total = [], None
        if kind == "mul" and t in FLOATS:
            a, b = renamed(args, new)
            products = [(a, b)]
        elif kind == "add" and (node_of(args[0]) in waiting or node_of(args[1]) in waiting):
            for handle in args:
                if node_of(handle) in waiting:
                    products += [(signed_like(a, handle), b) for a, b in waiting.pop(node_of(handle))]
                else:
                    total = signed_like(new[node_of(handle)], handle)
        else:
            new[i] = handle_of(len(made))
            made.append((kind, t, tuple(renamed(args, new)), param))
            continue
        if total is None and may_wait[i] and len(products) <= _LONGEST_WAITING_SUM:
            waiting[i] = products
        else:
            new[i] = _append_sum(made, t, products, total)
    return Function(made, [renamed(output, new) for output in function.outputs])
