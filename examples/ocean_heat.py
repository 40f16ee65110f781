"""Heat diffusing down each column of the ocean, in implicit steps that conserve it.

Data: Atlantic temperature profiles, in iris-sample-data. British Crown copyright, under the Open
Government Licence.
"""

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np

import distlin as dl

DIFFUSIVITY = 1e-4  # m²/s
STEP = 365.25 / 12 * 86400  # A month, in seconds. An explicit scheme is unstable at six days.
STEPS = 60

profiles = dl.open(f"{iris_sample_data.path}/atlantic_profiles.nc", "theta", labelled=True).load()
profiles = profiles.assign_coords(lon=(profiles.lon + 180) % 360 - 180).sortby("lon")
start = profiles.astype(float) - 273.15  # (depth, lat, lon), NaN under the sea floor
depth = start.depth.values.astype(float)
thickness = np.gradient(depth)


@dl.vectorize(signature="(z)->(z)")
def diffuse(column):
    # A cell trades heat with the ones above and below, but not through the surface or the floor.
    wet = np.isfinite(column)
    exchange = np.where(wet[1:], DIFFUSIVITY * STEP / np.diff(depth), 0)
    above, below = np.append(0, exchange), np.append(exchange, 0)

    def month(theta, _):
        heat = thickness * theta
        return dl.solve_tridiagonal(-above, thickness + above + below, -below, heat), None

    theta, _ = dl.scan(month, np.nan_to_num(column), np.arange(STEPS))
    return np.where(wet, theta, np.nan)


end = diffuse(start, dims="depth").transpose(*start.dims)

drift = np.nansum(end.T * thickness, -1) / np.nansum(start.T * thickness, -1) - 1
print(f"largest relative change in a column's heat: {abs(drift).max():.0e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
for field, colour, label in [(start, "C0", "at the start"), (end, "C1", "after five years")]:
    columns = field.stack(column=("lat", "lon"))
    left.plot(columns, depth, colour, linewidth=0.6, alpha=0.5)[0].set_label(label)
(end - start).isel(lat=1).plot(ax=right, y="depth", cbar_kwargs={"label": "K"})
left.set(title="All 48 columns", xlabel="potential temperature (°C)", ylabel="depth (m)")
left.set(yscale="log", ylim=(4700, 5))
left.legend()
right.set(title="Change along 8°S; grey is the sea floor", xlabel="°E", ylabel="", facecolor="0.5")
figure.savefig("ocean_heat.png")
