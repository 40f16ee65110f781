"""Models, and noisy data from them."""

import numpy as np

TIMES = np.arange(1, 17) * 10.0
START = [1000, 60, 0]
POSITIVE = (0, np.inf)

B_VALUES = np.array([0, 10, 20, 30, 50, 80, 100, 150, 200, 300, 400, 500, 600, 700, 800, 1000.0])
IVIM_START, IVIM_BOUNDS = [1000, 0.1, 0.02, 0.001], ([0, 0, 0.003, 0], [np.inf, 1, 0.5, 0.003])


def decay(t, amplitude, tau, floor):
    return amplitude * np.exp(-t / tau) + floor


def decays(*batch, noise=10, seed=0):
    rng = np.random.default_rng(seed)
    params = rng.uniform([800, 30, 50], [2000, 80, 100], (*batch, 1, 3))
    return decay(TIMES, *np.moveaxis(params, -1, 0)) + noise * rng.normal(size=(*batch, 16))


def ivim(b, signal, fraction, fast, slow):
    return signal * (fraction * np.exp(-b * fast) + (1 - fraction) * np.exp(-b * slow))


def ivim_signals(count, seed=0):
    """Each is 50 times its noise."""
    rng = np.random.default_rng(seed)
    params = rng.uniform([500, 0.03, 0.008, 0.0005], [1500, 0.35, 0.08, 0.002], (count, 4)).T
    return ivim(B_VALUES, *params[..., None]) + params[0, :, None] / 50 * rng.normal(
        size=(count, 16)
    )
