"""Finds the values that are the same in every lane. At such an index, all lanes load from a table at once."""

from collections.abc import Callable, Sequence

from jrbd._compiler.graph.nodes import CARRIES, INVARIANTS, STEP, Function, Loop, Node, node_of, nodes_of


def uniform_nodes(nodes: Sequence[Node], is_uniform_input: Callable[[int, int], bool]) -> list[bool]:
    """For each node, whether it depends on uniform inputs alone."""
    uniform: list[bool] = []
    for kind, _, args, param in nodes:
        uniform.append(is_uniform_input(*param) if kind == "input" else all([uniform[i] for i in nodes_of(args)]))
    return uniform


def uniform_in_body(loop: Loop, body: Function, arguments: Sequence[bool]) -> list[bool]:
    """The same for a loop's body, given which of the loop's arguments are uniform. All lanes take the same steps."""
    invariants, carries = loop.split(arguments)
    operands = {INVARIANTS: invariants, CARRIES: list(carries), STEP: [True]}
    while True:
        uniform = uniform_nodes(body.nodes, lambda operand, element: operands[operand][element])
        still = [was and uniform[node_of(new)] for was, new in zip(operands[CARRIES], body.outputs[0])]
        if still == operands[CARRIES]:
            return uniform
        operands[CARRIES] = still
