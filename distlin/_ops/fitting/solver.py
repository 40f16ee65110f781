"""Minimises a sum of squares within bounds, by steps in a trust region."""

from typing import Any, NamedTuple

import numpy as np

from distlin._core.options import Option
from distlin._ops.fitting.bounds import Bounds
from distlin._ops.fitting.linear_model import EPS, TINY, LinearModel, Problem
from distlin._ops.fitting.trust_region import Proposal, propose
from distlin._trace.loops import iterate

MAX_STEPS = Option("max_steps", "count", 200, "a fit that has not settled after this many fails")

# A fit is over once a step would move its values by less than this share of its residuals.
_TOLERANCE = 1e-7
# It has then settled only if no column of the Jacobian has a larger cosine with the residuals.
_LARGEST_COSINE = 1e-5
# If a column shrinks by this factor in one step, the step went to where the model is flat.
_VANISHING = 1e-8
# A fit has run off if a parameter grew by this factor, and terms this many times the data cancel.
_RUNAWAY = 1e10
# With one parameter on a bound, others often lose their effect. So the first steps stop short.
_STEPS_SHORT_OF_A_BOUND, _SHARE_OF_THE_WAY = 2, 0.9
# A parameter with no slope may sit on a hilltop, so a fit looks this far beside it before it ends.
_NUDGE = EPS**0.5


class Minimum(NamedTuple):
    """`steps` counts those that were tried, rejected ones included."""

    x: Any
    model: Any
    steps: Any
    has_settled: Any


class _Search(NamedTuple):
    """The best point so far, and how to go on from it.

    Attributes:
        scales: The largest norm that each column has had.
        stops: For each parameter, how many steps in a row a bound has cut short.
        has_settled: If the search goes on all the same, its proposal is a nudge.
    """

    x: Any
    model: LinearModel
    scales: Any
    radius: Any
    proposal: Proposal
    stops: Any
    steps: Any
    has_settled: Any


def minimise(
    problem: Problem,
    start: Any,
    bounds: Bounds | None,
    max_steps: Any,
    data_size: Any = 0,
    guess: Any = None,
) -> Minimum:
    """Searches from `start`.

    Args:
        data_size: The norm of the data, if that is known. It adds to the rounding noise.
        guess: Gives a parameter its scale when it goes to zero. The default is the start.
    """
    start = np.clip(start, *bounds.sides) if bounds else start
    inverse_sizes = np.where(start == 0, 0, 1 / abs(start))

    def noise_in(model: LinearModel, x: Any) -> Any:
        """The residuals' rounding errors, as a share of them."""
        terms = model.norms @ np.maximum(abs(x), 1e-4 * abs(start if guess is None else guess))
        return 4 * EPS * (1 + (terms + data_size) / np.maximum(model.length, TINY))

    def step(old: _Search) -> tuple[_Search, Any]:
        tried, noise = old.proposal, noise_in(old.model, old.x)
        found = LinearModel.of(problem(tried.x))
        # If the loss falls beyond a nudge, the search starts anew from there.
        is_downhill = _falls_further(old.x, tried.x, found, noise)
        is_first = (old.steps < 0) | (old.has_settled & is_downhill)
        is_final = old.has_settled & ~is_downhill
        success = _success(old.model, found, tried, noise)
        is_better = is_first | ((success > 1e-4) & ~is_final)
        is_poor = ~is_first & ~(success > 0.25)
        pairs = zip((tried.x, *found), (old.x, *old.model), strict=True)
        x, *kept = (np.where(is_better, new, last) for new, last in pairs)
        model = LinearModel(*kept)

        # A column of zeros gives no scale. The rounding noise that follows would allow any step.
        scales = np.where(is_first & (model.norms == 0), model.length * inverse_sizes, old.scales)
        scales = np.maximum(scales, model.norms)
        radius = np.where(is_first, _first_radius(model, x), _radius(old.radius, tried, success))
        is_held, limits, stops = np.zeros_like(x, bool), None, old.stops
        if bounds:
            is_held = bounds.holds(x, model.cosines)
            stops = np.where(is_better, np.where(tried.is_stopped, stops + 1, 0), stops)
            is_early = stops < _STEPS_SHORT_OF_A_BOUND
            limits = [np.where(is_early, x + _SHARE_OF_THE_WAY * (b - x), b) for b in bounds.sides]
        proposal, noise = propose(model, x, scales, radius, is_held, limits), noise_in(model, x)

        # After a poor step, even a gain too small to show in the sum of squares is negligible.
        negligible = np.maximum(_TOLERANCE**2, np.where(is_poor, 8 * noise, noise * noise))
        is_over = (proposal.gain <= negligible) & (proposal.gain > -noise)
        is_level = _is_level(np.where(is_held, 0, model.cosines), noise)
        is_lost = ~(model.norms > 0).any() & ~(bounds.are_equal.all() if bounds else np.False_)
        is_usable = model.is_finite()
        has_settled = is_usable & ((model.length == 0) | (is_over & is_level & ~is_lost))
        is_stuck = ~is_usable | is_lost | (is_poor & ~(radius > noise * model.length))

        nudged, has_settled = _nudged(x, model, bounds), has_settled | is_final
        proposal = proposal._replace(x=np.where(has_settled, nudged, proposal.x))
        is_done = np.where(has_settled, is_final | (nudged == x).all(), is_stuck)
        steps = old.steps + ~is_final
        new = _Search(x, model, scales, radius, proposal, stops, steps, has_settled)
        return new, is_done | (steps >= max_steps + has_settled)

    # The loop's first pass only looks at the start, so that the problem is compiled once.
    zeros, zero = np.zeros_like(start), np.zeros_like(start, shape=())
    model = LinearModel(zeros, np.diag(zeros), zeros, zero, zero)
    proposal = Proposal(start, zero, zero, zeros != 0)
    first = _Search(start, model, zeros, zero, proposal, zeros, zero - 1, zero != 0)
    last = iterate(step, first, max_steps=2**62)
    is_noise = (data_size > 0) & (last.model.norms @ abs(last.x) > _RUNAWAY * data_size)
    has_run_off = is_noise & (abs(last.x) * inverse_sizes > _RUNAWAY).any()
    return Minimum(last.x, last.model, last.steps, last.has_settled & ~has_run_off)


