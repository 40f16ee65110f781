"""Times one job from each format, beside Zarr and xarray, and measures its memory at two sizes.

The job inverts 3x3 matrices of float64 on two threads and writes Zarr. The daily files hold a cube
of float32 instead, which is copied by `rechunk` and then fitted. It needs Linux or macOS.
"""

import gzip
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import h5py
import netCDF4
import nibabel
import numpy as np
import xarray as xr
import zarr
from common import stacks_on_disk as stacks
from common.publishing import figure, publish, table
from memory import THREADS, in_fresh_process, peak_of_this_process

import distlin as dl

CHUNK = (2**17, 3, 3)
DIMS = ("sample", "row", "column")
DAY = (512, 512)


def write_zarr(path, values, **layout):
    zarr.create_array(path, data=values, **{"chunks": CHUNK, "compressors": None, **layout})


def write_netcdf(path, values, format="NETCDF4", **layout):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.set_fill_off()
        for dim, length in zip(DIMS, values.shape, strict=True):
            file.createDimension(dim, length)
        file.createVariable("a", "f8", DIMS, **layout)[:] = values


def write_hdf5(path, values, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=values, **layout)


def write_nifti(path, values):
    image = nibabel.Nifti2Image(values, np.eye(4))
    with gzip.open(path, "wb", 0) if path.endswith(".gz") else open(path, "wb") as file:
        image.to_stream(file)


SHARDED = {"chunks": (2**13, 3, 3), "shards": CHUNK}
FORMATS = {
    "Zarr": ("a.zarr", write_zarr),
    "Zarr, sharded": ("a.zarr", partial(write_zarr, **SHARDED)),
    "NetCDF 3": ("a.nc", partial(write_netcdf, format="NETCDF3_64BIT_DATA")),
    "NetCDF 4": ("a.nc", write_netcdf),
    "NetCDF 4, chunked": ("a.nc", partial(write_netcdf, chunksizes=CHUNK)),
    "HDF5": ("a.h5", write_hdf5),
    "HDF5, chunked": ("a.h5", partial(write_hdf5, chunks=CHUNK)),
    "NIfTI": ("a.nii", write_nifti),
    "NIfTI, gzipped at level 0": ("a.nii.gz", write_nifti),
}
MEASURED_FOR_MEMORY = ("Zarr", "NetCDF 4", "HDF5, chunked", "NIfTI, gzipped at level 0")


def invert(source, target):
    with dask.config.set(num_workers=THREADS):
        stacks.run("inv", source, target)


def invert_with_xarray(source, target):
    with xr.open_dataset(source) as dataset, dask.config.set(num_workers=THREADS):
        cores = {"input_core_dims": [DIMS[1:]], "output_core_dims": [DIMS[1:]]}
        a = dataset.a.chunk(sample=CHUNK[0])
        inverse = xr.apply_ufunc(np.linalg.inv, a, **cores, dask="parallelized", output_dtypes="d")
        inverse.to_zarr(target, encoding={"a": {"compressors": None}}, consolidated=False)


def fit_days(folder, target):
    with dask.config.set(num_workers=THREADS):
        dl.rechunk(f"{folder}/*.nc", f"{target}/series.zarr", "time", progress=False)
        series = dl.open(f"{target}/series.zarr", core_axes="time")
        days = np.arange(series.shape[-1], dtype="f4")
        fit = dl.regress(np.column_stack([np.ones_like(days), days]), series)
        dl.store(fit.coef, f"{target}/fit.zarr", progress=False)
    np.testing.assert_allclose(dl.open(f"{target}/fit.zarr")[-1, :, 1], 0.5, rtol=1e-4)


def write_days(folder, size):
    Path(folder).mkdir()
    field = np.random.default_rng(0).random(DAY, "f4")
    for day in range(size // field.nbytes):
        step = xr.DataArray(field[None] + day / 2, {"time": [day]}, ("time", "y", "x"), "sst")
        step.to_netcdf(f"{folder}/{day}.nc")


def seconds(job, source, target, values, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job(source, target)
        times.append(time.perf_counter() - started)
        found = dl.open(target)[-100:]
        np.testing.assert_allclose(found, np.linalg.inv(values[-100:]), atol=1e-10)
        shutil.rmtree(target)
    return min(times)


def peak(job, source, target):
    """In blocks small enough that the smaller input, too, has many."""
    with dask.config.set({"distlin.block-size": "4MiB"}):
        job(source, target)
    shutil.rmtree(target)
    return peak_of_this_process()


def main():
    arguments = stacks.parse_arguments(__doc__, "450 MiB")
    piece = stacks.noisy(CHUNK[0], seed=0)
    values = np.tile(piece, (max(10, arguments.size // piece.nbytes), 1, 1))
    scratch = partial(tempfile.TemporaryDirectory, dir=arguments.folder)
    times, peaks = {}, {}
    for title, (name, write) in FORMATS.items():
        with scratch() as folder:
            source, target = f"{folder}/{name}", f"{folder}/out.zarr"
            write(source, values)
            times[title] = seconds(invert, source, target, values, arguments.repeats)
            if title == "NetCDF 4":
                of_xarray = seconds(invert_with_xarray, source, target, values, 1)
            if title in MEASURED_FOR_MEMORY:
                write(small := f"{folder}/small-{name}", values[: len(values) // 10])
                peaks[title] = [in_fresh_process(peak, invert, s, target) for s in (small, source)]
    daily = peaks["A NetCDF file for each day: `rechunk`, then `regress`"] = []
    for size in (values.nbytes // 10, values.nbytes):
        with scratch() as folder:
            write_days(f"{folder}/days", size)
            daily.append(in_fresh_process(peak, fit_days, f"{folder}/days", f"{folder}/out"))

    rows = [
        [title, *map(figure, (spent, spent / times["Zarr"], of_xarray / spent))]
        for title, spent in times.items()
    ]
    header = [f"Input, {values.nbytes >> 20} MiB", "Time, s", "Time / Zarr's"]
    publish("formats", table([*header, "`apply_ufunc` on NetCDF 4 / time"], rows))
    rows = [[title, a >> 20, b >> 20, figure(b / a)] for title, (a, b) in peaks.items()]
    header = ["Input", "Peak, MiB", "With ten times the data", "Ratio"]
    publish("formats-memory", table(header, rows))


if __name__ == "__main__":
    main()
