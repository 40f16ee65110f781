"""`distlin demo`: make a stack, run it from Zarr to Zarr, check it, and compare speeds."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes

import distlin as dl
from distlin._cli.errors import FAILED
from distlin._cli.flags import add_command, positive_integer
from distlin._cli.output import count, note, print_table
from distlin._core.operation import Array

_DESCRIPTION = """\
Make a stack of symmetric 3x3 matrices in a temporary folder, compute their
eigenvalues and eigenvectors from Zarr to Zarr, check them against NumPy, and
print both speeds. It needs no network, and removes what it wrote."""

_BLOCK = 100_000  # matrices
# Relative to a matrix's largest eigenvalue. Each library is within a few tens of eps.
_TOLERANCE = 100 * float(np.finfo(np.float64).eps)


def add_commands(commands: Any) -> None:
    summary = "make a stack, run it, check it and report the speed"
    parser = add_command(commands, "demo", _demo, summary, _DESCRIPTION)
    parser.add_argument(
        "--matrices",
        type=positive_integer,
        default=2_000_000,
        metavar="N",
        help="how many; each takes about 170 bytes of disk (default: 2000000)",
    )


def _demo(arguments: argparse.Namespace) -> int:
    total = arguments.matrices
    with (
        tempfile.TemporaryDirectory(prefix="distlin-demo-") as folder,
        dask.config.set(scheduler="threads", num_workers=CPU_COUNT),
    ):
        source, target = Path(folder, "tensors.zarr"), Path(folder, "eigen.zarr")
        stack = _symmetric_stack(total)
        size = format_bytes(int(stack.nbytes))
        _step(f"Writing {total:,} symmetric 3x3 matrices ({size}) to Zarr")
        dl.store(stack, source, progress=False)

        _step("Compiling the kernel, or loading it from the cache")
        compiling, _ = _timed(dl.eigh, np.eye(3)[None].repeat(2, axis=0))
        _step("Running eigh from Zarr to Zarr")
        report = dl.store(dl.eigh(dl.open(source)), target)

        _step("Checking every result against NumPy")
        ours, numpys, error = _compare(source, target)

    threads = count(min(CPU_COUNT, report.blocks_total), "thread")
    print()
    print_table(
        [
            ("eigh", "SECONDS", "MATRICES/S"),
            _speed("NumPy, in memory, 1 thread", numpys, total),
            _speed("distlin, in memory, 1 thread", ours, total),
            _speed(f"distlin, Zarr to Zarr, {threads}", report.seconds, total),
        ]
    )
    print(f"\nIn memory, distlin ran at {numpys / ours:.1f} times the speed of NumPy.")
    print(f"Not counted above: {compiling:.1f} s to compile or load the kernel.")
    if not error <= _TOLERANCE:
        note(f"distlin: error: the results differ from NumPy's by {error:.1e}")
        return FAILED
    print(f"The results agree with NumPy: the largest relative error is {error:.1e}.")
    return 0


def _symmetric_stack(total: int) -> da.Array:
    entries = da.random.default_rng(0).standard_normal((total, 6), chunks=(_BLOCK, 6))
    stack: da.Array = dl.unpack_symmetric(entries, "lower")
    return stack


def _compare(source: Path, target: Path) -> tuple[float, float, float]:
    """Each library's seconds on the same blocks in memory, and the stored results' worst error."""
    stored = dl.open(source), dl.open(target, "eigenvalues"), dl.open(target, "eigenvectors")
    ours = numpys = 0.0
    errors = []
    for start, stop in itertools.pairwise(itertools.accumulate(stored[0].chunks[0], initial=0)):
        a, values, vectors = dask.compute(*(array[start:stop] for array in stored))
        ours += _timed(dl.eigh, a)[0]
        seconds, expected = _timed(np.linalg.eigh, a)
        numpys += seconds
        errors.append(_largest_error(a, values, vectors, expected.eigenvalues))
    return ours, numpys, float(np.max(errors))


def _largest_error(a: Array, values: Array, vectors: Array, expected: Array) -> Any:
    """Eigenvectors are not unique, so they are checked by what defines them."""
    scale = np.abs(expected).max(axis=-1)[:, None]
    residuals = (
        (values - expected) / scale,
        (a @ vectors - vectors * values[:, None, :]) / scale[:, None],
        vectors.mT @ vectors - np.eye(3),
    )
    return np.max([np.abs(residual).max() for residual in residuals])


def _timed(function: Any, a: Array) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(a)
    return time.perf_counter() - started, result


def _speed(label: str, seconds: float, total: int) -> tuple[str, str, str]:
    return label, f"{seconds:7.2f}", f"{total / seconds:10,.0f}"


def _step(text: str) -> None:
    print(f"{text}...", flush=True)
