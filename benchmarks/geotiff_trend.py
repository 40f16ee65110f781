"""From 100 GeoTIFFs to a trend GeoTIFF, beside rioxarray with xarray's `polyfit`.

The scenes are int16 with noise, in deflated tiles of 256. Each side opens them, reads their dates,
fits a line to each pixel on two threads, and writes a COG with the same compression, flushed to
disk. xarray runs both in memory and on Dask, and its faster way counts. Without gaps it is told so.
The memory is the peak of a fresh process, also with ten times the pixels and ten times the files.
It needs Linux or macOS.
"""

import argparse
import os
import tempfile
import time
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

import dask
import numpy as np
import rasterio
import rioxarray
import xarray as xr
from common.publishing import figure, publish, table
from memory import THREADS, in_fresh_process, peak_of_this_process

import distlin as dl

NAME, NODATA, TILE = "S2_%Y%m%d", -9999, 256
YEAR = np.timedelta64(365, "D")
DISTINCT_FILES = 20  # The others are links to these, which spares only the time to write them.


def write_scenes(folder, count, side, clouds):
    folder.mkdir()
    rng = np.random.default_rng(0)
    profile = {"height": side, "width": side, "count": 1, "dtype": "int16", "nodata": NODATA}
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4.6e6)}
    profile |= {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "compress": "deflate"}
    paths = [folder / f"{date(2015, 1, 1) + timedelta(5 * n):{NAME}}.tif" for n in range(count)]
    for number, path in enumerate(paths):
        if number >= DISTINCT_FILES:
            os.link(paths[number % DISTINCT_FILES], path)
            continue
        values = rng.integers(3000, 3400, (side, side), "i2") + 20 * number
        patches = np.kron(rng.random((-(-side // 32),) * 2) < clouds, np.ones((32, 32), bool))
        values[patches[:side, :side]] = NODATA
        with rasterio.open(path, "w", predictor=2, zlevel=1, **profile) as file:
            file.write(values, 1)
    return folder


def with_distlin(folder, target, has_gaps):
    cube = dl.open(f"{folder}/S2_*.tif", time=NAME, labelled=True)
    design = np.vander((cube.time - cube.time[0]).values / YEAR, 2).astype(cube.dtype)
    fit = dl.regress(design, cube, dims="time", missing="omit" if has_gaps else "error")
    dl.store({"trend": fit.coef.isel(term=0)}, target, progress=False)


def with_xarray(folder, target, has_gaps, chunks):
    paths = sorted(folder.glob("S2_*.tif"))
    times = np.array([datetime.strptime(path.stem, NAME) for path in paths], "M8[s]")
    options = {"masked": True, "cache": False, "lock": False, "chunks": chunks}
    scenes = [rioxarray.open_rasterio(path, **options).squeeze("band", drop=True) for path in paths]
    cube = xr.concat(scenes, xr.DataArray((times - times[0]) / YEAR, dims="time"), join="override")
    cube = cube.chunk(time=-1) if chunks else cube
    trend = cube.polyfit("time", 1, skipna=has_gaps).polyfit_coefficients.sel(degree=1)
    trend = trend.astype("f4").compute().rio.write_crs(cube.rio.crs)
    trend.rio.to_raster(target, driver="COG", compress="deflate", level=1, predictor="yes")
    with open(target, "rb") as file:
        os.fsync(file.fileno())


def measured(job, folder, has_gaps):
    """The seconds and the peak memory. A row of the map is checked against NumPy."""
    target, began = f"{folder}.tif", time.perf_counter()
    with dask.config.set(num_workers=THREADS):
        job(folder, target, has_gaps)
    seconds, peak = time.perf_counter() - began, peak_of_this_process()

    def first_row(path):
        with rasterio.open(path) as file:
            return file.read(1, window=((0, 1), (0, 64)), masked=True)[0]

    series = np.ma.stack([first_row(path) for path in sorted(folder.iterdir())], axis=1)
    expected = [np.ma.polyfit(np.arange(len(y)) * 5 / 365, y, 1)[0] for y in series]
    np.testing.assert_allclose(first_row(target), expected, atol=0.01)
    os.remove(target)
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of a scene, in pixels")
    parser.add_argument("--repeats", type=int, default=2, help="the best of these counts")
    parser.add_argument("--folder", help="where the files go for a while; by default TMPDIR")
    arguments = parser.parse_args()
    side, repeats = arguments.side, arguments.repeats
    rivals = [partial(with_xarray, chunks=c) for c in (None, {"y": 2 * TILE, "x": 2 * TILE})]
    # With gaps, xarray fits one pixel at a time. So those scenes are smaller, and it runs once.
    cases = [(100, side, 0, repeats), (100, side // 2, 0.2, 1)]
    cases += [(100, round(side * 10**0.5), 0, 0), (1000, side, 0, 0)]
    rows = []
    for count, length, clouds, rival_repeats in cases:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as parent:
            folder = in_fresh_process(write_scenes, Path(parent, "scenes"), count, length, clouds)
            run = partial(in_fresh_process, partial(measured, folder=folder, has_gaps=clouds > 0))
            # The first run beside a rival fills the cache of compiled kernels.
            seconds, peak = min(run(with_distlin) for _ in range(1 + rival_repeats))
            theirs = min((run(job) for job in rivals * rival_repeats), default=None)
        rival = [figure(theirs[0]), theirs[1] >> 20, figure(theirs[0] / seconds)] if theirs else []
        scenes = f"{count:,} of {length}x{length}" + f", {clouds:.0%} cloud" * bool(clouds)
        rows.append([scenes, figure(seconds), peak >> 20, *(rival or [""] * 3)])
        print(*rows[-1], sep="\t", flush=True)
    header = ["Scenes", "Time, s", "Peak, MiB", "xarray, s", "xarray, MiB", "Speed over xarray"]
    publish("geotiff-trend", table(header, rows))


if __name__ == "__main__":
    main()
