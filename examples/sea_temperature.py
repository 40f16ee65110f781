"""A trend and a seasonal cycle for each pixel of a sea-temperature cube, with land and gaps.

Data: monthly OSTIA analyses from the Met Office, in iris-sample-data. British Crown copyright,
under the Open Government Licence.
"""

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import distlin as dl

path = f"{iris_sample_data.path}/ostia_monthly.nc"
cube = dl.open(path, "surface_temperature", labelled=True)  # time first; land is NaN
# An analysis has no gaps, so hide a fifth of the values, as clouds do from a satellite.
cube = cube.where(np.random.default_rng(0).random(cube.shape) > 0.2)

years = (cube.time - cube.time[0]) / np.timedelta64(1, "D") / 365.25
angle = 2 * np.pi * years
terms = {"level": xr.ones_like(years), "trend": years, "cos": np.cos(angle), "sin": np.sin(angle)}
design = xr.Dataset(terms).to_dataarray("term")

fit = dl.regress(design, cube, dims=[("time", "term"), "time"], missing="omit", return_status=True)
report = dl.store(fit, "sea_temperature.zarr", overwrite=True)
print(f"land pixels: {report.failures[dl.Status.TOO_FEW_OBSERVATIONS]}")

maps = xr.open_zarr("sea_temperature.zarr")
trend = maps.coef.sel(term="trend")
dl.store({"trend": trend}, "trend.tif", attributes={"units": "K/year"}, overwrite=True)  # for QGIS
amplitude = np.hypot(maps.coef.sel(term="cos"), maps.coef.sel(term="sin"))

figure, axes = plt.subplots(4, figsize=(9, 7), height_ratios=[1, 1, 1, 1.6], layout="constrained")
panels = [
    (trend, "Trend, 2006 to 2010", "K/year", "RdBu_r"),
    (maps.stderr.sel(term="trend"), "Its standard error", "K/year", "viridis"),
    (amplitude, "Amplitude of the annual cycle", "K", "magma"),
]
for ax, (field, title, unit, colours) in zip(axes, panels, strict=False):
    field.plot(ax=ax, cmap=colours, cbar_kwargs={"label": unit, "aspect": 8, "pad": 0.01})
    ax.set(title=title, xlabel="", ylabel="°N", facecolor="0.7")
    ax.xaxis.set_major_formatter("{x:.0f}°E")
pixel = {"latitude": 0, "longitude": 350, "method": "nearest"}
axes[3].plot(cube.time, cube.sel(**pixel), "o", label="observed")
axes[3].plot(cube.time, design @ maps.coef.sel(**pixel), label="fitted")
axes[3].set(title="One pixel: the equator at 350°E", ylabel="K", ylim=(293.5, 303))
axes[3].legend(ncols=2, loc="lower left")
figure.savefig("sea_temperature.png")
