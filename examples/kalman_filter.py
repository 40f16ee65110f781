"""A Kalman filter for each pixel of a sea-temperature cube, which follows the sea through gaps.

Data: monthly OSTIA analyses from the Met Office, in iris-sample-data. British Crown copyright,
under the Open Government Licence.
"""

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import distlin as dl

# The state is a mean, an anomaly that fades, and an annual cycle that turns by 30° a month.
COS, SIN = np.cos(np.pi / 6), np.sin(np.pi / 6)
TRANSITION = np.array([[1, 0, 0, 0], [0, 0.9, 0, 0], [0, 0, COS, SIN], [0, 0, -SIN, COS]])
DISTURBANCE = np.diag([0, 0.15, 0.001, 0.001])  # K²
OBSERVATION = np.array([1.0, 1, 1, 0])
NOISE = 0.02  # K²
PRIOR = np.array([300.0, 0, 0, 0]), np.diag([25.0, 1, 4, 4])


def month(belief, observed):
    x, P = belief
    is_seen = np.isfinite(observed)
    surprise = np.where(is_seen, observed - OBSERVATION @ x, 0)
    variance = OBSERVATION @ P @ OBSERVATION + NOISE
    gain = is_seen * (P @ OBSERVATION) / variance
    x, P = x + gain * surprise, P - np.outer(gain, gain) * variance
    score = is_seen * -0.5 * (np.log(2 * np.pi * variance) + surprise**2 / variance)
    predicted = TRANSITION @ x, TRANSITION @ P @ TRANSITION.T + DISTURBANCE
    return predicted, (OBSERVATION @ x, np.sqrt(OBSERVATION @ P @ OBSERVATION), x[1], score)


@dl.vectorize(signature="(t)->(t),(t),(t),()")
def kalman(series):
    dl.require(np.isfinite(series).sum() >= 12, dl.Status.TOO_FEW_OBSERVATIONS)
    _, (estimate, error, anomaly, scores) = dl.scan(month, PRIOR, series)
    return {"estimate": estimate, "error": error, "anomaly": anomaly, "loglike": scores.sum()}


path = f"{iris_sample_data.path}/ostia_monthly.nc"
truth = dl.open(path, "surface_temperature", labelled=True)  # time first; land is NaN
# An analysis has no gaps, so hide a fifth of the values, as clouds do from a satellite.
cube = truth.where(np.random.default_rng(0).random(truth.shape) > 0.2)

report = dl.store(kalman(cube, dims="time", return_status=True), "filtered.zarr", overwrite=True)
filtered = xr.open_zarr("filtered.zarr")
miss = abs(filtered.estimate - truth).where(cube.isnull())
print(f"median error at a hidden value: {np.nanmedian(miss):.2f} K")

figure, axes = plt.subplots(3, figsize=(9, 6), height_ratios=[1, 1, 1.9], layout="constrained")
for ax, date, event in zip(axes, ["2008-01", "2009-12"], ["La Niña", "El Niño"], strict=False):
    bar = {"label": "K", "aspect": 8, "pad": 0.01}
    filtered.anomaly.sel(time=date).squeeze().plot(ax=ax, vmax=2.5, cbar_kwargs=bar)
    ax.set(title=f"Anomaly in {date}: {event}", xlabel="", ylabel="°N", facecolor="0.7")
    ax.xaxis.set_major_formatter("{x:.0f}°E")
place = {"latitude": 0, "longitude": 240, "method": "nearest"}
pixel, seen = filtered.sel(**place), cube.sel(**place)
band = pixel.estimate - 2 * pixel.error, pixel.estimate + 2 * pixel.error
axes[2].fill_between(pixel.time, *band, alpha=0.25, label="filtered, ± 2σ")
axes[2].plot(pixel.time, seen, "o", color="C0", markersize=4, label="observed")
axes[2].plot(pixel.time, truth.sel(**place).where(seen.isnull()), "x", color="C1", label="hidden")
axes[2].set(title="One pixel: the equator at 240°E", ylabel="K", ylim=(292.5, 304))
axes[2].legend(ncols=3, loc="lower right")
figure.savefig("kalman_filter.png")
