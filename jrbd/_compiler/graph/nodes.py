"""What a scalar graph is made of, and how its values are encoded.

A value is a handle, `2 * node + sign`, so that negation is free and `a * b` and `-a * b` share a node. On a boolean
the sign means "not". Constants have no type of their own: they take that of the operation that reads them.

A value is one number, or a table: a flat array that is never changed and never negated. Every index into a table is
in range, in every lane, so no back end checks one.
"""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

KINDS = {
    "const": "`param`, a number that is not negative, or NaN",
    "input": "element `param[1]` of operand `param[0]`, or the whole operand as a table if that is None",
    "add": "a + b; integers wrap; a is negated only if b is",
    "mul": "a * b",
    "fma": "a * b + c, rounded once; only `contract` makes it",
    "div": "a / b; integers round towards zero, and never overflow or divide by zero",
    "abs": "|a|, of a float",
    "sqrt": "the square root",
    "floor": "the largest whole float that is at most a",
    "rint": "the nearest whole float, ties to even",
    "lt": "a < b, for a and b of type `param`",
    "le": "a <= b, likewise",
    "eq": "a == b, likewise",
    "and": "a and b, of booleans",
    "select": "b if a else c",
    "convert": "a, from type `param`; to an integer it truncates and saturates, and NaN gives 0",
    "math": "the function `param` of C's math.h, one of `MATH`",
    "data": "the constant table `param`, a `Data`",
    "pack": "the table of its arguments",
    "join": "its arguments, which are tables, one after another",
    "load": "entry `b + param` of the table a",
    "scatter_add": "a table of zeros, with each entry of the table b added where the table a says",
    "matmul": "the product of an m × k and a k × n matrix, both row-major in the arguments; `param` is (m, k, n)",
    "loop": "runs `param`, a `Loop`",
    "pick": "result `param` of a matmul or a loop",
}
LEAVES = ("const", "input")
COMPARISONS = ("lt", "le", "eq")

MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "fmod")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "pow")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p")},
    "erf": math.erf,
    "erfc": math.erfc,
}

F32, F64, I32, I64, BOOL = TYPES = ("float32", "float64", "int32", "int64", "bool")
FLOATS = (F32, F64)
SIZES = {F32: 4, F64: 8, I32: 4, I64: 8, BOOL: 1}
INDEX = I32
"""The type of an index into a table, and of a loop's step."""
ZERO, ONE = 0, 2
FALSE, TRUE = 0, 1


def handle_of(node: int) -> int:
    return 2 * node


def node_of(handle: int) -> int:
    return handle >> 1


def is_negated(handle: int) -> bool:
    return handle & 1 == 1


def negated(handle: int) -> int:
    """The negative of a number, or the opposite of a boolean."""
    return handle ^ 1


def unsigned(handle: int) -> int:
    return handle & ~1


def signed_like(handle: int, other: int) -> int:
    """`handle`, negated if `other` is."""
    return handle ^ (other & 1)


def renamed(handles: Sequence[int], new: Sequence[int]) -> list[int]:
    """The same values in another graph, in which node `i` has the handle `new[i]`."""
    return [new[handle >> 1] ^ (handle & 1) for handle in handles]


def nodes_of(handles: Sequence[int]) -> list[int]:
    return [handle >> 1 for handle in handles]


class Unsupported(Exception):
    """A function cannot be written as a scalar graph. The message names the cause."""


class Table(NamedTuple):
    """The type of a table."""

    type: str
    size: int


Node = tuple[str, Any, tuple[int, ...], Any]
"""A kind, the result's type (a name from `TYPES`, or a `Table`), the handles of the arguments, and a parameter."""


def entry_type(type_: str | Table) -> str:
    return type_.type if isinstance(type_, Table) else type_


class Data:
    """The entries of a constant table. Equal ones are one node, and the kernel cache knows them by their digest."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.ascontiguousarray(values).ravel()
        self._text = f"Data({self.values.dtype}, {hashlib.sha256(self.values.tobytes()).hexdigest()})"

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._text == other._text


class Function(NamedTuple):
    """A finished graph. Each node comes after its arguments, and node 0 is the constant zero."""

    nodes: list[Node]
    outputs: list[list[int]]
    """Each is the handles of its elements, or the one handle of a table that holds them."""


def table_in(nodes: Sequence[Node], output: Sequence[int]) -> Table | None:
    """The type of the table that an output is, or None if it lists its elements."""
    type_ = nodes[node_of(output[0])][1] if output else None
    return type_ if isinstance(type_, Table) else None


INVARIANTS, CARRIES, STEP = range(3)
"""The operands of a loop's body."""


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` either `length` times or, if that is None, while the first carry is true in any lane.

    The node's arguments are the invariants and the first carries, any of which may be a table. Its results are the
    last carries, and then the stacks. The body's first output is the new carries. Each other output is one row of a
    stack, and goes where the step says.
    """

    body: Function
    length: int | None
    is_reversed: bool
    """Whether the step counts down to 0."""
    invariants: Sequence[str | Table]
    carries: Sequence[str | Table]
    stacks: Sequence[Table]

    @property
    def new_carries(self) -> list[int]:
        return self.body.outputs[0]

    @property
    def rows(self) -> list[list[int]]:
        return self.body.outputs[1:]

    @property
    def is_branch(self) -> bool:
        """Whether it runs once at most, and reads no carry. The first carries are then its results if it does not."""
        is_once = self.length is None and self.new_carries[0] == FALSE
        return is_once and not any(kind == "input" and param[0] == CARRIES for kind, _, _, param in self.body.nodes)

    @property
    def results(self) -> list[str | Table]:
        return [*self.carries, *self.stacks]

    def split(self, args: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        """The invariants and the carries, among anything that there is one of for each of the node's arguments."""
        return args[: len(self.invariants)], args[len(self.invariants) :]


def argument_types(nodes: Sequence[Node], node: Node) -> Sequence[Any]:
    """The type that each of a node's arguments is read as."""
    kind, type_, args, param = node
    if kind in COMPARISONS or kind == "convert":
        return [param] * len(args)
    if kind == "select":
        return [BOOL, type_, type_]
    if kind == "pack":
        return [type_.type] * type_.size
    if kind == "join":
        return [Table(type_.type, nodes[i][1].size) for i in nodes_of(args)]
    if kind == "load":
        return [Table(type_, nodes[node_of(args[0])][1].size), INDEX]
    if kind == "scatter_add":
        count = nodes[node_of(args[0])][1].size
        return [Table(INDEX, count), Table(type_.type, count)]
    if kind == "loop":
        return [*param.invariants, *param.carries]
    if kind == "pick":
        return [nodes[node_of(args[0])][1]]
    return [type_] * len(args)


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """These nodes, and those in the bodies of their loops."""
    for node in nodes:
        yield node
        if node[0] == "loop":
            yield from all_nodes(node[3].body.nodes)


def constant_value(type_: str, magnitude: float, handle: int) -> Any:
    """What a handle to the constant `magnitude` stands for."""
    if type_ == BOOL:
        return is_negated(handle)
    return as_type(type_, -magnitude if is_negated(handle) else magnitude)


def as_type(type_: str, value: Any) -> Any:
    """A Python number of this type's kind, with integers wrapped into its range. Without a type it stays as it is."""
    if type_ in FLOATS:
        return float(value)
    if type_ not in TYPES:
        return value
    half = 1 << (8 * SIZES[type_] - 1)
    return (int(value) + half) % (2 * half) - half
