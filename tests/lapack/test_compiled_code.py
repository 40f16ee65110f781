"""What the compiled loop does around an algorithm, and what it assumes of LAPACK."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

import distlin as dl
from distlin._engines.lapack.language import kernel, routines
from tests.lapack.samples import assert_small, norm, random

# Prints how many kernels LLVM compiled for two sizes.
COUNT_COMPILES = """
import numpy as np
from llvmlite.binding import TargetMachine
import distlin as dl

compiled, emit = [], TargetMachine.emit_object
TargetMachine.emit_object = lambda *arguments: compiled.append(1) or emit(*arguments)
for n in (70, 128):
    assert (dl.cholesky(4 * np.eye(n)) == 2 * np.eye(n)).all()
print(len(compiled))
"""


@pytest.mark.slow
def test_one_kernel_serves_all_large_sizes_until_its_source_changes(tmp_path):
    def compiles():
        paths = {"PYTHONPATH": str(tmp_path), "DISTLIN_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-W", "error", "-c", COUNT_COMPILES]
        return int(subprocess.check_output(command, env=os.environ | paths, cwd=tmp_path))

    package = shutil.copytree(Path(dl.__file__).parent, tmp_path / "distlin")
    assert [compiles(), compiles()] == [1, 0]
    with (package / "_engines/lapack/language/memory.py").open("a") as module:
        module.write("_ALIGNMENT = 128\n")
    assert compiles() == 1


@pytest.fixture
def replace_symbol(monkeypatch):
    """Kernels are linked afresh, and call a Python function in place of the named one."""
    monkeypatch.setattr(kernel, "_loaded", kernel._loaded.__wrapped__)
    replaced = []

    def replace(name, function, result, *arguments):
        callback = ctypes.CFUNCTYPE(result, *arguments)(function)
        replaced.append((f"distlin_{name}", binding.address_of_symbol(f"distlin_{name}"), callback))
        binding.add_symbol(f"distlin_{name}", ctypes.cast(callback, ctypes.c_void_p).value)

    yield replace
    for symbol, address, _ in replaced:
        binding.add_symbol(symbol, address)


@pytest.mark.parametrize("granted", [0, 2, 100])
def test_a_call_frees_all_its_scratch_even_if_memory_runs_out(replace_symbol, granted):
    taken, freed = [], []

    def allocate(size):
        if len(taken) == granted:
            return None
        taken.append(np.empty(size, np.uint8))
        return taken[-1].ctypes.data

    replace_symbol("PyMem_RawMalloc", allocate, ctypes.c_void_p, ctypes.c_size_t)
    replace_symbol("PyMem_RawFree", freed.append, None, ctypes.c_void_p)
    a = np.tile(2 * np.eye(70), (8, 1, 1))
    if granted < 100:
        with pytest.raises(MemoryError, match=r"shape \(70, 70\)"):
            dl.inv(a)
    else:
        np.testing.assert_array_equal(dl.inv(a), a / 4)
        assert 2 < len(taken) < len(a)  # All the matrices share it.
    assert sorted(filter(None, freed)) == sorted(array.ctypes.data for array in taken)


@pytest.mark.parametrize(("dtype", "name"), [("float64", "dgesdd"), ("complex64", "cgesdd")])
def test_gesvd_takes_over_when_gesdd_does_not_converge(replace_symbol, dtype, name):
    a, calls = random(dtype, 30, 20), []

    def spoil_and_fail(job, m, n, matrix, *rest):
        calls.append(ctypes.memset(matrix, 0, a.nbytes))
        ctypes.c_int32.from_address(rest[-1]).value = 1

    replace_symbol(name, spoil_and_fail, None, *[ctypes.c_void_p] * (14 + (a.dtype.kind == "c")))
    u, s, vh = dl.svd(a)
    assert len(calls) == 1
    assert_small(u * s @ vh - a, norm(a), 30)


def test_a_lapack_with_64_bit_integers_is_refused():
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    def wide_ilaver(major, minor, patch):
        major[0], minor[0], patch[0] = 3, 12, 0

    with pytest.raises(RuntimeError, match="LAPACK has 64-bit integers"):
        routines.require_32_bit_integers(ctypes.cast(wide_ilaver, ctypes.c_void_p).value)


def test_a_robust_regression_needs_only_the_plain_one_s_kernel(monkeypatch):
    variants, load = set(), kernel._loaded
    monkeypatch.setattr(kernel, "_loaded", lambda *variant: variants.add(variant) or load(*variant))
    design, y = random("float64", 100, 70), random("float64", 100, 1)[:, 0]
    dl.regress(design, y)
    dl.regress(design, y, loss="huber", missing="omit")
    assert len(variants) == 1
