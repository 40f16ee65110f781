"""Diffusion MRI: from the signal to a colour map of the direction of nerve fibres.

Data: `small_64D`, 10x10x10 voxels of a brain scan in 64 directions, from DIPY (BSD licence).
"""

import matplotlib.pyplot as plt
import numpy as np
from dipy.data import get_fnames

import distlin as dl

scan, b_values, directions = get_fnames(name="small_64D")
signal = dl.open(scan, labelled=True)  # (x, y, z, measurement)
b = np.loadtxt(b_values)
gx, gy, gz = np.nan_to_num(np.loadtxt(directions)).T  # A measurement at b = 0 has no direction.

# log S = log S0 - b gᵀ D g is linear in log S0 and in the six entries of the tensor D.
products = [gx * gx, 2 * gx * gy, gy * gy, 2 * gx * gz, 2 * gy * gz, gz * gz]
design = np.column_stack([*(-b * product for product in products), np.ones_like(b)])


@dl.vectorize(signature="(m)->(3,3),(3),(),(3)")
def fit_voxel(signal):
    log_signal = np.log(np.maximum(signal, 1e-4))
    # The logarithm magnifies the noise in a weak signal, so fit again with the signal as weight.
    predicted = np.exp(design @ dl.regress(design, log_signal).coef)
    fit = dl.regress(design, log_signal, weights=predicted**2)
    tensor = dl.unpack_symmetric(fit.coef[:6], "lower")

    values, vectors = np.linalg.eigh(tensor)
    values = values.clip(1e-9)  # Noise makes a few negative.
    anisotropy = np.sqrt(1.5 * values.var() / np.mean(values**2))
    colour = abs(vectors[:, -1]) * anisotropy
    return {"tensor": tensor, "eigenvalues": values, "anisotropy": anisotropy, "colour": colour}


dl.store(fit_voxel(signal), "maps.zarr", overwrite=True)  # block by block
dl.export("maps.zarr", "anisotropy.nii.gz", "anisotropy", overwrite=True)  # It overlays the scan.

anisotropy, colour = dl.open("maps.zarr", "anisotropy"), dl.open("maps.zarr", "colour")
print(f"mean fractional anisotropy: {float(anisotropy.mean()):.4f}")

figure, axes = plt.subplots(2, 5, figsize=(9, 4.1), layout="constrained")
for (above, below), z in zip(axes.T, range(1, 10, 2), strict=True):
    grey = above.imshow(anisotropy[:, :, z], cmap="gray", vmin=0, vmax=1)
    below.imshow(colour[:, :, z])
    above.set(title=f"z = {z}", xticks=[], yticks=[])
    below.set(xticks=[], yticks=[])
axes[0, 0].set_ylabel("fractional anisotropy")
axes[1, 0].set_ylabel("fibre direction")
axes[1, 2].set_xlabel("red: down the page     green: across it     blue: through it")
figure.colorbar(grey, ax=axes[0], pad=0.01)
figure.savefig("diffusion_mri.png")
