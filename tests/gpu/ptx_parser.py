"""Reads the PTX that Mosaic emits."""

import re
from typing import NamedTuple

import numpy as np


class Instruction(NamedTuple):
    guard: str | None
    """A predicate's register, with `!` before it if it is negated."""
    name: str
    options: list[str]
    """What follows the name, between dots. The last is usually the type."""
    operands: list[str]


class Function(NamedTuple):
    parameters: list[str]
    code: list[Instruction]
    labels: dict[str, int]


class Module(NamedTuple):
    kernel: Function
    functions: dict[str, Function]
    threads: int
    """In a block."""
    constants: dict[str, np.ndarray]
    local_sizes: dict[str, int]


_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?(\w+)\(([^)]*)\)[^{;]*\{(.*?)\$L__func_end", re.S)
_STATEMENT = re.compile(r"([\s{}]*(?:\$\w+:[\s{}]*)*)(?:@(\S+)\s+)?(\S*)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{.*?\}|\(.*?\)|[^,\s]+", re.S)


def names_in(operand):
    """The members of a vector or of a list of arguments, or else the operand itself."""
    return re.findall(r"[^{}(),\s]+", operand)


def _function(parameters, body):
    code, labels = [], {}
    for statement in body.split(";"):
        prefix, guard, opcode, operands = _STATEMENT.fullmatch(statement).groups()
        labels.update(dict.fromkeys(re.findall(r"\$\w+", prefix), len(code)))
        if opcode and not opcode.startswith("."):  # Declarations start with a dot.
            name, *options = opcode.split(".")
            code.append(Instruction(guard, name, options, _OPERAND.findall(operands)))
    return Function(re.findall(r"\w+_param_\d+", parameters), code, labels)


def _constant(size, given):
    values = np.array(given.split(","), np.uint8)
    return np.pad(values, (0, int(size) - len(values)))


def parse(text):
    text = re.sub(r"//.*|\.loc\s.*", "", text)
    found = _FUNCTION.findall(text)
    (kernel,) = (_function(*rest) for kind, _, *rest in found if kind == "entry")
    functions = {name: _function(*rest) for kind, name, *rest in found if kind == "func"}
    threads = int(re.search(r"\.maxntid (\d+)", text)[1])
    constants = {name: _constant(*rest) for name, *rest in re.findall(r"\.b8 (\w+)\[(\d+)\] = \{(.*?)\}", text)}
    local_sizes = {name: int(size) for name, size in re.findall(r"\.local .*?(\w+)\[(\d+)\]", text)}
    return Module(kernel, functions, threads, constants, local_sizes)
