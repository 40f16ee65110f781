"""The edges and corners of a photograph, from the structure tensor at each pixel.

Data: `camera` from scikit-image, photographed by Lav Varshney (CC0).
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import hsv_to_rgb
from skimage.data import camera

import distlin as dl

SOBEL = np.array([1, 2, 1])
GAUSSIAN = np.exp(-0.5 * (np.arange(-8, 9) / 2) ** 2)
GAUSSIAN /= GAUSSIAN.sum()


@dl.vectorize(signature="(3,3)->(2,2)")
def outer_gradient(w):
    gradient = np.array([w[2] - w[0], w[:, 2] - w[:, 0]]) @ SOBEL
    return np.outer(gradient, gradient)


@dl.vectorize(signature="(h,w,2,2)->(2,2)")
def smooth(w):
    return np.tensordot(GAUSSIAN, w.reshape(-1, 2, 2), 1)


@dl.vectorize(signature="(2,2)->(),(),()")
def describe(tensor):
    # An edge has one large eigenvalue, and runs along the other's vector. A corner has two.
    (weak, strong), vectors = np.linalg.eigh(tensor)
    return {"weak": weak, "strong": strong, "angle": np.arctan2(*vectors[:, 0]) % np.pi}


@dl.vectorize(signature="(9,9)->()")
def is_corner(weak):
    return (weak[4, 4] == weak.max()) & (weak[4, 4] > 0.2)


photo = camera() / 255
dl.store(photo, "photo.zarr", overwrite=True)

# The structure tensor is the local mean of the gradient's outer product with itself.
tensors = outer_gradient(dl.windows(dl.open("photo.zarr"), (3, 3), mode="symmetric"))
for shape in (17, 1), (1, 17):
    tensors = smooth(dl.windows(tensors, shape, mode="symmetric"))
maps = describe(tensors)
maps["is_corner"] = is_corner(dl.windows(maps["weak"], (9, 9)))
dl.store(maps, "structure.zarr", overwrite=True)

weak, strong, angle, peaks = (dl.open("structure.zarr", name).compute() for name in maps)
brightness = np.sqrt(strong - weak).clip(max=1)
edges = hsv_to_rgb(np.stack([angle / np.pi, np.ones_like(angle), brightness], axis=-1))
corners = np.argwhere(peaks)
print(f"corners: {len(corners)}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.9), layout="constrained")
left.imshow(photo, cmap="gray")
left.scatter(corners[:, 1], corners[:, 0], s=30, facecolors="none", edgecolors="orange")
left.set(title="Corners", xticks=[], yticks=[])
right.imshow(edges)
right.set(title="Edges: red is horizontal, cyan vertical", xticks=[], yticks=[])
figure.savefig("structure_tensor.png")
