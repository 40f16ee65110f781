"""Calls of SciPy's BLAS and LAPACK."""

import ctypes
from typing import Any

from llvmlite import binding, ir
from scipy.linalg import cython_blas, cython_lapack

from distlin._core.status import Status
from distlin._engines.lanes.language.control import (
    Condition,
    Index,
    Position,
    either,
    smaller,
    when,
)
from distlin._engines.lanes.language.numbers import Lanes, as_lanes
from distlin._engines.lanes.language.outcome import fail
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import I8, I32, current
from distlin._engines.lapack.language.memory import (
    ADDRESS,
    external,
    index_at,
    integers,
    is_by_columns,
)

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_REAL_NAMES = {"heevd": "syevd", "heevr": "syevr", "hegst": "sygst", "herk": "syrk"}
_WITHOUT_INFO = "gemm herk larf larfb larfg larft trsm"
_WITH_INFO = "gbtrf gbtrs gebak gebal gees geevx gesdd gesvd getrf heevd heevr hegst potrf potrs"
_WITH_INFO += " trsyl trtri"

# Room for LAPACK's blocked code: a panel of this many columns, and one triangular block factor.
_PANEL = 64
_BLOCK_FACTOR = 65 * 64


def _full_name(name: str, dtype: str) -> str:
    return _PREFIXES[dtype] + (_REAL_NAMES.get(name, name) if dtype in "fd" else name)


def _address_of(name: str) -> int:
    """Cython exports a function as a capsule, whose name is its signature."""
    module = cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack
    capsule, pointer = ctypes.py_object(module.__pyx_capi__[name]), ctypes.c_void_p
    get_name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    shape = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)
    return int(shape(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, get_name(capsule)))


def require_32_bit_integers(ilaver_address: int) -> None:
    """LAPACK's `ilaver` writes three integers, and the bytes that it changes show their width."""
    version = [(ctypes.c_int32 * 2)(-1, -1) for _ in range(3)]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(ilaver_address)(*version)
    if any(beyond != -1 for _, beyond in version):
        raise RuntimeError(
            "this SciPy's LAPACK has 64-bit integers (ILP64), but distlin's lapack engine needs "
            "32-bit ones; install SciPy from PyPI or conda-forge"
        )


require_32_bit_integers(_address_of("ilaver"))
for _routine in f"{_WITHOUT_INFO} {_WITH_INFO}".split():
    for _name in (_full_name(_routine, dtype) for dtype in _PREFIXES):
        binding.add_symbol(f"distlin_{_name}", _address_of(_name))


def is_ok() -> Condition:
    """Whether this matrix has not failed so far."""
    return (current().outcome.status() == Status.OK).any()  # type: ignore[no-any-return]


def fail_if(has_failed: Condition, status: Status) -> None:
    fail(as_lanes(either(has_failed, 1, 0)) > 0, status)


def call(name: str, *arguments: Any) -> Condition:
    """Calls the routine for the widest dtype given, and returns whether its `info` is not 0.

    A matrix stands for its address and its leading dimension, and a vector for its address. A list
    is spliced in. For a matrix that has failed the call is skipped, as LAPACK could hang on NaN.
    """
    flat = [one for some in arguments for one in (some if isinstance(some, list) else [some])]
    dtype = max(one.dtype for one in flat if isinstance(one, Tile) and one.dtype.kind in "fc")
    info = integers(1)
    info[0] = 0
    with when(is_ok()):
        addresses = [
            a for one in flat + [info] * (name in _WITH_INFO.split()) for a in _addresses(one)
        ]
        builder = current().builder
        passed = (builder.bitcast(address, ADDRESS) for address in addresses)
        external(_full_name(name, dtype.char), ir.VoidType(), *passed)
    return ~(index_at(info, 0) == 0)


def _addresses(argument: Any) -> list[Any]:
    """Fortran takes everything by its address. A number serves as a real or as a complex one."""
    writer = current()
    if isinstance(argument, Tile):
        leading = (
            [] if argument.is_vector else _addresses(argument.strides[is_by_columns(argument)])
        )
        return [argument.buffer.address(), *leading]
    if isinstance(argument, Lanes):
        argument = writer.shuffle(argument.real.value, argument.imag.value, [0, 1])
    elif isinstance(argument, float):
        argument = ir.VectorType(writer.scalar, 2)([argument, 0.0])
    elif isinstance(argument, Index):
        argument = writer.builder.trunc(argument.value, I32)
    elif isinstance(argument, str | int):
        argument = I8(ord(argument)) if isinstance(argument, str) else I32(argument)
    slot = writer.on_stack(argument.type)
    writer.builder.store(argument, slot)
    return [slot]


def letter(condition: Condition, yes: str, no: str) -> Any:
    """An option that is chosen as the kernel runs."""
    return current().builder.select(condition.value, I8(ord(yes)), I8(ord(no)))


def workspace(like: Tile, least: Position, side: Position) -> list[Any]:
    """`work` and `lwork`, with room for the faster, blocked code. `side` is rows plus columns."""
    length = smaller(least + _PANEL * side + _BLOCK_FACTOR, 2**31 - 1)
    return [Tile(length, 1, like.dtype), length]


def form_of(factor: Tile) -> str:
    """BLAS's `trans` for this view. BLAS reads memory by columns."""
    assert not (is_by_columns(factor) and factor.is_conjugated)
    return "N" if is_by_columns(factor) else "C" if factor.is_conjugated else "T"


def multiply(out: Tile, a: Tile, b: Tile, weight: Lanes | float = 1.0, kept: float = 0.0) -> Tile:
    """out = weight · a b + kept · out"""
    if not is_by_columns(out):
        return multiply(out.T, b.T, a.T, weight, kept).T
    call("gemm", form_of(a), form_of(b), out.rows, out.columns, a.columns, weight, a, b, kept, out)
    return out
