"""Real functions of small matrices. Each is written for one matrix, and again for a NumPy stack.

The first form is what distlin, JAX and Numba compile. The second takes its linear algebra as `la`,
which is NumPy's or distlin's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PROGRAMS = {}


@dataclass(frozen=True)
class Program:
    """`inputs(rng, count)` makes the stacks."""

    signature: str
    inputs: Callable
    one: Callable
    stacked: Callable


def covariances(rng, count, n):
    samples = rng.normal(size=(count, n, 2 * n))
    return samples @ samples.mT / (2 * n) + 0.1 * np.eye(n)


def anisotropy(tensor):
    w = np.linalg.eigvalsh(tensor)
    spread = w - w.mean()
    return np.sqrt(1.5 * (spread * spread).sum() / (w * w).sum())


def anisotropy_stacked(la, tensor):
    w = la.eigvalsh(tensor)
    spread = w - np.einsum("si->s", w)[:, None] / 3
    return np.sqrt(1.5 * np.einsum("si,si->s", spread, spread) / np.einsum("si,si->s", w, w))


PROGRAMS["Anisotropy, 3x3"] = Program(
    "(n,n)->()", lambda rng, count: [covariances(rng, count, 3)], anisotropy, anisotropy_stacked
)


def likelihood(covariance, x):
    l = np.linalg.cholesky(covariance)
    z = np.linalg.solve(l, x)
    return -0.5 * (z @ z + len(x) * np.log(2 * np.pi)) - np.log(np.diag(l)).sum()


def likelihood_stacked(la, covariance, x):
    l = la.cholesky(covariance)
    z = la.solve(l, x[..., None])[..., 0]
    squares = np.einsum("si,si->s", z, z) + x.shape[1] * np.log(2 * np.pi)
    return -0.5 * squares - np.einsum("si->s", np.log(np.einsum("sii->si", l)))


PROGRAMS["Gaussian log-likelihood, n = 4"] = Program(
    "(n,n),(n)->()",
    lambda rng, count: [covariances(rng, count, 4), rng.normal(size=(count, 4))],
    likelihood,
    likelihood_stacked,
)


def update(x, p, h, r, z):
    gain = np.linalg.solve(h @ p @ h.T + r, h @ p).T
    return x + gain @ (z - h @ x), p - gain @ h @ p


def update_stacked(la, x, p, h, r, z):
    hp = la.matmul(h, p)
    gain = la.solve(la.matmul(hp, h.mT) + r, hp).mT
    innovation = z - np.einsum("smn,sn->sm", h, x)
    return x + np.einsum("snm,sm->sn", gain, innovation), p - la.matmul(gain, hp)


PROGRAMS["Kalman update, n = 4, m = 2"] = Program(
    "(n),(n,n),(m,n),(m,m),(m)->(n),(n,n)",
    lambda rng, count: [
        rng.normal(size=(count, 4)),
        covariances(rng, count, 4),
        rng.normal(size=(count, 2, 4)),
        covariances(rng, count, 2),
        rng.normal(size=(count, 2)),
    ],
    update,
    update_stacked,
)

SHEAR_MODULUS, LAME = 0.8, 1.2


def stress(f):
    inverse = np.linalg.inv(f).T
    return SHEAR_MODULUS * (f - inverse) + LAME * np.log(np.linalg.det(f)) * inverse


def stress_stacked(la, f):
    factor = LAME * np.log(la.det(f)) - SHEAR_MODULUS
    return SHEAR_MODULUS * f + factor[:, None, None] * la.inv(f).mT


PROGRAMS["Neo-Hookean stress, 3x3"] = Program(
    "(n,n)->(n,n)",
    lambda rng, count: [np.eye(3) + rng.uniform(-0.2, 0.2, (count, 3, 3))],
    stress,
    stress_stacked,
)


def distance(a, b):
    whiten = np.linalg.inv(np.linalg.cholesky(a))
    logs = np.log(np.linalg.eigvalsh(whiten @ b @ whiten.T))
    return np.sqrt(logs @ logs)


def distance_stacked(la, a, b):
    whiten = la.inv(la.cholesky(a))
    logs = np.log(la.eigvalsh(la.matmul(la.matmul(whiten, b), whiten.mT)))
    return np.sqrt(np.einsum("si,si->s", logs, logs))


PROGRAMS["Affine-invariant distance, n = 8"] = Program(
    "(n,n),(n,n)->()",
    lambda rng, count: [covariances(rng, count, 8), covariances(rng, count, 8)],
    distance,
    distance_stacked,
)


def superposition(moving, fixed):
    """The root mean square distance between two sets of points, after the best rotation."""
    moving, fixed = moving - moving.sum(0) / len(moving), fixed - fixed.sum(0) / len(fixed)
    u, _, vh = np.linalg.svd(moving.T @ fixed)
    flip = np.where(np.arange(3) == 2, np.sign(np.linalg.det(u @ vh)), 1.0)
    error = moving @ ((u * flip) @ vh) - fixed
    return np.sqrt((error * error).sum() / len(error))


def superposition_stacked(la, moving, fixed):
    n = moving.shape[1]
    moving, fixed = (x - np.einsum("spi->si", x)[:, None] / n for x in (moving, fixed))
    u, _, vh = la.svd(la.matmul(moving.mT, fixed))
    u[:, :, 2] *= np.sign(la.det(la.matmul(u, vh)))[:, None]
    error = la.matmul(moving, la.matmul(u, vh)) - fixed
    return np.sqrt(np.einsum("spi,spi->s", error, error) / n)


PROGRAMS["Superposition of 20 points"] = Program(
    "(p,n),(p,n)->()",
    lambda rng, count: list(rng.normal(size=(2, count, 20, 3))),
    superposition,
    superposition_stacked,
)


def vesselness(hessian):
    """Frangi's measure, for bright tubes."""
    w = np.linalg.eigvalsh(hessian)
    w = w[np.argsort(np.abs(w))]
    plate, blob = (w[1] / w[2]) ** 2, w[0] ** 2 / np.abs(w[1] * w[2])
    response = (1 - np.exp(-2 * plate)) * np.exp(-2 * blob) * (1 - np.exp(-(w @ w) / 8))
    return response * (w[1] < 0) * (w[2] < 0)


