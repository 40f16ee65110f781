"""The edges and corners of a photograph, from the structure tensor at each pixel.

Data: `camera` from scikit-image, photographed by Lav Varshney (CC0).
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import hsv_to_rgb
from scipy import ndimage
from skimage.data import camera

import distlin as dl

photo = camera() / 255

# The structure tensor is the local mean of the gradient's outer product with itself.
down, across = ndimage.sobel(photo, axis=0), ndimage.sobel(photo, axis=1)
products = [down * down, down * across, across * across]
packed = np.stack([ndimage.gaussian_filter(product, sigma=2) for product in products], axis=-1)


@dl.vectorize(signature="(3)->(),(),(),()")
def describe(packed):
    # An edge has one large eigenvalue, and runs along the other's vector. A corner has two.
    (weak, strong), vectors = np.linalg.eigh(dl.unpack_symmetric(packed, "lower"))
    angle = np.arctan2(*vectors[:, 0]) % np.pi
    return weak, strong, angle, np.sqrt(strong - weak).clip(max=1)


weak, strong, angle, brightness = describe(packed)
edges = hsv_to_rgb(np.stack([angle / np.pi, np.ones_like(angle), brightness], axis=-1))
corners = np.argwhere((weak == ndimage.maximum_filter(weak, size=9)) & (weak > 0.2))
print(f"corners: {len(corners)}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.9), layout="constrained")
left.imshow(photo, cmap="gray")
left.scatter(corners[:, 1], corners[:, 0], s=30, facecolors="none", edgecolors="orange")
left.set(title="Corners", xticks=[], yticks=[])
right.imshow(edges)
right.set(title="Edges: red is horizontal, cyan vertical", xticks=[], yticks=[])
figure.savefig("structure_tensor.png")
