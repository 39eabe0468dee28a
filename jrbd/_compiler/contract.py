"""Chooses the fused multiply-adds. Doing it here, not in LLVM, gives a state the same bits in every kernel."""

from jrbd._compiler.graph import FLOATS, Function, Node

Product = tuple[int, int]


def contracted(function: Function) -> Function:
    """The function with each product that only one sum reads fused into that sum.

    A sum of such products also joins the sum that reads it: `x + (a b + c d)` takes two operations, not three. No other
    additions are reordered.
    """
    nodes = function.nodes
    # 1 for a node that one addition reads, more for any other node that is read.
    readers = [0] * len(nodes)
    for kind, t, args, _ in nodes:
        weight = 1 if kind == "add" and t in FLOATS else 2
        for handle in args:
            readers[handle >> 1] += weight
    for output in function.outputs:
        for handle in output:
            readers[handle >> 1] += 2

    made: list[Node] = []
    new = [0] * len(nodes)
    pending: dict[int, list[Product]] = {}
    for i, (kind, t, args, param) in enumerate(nodes):
        products, total = [], None
        if kind == "mul" and t in FLOATS:
            products = [(new[args[0] >> 1], new[args[1] >> 1])]
        elif kind == "add" and (args[0] >> 1 in pending or args[1] >> 1 in pending):
            for handle in args:
                if handle >> 1 in pending:
                    products += [(a ^ (handle & 1), b) for a, b in pending.pop(handle >> 1)]
                else:
                    total = new[handle >> 1] ^ (handle & 1)
        else:
            new[i] = 2 * len(made)
            made.append((kind, t, tuple([new[h >> 1] ^ (h & 1) for h in args]), param))
            continue
        # Short sums only: waiting keeps the factors alive, and a long one would lengthen the path from `x`.
        if total is None and readers[i] == 1 and len(products) <= 3:
            pending[i] = products
            continue
        if total is None:  # A plain multiplication cannot negate, so begin with a positive product.
            products.insert(0, products.pop(next((k for k, (a, _) in enumerate(products) if not a & 1), 0)))
        for product in products:
            made.append(("mul", t, product, None) if total is None else ("fma", t, (*product, total), None))
            total = 2 * len(made) - 2
        new[i] = 2 * len(made) - 2
    return Function(made, [[new[h >> 1] ^ (h & 1) for h in output] for output in function.outputs])
