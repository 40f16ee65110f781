"""Kernels are compiled when first needed, and kept on disk if there is anywhere to keep them."""

import os
import subprocess
import sys

import pytest

# Inverts matrices of each size, and prints how many kernels LLVM compiled for that.
COUNT_COMPILES = """
import sys
import numpy as np
import distlin as dl

assert "llvmlite.binding" not in sys.modules
from llvmlite.binding import TargetMachine

compiled, emit = [], TargetMachine.emit_object
TargetMachine.emit_object = lambda *arguments: compiled.append(1) or emit(*arguments)
{preparation}
for n in map(int, sys.argv[1:]):
    a = np.random.default_rng(n).normal(size=(20, n, n)) + n * np.eye(n)
    np.testing.assert_allclose(dl.inv(a), np.linalg.inv(a), atol=1e-10)
print(len(compiled))
"""
# Writes fail part of the way through, as on a full disk.
FILL_THE_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"


def start(cache, *sizes, preparation="", **environment):
    script = COUNT_COMPILES.format(preparation=preparation)
    command = [sys.executable, "-W", "error", "-c", script, *map(str, sizes)]
    environment = os.environ | {"DISTLIN_CACHE_DIR": str(cache)} | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def compiles(process):
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return int(printed)


@pytest.mark.slow
def test_a_call_compiles_one_kernel_and_a_second_process_none(tmp_path):
    assert compiles(start(tmp_path, 3)) == 1
    assert compiles(start(tmp_path, 3, 2)) == 1


@pytest.mark.slow
def test_processes_fill_the_cache_at_once(tmp_path):
    for process in [start(tmp_path, *sizes) for sizes in [(2, 3), (2, 3), (3, 2)]]:
        compiles(process)
    assert compiles(start(tmp_path, 2, 3)) == 0


@pytest.mark.slow
def test_a_damaged_cache_costs_one_compile_and_is_mended(tmp_path):
    compiles(start(tmp_path, 1, 2, 3))
    code = sorted(tmp_path.iterdir(), key=lambda path: path.stat().st_size)[-3:]
    empty, truncated, altered = code
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:500])
    altered.write_bytes(altered.read_bytes()[:-1] + b"?")
    assert compiles(start(tmp_path, 1, 2, 3)) == 3
    assert compiles(start(tmp_path, 1, 2, 3)) == 0


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_costs_a_compile(tmp_path):
    # A file stands where the folder would go, because permissions do not stop root.
    (tmp_path / "obstacle").touch()
    assert compiles(start(tmp_path / "obstacle" / "cache", 2)) == 1


@pytest.mark.slow
def test_a_full_disk_costs_a_compile_and_leaves_no_part_of_a_file(tmp_path):
    pytest.importorskip("resource")
    assert compiles(start(tmp_path, 2, preparation=FILL_THE_DISK)) == 1
    assert not list(tmp_path.iterdir())
