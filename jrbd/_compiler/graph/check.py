"""Checks a graph before any back end sees it. Back ends trust its types: a wrong one would be read as garbage."""

from collections.abc import Callable, Sequence
from typing import Any

from jrbd._compiler.graph.nodes import (
    BOOL,
    CARRIES,
    COMPARISONS,
    FLOATS,
    INDEX,
    INVARIANTS,
    KINDS,
    STEP,
    TYPES,
    Function,
    Loop,
    Node,
    Table,
    argument_types,
    entry_type,
    is_negated,
    node_of,
    table_in,
)

_NUMBERS = tuple(t for t in TYPES if t != BOOL)
_RESULT_TYPES = {
    **dict.fromkeys(("add", "mul", "div", "select", "convert"), _NUMBERS),
    **dict.fromkeys(("fma", "abs", "sqrt", "floor", "rint", "math", "matmul", "scatter_add"), FLOATS),
    **dict.fromkeys((*COMPARISONS, "and"), (BOOL,)),
}


class IllTyped(TypeError):
    """A graph or a jaxpr contradicts itself."""


def check(function: Function, ins: Sequence[Table], outs: Sequence[Table]) -> None:
    """Raises `IllTyped` unless this is a well-formed function of operands and outputs of these types and sizes."""

    def input_type(operand: int, element: int | None) -> Any:
        if element is None:
            return ins[operand]
        return ins[operand].type if element < ins[operand].size else None

    _check_nodes(function.nodes, input_type)
    for output, expected in zip(function.outputs, outs, strict=True):
        _check_output(function.nodes, output, expected)


def _check_value(nodes: Sequence[Node], handle: int, expected: Any, reader: str) -> None:
    kind, actual, _, _ = nodes[node_of(handle)]
    if isinstance(expected, Table):
        is_right = actual == expected and not is_negated(handle)
    else:
        is_right = actual == expected or kind == "const"
    if not is_right:
        raise IllTyped(f"{reader} reads a value of type {actual} as {expected}")


def _check_output(nodes: Sequence[Node], output: Sequence[int], expected: Table) -> None:
    if table_in(nodes, output):
        return _check_value(nodes, output[0], expected, "an output")
    if len(output) != expected.size:
        raise IllTyped(f"an output has {len(output)} elements, expected {expected.size}")
    for handle in set(output):
        _check_value(nodes, handle, expected.type, "an output")


def _check_nodes(nodes: Sequence[Node], input_type: Callable[[int, Any], Any]) -> None:
    for i, node in enumerate(nodes):
        kind, type_, args, param = node
        if kind not in KINDS or node_of(max(args, default=-1)) >= i:
            raise IllTyped(f"node {i}, a `{kind}`, is of no known kind or comes before its arguments")
        if kind in _RESULT_TYPES and entry_type(type_) not in _RESULT_TYPES[kind]:
            raise IllTyped(f"`{kind}` gives a value of type {type_}")
        for handle, expected in zip(args, argument_types(nodes, node), strict=True):
            _check_value(nodes, handle, expected, f"`{kind}`")
        if kind == "input" and type_ != input_type(*param):
            raise IllTyped(f"an operand of type {input_type(*param)} is read as {type_}")
        if kind == "data" and type_ != Table(str(param.values.dtype), param.values.size):
            raise IllTyped(f"a constant table of {param.values.dtype} is read as {type_}")
        if kind == "join" and type_.size != sum(table.size for table in argument_types(nodes, node)):
            raise IllTyped("a `join` is not as long as its parts")
        if kind == "load" and not 0 <= param < nodes[node_of(args[0])][1].size:
            raise IllTyped(f"a `load` has the offset {param}, which is outside its table")
        if kind == "pick" and type_ != _result_type(nodes[node_of(args[0])], param):
            raise IllTyped(f"a result of a loop or a product is read as {type_}")
        if kind == "loop":
            _check_loop(param)


def _result_type(node: Node, result: int) -> Any:
    kind, type_, _, param = node
    return param.results[result] if kind == "loop" else type_


def _check_loop(loop: Loop) -> None:
    nodes = loop.body.nodes
    operands = {INVARIANTS: loop.invariants, CARRIES: loop.carries, STEP: [INDEX] if loop.length else [None]}
    _check_nodes(nodes, lambda operand, element: operands[operand][element])
    for handle, expected in zip(loop.new_carries, loop.carries, strict=True):
        _check_value(nodes, handle, expected, "a loop's carry")
    if loop.length is None and (loop.stacks or loop.carries[0] != BOOL):
        raise IllTyped("a loop of unknown length has stacks, or no flag")
    for row, stack in zip(loop.rows, loop.stacks, strict=True):
        _check_output(nodes, row, Table(stack.type, stack.size // (loop.length or 1)))
