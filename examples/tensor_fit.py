"""Diffusion MRI: a nonlinear fit of the tensor in each voxel, and the error of its anisotropy.

Data: `small_64D`, 10x10x10 voxels of a brain scan in 64 directions, from DIPY (BSD licence).
"""

import matplotlib.pyplot as plt
import numpy as np
from dipy.data import get_fnames

import distlin as dl

scan, b_values, directions = get_fnames(name="small_64D")
signal = dl.open(scan)  # (x, y, z, measurement)
b = np.loadtxt(b_values)
gx, gy, gz = np.nan_to_num(np.loadtxt(directions)).T
products = b * np.array([gx * gx, 2 * gx * gy, gy * gy, 2 * gx * gz, 2 * gy * gz, gz * gz])


def model(products, s0, *tensor):
    return s0 * np.exp(-(np.array(tensor) @ products))


def guess(products, signal):
    design = np.column_stack([np.ones_like(signal), -products.T])
    coef = dl.regress(design, np.log(np.maximum(signal, 1))).coef
    return [np.exp(coef[0]), *coef[1:]]


def anisotropy(params):
    values = np.linalg.eigvalsh(dl.unpack_symmetric(params[1:], "lower"))
    return np.sqrt(1.5 * values.var() / np.mean(values**2))


@dl.vectorize(signature="(m)->(p),(),()")
def fit_voxel(signal):
    fit = dl.curve_fit(model, tuple(products), signal, guess, extras=["cov"])
    slopes = dl.jacobian(anisotropy)(fit.params)
    error = np.sqrt(slopes @ fit.cov @ slopes)
    return {"params": fit.params, "anisotropy": anisotropy(fit.params), "error": error}


dl.store(fit_voxel(signal), "tensors.zarr", overwrite=True)
params, fa, error = (dl.open("tensors.zarr", name) for name in ("params", "anisotropy", "error"))

figure, axes = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
for axis, image, title in zip(
    axes, (fa, error), ("Anisotropy", "Its standard error"), strict=False
):
    figure.colorbar(axis.imshow(image[:, :, 5], cmap="gray", vmin=0))
    axis.set(title=title, xticks=[], yticks=[])
fitted = model(products, *params[2, 7, 5].compute())
axes[2].plot(fitted, signal[2, 7, 5], ".")
axes[2].axline((0, 0), slope=1, color="grey", linewidth=1)
axes[2].set(title="One voxel", xlabel="fitted signal", ylabel="measured signal")
figure.savefig("tensor_fit.png")
