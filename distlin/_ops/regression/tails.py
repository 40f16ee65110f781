"""Two-sided p-values of Student's t, written for one fit so that they join its kernel."""

import math
from typing import Any

import numpy as np

from distlin._trace.loops import scan

# With so many degrees of freedom, t is the normal distribution to the last digit.
NORMAL = 1e30
# The series serves up to about this t, and the continued fraction beyond it.
_CROSSOVER = 3
# Both have then converged in double precision, for any degrees of freedom.
_TERMS = 56
# Stirling's series for log(Γ(a + 1/2) / (Γ(a) √a)), in odd powers of 1/a, serves from a = 12.
_STIRLING = (691 / 180224, -31 / 18432, 17 / 14336, -1 / 640, 1 / 192, -1 / 8)
_STIRLING_FROM = 12


def two_sided(t: Any, freedom: Any) -> Any:
    """The chance of a larger |t|, accurate in the far tail too. Both are float64."""
    t, a = np.minimum(abs(t), 1e150), freedom / 2
    odds = t * t / freedom
    near = odds / (1 + odds)

    def add_term(sums: tuple[Any, Any], k: Any) -> tuple[tuple[Any, Any], None]:
        """The hypergeometric forms of the incomplete beta function, each from its far end."""
        series, fraction = sums
        half = np.floor(k / 2)
        rise = np.where(2 * half == k, a + half, a + half + 0.5) * (k + 1) / 2
        link = rise / ((a + k) * (a + k + 1))
        series = 1 + series * near * ((a + k + 0.5) / (k + 1.5))
        return (series, 1 + link / (odds * fraction)), None

    terms = np.arange(_TERMS - 1.0, -1, -1)
    (series, fraction), _ = scan(add_term, (np.ones_like(t), np.ones_like(t)), terms)
    kernel = _gamma_ratio(a) * math.sqrt(2 / math.pi) * np.exp((0.5 - a) * np.log1p(odds))
    is_far = t * t / _CROSSOVER**2 + odds > 1
    return np.where(is_far, kernel / (t * fraction), 1 - kernel * t * series / (1 + odds))


def _gamma_ratio(a: Any) -> Any:
    """Γ(a + 1/2) / (Γ(a) √a)"""
    steps, far = a + np.arange(_STIRLING_FROM), a + _STIRLING_FROM
    at_far = np.exp(np.polyval(_STIRLING, 1 / (far * far)) / far)
    return at_far * np.sqrt(far / a) * (steps / (steps + 0.5)).prod()
