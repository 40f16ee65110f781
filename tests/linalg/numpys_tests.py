"""NumPy's own tests of `linalg`, from its wheel, with distlin's namespace in place of NumPy's."""

import importlib.util
from types import SimpleNamespace

import numpy as np

from distlin import linalg

MODULES = "test_linalg", "test_regression", "test_deprecations"
# These try NumPy's build of BLAS and LAPACK, or a private function, and call no public name.
NOT_ABOUT_THE_NAMESPACE = (
    "test_xerbla_override",
    "test_sdot_bug_8577",
    "test_blas64_",
    "test_openblas_threading",
    "test_dynamic_programming_logic",
)
# docs/conventions.md gives the reason for each.
DELIBERATE = (
    "TestEig::test_types",
    "TestEig::test_0_size",
    "TestEigvals::test_types",
    "TestEigvals::test_0_size",
    "TestEighCases::test_generalized_herm_cases",
    "TestQR::test_mode_all_but_economic",
    "TestLstsq::test_rcond",
)
# NumPy repeats each case with thousands of mixes of strides. tests/ops tries layouts already.
_EVERY = 37


def load():
    """The test classes and functions, by name. They come from private copies of the modules."""
    numpy = SimpleNamespace(**vars(np) | {"linalg": linalg})
    tests = {}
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
