"""Functions with a loop: a Kalman filter by `scan`, and a Huber fit by `iterate`.

Each library has its own spelling of the loop, around the same step.
"""

import numpy as np
import simdkalman

from common.programs import Program
from distlin import iterate, scan

# A level, a slope and a yearly cycle, of which each reading shows the level plus the cycle.
_COS, _SIN = np.cos(2 * np.pi / 12), np.sin(2 * np.pi / 12)
MOVE = np.array([[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, _COS, _SIN], [0, 0, -_SIN, _COS]])
DRIFT, SEEN, NOISE = np.diag([1e-2, 1e-4, 1e-3, 1e-3]), np.array([1.0, 0, 1, 0]), 0.5


def kalman_step(state, z):
    x, p = state
    is_gap = np.isnan(z)
    link = p @ SEEN
    gain = link * (np.where(is_gap, 0.0, 1.0) / (SEEN @ link + NOISE))
    x, p = x + gain * np.where(is_gap, 0.0, z - SEEN @ x), p - np.outer(gain, link)
    return (MOVE @ x, MOVE @ p @ MOVE.T + DRIFT), x[0]


def kalman(series):
    return scan(kalman_step, (np.zeros(4), np.eye(4)), series)[1]


def kalman_in_a_loop(series):
    state, levels = (np.zeros(4), np.eye(4)), np.empty_like(series)
    for t in range(len(series)):
        state, levels[t] = kalman_step(state, series[t])
    return levels


def kalman_stacked(la, series):
    """The covariance is kept flat, so that moving it is one large product."""
    x, p = np.zeros((len(series), 4)), np.tile(np.eye(4).ravel(), (len(series), 1))
    move, levels = np.kron(MOVE, MOVE).T, np.empty_like(series)
    for t, z in enumerate(series.T):
        link, is_seen = (p.reshape(-1, 4) @ SEEN).reshape(-1, 4), ~np.isnan(z)
        gain = link * (is_seen / (link @ SEEN + NOISE))[:, None]
        x += gain * np.where(is_seen, z - x @ SEEN, 0)[:, None]
        p -= np.einsum("si,sj->sij", gain, link).reshape(-1, 16)
        levels[:, t] = x[:, 0]
        x, p = x @ MOVE.T, p @ move + DRIFT.ravel()
    return levels


def kalman_by_simdkalman(series):
    model = simdkalman.KalmanFilter(MOVE, DRIFT, SEEN[None], NOISE)
    wanted = {"smoothed": False, "filtered": True, "covariances": False, "observations": False}
    return model.compute(series, 0, np.zeros(4), np.eye(4), **wanted).filtered.states.mean[..., 0]


def series_with_gaps(rng, count):
    series = 0.1 * rng.normal(size=(count, 500)).cumsum(axis=1) + np.sin(np.arange(500) * np.pi / 6)
    return [np.where(rng.random(series.shape) < 0.2, np.nan, series)]


_TIME = np.linspace(-1, 1, 60)
TERMS = np.column_stack([np.ones(60), _TIME, np.cos(5 * np.pi * _TIME), np.sin(5 * np.pi * _TIME)])
TERM_PRODUCTS = np.einsum("ti,tj->tij", TERMS, TERMS).reshape(60, 16)
PLAIN_FIT, SETTLED, MOST_STEPS = np.linalg.pinv(TERMS), 1e-6, 500


def huber_step(fit, y):
    size = np.abs(y - TERMS @ fit)
    limit = 1.345 / 0.6745 * np.median(size)
    weighted = TERMS.T * (limit / np.maximum(size, limit))
    better = np.linalg.solve(weighted @ TERMS, weighted @ y)
    return better, np.abs(better - fit).max() < SETTLED


def huber(y):
    return iterate(lambda fit: huber_step(fit, y), PLAIN_FIT @ y, max_steps=MOST_STEPS)[1]


def huber_in_a_loop(y):
    fit, done = PLAIN_FIT @ y, False
    while not done:
        fit, done = huber_step(fit, y)
    return fit[1]


def huber_stacked(la, y):
    """Each step works on just the series that have not settled."""
    fits, going = y @ PLAIN_FIT.T, np.arange(len(y))
    while len(going):
        fit, some = fits[going], y[going]
        size = np.abs(some - fit @ TERMS.T)
        limit = 1.345 / 0.6745 * np.sort(size)[:, 29:31].mean(axis=1, keepdims=True)
        weights = limit / np.maximum(size, limit)
        normal = (weights @ TERM_PRODUCTS).reshape(-1, 4, 4)
        fits[going] = better = la.solve(normal, ((weights * some) @ TERMS)[..., None])[..., 0]
        going = going[np.abs(better - fit).max(axis=1) >= SETTLED]
    return fits[:, 1]


def series_with_outliers(rng, count):
    y = rng.normal(size=(count, 4)) @ TERMS.T + 0.3 * rng.normal(size=(count, 60))
    return [y + 5 * (rng.random(y.shape) < 0.1)]


KALMAN = Program("(t)->(t)", series_with_gaps, kalman, kalman_stacked)
HUBER = Program("(m)->()", series_with_outliers, huber, huber_stacked)
LOOPS = {"Kalman filter, n = 4, 500 steps": KALMAN, "Huber fit, 4 terms to 60 rows": HUBER}
PLAIN_LOOPS = {kalman: kalman_in_a_loop, huber: huber_in_a_loop}
SPECIALISTS = {kalman: {"simdkalman": kalman_by_simdkalman}}
