"""Whitening, and the log-Euclidean mean, of the colour covariances in patches of a photograph.

Where a patch is black, or holds only two or three colours, the covariance is rank-deficient.

Data: `astronaut` from scikit-image, NASA's portrait of Eileen Collins (public domain).
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from skimage.data import astronaut

import distlin as dl

photo = xr.DataArray(astronaut(), {"channel": ["red", "green", "blue"]}, ("v", "u", "channel"))
patches = photo.coarsen(v=8, u=8).construct(v=("y", "v"), u=("x", "u")).stack(pixel=("v", "u"))


@dl.vectorize(signature="(c,p)->(c,c),(),(c,p),(c,c)")
def describe(patch):
    covariance = np.cov(patch)
    # Whitening gives unit variance in each direction that has any, and leaves the others at zero.
    white = dl.powm_hermitian(covariance, -0.5) @ (patch - patch.mean(axis=1, keepdims=True))
    # A singular matrix has no logarithm. It becomes NaN, which xarray's mean leaves out.
    logarithm = dl.logm_hermitian(covariance, on_error="nan")
    return covariance, dl.matrix_rank(covariance), white, logarithm


covariance, rank, white, logarithm = describe(patches, dims=("channel", "pixel"))
log_mean = dl.expm_hermitian(logarithm.mean(["y", "x"]))
plain_mean = covariance.where(rank == 3).mean(["y", "x"])
print(f"rank-deficient patches: {int((rank < 3).sum())} of {rank.size}")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.9), layout="constrained")
axes[0].imshow(photo.mean("channel"), cmap="gray")
colours = {"cmap": plt.get_cmap("cool", 3), "vmin": -0.5, "vmax": 2.5}
overlay = axes[0].imshow(rank.where(rank < 3), extent=(0, 512, 512, 0), **colours)
axes[0].set(title="Rank-deficient patches", xticks=[], yticks=[])
figure.colorbar(overlay, ticks=[0, 1, 2], label="rank", shrink=0.5)

for pixels, label in [(patches - patches.mean("pixel"), "as taken"), (white, "whitened")]:
    red, _, blue = pixels.isel(y=12, x=28).transpose("channel", "pixel")
    axes[1].scatter(red / red.std(), blue / blue.std(), s=14, label=label)
axes[1].set(title="The pixels of one patch", xlabel="red (σ)", ylabel="blue (σ)")
axes[1].legend()

spreads = np.sqrt(dl.eigvalsh(covariance).where(rank == 3)).stack(patch=("y", "x")).dropna("patch")
axes[2].boxplot(spreads.T, tick_labels=["weakest", "middle", "strongest"], showfliers=False)
for mean, label in [(plain_mean, "arithmetic mean"), (log_mean, "log-Euclidean mean")]:
    axes[2].plot([1, 2, 3], np.sqrt(dl.eigvalsh(mean)), "o", label=label, zorder=3)
axes[2].set(title="Spread along the principal axes", ylabel="σ (grey levels)", yscale="log")
axes[2].legend()
figure.savefig("covariances.png")
