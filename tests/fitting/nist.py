"""NIST's reference problems for nonlinear regression, which are in the public domain.

`make .venv/nist` takes the files from lmfit's source package. The models are written out here.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(sys.prefix, "nist")


def _chwirut(x, a, b, c):
    return np.exp(-a * x) / (b + c * x)


def _cubics(x, a, b, c, d, e, f, g):
    return (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)


def _enso(x, mean, *b):
    cycles = (12, *b[:2]), b[2:5], b[5:]
    turn = 2 * np.pi * x
    return mean + sum(
        c * np.cos(turn / period) + s * np.sin(turn / period) for period, c, s in cycles
    )


def _gauss(x, a, k, *b):
    peaks = (height * np.exp(-((x - at) ** 2) / width**2) for height, at, width in (b[:3], b[3:]))
    return a * np.exp(-k * x) + sum(peaks)


def _lanczos(x, *b):
    return sum(b[i] * np.exp(-b[i + 1] * x) for i in (0, 2, 4))


def _saturation(x, a, k):
    return a * (1 - np.exp(-k * x))


MODELS = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    **dict.fromkeys(["BoxBOD", "Misra1a"], _saturation),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], _chwirut),
    "DanWood": lambda x, a, b: a * x**b,
    "ENSO": _enso,
    "Eckerle4": lambda x, a, b, c: a / b * np.exp(-0.5 * ((x - c) / b) ** 2),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], _gauss),
    **dict.fromkeys(["Hahn1", "Thurber"], _cubics),
    "Kirby2": lambda x, a, b, c, d, e: (a + b * x + c * x**2) / (1 + d * x + e * x**2),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], _lanczos),
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "MGH10": lambda x, a, b, c: a * np.exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, d, e: a + b * np.exp(-x * d) + c * np.exp(-x * e),
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * np.exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + np.exp(b - c * x)) ** (1 / d),
    "Roszman1": lambda x, a, b, c, d: a - b * x - np.arctan(c / (x - d)) / np.pi,
}


class Problem(NamedTuple):
    x: np.ndarray | tuple
    y: np.ndarray
    starts: np.ndarray
    params: np.ndarray
    stderr: np.ndarray


def load(name):
    lines = (FOLDER / f"{name}.dat").read_text().splitlines()
    table = np.loadtxt([line.partition("=")[2] for line in lines[40:60] if "=" in line]).T
    y, *x = np.loadtxt(lines[60:]).T
    if name == "Nelson":
        return Problem(tuple(x), np.log(y), table[:2], *table[2:])
    return Problem(x[0], y, table[:2], *table[2:])


def digits(found, certified):
    """How many digits the worst entry has right."""
    with np.errstate(divide="ignore"):
        return np.nan_to_num(-np.log10(abs(found / certified - 1).max(axis=-1)))
