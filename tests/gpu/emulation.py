"""Runs JAX programs as a GPU would: each kernel is compiled to PTX, which `ptx_machine` then executes."""

import functools
import itertools
import re
from unittest import mock

import jax
import numpy as np
import ptx_machine
import ptx_parser
from ptx_memory import Region, unwritten

from benchmarks.gpu import deviceless
from jrbd._compiler import primitive, unstable
from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.lowering import run_on_gpu

_launch = mosaic.launch
_numbers = itertools.count()


def _mention(ref, number):
    """Mosaic orders a kernel's parameters as it likes. This puts a comment in the PTX that says which one a ref is."""

    def lowered(memory):
        pointer, nothing = mosaic.pointer_to(memory), unstable.mlir_ir.Type.parse("!llvm.void")
        mosaic._dialect("llvm").inline_asm(nothing, [pointer], f"// array {number} is $0", "l", has_side_effects=True)
        return []

    mosaic._in_mosaic(lowered, [], ref)


def _order_of_parameters(text):
    """For each parameter, the number of its array."""
    numbers = {register: int(number) for number, register in re.findall(r"// array (\d+) is (%\w+)", text)}
    loads = re.findall(r"ld\.param\S+\s+(%\w+), \[\w+kernel_param_(\d+)\]", text)
    return [numbers[register] for register, _ in sorted(loads, key=lambda load: int(load[1]))]


def _emulated_launch(launches, name, body, ins, outs, tiles, grid):
    def annotated(block, in_refs, out_refs, tile_refs):
        for number, ref in enumerate((*in_refs, *out_refs)):
            _mention(ref, number)
        body(block, in_refs, out_refs, tile_refs)

    def launch(*arrays):
        return _launch(f"{name}_{next(_numbers)}", annotated, arrays, outs, tiles, grid)

    text = deviceless.ptx(launch, *deviceless.placed([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in ins]))
    launches.append(text)
    module, order, blocks = ptx_parser.parse(text), _order_of_parameters(text), -(-grid.blocks // grid.together)

    def run(*operands):
        results = [unwritten(out.shape, out.dtype) for out in outs]
        regions = [*(Region(np.array(x, order="C"), is_writable=False) for x in operands), *map(Region, results)]
        ptx_machine.launch(module, blocks, [regions[number] for number in order])
        return results

    return jax.pure_callback(run, list(outs), *ins)


def emulated(f, *arguments):
    """`f(*arguments)`, and the PTX of each kernel in it."""
    launches = []
    # A function of its own keeps JAX from reusing what it compiled for the CPU.
    traced = jax.jit(lambda *xs: f(*xs)).trace(*arguments)
    with (
        mock.patch.object(primitive, "run_on_cpu", run_on_gpu),
        mock.patch.object(mosaic, "launch", functools.partial(_emulated_launch, launches)),
    ):
        lowered = traced.lower()
    return jax.block_until_ready(lowered.compile()(*arguments)), launches
