"""Times functions that are easy to make slow, beside a Python loop and NumPy on the stack.

Without arguments it rewrites its table in docs/performance.md. `--sweep` tries many sizes of each
kind of step instead, on each engine. The limits in `interpreter/placing.py` come from that.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import dask
import numpy as np
import scipy.special
from common import timing
from common.publishing import figure, publish, table

import distlin as dl
from distlin._engines.lanes.lowering.effort import AUTO_MOST_EFFORT, effort
from distlin._trace import passes
from distlin._trace.passes import roll_repeats, simplify
from distlin._trace.tracing import trace

RNG = np.random.default_rng(0)
LOOP_SECONDS = 0.02
SWEPT_ENTRIES = 1 << 21


@dataclass
class Case:
    """`stacked` does the whole stack at once. If it is True, `one` itself can."""

    signature: str
    one: Callable
    shapes: list
    stacked: Callable | bool | None = None
    has_loop: bool = True
    draw: Callable = RNG.normal


def filtering(series):
    return dl.scan(lambda level, x: (0.9 * level + x,) * 2, 0.0, series)[1]


def filtering_stacked(series):
    levels, level = np.empty_like(series.T), 0.0
    for t, x in enumerate(series.T):
        levels[t] = level = 0.9 * level + x
    return levels.T


def repeated(step, count):
    def function(a):
        for _ in range(count):
            a = step(a)
        return a

    return function


long_loop = repeated(lambda a: a * 0.999 + 0.001, 1000)


def theil_sen(n):
    i, j = np.triu_indices(n, 1)
    return lambda y: np.median((y[..., j] - y[..., i]) / (j - i), axis=-1)


def matching(atoms, length):
    d = RNG.normal(size=(atoms, length))
    return lambda y: np.argmax(d @ y), lambda y: np.argmax(y @ d.T, axis=1)


def cases():
    def fit(a, b):
        return dl.nnls(a, abs(b) + 1)[0] * 2

    yield (
        "`nnls` of 32x40, beside the bare call",
        Case("(m,n),(m)->(n)", fit, [(500, 32, 40), (500, 32)], True, has_loop=False),
    )
    for name in ("erf", "erfc", "ndtr", "gammaln", "expit", "i0e", "i1e"):
        ufunc = getattr(scipy.special, name)
        yield f"`{name}`", Case("(n)->(n)", ufunc, [(60_000, 16)], True, draw=partial(RNG.gamma, 2))
    for n in (256, 1024):
        yield (
            f"`convolve` of {n:,} bins",
            Case("(n),(n)->(m)", np.convolve, [(512_000 // n, n)] * 2),
        )
    one, stacked = matching(20_000, 64)
    yield "`argmax(D @ y)`, 20,000 shared atoms", Case("(n)->()", one, [(3000, 64)], stacked)
    for n in (65_000, 66_000, 1_000_000):
        shapes = [(16_000_000 // n, n)]
        yield f"`scan` of {n:,}", Case("(n)->(n)", filtering, shapes, filtering_stacked, False)
    yield "Theil-Sen, 100,128 slopes", Case("(n)->()", theil_sen(448), [(200, 448)], True)
    yield "1,000 steps written out, 3x3", Case("(n,n)->(n,n)", long_loop, [(50_000, 3, 3)], True)


def sweep():
    of_vectors = {
        "entrywise": lambda x: np.tanh(x) * x + np.where(x > 0, x, 0.5 * x),
        "cheap": lambda x: 2 * x + 1,
        "standardise": lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
        "sum": lambda x: x.sum(-1, keepdims=True),
        "argmax": lambda x: x.argmax(-1, keepdims=True),
        "cumsum": lambda x: x.cumsum(-1),
        "sort": np.sort,
        "argsort": np.argsort,
        "median": lambda x: np.median(x, -1, keepdims=True),
        "nanmedian": lambda x: np.nanmedian(x, -1, keepdims=True),
        "take": lambda x: np.take_along_axis(x, (abs(x) * 99).astype(int) % x.shape[-1], -1),
        "rfft": np.fft.rfft,
        "fft2": lambda x: np.fft.fft2(x.reshape(*x.shape[:-1], 8, -1)).reshape(x.shape),
        "gradient": lambda x: np.gradient(x, axis=-1),
        "accumulate": lambda x: np.maximum.accumulate(x, -1),
        "interp": lambda x: np.interp(x, np.linspace(-3, 3, 50), np.arange(50.0) ** 2),
        "searchsorted": lambda x: np.searchsorted(np.linspace(-3, 3, 500), x),
    }
    of_one_vector = {
        "histogram": lambda x: np.histogram(x, 32, (-3, 3))[0],
        "bincount": lambda x: np.bincount((abs(x) * 99).astype(int) % len(x), minlength=len(x)),
        "weighted bincount": lambda x: np.bincount((abs(x) * 99).astype(int) % 50, x, 50),
        "smooth": lambda x: np.convolve(x, np.ones(5) / 5, "same"),
        "scatter": lambda x: scattered(x, (abs(x) * 99).astype(int) % len(x)),
        "maximum.at": lambda x: peaks(x, (abs(x) * 99).astype(int) % len(x)),
    }
    for name, one in (of_vectors | of_one_vector).items():
        for n in (16, 128, 1024, 8192):
            yield (
                f"{name} {n}",
                Case("(n)->(m)", one, [(SWEPT_ENTRIES // n, n)], name in of_vectors),
            )
    for n in (8, 16, 24, 32, 64):
        shape = SWEPT_ENTRIES // n**2, n, n
        yield f"matmul {n}", Case("(n,n)->(n,n)", lambda a: a @ (a + 1), [shape], True)
        yield f"matvec {n}", Case("(n,n)->(n,k)", lambda a: a @ (a[..., :1] + 1), [shape], True)
    for n in (16, 32, 64, 128, 256):
        one, stacked = matching(n, n)
        yield f"shared {n}", Case("(n)->()", one, [(SWEPT_ENTRIES // n, n)], stacked)


def scattered(x, places):
    result = np.zeros_like(x)
    result[places] = x
    return result


def peaks(x, places):
    """This is traced as a scan that writes into what it carries."""
    result = np.zeros_like(x)
    np.maximum.at(result, places, x)
    return result


def measure(case, engines):
    """Seconds for each matrix: on each engine, in a loop, and on the stack."""
    stacks = [case.draw(size=shape) for shape in case.shapes]
    count, expected = len(stacks[0]), case.one(*(stack[1] for stack in stacks))

    def check(result):
        np.testing.assert_allclose(result[1], expected, rtol=1e-9, atol=1e-9)

    def ours(engine):
        call = partial(dl.vectorize(case.one, signature=case.signature), *stacks)
        with dask.config.set({"distlin.engine": engine}):
            try:
                call()
            except ValueError:  # It is too large for the engine that was named.
                if engine == "auto":
                    raise
                return None
            return timing.best_time(call, check, budget=0.05) / count

    def loop(length):
        rows = list(zip(*(stack[:length] for stack in stacks), strict=True))
        return timing.best_time(lambda: np.array([case.one(*row) for row in rows]), budget=0.02)

    length = timing.count_within(LOOP_SECONDS, loop, count) if case.has_loop else None
    stacked = case.one if case.stacked is True else case.stacked
    whole = stacked and timing.best_time(partial(stacked, *stacks), check, budget=0.05) / count
    return [*map(ours, engines), length and loop(length) / length, whole]


def compiling():
    """For each kind of step, the longest loop of them that `auto` still makes one kernel of."""
    kinds = {
        "product and sum, 3x3": (lambda a: a * 0.999 + 0.001, (3, 3), float),
        "product and sum, 100": (lambda a: a[::-1] * 0.999 + a, (100,), float),
        "complex quotient": (lambda a: a * a.T / a, (3, 3), complex),
        "complex arcsin": (np.arcsin, (4,), complex),
        "power": (lambda a: a**a, (4,), float),
        "gammaln": (scipy.special.gammaln, (4,), float),
        "matmul": (lambda a: a @ a, (6, 6), float),
        "sum": (lambda a: a - a.sum(), (100,), float),
        "argsort": (lambda a: a[np.argsort(a)], (12,), float),
        "convolve": (lambda a: np.convolve(a, a, "same"), (30,), float),
        "inv": (np.linalg.inv, (8, 8), float),
        "svd": (lambda a: np.linalg.svd(a)[0], (4, 4), float),
        "complex eig": (lambda a: np.linalg.eig(a)[1], (4, 4), complex),
    }
    # A loop stands in for a long function that does not repeat, so it must not be rolled up.
    written_out = mock.patch.object(
        passes, "PASSES", [p for p in passes.PASSES if p != roll_repeats]
    )
    for name, (step, shape, dtype) in kinds.items():
        program = trace(lambda a, step=step: [step(a)], [(shape, np.dtype(dtype))])[0]
        count = int(AUTO_MOST_EFFORT // effort(simplify(program).steps))
        core = f"({','.join(map(str, shape))})"
        function = dl.vectorize(repeated(step, count), signature=f"{core}->{core}")
        with tempfile.TemporaryDirectory() as os.environ["DISTLIN_CACHE_DIR"], written_out:
            started = time.perf_counter()
            function(RNG.normal(size=(8, *shape)).astype(dtype), on_error="nan")
            print(f"{name}\t{count} steps\t{time.perf_counter() - started:.1f} s", flush=True)


def first_calls():
    a, short = RNG.normal(size=(4, 3, 3)), lambda a: np.linalg.det(a) * 2
    with tempfile.TemporaryDirectory() as os.environ["DISTLIN_CACHE_DIR"]:
        started = time.perf_counter()
        dl.vectorize(long_loop, signature="(n,n)->(n,n)")(a)
        first = time.perf_counter() - started
    del os.environ["DISTLIN_CACHE_DIR"]
    function, mask = dl.vectorize(short, signature="(n,n)->()"), np.arange(4) > 0
    calls = partial(function, a), partial(function, a, where=mask)
    plain, masked = (min(timing.best_time(call) for _ in range(9)) * 1e3 for call in calls)
    return (
        f"The first call of the 1,000 steps takes {first:.1f} s. A call of `det(a) * 2` on four "
        f"matrices takes {plain:.2f} ms, or {masked:.2f} ms with a mask."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true", help="try many sizes, on each engine")
    parser.add_argument("--compiling", action="store_true", help="time the longest kernels")
    parser.add_argument("--only", nargs="+", default=[""], help="texts that the names must hold")
    arguments = timing.pin_to_one_core(parser)
    if arguments.compiling:
        compiling()
        return
    engines, rows = ["auto", "simd", "lapack"] if arguments.sweep else ["auto"], []
    calls = first_calls() if arguments.only == [""] else ""
    for name, case in sweep() if arguments.sweep else cases():
        if any(text in name for text in arguments.only):
            times = measure(case, engines)
            gain = min(filter(None, times[-2:])) / times[0]
            rows.append([name, *(figure(1e9 * t) if t else "" for t in times), figure(gain)])
            print(*rows[-1], sep="\t", flush=True)
    header = ["ns for each", "distlin", *engines[1:], "Loop", "NumPy", "Over the better"]
    publish("cliffs", table(header, rows))
    publish("cliff-calls", calls)


if __name__ == "__main__":
    main()
