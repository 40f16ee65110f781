"""The jobs whose stores in format_2/ were written by commit 9ba0123, and their right values.

Those stores must never be written by later code. To add one, add a job here, and run this file in
format_2/ with PYTHONPATH set to a folder that holds that commit's distlin/ and today's tests/.
"""

from pathlib import Path

import dask.array as da
import netCDF4
import numpy as np
import xarray as xr
import zarr

import distlin as dl
from distlin import linalg
from tests.promises.old_jobs import SITES, A, OldJob, write_missing_stores

MASK = np.array([True, False, False, False, True])
WEIGHTS = np.array([1.0, 3.0])
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.arange(12.0).reshape(6, 2), 2, axis=0)
SKEW = A + np.array([[0.0, 2.0], [0.0, 0.0]])
MIXED = SKEW.copy()
MIXED[[1, 4]] = [[1.0, 2.0], [2.0, 4.0]]
CUBE = np.arange(20.0).reshape(2, 5, 2) ** 2
BYTES = np.full((5, 2, 2), 200, np.uint8)
# Single precision loses most digits of these solutions.
NEARLY_SINGULAR = (np.ones((5, 2, 2)) + 1e-5 * A).astype(np.float32)
# Only the last matrix has a value outside the file's valid range.
CODES = np.array([[[40 + k, 10], [10, 254 if k == 4 else 20]] for k in range(5)], np.int16)
# Only the last is singular, with a pivot of rounding noise that the release let pass.
COVARIANCES = np.array([*A[:4], np.outer([0.1, 0.3], [0.1, 0.3])])


@dl.vectorize(signature="(2,2)->(),(2)")
def summary(a):
    scaled = np.exp(a * 0.125) + np.exp(a * 0.125)
    return {"total": scaled.sum(), "solution": np.linalg.solve(a, WEIGHTS)}


@dl.vectorize(signature="(time)->(time)")
def running_sum(series):
    return np.cumsum(series)


def _sites(values, **attributes):
    coords = {"site": SITES, "i": [1, 2], "j": [7, 8]}
    return xr.DataArray(values, coords, ("site", "i", "j"), attrs=attributes)


def _lazy(values):
    return da.from_array(values, chunks=(2, -1, -1))


def vectorized(target, **keywords):
    return dl.store(summary(dl.open("a.zarr"), return_status=True), target, **keywords)


def masked(target, **keywords):
    results = dl.inv(dl.open("mixed.zarr"), where=MASK, return_status=True)
    return dl.store(results, target, **keywords)


def windowed(target, **keywords):
    return dl.store(dl.matmul(dl.open("a.zarr"), WINDOWS), target, **keywords)


def noted(target, **keywords):
    return dl.store(dl.inv(dl.open("mixed.zarr"), on_error="nan"), target, **keywords)


def chained(target, **keywords):
    inverse, first = dl.inv(dl.open("mixed.zarr"), return_status=True)
    det, second = dl.det(inverse, return_status=True)
    return dl.store({"det": det, "inv_status": first, "det_status": second}, target, **keywords)


def beside(target, **keywords):
    a = dl.open("mixed.zarr")
    det, status = dl.det(a, return_status=True)
    results = {"det": det, "status": status, "inverse": dl.inv(a, on_error="nan")}
    return dl.store(results, target, **keywords)


def labelled(target, **keywords):
    return dl.store({"inverse": dl.inv(_sites(_lazy(SKEW)))}, target, **keywords)


def dask_step(target, **keywords):
    w = np.maximum(dl.eigvalsh(2 * dl.open("a.zarr")), 4.0)
    return dl.store(w, target, chunks=1, **keywords)


def rechunked(target, **keywords):
    return dl.rechunk("a.zarr", target, core_axes=(0,), **keywords)


def signature_names_a_dimension(target, **keywords):
    cube = xr.DataArray(da.from_array(CUBE, (2, 2, 2)), dims=("time", "y", "x"))
    return dl.store({"sums": running_sum(cube)}, target, **keywords)


def single_precision(target, **keywords):
    return dl.store(linalg.inv(_lazy(NEARLY_SINGULAR)), target, **keywords)


def narrow_trace(target, **keywords):
    return dl.store(dl.trace(_lazy(BYTES)), target, **keywords)


def packed(target, **keywords):
    return dl.store({"det": dl.det(_sites(_lazy(CODES), scale_factor=0.1))}, target, **keywords)


def valid_range(target, **keywords):
    return dl.store(dl.det(dl.open("codes.nc"), on_error="nan"), target, **keywords)


def singular_covariance(target, **keywords):
    w = dl.eigvalsh(dl.open("a.zarr"), COVARIANCES, return_status=True)
    return dl.store(w, target, **keywords)


def _inverses(selected):
    return np.where(selected[:, None, None], np.linalg.inv(SKEW), np.nan)


_SOUND = np.array([True, False, True, True, False])
JOBS = {
    "vectorized": OldJob(
        vectorized,
        {
            "total": 2 * np.exp(A / 8).sum((1, 2)),
            "solution": np.linalg.solve(A, WEIGHTS),
            "status": [0] * 5,
        },
    ),
    "masked": OldJob(
        masked, {"result": _inverses(MASK & _SOUND), "status": [0, 8, 8, 8, 2]}, {"SINGULAR": 1}
    ),
    "windowed": OldJob(windowed, {"": A @ WINDOWS}),
    "noted": OldJob(noted, {"": _inverses(_SOUND)}, {"SINGULAR": 2}),
    "chained": OldJob(
        chained,
        {
            "det": np.where(_SOUND, 1 / np.linalg.det(SKEW), np.nan),
            "inv_status": [0, 2, 0, 0, 2],
            "det_status": [0, 1, 0, 0, 1],
        },
        {"SINGULAR": 2},
    ),
    "beside": OldJob(
        beside,
        {"det": np.linalg.det(MIXED), "status": [0] * 5, "inverse": _inverses(_SOUND)},
        {"SINGULAR": 2},
    ),
    "labelled": OldJob(
        labelled, {"inverse": np.linalg.inv(SKEW), "site": SITES, "i": [1, 2], "j": [7, 8]}
    ),
    "dask_step": OldJob(dask_step, {"": np.maximum(2 * np.linalg.eigvalsh(A), 4)}),
    "rechunked": OldJob(rechunked, {"": A}),
}
# The release gave wrong values for these.
WRONG_JOBS = {
    job.__name__: OldJob(job, {})
    for job in (
        signature_names_a_dimension,
        single_precision,
        narrow_trace,
        packed,
        valid_range,
        singular_covariance,
    )
}


def _write_inputs():
    zarr.create_array("a.zarr", data=A, chunks=(2, 2, 2))
    zarr.create_array("mixed.zarr", data=MIXED, chunks=(2, 2, 2))
    with netCDF4.Dataset("codes.nc", "w", format="NETCDF3_CLASSIC") as file:
        dims = [file.createDimension(*dim) for dim in (("site", 5), ("i", 2), ("j", 2))]
        variable = file.createVariable("codes", "i2", dims)
        variable[...] = CODES
        variable.setncatts({"scale_factor": 0.1, "valid_range": np.array([0, 100], np.int16)})


if __name__ == "__main__":
    if not Path("a.zarr").exists():
        _write_inputs()
    write_missing_stores(JOBS | WRONG_JOBS)
