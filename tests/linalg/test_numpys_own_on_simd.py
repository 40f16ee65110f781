"""Runs NumPy's tests on `simd`. It compiles hundreds of kernels, so `make test` leaves it out."""

from tests.linalg import numpys_tests

globals().update(numpys_tests.load("simd"))
