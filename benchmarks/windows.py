"""Times functions of a pixel's neighbourhood, beside NumPy, `scipy.ndimage` and Dask on one core.

Each peer is the whole job from an array in memory to its result, as ours is. It runs on the whole
array, and through Dask's `map_overlap` on blocks that suit the cache. The fastest of all counts.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
import scipy.linalg
from common.publishing import figure, publish, table
from common.timing import best_time, pin_to_one_core
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import distlin as dl

BOX, SIGMA, RADIUS = 11, 2, 8
GAUSSIAN = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / SIGMA) ** 2)
GAUSSIAN /= GAUSSIAN.sum()
DATES, LOOKS = 20, 11
VOLUMES, PATCH, NOISE = 30, 5, 4.0


def eigenvalues(a, b, c):
    """Of [[a, b], [b, c]], by the closed form, which is the fastest that NumPy can do."""
    mean, gap = (a + c) / 2, np.sqrt(((a - c) / 2) ** 2 + b * b)
    return np.stack([mean - gap, mean + gap], axis=-1)


@dl.vectorize(signature="(3,3)->(2)")
def sobel(w):
    smooth = np.array([1, 2, 1])
    return np.array([(w[2] - w[0]) @ smooth, (w[:, 2] - w[:, 0]) @ smooth])


@dl.vectorize(signature="(y_window,x_window,2)->(2)")
def box_tensor(w):
    gradients = w.reshape(-1, 2)
    return np.linalg.eigvalsh(gradients.T @ gradients / BOX**2)


@dl.vectorize(signature="(y_window,1,2)->(3)")
def smooth_down(w):
    down, across = w[:, 0].T
    return np.array([down * down, down * across, across * across]) @ GAUSSIAN


@dl.vectorize(signature="(x_window,3)->(2)")
def smooth_across(w):
    return np.linalg.eigvalsh(dl.unpack_symmetric(GAUSSIAN @ w, "lower"))


def our_box_tensor(image):
    gradients = sobel(dl.windows(image, (3, 3), mode="symmetric"))
    return box_tensor(dl.windows(gradients, (BOX, BOX), mode="symmetric"))


def our_gaussian_tensor(image):
    gradients = sobel(dl.windows(image, (3, 3), mode="symmetric"))
    products = smooth_down(dl.windows(gradients, (len(GAUSSIAN), 1), mode="symmetric"))
    return smooth_across(dl.windows(products, {1: len(GAUSSIAN)}, mode="symmetric"))


def tensor_by(smooth, image):
    down, across = ndimage.sobel(image, 0), ndimage.sobel(image, 1)
    return eigenvalues(*map(smooth, (down * down, down * across, across * across)))


def means_by_filter(a, size, rank=2):
    """`uniform_filter` keeps a running sum along each axis."""
    return ndimage.uniform_filter(a, size, axes=range(rank))


def means_by_cumsum(a, size, rank=2):
    widths = [(size // 2 + 1, size // 2)] * rank + [(0, 0)] * (a.ndim - rank)
    sums = np.pad(a, widths, "symmetric")
    for axis in range(rank):
        running = np.moveaxis(sums.cumsum(axis), axis, 0)
        sums = np.moveaxis(running[size:] - running[:-size], 0, axis)
    return sums / size**rank


def covariances_by(means, a, size, rank):
    """Only the lower triangle is averaged, which is all that `eigh` reads."""
    rows, columns = np.tril_indices(n := a.shape[-1])
    matrices = np.zeros((*a.shape, n), a.dtype)
    matrices[..., rows, columns] = means(a[..., rows] * a[..., columns].conj(), size, rank)
    return matrices


def covariances_by_blas(a, size, rank):
    padded = np.pad(a, [(size // 2, size // 2)] * rank + [(0, 0)], "symmetric")
    view = sliding_window_view(padded, (size,) * rank, tuple(range(rank)))
    matrices = np.empty((*a.shape, a.shape[-1]), a.dtype)
    for row in np.ndindex(a.shape[: rank - 1]):
        looks = view[row].reshape(*a.shape[-2:], -1)
        np.matmul(looks, looks.conj().mT, out=matrices[row])
    return matrices / size**rank


@dl.vectorize(signature="(y_window,x_window,date)->(date)")
def phases(w):
    looks = w.reshape(-1, DATES)
    vector = np.linalg.eigh(looks.T @ looks.conj())[1][:, -1]
    return np.angle(vector * vector[0].conj())


def top_by_numpy(matrices):
    return np.linalg.eigh(matrices)[1][..., -1]


def top_by_scipy(matrices):
    return scipy.linalg.eigh(matrices, subset_by_index=[DATES - 1] * 2, check_finite=False)[1][
        ..., 0
    ]


def phases_by(covariances, top, stack):
    vector = top(covariances(stack, LOOKS, 2))
    return np.angle(vector * vector[..., :1].conj())


@dl.vectorize(signature="(z_window,y_window,x_window,volume)->(volume)")
def denoise(w):
    voxels = w.reshape(-1, VOLUMES)
    mean = voxels.mean(axis=0)
    values, vectors = np.linalg.eigh(voxels.T @ voxels / len(voxels) - np.outer(mean, mean))
    return mean + vectors @ ((w[2, 2, 2] - mean) @ vectors * (values > NOISE))


def denoise_by(covariances, scan):
    mean = means_by_filter(scan, PATCH, 3)
    moments = covariances(scan, PATCH, 3) - mean[..., None] * mean[..., None, :]
    values, vectors = np.linalg.eigh(moments)
    weights = ((scan - mean)[..., None, :] @ vectors) * (values > NOISE)[..., None, :]
    return mean + (weights @ vectors.mT)[..., 0, :]


class Row(NamedTuple):
    """`rank` axes have windows, which reach `depth` to each side. Dask takes blocks of `side`."""

    data: np.ndarray
    ours: Callable
    peers: dict[str, Callable]
    rank: int
    depth: int
    side: int
    tolerance: float


def rows(rng):
    image = rng.normal(size=(2000, 2000))
    shape = (96, 128, DATES)
    noise = rng.normal(size=(*shape, 2)) @ [0.5, 0.5j]
    stack = rng.normal(size=(*shape[:2], 1)) * np.exp(1j * np.linspace(0, 2, DATES)) + noise
    shape = (16, 24, 32)
    scan = 3 * rng.normal(size=(*shape, 3)) @ rng.normal(size=(3, VOLUMES))
    scan += rng.normal(size=scan.shape)

    means = {"ndimage": means_by_filter, "cumsum": means_by_cumsum}
    covariances = {name: partial(covariances_by, way) for name, way in means.items()}
    covariances["matmul"] = covariances_by_blas
    tops = {"NumPy's eigh": top_by_numpy, "SciPy's eigh": top_by_scipy}
    gaussian = partial(ndimage.gaussian_filter, sigma=SIGMA, radius=RADIUS)
    return {
        "Structure tensor, 11x11 box": Row(
            image,
            our_box_tensor,
            {name: partial(tensor_by, partial(way, size=BOX)) for name, way in means.items()},
            *(2, BOX // 2 + 1, 250, 1e-9),
        ),
        "Structure tensor, 17x17 Gaussian": Row(
            image,
            our_gaussian_tensor,
            {"ndimage": partial(tensor_by, gaussian)},
            *(2, RADIUS + 1, 250, 1e-9),
        ),
        "Phase linking, 20 dates, 11x11": Row(
            stack.astype(np.complex64),
            lambda stack: phases(dl.windows(stack, (LOOKS, LOOKS), mode="symmetric")),
            {
                f"{name}, {solver}": partial(phases_by, way, top)
                for name, way in covariances.items()
                for solver, top in tops.items()
            },
            *(2, LOOKS // 2, 64, 1e-3),
        ),
        "PCA denoising, 30 volumes, 5x5x5": Row(
            scan,
            lambda scan: denoise(dl.windows(scan, (PATCH,) * 3, mode="symmetric")),
            {name: partial(denoise_by, way) for name, way in covariances.items()},
            *(3, PATCH // 2, 16, 1e-8),
        ),
    }


def by_dask(peer, row, like, data):
    chunks = (row.side,) * row.rank + data.shape[row.rank :]
    depth = dict.fromkeys(range(row.rank), row.depth)
    blocks = da.overlap.overlap(da.from_array(data, chunks, name=False), depth, "none")
    sizes = (*blocks.chunks[: row.rank], like.shape[-1:])
    new_axis = [row.rank] if like.ndim > data.ndim else None
    results = blocks.map_blocks(peer, chunks=sizes, new_axis=new_axis, meta=like[:0])
    return da.overlap.trim_internal(results, depth, "none").compute(scheduler="sync")


def main():
    pin_to_one_core(argparse.ArgumentParser(description=__doc__))
    lines, ratios = [], {}
    for name, row in rows(np.random.default_rng(0)).items():
        expected = row.ours(row.data)  # This compiles it.
        check = partial(np.testing.assert_allclose, desired=expected, atol=row.tolerance)
        peers = row.peers | {
            f"Dask, {label}": partial(by_dask, peer, row, expected)
            for label, peer in row.peers.items()
        }
        times = {
            label: best_time(partial(peer, row.data), check, 2) for label, peer in peers.items()
        }
        ours, best = best_time(partial(row.ours, row.data), budget=2), min(times, key=times.get)
        ratios[name] = times[best] / ours
        each = 1e6 / np.prod(row.data.shape[: row.rank])
        lines.append(
            [name, best, *(f"{each * t:.3g}" for t in (times[best], ours)), figure(ratios[name])]
        )
        print(*lines[-1], sep="; ", flush=True)
    sums = [ratio for name, ratio in ratios.items() if "Gaussian" not in name]
    for label, some in ("the three plain sums", sums), ("all four", ratios.values()):
        lines.append(
            [f"Geometric mean of {label}", "", "", "", figure(statistics.geometric_mean(some))]
        )
    header = ["Job", "Fastest peer", "Its µs a pixel", "Ours", "Ratio"]
    publish("windows", table(header, lines, labels=2))


if __name__ == "__main__":
    main()
