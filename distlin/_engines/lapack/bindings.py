"""SciPy's BLAS and LAPACK, callable from compiled code.

A binding takes the Fortran arguments by value and in order, and picks the routine for the dtype of
the widest pointer among them. LAPACK's `info` is returned, not passed. Routines are linked by name,
because code that holds an address cannot be cached.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address
from scipy.linalg import cython_blas, cython_lapack

from distlin._engines.lapack.pointers import PointerType
from distlin._engines.lapack.routines import intrinsic

ALL, COLUMNWISE, FORWARD, LEFT, LOWER, NONE, SOME, UPPER, VECTORS = np.frombuffer(
    b"ACFLLNSUV", np.uint8
)
PLAIN, TRANSPOSED, ADJOINT = np.frombuffer(b"NTC", np.uint8)

# Room for LAPACK's blocked code: a panel of this many columns, and one triangular block factor.
_PANEL = 64
_BLOCK_FACTOR = 65 * 64

_PREFIXES = {types.complex128: "z", types.complex64: "c", types.float64: "d", types.float32: "s"}
_INT = ir.IntType(32)


def work_length(minimum: int, side: int) -> int:
    """An `lwork` that lets a routine run blocked, on matrices of `side` rows and columns in all."""
    return min(minimum + _PANEL * side + _BLOCK_FACTOR, np.iinfo(np.int32).max)


def _bind(
    name: str,
    complex_name: str | None = None,
    *,
    has_info: bool = True,
    real_only: Collection[int] = (),
    complex_only: Collection[int] = (),
) -> Any:
    """`real_only` and `complex_only` are the positions of arguments that the other kind lacks."""
    names = {p: p + (complex_name or name if p in "cz" else name) for p in _PREFIXES.values()}
    for full_name in names.values():
        module = cython_blas if full_name in cython_blas.__pyx_capi__ else cython_lapack
        address = get_cython_function_address(module.__name__, full_name)
        binding.add_symbol(f"distlin_{full_name}", address)

    @intrinsic
    def call(typing: Any, *arguments: Any) -> Any:
        kinds = [types.unliteral(kind) for kind in arguments]
        entries = {kind.dtype for kind in kinds if isinstance(kind, PointerType)}
        prefix = next(prefix for entry, prefix in _PREFIXES.items() if entry in entries)
        absent = real_only if prefix in "cz" else complex_only

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = zip(kinds, cgutils.unpack_tuple(builder, args[0]), strict=True)
            passed = [_reference(builder, *v) for i, v in enumerate(values) if i not in absent]
            info = cgutils.alloca_once_value(builder, _INT(0))
            passed = [builder.bitcast(p, cgutils.voidptr_t) for p in passed + [info] * has_info]
            shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(passed))
            symbol = f"distlin_{names[prefix]}"
            builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), passed)
            return builder.load(info)

        return types.int32(types.StarArgTuple.from_types(kinds)), generate

    return call


def _reference(builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, PointerType):
        return value
    return cgutils.alloca_once_value(
        builder, builder.trunc(value, _INT) if kind == types.int64 else value
    )


bdsqr = _bind("bdsqr")
gees = _bind("gees", real_only={8}, complex_only={13})
gemm = _bind("gemm", has_info=False)
gesdd = _bind("gesdd", complex_only={12})
gesvd = _bind("gesvd", complex_only={13})
getrf = _bind("getrf")
heevd = _bind("syevd", "heevd", complex_only={8, 9})
larf = _bind("larf", has_info=False)
larfb = _bind("larfb", has_info=False)
larft = _bind("larft", has_info=False)
potrf = _bind("potrf")
trsyl = _bind("trsyl")
