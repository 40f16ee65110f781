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
windows = scene.coarsen(y=8, x=8).construct(y=("row", "v"), x=("column", "u"))
looks = windows.stack(look=("v", "u")).chunk(row=30)


@dl.vectorize(signature="(3,k)->(),()")
def decompose(looks):
    powers, mechanisms = np.linalg.eigh(looks @ looks.conj().T)
    shares = np.maximum(powers / powers.sum(), 1e-30)
    angles = np.degrees(np.arccos(np.minimum(abs(mechanisms[0]), 1)))
    return {"entropy": -shares @ np.log(shares) / np.log(3), "alpha": shares @ angles}


maps = xr.Dataset(decompose(looks, dims=("pauli", "look"))).compute()

figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for axis, name, top in [(axes[0], "entropy", 1), (axes[1], "alpha", 90)]:
    figure.colorbar(axis.imshow(maps[name], vmin=0, vmax=top), shrink=0.7)
    axis.set(title=f"{name.capitalize()} (simulated scene)", xticks=[], yticks=[])
for number, name in enumerate(GROUNDS):
    is_inside = (ground == number).reshape(90, 8, 120, 8).all(axis=(1, 3))
    axes[2].plot(
        maps.entropy.values[is_inside], maps.alpha.values[is_inside], ".", ms=1, label=name
    )
axes[2].set(xlabel="entropy", ylabel="alpha (degrees)", xlim=(0, 1), ylim=(0, 90))
axes[2].legend(markerscale=10)
figure.savefig("polarimetry.png")
