"""NumPy's own tests of `linalg`, from its wheel, with distlin's namespace in place of NumPy's."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

from distlin import linalg

MODULES = "test_linalg", "test_regression", "test_deprecations"
LEFT_OUT = (
    "test_rcond",  # It passes or fails by the size of a singular value that is only rounding noise.
    # These try NumPy's build of BLAS and LAPACK, or a private function, and call no public name.
    "test_xerbla_override",
    "test_sdot_bug_8577",
    "test_blas64_",
    "test_openblas_threading",
    "test_dynamic_programming_logic",
)
_EXPECTING_REAL_EIGENVALUES = (
    "TestEig::test_types",
    "TestEig::test_0_size",
    "TestEigvals::test_types",
    "TestEigvals::test_0_size",
)
# NumPy repeats each case with thousands of mixes of strides. tests/ops tries layouts already.
_EVERY = 37


def expected_failure(item):
    """The error with which a test must fail, if any. docs/conventions.md gives the reasons."""
    name, parameters = item.nodeid.partition("::")[2], item.callspec.params
    if name.startswith(_EXPECTING_REAL_EIGENVALUES) and "complex" not in name:
        return AssertionError
    is_other_dtype = "test_power_is_two" in name and parameters["dt"].char not in "efdFDO"
    is_refused = is_other_dtype or "test_large_svd_32bit" in name
    return ValueError if is_refused and parameters["engine"] == "simd" else None


def load(engine):
    """The test classes and functions, by name. They come from private copies of the modules."""
    numpy = SimpleNamespace(**vars(np) | {"linalg": linalg})
    only_engine = pytest.mark.parametrize("engine", [engine], indirect=True)
    tests = {"pytestmark": [only_engine, pytest.mark.usefixtures("engine")]}
    for name in MODULES:
        spec = importlib.util.find_spec(f"numpy.linalg.tests.{name}")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        names = vars(module)
        names |= {key: getattr(linalg, key) for key in linalg.__all__ if key in names}
        names |= {"np": numpy, "linalg": linalg}
        if "CASES" in names:
            cases = enumerate(names["CASES"])
            names["CASES"][:] = [c for i, c in cases if "strided" not in c.tags or i % _EVERY == 0]
        tests |= {key: value for key, value in names.items() if key.lower().startswith("test")}
    return tests
