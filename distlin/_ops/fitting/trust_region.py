"""The best step that a linear model offers within a radius and within bounds.

The radius limits each parameter's change times its scale, as in Moré's Levenberg-Marquardt method.
"""

from typing import Any, NamedTuple

import numpy as np

from distlin._ops.fitting.linear_model import RIDGE, TINY, LinearModel, inverse_with
from distlin._trace.loops import iterate

# A step may be this much longer than the radius.
_SLACK = 1.25
# Keeps the step finite where a column has all but vanished.
_LEAST_DAMPING = 1e-100
_MOST_DAMPINGS = 20


class Proposal(NamedTuple):
    """The next point to try.

    Attributes:
        gain: The share of the squared residuals that the model expects to go.
        length: In the units of the radius.
        is_stopped: For each parameter, whether one of its limits has cut the step short.
    """

    x: Any
    gain: Any
    length: Any
    is_stopped: Any


def propose(
    model: LinearModel, x: Any, scales: Any, radius: Any, is_held: Any, limits: Any
) -> Proposal:
    """`limits` are the least and the greatest next x, or None."""
    # In these units the residuals have length 1, and no column is longer.
    length = np.maximum(model.length, TINY)
    inverse_scales = 1 / np.where(scales > 0, scales, length)
    shares, units, radius = model.norms * inverse_scales, length * inverse_scales, radius / length
    curvature, gradient = model.correlations * np.outer(shares, shares), model.cosines * shares
    ridge = RIDGE * shares * shares + _LEAST_DAMPING
    room = limits and [(limit - x) / units for limit in limits]

    def refine(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        step, is_fixed, damping, count = state
        block, pull, fixed = curvature, -gradient, np.where(is_fixed, step, 0)
        if room:
            block = np.where(is_fixed | is_fixed[:, None], 0, curvature)
            pull = np.where(is_fixed, 0, pull - curvature @ fixed)
        inverse = inverse_with(block, ridge + damping)
        free = inverse @ pull
        squared = free @ free
        excess = np.sqrt(squared) / radius
        is_long = excess > _SLACK
        # Newton's method on 1 / length comes at the right damping from below.
        damping += np.where(is_long, (excess - 1) * squared / (free @ inverse @ free), 0)
        step, is_done = free + fixed if room else free, ~is_long
        if room:
            # Fix the parameter that reaches its limit first, and solve for the others again.
            inside = np.clip(step, *room)
            reached = np.where(is_fixed | (inside == step), 1, inside / step)
            is_first = (reached < 1) & (reached == reached.min()) & ~is_long
            step, is_fixed, is_done = inside, is_fixed | is_first, is_done & ~is_first.any()
        return (step, is_fixed, damping, count + 1), is_done | (count == _MOST_DAMPINGS + len(x))

    start = np.zeros_like(x), is_held, np.zeros_like(radius), np.zeros_like(radius)
    step, is_fixed, *_ = iterate(refine, start, max_steps=_MOST_DAMPINGS + len(x) + 1)
    trial, gain = x + step * units, -step @ (2 * gradient + curvature @ step)
    is_stopped = is_fixed & (step != 0)
    if limits:
        trial = np.where(is_stopped, np.where(step < 0, *limits), np.clip(trial, *limits))
    return Proposal(trial, gain, np.sqrt(step @ step) * length, is_stopped)