def vesselness_stacked(la, hessian):
    w = la.eigvalsh(hessian)
    a, b, c = np.take_along_axis(w, np.argsort(np.abs(w)), 1).T
    plate, blob = (b / c) ** 2, a**2 / np.abs(b * c)
    strength = 1 - np.exp(np.einsum("si,si->s", w, w) / -8)
    return (1 - np.exp(-2 * plate)) * np.exp(-2 * blob) * strength * ((b < 0) & (c < 0))


PROGRAMS["Vesselness, 3x3"] = Program(
    "(n,n)->()",
    lambda rng, count: [covariances(rng, count, 3) - covariances(rng, count, 3)],
    vesselness,
    vesselness_stacked,
)

_GRADIENTS = np.random.default_rng(1).normal(size=(30, 3))
_GRADIENTS /= np.linalg.norm(_GRADIENTS, axis=1, keepdims=True)
_GRADIENTS[:3] = 0
_ROWS, _COLUMNS = np.tril_indices(3)
DESIGN = np.column_stack([-_GRADIENTS[:, _ROWS] * _GRADIENTS[:, _COLUMNS], np.ones(30)])
DESIGN_PRODUCTS = np.einsum("ti,tj->tij", DESIGN, DESIGN).reshape(30, 49)


def weighted_fit(signal):
    """The mean diffusivity of a tensor fitted to the logarithm, with the signal as weight."""
    weighted = DESIGN.T * (signal * signal)
    fit = np.linalg.solve(weighted @ DESIGN, weighted @ np.log(signal))
    return (fit[0] + fit[2] + fit[5]) / 3


def weighted_fit_stacked(la, signal):
    weights = signal * signal
    normal = (weights @ DESIGN_PRODUCTS).reshape(-1, 7, 7)
    fit = la.solve(normal, ((weights * np.log(signal)) @ DESIGN)[..., None])[..., 0]
    return (fit[:, 0] + fit[:, 2] + fit[:, 5]) / 3


PROGRAMS["Weighted fit, 7 terms to 30 rows"] = Program(
    "(m)->()",
    lambda rng, count: [
        np.exp(DESIGN @ [1, 0, 0.5, 0, 0, 0.5, 5] + 0.1 * rng.normal(size=(count, 30)))
    ],
    weighted_fit,
    weighted_fit_stacked,
)
