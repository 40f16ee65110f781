"""Problems from Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981).

Each has its residuals, its standard start, and the published sums of squares at its minima.
"""

import numpy as np


def _helical_valley(x):
    turns = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return [10 * (x[2] - 10 * turns), 10 * (np.hypot(x[0], x[1]) - 1), x[2]]


def _box(x):
    t = np.arange(1, 11) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def _wood(x):
    a, b, c, d = x
    return [
        10 * (b - a * a),
        1 - a,
        90**0.5 * (d - c * c),
        1 - c,
        10**0.5 * (b + d - 2),
        (b - d) / 10**0.5,
    ]


def _brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def _biggs(x):
    t = np.arange(1, 14) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


def _watson(x):
    powers = np.vander(np.arange(1, 30) / 29, len(x), increasing=True)
    slopes = powers[:, :-1] @ (np.arange(1, len(x)) * x[1:])
    return np.append(slopes - (powers @ x) ** 2 - 1, [x[0], x[1] - x[0] ** 2 - 1])


def _gulf(x):
    t = np.arange(1, 100) / 100
    return np.exp(-(abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


def _chebyquad(x):
    terms = [np.ones_like(x), 2 * x - 1]
    for _ in range(len(x) - 1):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return [terms[i].mean() + (0 if i % 2 else 1 / (i * i - 1)) for i in range(1, len(terms))]


_TEN = np.arange(1, 11)
PROBLEMS = {
    "Rosenbrock": (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1], [0]),
    "Freudenstein and Roth": (
        lambda x: (
            x[0]
            + np.stack([((5 - x[1]) * x[1] - 2) * x[1] - 13, ((x[1] + 1) * x[1] - 14) * x[1] - 29])
        ),
        [0.5, -2],
        [0, 48.9842],
    ),
    "Powell, badly scaled": (
        lambda x: [1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001],
        [0, 1],
        [0],
    ),
    "Brown, badly scaled": (lambda x: [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1], [0]),
    "Beale": (lambda x: np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** _TEN[:3]), [1, 1], [0]),
    "Jennrich and Sampson": (
        lambda x: 2 + 2 * _TEN - np.exp(np.outer(x, _TEN)).sum(axis=0),
        [0.3, 0.4],
        [124.362],
    ),
    "helical valley": (_helical_valley, [-1, 0, 0], [0]),
    "Gulf": (_gulf, [5, 2.5, 0.15], [0]),
    "Box": (_box, [0, 10, 20], [0]),
    "Powell, singular": (
        lambda x: [
            x[0] + 10 * x[1],
            5**0.5 * (x[2] - x[3]),
            (x[1] - 2 * x[2]) ** 2,
            10**0.5 * (x[0] - x[3]) ** 2,
        ],
        [3, -1, 0, 1],
        [0],
    ),
    "Wood": (_wood, [-3, -1, -3, -1], [0]),
    "Brown and Dennis": (_brown_dennis, [25, 5, -5, -1], [85822.2]),
    "Biggs": (_biggs, [1, 2, 1, 1, 1, 1], [0, 5.65565e-3]),
    "Watson": (_watson, [0] * 9, [1.39976e-6]),
    "penalty": (lambda x: np.append(1e-5**0.5 * (x - 1), x @ x - 0.25), [1, 2, 3, 4], [2.24997e-5]),
    "Brown, almost linear": (
        lambda x: np.append(x[:-1] + x.sum() - 11, x.prod() - 1),
        [0.5] * 10,
        [0, 1],
    ),
    "linear, of rank 1": (lambda x: _TEN * (_TEN[:5] @ x) - 1, [1] * 5, [90 / 42]),
    "Chebyquad": (_chebyquad, _TEN[:8] / 9, [3.51687e-3]),
}
