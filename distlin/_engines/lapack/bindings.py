"""SciPy's BLAS and LAPACK, callable from compiled code.

A binding takes the Fortran routine's arguments by value and in order, and returns LAPACK's `info`.
It calls the s, d, c or z version, whichever matches the widest dtype among its pointers. Routines
are linked by name, because their addresses differ between processes and the code is cached.
"""

import ctypes
from collections.abc import Collection
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address
from scipy.linalg import cython_blas, cython_lapack

from distlin._engines.lapack.pointers import members
from distlin._engines.lapack.routines import intrinsic

# The letters that LAPACK takes as options.
ALL, COLUMNWISE, FORWARD, LEFT, LOWER, NONE, SOME, UPPER, VECTORS = np.frombuffer(
    b"ACFLLNSUV", np.uint8
)
BOTH, BY_INDEX, PERMUTE, RIGHT = np.frombuffer(b"BIPR", np.uint8)
PLAIN, TRANSPOSED, ADJOINT = np.frombuffer(b"NTC", np.uint8)

# Room for LAPACK's blocked code: a panel of this many columns, and one triangular block factor.
_PANEL = 64
_BLOCK_FACTOR = 65 * 64

_PREFIXES = {types.complex128: "z", types.complex64: "c", types.float64: "d", types.float32: "s"}
_INT = ir.IntType(32)
_POINTER = ir.IntType(8).as_pointer()


def require_32_bit_integers(ilaver_address: int) -> None:
    """LAPACK's `ilaver` writes three integers, and the bytes that it changes show their width."""
    version = np.full((3, 2), -1, np.int32)
    ilaver = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(ilaver_address)
    ilaver(*(part.ctypes.data for part in version))
    if (version[:, 1] != -1).any():
        raise RuntimeError(
            "this SciPy's LAPACK has 64-bit integers (ILP64), but distlin's lapack engine needs "
            "32-bit ones; install SciPy from PyPI or conda-forge"
        )


def work_length(minimum: int, side: int) -> int:
    """An `lwork` with room for LAPACK's faster, blocked code. `side` is rows plus columns."""
    return min(minimum + _PANEL * side + _BLOCK_FACTOR, np.iinfo(np.int32).max)


def _bind(
    name: str,
    complex_name: str | None = None,
    *,
    has_info: bool = True,
    real_only: Collection[int] = (),
    complex_only: Collection[int] = (),
) -> Any:
    """A function that compiled code can call, for the routine `name` without its dtype's letter.

    Callers pass the arguments of both the real and the complex version. `real_only` and
    `complex_only` are the positions of those that only one of them takes.
    """
    names = {p: p + (complex_name or name if p in "cz" else name) for p in _PREFIXES.values()}
    for full_name in names.values():
        module = cython_blas if full_name in cython_blas.__pyx_capi__ else cython_lapack
        address = get_cython_function_address(module.__name__, full_name)
        binding.add_symbol(f"distlin_{full_name}", address)

    @intrinsic
    def call(typing: Any, *arguments: Any) -> Any:
        kinds = [types.unliteral(kind) for kind in arguments]
        entries = {kind.dtype for kind in kinds if isinstance(kind, types.CPointer)}
        prefix = next(prefix for entry, prefix in _PREFIXES.items() if entry in entries)
        absent = real_only if prefix in "cz" else complex_only

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = zip(kinds, members(builder, args[0]), strict=True)
            passed = [_reference(builder, *v) for i, v in enumerate(values) if i not in absent]
            info = _reference(builder, types.int32, _INT(0))
            passed = [builder.bitcast(p, _POINTER) for p in passed + [info] * has_info]
            shape = ir.FunctionType(ir.VoidType(), [_POINTER] * len(passed))
            symbol, module = f"distlin_{names[prefix]}", builder.module
            builder.call(module.globals.get(symbol) or ir.Function(module, shape, symbol), passed)
            return builder.load(info)

        return types.int32(types.StarArgTuple.from_types(kinds)), generate

    return call


def _reference(builder: Any, kind: Any, value: Any) -> Any:
    """Fortran takes every argument by its address, and integers in 32 bits."""
    if isinstance(kind, types.CPointer):
        return value
    if kind == types.int64:
        value = builder.trunc(value, _INT)
    with builder.goto_entry_block():  # Inside a loop, each turn would take more of the stack.
        address = builder.alloca(value.type)
    builder.store(value, address)
    return address


require_32_bit_integers(get_cython_function_address(cython_lapack.__name__, "ilaver"))

bdsqr = _bind("bdsqr")
gbtrf = _bind("gbtrf")
gebak = _bind("gebak")
gebal = _bind("gebal")
gees = _bind("gees", real_only={8}, complex_only={13})
geevx = _bind("geevx", real_only={8, 21}, complex_only={22})
gemm = _bind("gemm", has_info=False)
gesdd = _bind("gesdd", complex_only={12})
gesvd = _bind("gesvd", complex_only={13})
getrf = _bind("getrf")
heevd = _bind("syevd", "heevd", complex_only={8, 9})
heevr = _bind("syevr", "heevr", complex_only={18, 19})
hegst = _bind("sygst", "hegst")
larf = _bind("larf", has_info=False)
larfb = _bind("larfb", has_info=False)
larft = _bind("larft", has_info=False)
potrf = _bind("potrf")
trsm = _bind("trsm", has_info=False)
trsyl = _bind("trsyl")
