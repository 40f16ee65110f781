"""NVIDIA's own assembler takes every kernel."""

import importlib.metadata
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.special

import distlin as dl
from distlin._cli import main
from distlin._engines.lanes.cuda import ptx
from tests.cuda.cases import QUIETLY
from tests.fitting import models
from tests.ops.cases import ONE_EACH, Case
from tests.simd.test_elementary import SPECIAL
from tests.support import needs
from tests.vectorize.comparing import on

pytestmark = QUIETLY

ARCHITECTURES = ("sm_75", "sm_90")
FIRST_OF_EACH = {case.name: case for case in reversed(ONE_EACH) if case.engine == "simd"}


@pytest.fixture
def assemble(tmp_path):
    """Gives what `ptxas` reports for each architecture."""
    needs(sys.platform == "linux", "ptxas comes in a wheel for Linux")
    files = importlib.metadata.files("nvidia-cuda-nvcc-cu12")
    ptxas = next(file for file in files if file.name == "ptxas").locate()

    def reports(code, architectures=ARCHITECTURES):
        (tmp_path / "kernel.ptx").write_text(code)
        commands = ([ptxas, "-v", f"-arch={name}", "kernel.ptx"] for name in architectures)
        done = [subprocess.run(c, cwd=tmp_path, capture_output=True, text=True) for c in commands]
        assert not any(one.returncode for one in done), done
        return [one.stderr for one in done]

    return reports


@pytest.fixture
def ptx_of(cupy, monkeypatch):
    """The PTX of the kernel that a function launches. Nothing runs."""
    codes = []

    def keep(variant, batch_rank, device):
        codes.append(_COMPILE(variant, batch_rank).decode())
        return lambda *arguments: None

    def launched(function):
        with on("cuda"):
            function()
        return codes.pop()

    monkeypatch.setattr("distlin._engines.lanes.cuda.launch._loaded", keep)
    return launched


_COMPILE = ptx.compile_ptx  # The simulated grid replaces it.


@pytest.mark.parametrize("name", FIRST_OF_EACH)
def test_every_operation(assemble, ptx_of, name):
    case = FIRST_OF_EACH[name]
    case = Case(name, case.options, "cuda", case.rows, case.columns, case.dtype)
    reports = assemble(ptx_of(lambda: case.run(*case.inputs([2]))))
    assert all("Compiling entry function 'kernel'" in report for report in reports)


@pytest.mark.parametrize("name", ["cholesky", "inv", "solve", "eigh", "svd"])
def test_small_matrices_stay_in_registers(assemble, ptx_of, name):
    case = Case(name, {}, "cuda", 3, 3, "float64")
    for report in assemble(ptx_of(lambda: case.run(*case.inputs([2])))):
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, report


@pytest.mark.parametrize(
    "call",
    [
        lambda: dl.eigh(np.ones((2, 3, 3), "complex64")),
        lambda: dl.inv(np.ones((2, 16, 16), "complex128")),
        lambda: dl.solve(np.ones((2, 1, 9, 9), "float32"), np.ones((5, 9, 2), "float32")),
    ],
    ids=["complex", "the largest", "broadcast"],
)
def test_other_dtypes_sizes_and_layouts(assemble, ptx_of, call):
    assemble(ptx_of(call), ["sm_90"])


def test_the_elementary_functions_need_no_library(assemble, ptx_of):
    ufuncs = [np.exp, np.expm1, np.log, np.log1p, np.sin, np.tan, np.arcsin, np.arctan, np.tanh]
    ufuncs += [np.cbrt, np.floor, *(getattr(scipy.special, name) for name in SPECIAL)]

    @dl.vectorize(signature="(),(),(n),()->(),(),(n),()")
    def function(x, z, v, k):
        total = sum(ufunc(x) for ufunc in ufuncs) + x**x + x % 3 + np.hypot(x, 2)
        return total, np.sqrt(z) + np.exp(z), np.sort(v) * v[k // 2], np.median(v) > k

    x = np.ones(2)
    code = ptx_of(lambda: function(x, x + 1j, np.ones((2, 20), "f4"), x.astype("i1")))
    assert not re.search(r"\.extern|\.approx", code)
    assemble(code, ["sm_90"])


def test_a_fit_with_its_derivatives(assemble, ptx_of):
    signals, start, bounds = models.ivim_signals(2), models.IVIM_START, models.IVIM_BOUNDS
    fit = partial(dl.curve_fit, models.ivim, models.B_VALUES, signals, start, bounds=bounds)
    assemble(ptx_of(fit), ["sm_90"])


def test_explain_prints_the_ptx_without_cupy(assemble, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(ptx, "compile_ptx", _COMPILE)
    assert main(["explain", "inv", "3x3", "--engine", "cuda", "--code"]) == 0
    code = capsys.readouterr().out
    assert ".entry kernel" in code
    assemble(code, ["sm_80"])
