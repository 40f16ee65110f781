"""Kernels are compiled when first needed, and no state of the disk cache costs more than that."""

import errno
import math
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import types
from numba.core.event import install_recorder

import distlin as dl
from distlin._engines.lapack.compiling import compiled

# Prints whether the call compiled anything, and its result.
FIRST_CALL = """
import dask, numpy as np
from numba.core.event import install_recorder
import distlin as dl

with dask.config.set({"distlin.engine": "lapack"}), install_recorder("numba:run_pass") as compiles:
    print(dl.cholesky([[4.0]]).item(), bool(compiles.buffer))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTLIN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def had_to_compile(needs_numba=False):
    """Builds a small kernel as a new process would, and checks what it computes."""

    def triple(x, exponent):
        x[0] *= 3

    def by_ldexp(x, exponent):
        x[0] = math.ldexp(1.5 * x[0], exponent)

    function = by_ldexp if needs_numba else triple
    argument_types = types.Tuple([types.CPointer(types.float64), types.int64])
    with install_recorder("numba:run_pass") as compiles:
        kernel = compiled(function, function.__name__, argument_types)
    x = np.array([2.0])
    kernel(struct.pack("qq", x.ctypes.data, 1))
    assert x[0] == 6
    return bool(compiles.buffer)


def test_a_kernel_compiled_with_the_jit_disabled_serves_a_copy_of_the_package(folder, tmp_path):
    def first_call(root, **environment):
        environment = {**os.environ, "PYTHONPATH": str(root), **environment}
        command = [sys.executable, "-W", "error", "-c", FIRST_CALL]
        return subprocess.check_output(command, env=environment, cwd=root, text=True).split()

    package = Path(dl.__file__).parent
    assert first_call(package.parent, NUMBA_DISABLE_JIT="1") == ["2.0", "True"]
    copied = shutil.copytree(package, tmp_path / "distlin")
    for module in (copied / "_engines/lapack").glob("*.py"):
        module.touch()
    assert first_call(tmp_path) == ["2.0", "False"]
    with (copied / "_engines/lapack/dense.py").open("a") as helpers:
        helpers.write("# An edit to a function that the kernel calls.\n")
    assert first_call(tmp_path) == ["2.0", "True"]


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:99] + bytes(99) + code[198:]],
    ids=["empty", "truncated", "garbled"],
)
def test_a_damaged_file_is_replaced(folder, damage):
    assert had_to_compile()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [had_to_compile(), had_to_compile()] == [True, False]


def test_a_folder_that_cannot_be_written(folder):
    folder.touch()  # A file stands in its place, because permissions do not stop root.
    assert [had_to_compile(), had_to_compile()] == [True, True]


def test_a_full_disk_leaves_no_file(folder, monkeypatch):
    def write_a_part(path, data):
        path.write_text("part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_a_part)
    assert had_to_compile()
    assert not list(folder.iterdir())


def test_code_that_calls_a_helper_of_numba_is_not_kept(folder):
    assert had_to_compile(needs_numba=True)
    assert not folder.exists()