def _success(old: LinearModel, new: LinearModel, tried: Proposal, noise: Any) -> Any:
    """What a step gained over what it promised. It is 1 if both are lost in the noise."""
    before, after = old.misfit / old.length, new.misfit / old.length
    has_strayed = (new.norms < _VANISHING * old.norms).any() & ~tried.is_stopped.any()
    counts = new.is_finite() & (tried.gain > -noise) & ~has_strayed
    return np.where(counts, ((before - after) * (before + after) + noise) / (tried.gain + noise), 0)


def _nudged(x: Any, model: LinearModel, bounds: Bounds | None) -> Any:
    """x, with each parameter that has no slope moved a little."""
    change = np.where(model.norms == 0, _NUDGE * np.where(x == 0, 1, abs(x)), 0)
    if not bounds:
        return x + change
    return np.clip(np.where(x == bounds.upper, x - change, x + change), *bounds.sides)


def _falls_further(before: Any, after: Any, model: LinearModel, noise: Any) -> Any:
    """Whether the loss falls if a parameter goes on in the way that it moved."""
    falls = np.maximum(np.sign(before - after) * model.cosines, 0)
    return model.is_finite() & ~_is_level(falls, noise)


def _is_level(cosines: Any, noise: Any) -> Any:
    return np.square(cosines).max() <= np.maximum(_LARGEST_COSINE**2, 100 * noise)


def _first_radius(model: LinearModel, x: Any) -> Any:
    """Enough to double the parameters. If they are next to nothing, enough to fit the data."""
    size = np.linalg.norm(model.norms * x / model.length)
    return np.where(size > 1e-6, size, 1) * model.length


def _radius(radius: Any, tried: Proposal, success: Any) -> Any:
    growth = np.where(abs(success - 1) < 0.01, 4, np.where(success > 0.75, 2, 0))
    shrunk = np.fmin(radius, tried.length) / 4
    return np.where(success > 0.25, np.maximum(radius, growth * tried.length), shrunk)
