"""Times `dl.curve_fit` beside SciPy and Optimistix, and the parts of a fit, on one core.

It rewrites its tables in docs/performance.md.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from common import timing
from common.publishing import figure, publish, table

import distlin as dl

FITS, SCIPY_FITS, OPTIMISTIX_FITS = 200_000, 300, 4096
# A mapped batch steps until its slowest fit ends, so Optimistix gets the best of these sizes.
BATCHES = (16, 256, 4096)


def decay(t, amplitude, tau, floor, xp=np):
    return amplitude * xp.exp(-t / tau) + floor


def spot(xy, height, x0, y0, width, floor, xp=np):
    return height * xp.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * width**2)) + floor


def ivim(b, signal, fraction, fast, slow, xp=np):
    return signal * (fraction * xp.exp(-b * fast) + (1 - fraction) * xp.exp(-b * slow))


class Case(NamedTuple):
    """Parameters are uniform from `lowest` to `highest`. The first is 50 times the noise."""

    model: Any
    x: Any
    lowest: list
    highest: list
    start: list
    bounds: tuple = (-np.inf, np.inf)

    def series(self, count):
        rng = np.random.default_rng(0)
        params = rng.uniform(self.lowest, self.highest, (count, len(self.start))).T[..., None]
        exact = self.model(self.x, *params)
        return exact + params[0] / 50 * rng.normal(size=exact.shape)


CASES = {
    "Decay, 3 parameters, 16 points": Case(
        decay, np.arange(1, 17) * 10.0, [500, 30, 0], [2000, 100, 100], [1000, 60, 0]
    ),
    "Gaussian spot, 5 parameters, 7x7": Case(
        spot,
        tuple(np.mgrid[:7, :7].reshape(2, -1) * 1.0),
        [300, 2.5, 2.5, 0.9, 5],
        [1000, 3.5, 3.5, 1.5, 20],
        [500, 3, 3, 1.2, 10],
    ),
    "IVIM, 4 bounded parameters, 16 points": Case(
        ivim,
        np.array([0, 10, 20, 30, 50, 80, 100, 150, 200, 300, 400, 500, 600, 700, 800, 1000.0]),
        [500, 0.03, 0.008, 0.0005],
        [1500, 0.35, 0.08, 0.002],
        [1000, 0.1, 0.02, 0.001],
        ([0, 0, 0.003, 0], [5000, 1, 0.5, 0.003]),
    ),
}


def by_distlin(case, y):
    return dl.curve_fit(
        case.model, case.x, y, case.start, bounds=case.bounds, on_error="nan"
    ).params


def by_scipy(case, y):
    def one(series):
        try:
            return scipy.optimize.curve_fit(
                case.model, case.x, series, case.start, bounds=case.bounds
            )[0]
        except RuntimeError:
            return np.full(len(case.start), np.nan)

    return np.array([one(series) for series in y])


def optimistix_calls(case):
    """It has no bounds, so it fits the logits of bounded parameters."""
    import jax
    import lineax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    lower, upper = map(np.array, case.bounds)
    start, is_bounded = np.array(case.start, float), np.isfinite(lower).all()
    if is_bounded:
        start = np.log((start - lower) / (upper - start))

    def params(free):
        return lower + (upper - lower) * jax.nn.sigmoid(free) if is_bounded else free

    def residuals(free, y):
        return case.model(case.x, *params(free), xp=jax.numpy) - y

    def one(solver, y):
        found = optimistix.least_squares(residuals, solver, start, y, max_steps=200, throw=False)
        return params(found.value)

    def in_batches(compiled, size, y):
        return np.concatenate([compiled(y[i : i + size]) for i in range(0, len(y), size)])

    for linear in (lineax.QR(), lineax.Normal(lineax.Cholesky())):
        solver = optimistix.LevenbergMarquardt(1e-6, 1e-6, linear_solver=linear)
        for size in BATCHES:
            yield partial(in_batches, jax.jit(jax.vmap(partial(one, solver))), size)


def measured(case, call, y):
    """Seconds for each fit, and the residuals of the first ones."""
    found = call(y)[:SCIPY_FITS]
    rss = np.square(case.model(case.x, *found.T[..., None]) - y[:SCIPY_FITS]).sum(axis=1)
    return timing.best_time(partial(call, y), budget=1.5) / len(y), rss


def speeds():
    rows, ratios = [], []
    for name, case in CASES.items():
        y = case.series(FITS)
        with tempfile.TemporaryDirectory() as os.environ["DISTLIN_CACHE_DIR"]:
            started = time.perf_counter()
            by_distlin(case, y[:100])
            first_call = time.perf_counter() - started
        del os.environ["DISTLIN_CACHE_DIR"]
        mapped = (measured(case, call, y[:OPTIMISTIX_FITS]) for call in optimistix_calls(case))
        seconds, rss = zip(
            measured(case, partial(by_distlin, case), y),
            measured(case, partial(by_scipy, case), y[:SCIPY_FITS]),
            min(mapped, key=lambda pair: pair[0]),
            strict=True,
        )
        misses = [f"{np.mean(~(own <= 1.01 * np.fmin.reduce(rss))):.1%}" for own in rss]
        ratios.append([peer / seconds[0] for peer in seconds[1:]])
        cells = map(figure, [1e6 * seconds[0], *ratios[-1], first_call])
        rows.append([name, *cells, ", ".join(misses)])
        print(*rows[-1], sep="\t", flush=True)
    means = (
        f"**{figure(statistics.geometric_mean(column))}**" for column in zip(*ratios, strict=True)
    )
    columns = ["µs a fit", "Over SciPy", "Over Optimistix", "First call, s", "Missed by each"]
    return table(["", *columns], [*rows, ["**Mean**", "", *means, "", ""]])


def decay_slopes(t, amplitude, tau, floor):
    fall = np.exp(-t / tau)
    return [fall, amplitude / tau**2 * t * fall, np.ones_like(t)]


def spot_slopes(xy, height, x0, y0, width, floor):
    dx, dy = xy[0] - x0, xy[1] - y0
    squared = dx**2 + dy**2
    bell = np.exp(-squared / (2 * width**2))
    steep = height / width**2 * bell
    return [bell, steep * dx, steep * dy, steep * squared * (1 / width), np.ones_like(dx)]


def ivim_slopes(b, signal, fraction, fast, slow):
    one, other = np.exp(-b * fast), np.exp(-b * slow)
    by_rates = [-signal * fraction * b * one, -signal * (1 - fraction) * b * other]
    return [fraction * one + (1 - fraction) * other, signal * (one - other), *by_rates]


def jacobian_cost(case, slopes):
    params = np.random.default_rng(0).uniform(case.lowest, case.highest, (FITS, len(case.start)))
    ways = dl.jacobian(lambda p: case.model(case.x, *p)), lambda p: np.stack(slopes(case.x, *p), 1)
    calls = [partial(dl.vectorize(way, signature="(p)->(m,p)"), params) for way in ways]
    np.testing.assert_allclose(*(call() for call in calls), 1e-9, 1e-9)
    return timing.ratio(*calls)


def shuffled_cost():
    """A tenth of the fits start so far off that they take several times the steps."""
    case, is_slow = CASES["Decay, 3 parameters, 16 points"], np.arange(FITS) < FITS // 10
    y, starts = case.series(FITS), np.where(is_slow[:, None], [1, 2000, 1], case.start)
    order = np.random.default_rng(0).permutation(FITS)
    fit = partial(dl.curve_fit, decay, case.x, bounds=(0, np.inf), on_error="nan", extras=["steps"])
    steps = fit(y, starts).steps
    cost = timing.ratio(partial(fit, y[order], starts[order]), partial(fit, y, starts))
    return cost, steps[is_slow].mean() / steps[~is_slow].mean()


@dl.vectorize(signature="(n,n)->(n,n)")
def nearest_rotation(a):
    def step(x):
        new = (x + np.linalg.matrix_transpose(dl.inv(x, on_error="nan"))) / 2
        return new, abs(new - x).max() < 1e-12

    return dl.iterate(step, a, max_steps=1000)


def iterate_costs():
    """That of a tenth of slow matrices when shuffled, and that of 1% of NaN."""
    rng = np.random.default_rng(0)
    clean = np.eye(3) + 0.1 * rng.normal(size=(FITS, 3, 3))
    in_order, spoilt = clean.copy(), np.where(rng.random((FITS, 1, 1)) < 0.01, np.nan, clean)
    in_order[: FITS // 10] *= 1e15
    pairs = (rng.permutation(in_order), in_order), (spoilt, clean)
    nearest_rotation(clean[:100])
    return [timing.ratio(*(partial(nearest_rotation, a, on_error="nan") for a in p)) for p in pairs]


def costs():
    rules = decay_slopes, spot_slopes, ivim_slopes
    slopes = list(map(jacobian_cost, CASES.values(), rules))
    (fits, slowness), (loops, spoilt) = shuffled_cost(), iterate_costs()
    return (
        f"A traced Jacobian of these models takes {min(slopes):.2f} to {max(slopes):.2f} times as "
        f"long as a hand-written one. If a tenth of fits take {slowness:.0f} times the steps, "
        f"a shuffled batch takes {fits:.2f} times as long as a sorted one. For Newton's iteration "
        f"toward a 3x3 rotation that is {loops:.2f}, and 1% of NaN matrices cost it {spoilt:.2f}."
    )


def main():
    timing.pin_to_one_core(argparse.ArgumentParser(description=__doc__))
    warnings.simplefilter("ignore", (RuntimeWarning, scipy.optimize.OptimizeWarning))
    publish("fits", speeds())
    publish("fit-parts", costs())


if __name__ == "__main__":
    main()
