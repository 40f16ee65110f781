"""`auto` takes the engine that the docs say, whatever the batch."""

import numpy as np
import pytest

from distlin._core.call import Policy, bind
from distlin._engines import choose_engine
from distlin._ops.registry import OPERATIONS


@pytest.mark.parametrize("batch", [(), (10**9,)])
@pytest.mark.parametrize(
    ("name", "cores", "dtype", "engine"),
    [
        ("eigh", [(3, 3)], "float64", "simd"),
        ("eigh", [(3, 3)], "float16", "simd"),
        ("eigh", [(3, 3)], "int8", "simd"),
        ("eigh", [(3, 3)], "complex64", "simd"),
        ("matmul", [(3, 3), (3, 3)], "int32", "lapack"),
        ("inv", [(64, 64)], "float32", "simd"),
        ("inv", [(65, 65)], "float32", "lapack"),
        ("solve", [(3, 3), (3, 2000)], "float64", "lapack"),
        ("regress", [(120, 6), (120,)], "float64", "simd"),
        ("sqrtm", [(3, 3)], "float64", "lapack"),
        ("matmul", [(7, 7), (7, 7)], "float64", "simd"),
        ("matmul", [(8, 8), (8, 8)], "float64", "lapack"),
    ],
)
def test_auto(name, cores, dtype, engine, batch):
    shapes = [batch + core for core in cores]
    call = bind(OPERATIONS[name], shapes, [np.dtype(dtype)] * len(cores), {}, Policy())
    assert choose_engine(call, "auto").engine == engine
