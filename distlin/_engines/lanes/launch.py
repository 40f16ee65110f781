"""Turns an algorithm into a kernel: compiles it for each shape and dtype, and calls it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from distlin._core.operation import Array, Arrays
from distlin._engines.contract import FACTORED, Kernel
from distlin._engines.lanes import eigen
from distlin._engines.lanes.group import Group, describe
from distlin._engines.lanes.lanes import Parameter
from distlin._engines.lanes.program import I64, SCRATCH_ALIGNMENT, Program, writing
from distlin._engines.lapack.compiling import compile_cached, target

Algorithm = Callable[..., None]

# Up to this side, loops are written out so that matrices stay in registers. At 8 that
# gains a tenth at most, and triples the compile time.
_UNROLLED_SIDE = 4
# Eigenvalue sweeps are a chain of roots and divisions. Up to this side, a second vector of matrices
# fills the waits and saves a fifth. Other kernels lose as much to the registers that it takes.
_TWO_VECTOR_SIDE = 16


@dataclass(frozen=True)
class Variant:
    """All that a compiled kernel is specialised for."""

    algorithm: Algorithm
    dtype: str
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]
    flags: tuple[tuple[str, bool], ...]
    parameters: tuple[str, ...]

    @property
    def longest(self) -> int:
        return max(length for core in self.inputs + self.outputs for length in core)

    @property
    def unrolled(self) -> bool:
        return self.longest <= _UNROLLED_SIDE

    @property
    def lanes(self) -> int:
        is_latency_bound = self.algorithm.__module__ == eigen.__name__
        vectors = 2 if is_latency_bound and self.longest <= _TWO_VECTOR_SIDE else 1
        return vectors * vector_bytes() // np.dtype(self.dtype).itemsize


@cache
def vector_bytes() -> int:
    """The width of a vector register on the processor that Numba compiles for."""
    features = target()[2].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def kernel(algorithm: Algorithm) -> Kernel:
    """Flags among the options are compiled in, and numbers reach the algorithm as lanes."""

    def run(inputs: Arrays, outputs: Arrays, status: Array, **options: Any) -> None:
        numbers = {name: value for name, value in options.items() if not isinstance(value, bool)}
        variant = Variant(
            algorithm,
            inputs[0].dtype.name,
            tuple(array.shape[2:] for array in inputs),
            tuple(array.shape[2:] for array in outputs),
            tuple((name, value) for name, value in options.items() if name not in numbers),
            tuple(numbers),
        )
        compiled, scratch_bytes = _compiled(variant)
        table = np.array(describe([*inputs, *outputs, status], variant.lanes), np.int64)
        parameters = np.array(list(numbers.values()), np.float64)
        scratch = np.empty(scratch_bytes + SCRATCH_ALIGNMENT, np.uint8)
        start = scratch.ctypes.data
        compiled(table.ctypes.data, parameters.ctypes.data, start + -start % SCRATCH_ALIGNMENT)

    return run


@cache
def _compiled(variant: Variant) -> tuple[Any, int]:
    """The kernel takes three addresses, and returns how much scratch memory it needs."""
    signature = types.int64(types.int64, types.int64, types.int64)

    def lanes_kernel(table: int, parameters: int, scratch: int) -> Any:
        return _run_variant(marker, table, parameters, scratch)  # type: ignore[call-arg]

    name = (variant.algorithm.__name__, *list(vars(variant).values())[1:], variant.lanes)
    marker = repr(name)
    _VARIANTS[marker] = variant
    compiled = compile_cached(lanes_kernel, marker, signature)
    # A table of zeros describes no matrices. It is longer than any real one.
    zeros = np.zeros(16 * (4 + variant.lanes), np.int64)
    return compiled, compiled(zeros.ctypes.data, zeros.ctypes.data, 0)


_VARIANTS: dict[str, Variant] = {}


@intrinsic(prefer_literal=True)
def _run_variant(typing: Any, marker: Any, table: Any, parameters: Any, scratch: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = write_function(builder.module, _VARIANTS[marker.literal_value])
        pairs = zip(arguments[1:], function.args, strict=True)
        return builder.call(function, [builder.inttoptr(value, a.type) for value, a in pairs])

    return types.int64(marker, table, parameters, scratch), generate


def write_function(module: Any, variant: Variant) -> Any:
    """Runs the algorithm, which writes the kernel into this LLVM module."""
    pointers = [kind.as_pointer() for kind in (I64, ir.DoubleType(), ir.IntType(8))]
    function = ir.Function(module, ir.FunctionType(I64, pointers), variant.algorithm.__name__)
    function.linkage = "internal"
    function.attributes.add("noinline")  # or Numba's wrapper would get a copy to optimise too
    for argument in function.args:
        argument.add_attribute("noalias")
    table, parameters, scratch = function.args
    builder = ir.IRBuilder(function.append_basic_block("variables"))
    start = function.append_basic_block("start")
    builder.branch(start)
    builder.position_at_end(start)

    limits = np.finfo(variant.dtype)
    program = Program(builder, limits, variant.lanes, variant.unrolled, variant.longest, scratch)
    with writing(program):
        numbers = {
            name: Parameter(builder.load(builder.gep(parameters, [I64(position)])))
            for position, name in enumerate(variant.parameters)
        }
        group = Group(table, variant.inputs + variant.outputs, len(variant.inputs))
        factors_first = variant.algorithm.__name__ in FACTORED
        with group.each_matrix(), nullcontext() if factors_first else group.each_right_hand_side():
            variant.algorithm(group, **dict(variant.flags), **numbers)
    builder.ret(I64(program.scratch_bytes))
    return function
