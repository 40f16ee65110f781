"""Polarimetric entropy and scattering angle of a radar scene, from complex 3x3 matrices.

The data is simulated. Each pixel is drawn from the coherency matrix of its kind of ground, with
the speckle that a real radar has. The decomposition is Cloude and Pottier's.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import distlin as dl

# In the Pauli basis, whose axes are single bounce, double bounce and cross-polarised scattering.
GROUNDS = {
    "water": [[1, 0.1j, 0], [-0.1j, 0.04, 0], [0, 0, 0.01]],
    "forest": [[2, 0, 0], [0, 1, 0], [0, 0, 1]],
    "town": [[1, 1 + 1j, 0], [1 - 1j, 8, 0.5j], [0, -0.5j, 0.5]],
}
y, x = np.mgrid[:720, :960]
is_town = (abs(y - 260) < 150) & (abs(x - 690) < 170)
ground = np.where(x < 280 + 70 * np.sin(y / 90), 0, np.where(is_town, 2, 1))
speckle = np.random.default_rng(0).normal(0, 0.5**0.5, (*ground.shape, 6)).view(complex)
factors = dl.cholesky(list(GROUNDS.values()))[ground]
scene = xr.DataArray(dl.matmul(factors, speckle[..., None])[..., 0], dims=("y", "x", "pauli"))


@dl.vectorize(signature="(y_window,x_window,pauli)->(),()")
def decompose(window):
    looks = window.reshape(-1, 3)
    powers, mechanisms = np.linalg.eigh(looks.T @ looks.conj())
    shares = np.maximum(powers / powers.sum(), 1e-30)
    angles = np.degrees(np.arccos(np.minimum(abs(mechanisms[0]), 1)))
    return {"entropy": -shares @ np.log(shares) / np.log(3), "alpha": shares @ angles}


windows = dl.windows(scene.chunk(y=240), {"y": 9, "x": 9}, step=4)
maps = xr.Dataset(decompose(windows)).compute()

figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for axis, name, top in [(axes[0], "entropy", 1), (axes[1], "alpha", 90)]:
    figure.colorbar(axis.imshow(maps[name], vmin=0, vmax=top), shrink=0.7)
    axis.set(title=f"{name.capitalize()} (simulated scene)", xticks=[], yticks=[])
for number, name in enumerate(GROUNDS):
    is_inside = dl.windows(ground == number, (9, 9), step=4).all(axis=(2, 3))
    axes[2].plot(
        maps.entropy.values[is_inside], maps.alpha.values[is_inside], ".", ms=1, label=name
    )
axes[2].set(xlabel="entropy", ylabel="alpha (degrees)", xlim=(0, 1), ylim=(0, 90))
axes[2].legend(markerscale=10)
figure.savefig("polarimetry.png")
