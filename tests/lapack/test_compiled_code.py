"""What the engine assumes of Numba and of LAPACK."""

import ctypes
from types import FunctionType

import numpy as np
import pytest
from numba import types

from distlin._engines.lapack import bindings, compiling, dense, singular
from distlin._engines.lapack.launching import launch
from distlin._engines.lapack.pointers import Address, scratch
from distlin._engines.lapack.routines import routine
from tests.lapack.samples import assert_small, norm, random


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    """The cache would not notice an edit to the functions that these tests compile."""
    monkeypatch.setenv("DISTLIN_CACHE_DIR", str(tmp_path))


def test_numba_optimises_nothing_and_llvmlite_inlines_and_vectorises():
    def total(x, count):
        x[0] = dense.dot(x, x, count)

    argument_types = types.Tuple([types.CPointer(types.float64), types.int64])
    texts = compiling._translated(total, argument_types)
    optimised = str(compiling._optimised(texts))
    assert "x double>" not in "".join(texts)
    assert "x double>" in optimised
    assert optimised.count("\ndefine ") == 1


def test_a_summation_does_not_change_the_rounding_of_later_complex_products():
    def sum_and_then_subtract(x, y, count):
        dense.inner(x, x, count)
        dense.subtract(y, count, 0.3 + 0.7j, x)

    x, y = random(complex, 100), np.zeros(100, complex)
    launch(lambda: sum_and_then_subtract, [], x, Address(x), Address(y), 100)
    np.testing.assert_array_equal(-y.real, 0.3 * x.real - 0.7 * x.imag)


def test_an_exception_in_a_kernel_is_not_lost():
    def count(x, step):
        for i in range(0, 1, step):
            x[i] += 1

    x = np.zeros(1)
    with pytest.raises(RuntimeError, match="kernel raised"):
        launch(lambda: count, [], x, Address(x), 0)


def test_a_lapack_with_64_bit_integers_is_refused():
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    def wide_ilaver(major, minor, patch):
        major[0], minor[0], patch[0] = 3, 12, 0

    with pytest.raises(RuntimeError, match="LAPACK has 64-bit integers"):
        bindings.require_32_bit_integers(ctypes.cast(wide_ilaver, ctypes.c_void_p).value)


def test_scratch_starts_on_a_cache_line(dtype):
    assert {scratch(count, dtype).value % 64 for count in range(40)} == {0}


@routine
def failing_gesdd(job, m, n, a, lda, s, u, ldu, vt, ldvt, work, length, reals, integers):
    dense.clear(a, m * n)
    return 1


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_gesvd_takes_over_when_gesdd_does_not_converge(dtype):
    names = {**vars(singular), "gesdd": failing_gesdd}
    decompose = routine(FunctionType(singular.decompose_by_lapack.__code__, names))

    def factor(a, plan, u, vh):
        exponent = singular.load_tall(a, plan)[1]
        if decompose(a, plan):
            singular.unload_vectors(plan, u, vh)
            dense.shift(plan.values, plan.short, exponent)

    a, u, vh = random(dtype, 30, 20), np.zeros((30, 20), dtype), np.zeros((20, 20), dtype)
    plan = singular.decomposition_for(a[None, None], 20)
    launch(lambda: factor, [], a, Address(a), plan, Address(u), Address(vh))
    assert_small(u * plan.values.array @ vh - a, norm(a), 30)
