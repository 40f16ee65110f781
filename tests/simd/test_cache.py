"""Kernels are compiled when first needed, and kept on disk if there is anywhere to keep them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import distlin as dl

# Prints where distlin is, and how many functions were compiled at import and then in the calls.
COUNT_COMPILATIONS = """
import sys
import numpy as np
from numba.core.event import install_recorder

with install_recorder("numba:compile") as at_import:
    import distlin as dl
with install_recorder("numba:compile") as in_calls:
    for n in map(int, sys.argv[1:]):
        a = np.random.default_rng(n).normal(size=(20, n, n)) + n * np.eye(n)
        np.testing.assert_allclose(dl.inv(a), np.linalg.inv(a), atol=1e-10)
print(dl.__file__, len(at_import.buffer) // 2, len(in_calls.buffer) // 2)
"""


def start(*sizes, folder=None, **environment):
    command = [sys.executable, "-W", "error", "-c", COUNT_COMPILATIONS, *map(str, sizes)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE, text=True)


def outcome(process):
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    place, at_import, in_calls = printed.rsplit(maxsplit=2)
    return Path(place).parent, int(at_import), int(in_calls)


def test_a_call_compiles_one_kernel_and_a_second_process_none(tmp_path):
    assert outcome(start(3, NUMBA_CACHE_DIR=tmp_path))[1:] == (0, 1)
    assert outcome(start(3, 4, NUMBA_CACHE_DIR=tmp_path))[1:] == (0, 1)
    assert outcome(start(4, 3, NUMBA_CACHE_DIR=tmp_path))[1:] == (0, 0)


def test_processes_fill_the_cache_at_once(tmp_path):
    orders = [(2, 3, 5, 6), (2, 3, 5, 6), (6, 5, 3, 2), (3, 2, 6, 5)]
    for process in [start(*sizes, NUMBA_CACHE_DIR=tmp_path) for sizes in orders]:
        outcome(process)
    assert outcome(start(2, 3, 5, 6, NUMBA_CACHE_DIR=tmp_path))[2] == 0


def test_an_install_with_nowhere_to_cache_still_works(tmp_path):
    package = tmp_path / "distlin"
    shutil.copytree(Path(dl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Files stand where the folders would go, because permissions do not stop root.
    for obstacle in [tmp_path / "home", *(f.parent / "__pycache__" for f in package.rglob("*.py"))]:
        obstacle.touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], tmp_path / "home")
    place, _, compiled = outcome(start(3, 100, folder=tmp_path, **nowhere))
    assert (place, compiled) == (package, 2)
    assert not list(tmp_path.rglob("*.nbi"))
