"""The cases of the engine-wide tests that run on `cuda` too."""

import os
from dataclasses import replace

import pytest

from tests.ops.cases import MAIN

ON_A_GPU = bool(os.environ.get("DISTLIN_TEST_GPU"))
QUIETLY = pytest.mark.filterwarnings("ignore:engine 'cuda' has been assembled")

_IN_REGISTERS, _ON_THE_STACK = {(3, 3), (4, 2)}, {(7, 7), (9, 5)}


def for_cuda(cases):
    """A GPU gets all of simd's. Each costs a compile, so the simulated grid gets a few."""
    return [
        replace(case, engine="cuda")
        for case in cases
        if case.engine == "simd" and (ON_A_GPU or _is_simulated(case))
    ]


def _is_simulated(case):
    shape, is_main = (case.rows, case.columns), case.name in MAIN
    if case.options != case.row.variants[0]:
        return False
    if shape in _IN_REGISTERS:
        return case.dtype == "float64" or (is_main and case.dtype == "complex64")
    return is_main and shape in _ON_THE_STACK and case.dtype == "float64"
