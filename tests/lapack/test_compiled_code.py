"""What the engine assumes of Numba and of LAPACK."""

import os
import subprocess
import sys
from types import FunctionType

import numba
import numpy as np

from distlin._engines.lapack import dense, singular
from distlin._engines.lapack.pointers import Address, scratch
from distlin._engines.lapack.routines import routine
from tests.lapack.samples import assert_small, norm, random

COUNT_COMPILATIONS = """
import numpy as np
from distlin._engines.lapack import lu, routines

print(routines._translate.cache_info().currsize)
result = np.empty((1, 1))
lu.det([np.diag([2.0, 3.0])[None, None]], [result], np.empty((1, 1), np.uint8))
print(routines._translate.cache_info().currsize > 0, result.item())
"""


def test_importing_compiles_nothing_and_a_second_process_loads_from_disk(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COUNT_COMPILATIONS]
    first, second = (subprocess.check_output(command, env=environment, text=True) for _ in range(2))
    assert first.split() == ["0", "True", "6.0"]
    assert second.split() == ["0", "False", "6.0"]


def test_a_summation_does_not_change_the_rounding_of_later_complex_products():
    @numba.njit
    def sum_and_then_subtract(x, y, factor, count):
        dense.inner(x, x, count)
        dense.subtract(y, count, factor, x)

    x, y, factor = random(complex, 100), np.zeros(100, complex), 0.3 + 0.7j
    sum_and_then_subtract(Address(x), Address(y), factor, 100)
    np.testing.assert_array_equal(-y.real, factor.real * x.real - factor.imag * x.imag)


def test_scratch_starts_on_a_cache_line(dtype):
    assert {scratch(count, dtype).value % 64 for count in range(40)} == {0}


@routine
def failing_gesdd(job, m, n, a, lda, s, u, ldu, vt, ldvt, work, length, reals, integers):
    dense.clear(a, m * n)
    return 1


def test_gesvd_takes_over_when_gesdd_does_not_converge(dtype):
    names = {**vars(singular), "gesdd": failing_gesdd}
    decompose = routine(FunctionType(singular.decompose_by_lapack.__code__, names))

    @numba.njit(error_model="numpy")
    def factor(a, plan, u, vh):
        exponent = singular.load_tall(a, plan)[1]
        converged = decompose(a, plan)
        singular.unload_vectors(plan, u, vh)
        return converged, exponent

    a, u, vh = random(dtype, 30, 20), np.empty((30, 20), dtype), np.empty((20, 20), dtype)
    plan = singular.decomposition_for(a[None, None], 20)
    converged, exponent = factor(Address(a), plan, Address(u), Address(vh))
    assert converged
    assert_small(u * plan.values.array * 2.0**exponent @ vh - a, norm(a), 30)
