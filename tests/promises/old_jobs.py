"""The jobs whose stores in format_1/ were written by commit 3dfcddd, and their right values.

Those stores must never be written by later code. To add one, add a job here, and run this file in
a copy of format_1/ with a checkout of that commit on PYTHONPATH. It keeps the stores that exist.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.callbacks import Callback

import distlin as dl

DIAGONALS = np.array([[1.0, 2.0], [0.0, 4.0], [8.0, 0.5], [2.0, 2.0], [0.0, 0.0]])
A = np.array([[[4.0 + k, 1.0], [1.0, 2.0 + k]] for k in range(5)])
B = np.arange(10.0).reshape(5, 2, 1)
OPERAND = np.array([[1.0, 2.0], [3.0, 5.0]])
SITES = np.arange(10, 15)


@dataclass(frozen=True)
class OldJob:
    """`run(target, **keywords)` reads its inputs from the working folder."""

    run: Callable
    expected: dict  # by array. The name of a store's only array is "".
    failures: dict = field(default_factory=dict)


def in_memory(target, **keywords):
    with dask.config.set({"distlin.engine": "lapack"}):
        lazy = da.from_array(DIAGONALS[:, None] * np.eye(2), chunks=(2, 2, 2))
        return dl.store(dl.inv(lazy, return_status=True), target, **keywords)


def opened(target, **keywords):
    return dl.store(dl.inv(dl.open("a.zarr")), target, **keywords)


def operands(target, **keywords):
    x = dl.solve(dl.open("a.zarr"), dl.matmul(OPERAND, dl.open("b.npy")), return_status=True)
    return dl.store(x, target, compressors=None, **keywords)


def dask_step(target, **keywords):
    inverse = dl.inv(dl.open("a.zarr"))
    results = {"w": dl.eigvalsh(2 * inverse + np.eye(2)), "trace": dl.trace(inverse) + 1}
    return dl.store(results, target, **keywords)


def labelled(target, **keywords):
    a = xr.DataArray(dl.open("a.zarr"), {"site": SITES}, ("site", "i", "j"))
    return dl.store(xr.Dataset({"det": dl.det(a, dims=("i", "j"))}), target, **keywords)


def rechunked(target, **keywords):
    return dl.rechunk("a.zarr", target, core_axes=(0,), **keywords)


_BLANK = np.full((2, 2), np.nan)
_INVERSES = [np.diag([1, 0.5]), _BLANK, np.diag([0.125, 2]), np.diag([0.5, 0.5]), _BLANK]
_EIGENVALUES = np.linalg.eigvalsh(A)

JOBS = {
    "in_memory": OldJob(
        in_memory, {"result": _INVERSES, "status": [0, 2, 0, 0, 2]}, {"SINGULAR": 2}
    ),
    "opened": OldJob(opened, {"": np.linalg.inv(A)}),
    "operands": OldJob(operands, {"result": np.linalg.solve(A, OPERAND @ B), "status": [0] * 5}),
    "dask_step": OldJob(
        dask_step, {"w": 2 / _EIGENVALUES[:, ::-1] + 1, "trace": (1 / _EIGENVALUES).sum(1) + 1}
    ),
    "labelled": OldJob(labelled, {"det": np.linalg.det(A), "site": SITES}),
    "rechunked": OldJob(rechunked, {"": A}),
}
SMALL_BLOCKS = {"distlin.block-size": 100}


def restore_input_times():
    """A store records the times of its inputs' files, and git does not keep them."""
    for path in Path().rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))


def _write_until_interrupted(job, target):
    def interrupt_after_a_block(*_):
        if dl.info(target)["job"]["blocks_done"]:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt), Callback(posttask=interrupt_after_a_block):
        job.run(target)


def write_missing_stores(jobs):
    restore_input_times()
    with dask.config.set(SMALL_BLOCKS, scheduler="sync"):
        for name, job in jobs.items():
            if not Path(f"{name}.finished.zarr").exists():
                job.run(f"{name}.finished.zarr")
                _write_until_interrupted(job, f"{name}.unfinished.zarr")


if __name__ == "__main__":
    if not Path("a.zarr").exists():
        zarr.create_array("a.zarr", data=A, chunks=(2, 2, 2))
        np.save("b.npy", B)
    write_missing_stores(JOBS)
