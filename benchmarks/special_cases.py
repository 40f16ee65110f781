"""Times first and small calls, threads, views, masks, bad and shared matrices, and fits with gaps.

All but the threads are on one core. Without arguments it rewrites its tables in
docs/performance.md.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask
import numpy as np
from common import timing
from common.problems import PROBLEMS, ours
from common.publishing import figure, publish, table

import distlin as dl

_FIRST_CALL = """
import sys, time
from common.problems import PROBLEMS, ours
inputs = PROBLEMS[sys.argv[1]].inputs(int(sys.argv[2]), sys.argv[3], 1)
started = time.perf_counter()
ours(sys.argv[1])(*inputs)
print(time.perf_counter() - started)
"""


def cost_of_failures(name, n):
    """Of the bad matrices, half hold NaN and half are zero."""
    good = PROBLEMS[name].inputs(n, "float64", timing.STACK_BYTES)
    bad = [array.copy() for array in good]
    count = len(good[0])
    spoilt = np.random.default_rng(0).choice(count, count // 100, replace=False)
    bad[0][spoilt[::2]], bad[0][spoilt[1::2]] = np.nan, 0

    def status_of(inputs):
        return getattr(dl, name)(*inputs, return_status=True).status

    assert not status_of(good).any()
    assert set(spoilt[::2]) <= set(np.flatnonzero(status_of(bad))) <= set(spoilt)
    return timing.ratio(lambda: status_of(bad), lambda: status_of(good))


def bad_matrices():
    sizes = [2, 3, 8, 32]
    names = ["cholesky", "det", "inv", "solve", "lstsq", "qr", "eigh", "svd"]
    rows = [[f"`{name}`", *(figure(cost_of_failures(name, n)) for n in sizes)] for name in names]
    return table(["n =", *sizes], rows)


def shared_matrices():
    rng = np.random.default_rng(0)
    design, series = rng.normal(size=(100, 5)), rng.normal(size=(1_000_000, 100))
    square = rng.normal(size=(100, 100)) + 20 * np.eye(100)
    bands = np.ones(99), np.full(100, 3.0), np.ones(99)
    dense = np.diag(bands[1]) + np.eye(100, k=1) + np.eye(100, k=-1)
    jobs = [
        ("`lstsq`, 100x5", design, lambda: dl.lstsq(design, series, vector=True).x),
        ("`regress`, 100x5", design, lambda: dl.regress(design, series).coef),
        ("`solve`, 100x100", square, lambda: dl.solve(square, series, vector=True)),
        (
            "`solve_tridiagonal`, 100",
            dense,
            lambda: dl.solve_tridiagonal(*bands, series, vector=True),
        ),
    ]
    rows = []
    for label, matrix, call in jobs:
        inverse = np.linalg.pinv(matrix).T.copy()

        def check(result, expected=series[-9:] @ inverse):
            np.testing.assert_allclose(result[-9:], expected, atol=1e-12)

        seconds = timing.best_time(call, check, budget=20)
        product = timing.best_time(lambda inverse=inverse: series @ inverse, check, budget=20)
        rows.append([label, *map(figure, (seconds, product, seconds / product))])
    return table(["Shared matrix", "distlin, s", "One product, s", "Ratio"], rows)


def fits_with_gaps():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(120, 6)), rng.normal(size=(1_000_000, 120))
    y[rng.random(y.shape) < 0.2] = np.nan

    def by_loop(series):
        masks = zip(series, ~np.isnan(series), strict=True)
        return np.array([np.linalg.lstsq(design[seen], one[seen])[0] for one, seen in masks])

    def by_normal_equations():
        seen = ~np.isnan(y)
        products = np.einsum("ti,tj->tij", design, design)
        gram = np.einsum("st,tij->sij", seen.astype(float), products, optimize=True)
        return np.linalg.solve(gram, (np.where(seen, y, 0) @ design)[..., None])[..., 0]

    def check(coef):
        np.testing.assert_allclose(coef[-50:], by_loop(y[-50:]), atol=1e-12)

    calls = {
        '`dl.regress(design, y, missing="omit")`': lambda: dl.regress(design, y, missing="omit")[0],
        "A loop of `np.linalg.lstsq`": lambda: by_loop(y),
        "Masked normal equations, by `einsum` and `solve`": by_normal_equations,
    }
    dl.regress(design, y[:1], missing="omit")
    times = [timing.best_time(call, check, budget=20) for call in calls.values()]
    rows = [[name, figure(t), figure(t / times[0])] for name, t in zip(calls, times, strict=True)]
    return table(["Method", "Seconds", "Over distlin's"], rows)


def first_call(name, n, dtype, cache):
    command = [sys.executable, "-c", _FIRST_CALL, name, str(n), dtype]
    environment = os.environ | {"DISTLIN_CACHE_DIR": cache}
    return float(subprocess.check_output(command, env=environment, cwd=Path(__file__).parent))


def first_calls():
    rows = []
    for n, dtype in [(3, "float64"), (16, "float64"), (128, "float64"), (3, "complex128")]:
        times = {}
        for name in ("cholesky", "inv", "lstsq", "eigh", "svd", "pinv", "sqrtm"):
            with tempfile.TemporaryDirectory() as cache:
                first, *cached = (first_call(name, n, dtype, cache) for _ in range(4))
                times[name] = first, min(cached)
        spans = [f"{min(c):.2f} to {max(c):.2f}" for c in zip(*times.values(), strict=True)]
        rows.append([f"{n}x{n}, {dtype}", f"`{max(times, key=times.get)}`", *spans])
    header = ["Matrices", "Slowest", "Compiling, s", "From the cache, s"]
    return table(header, rows, labels=2)


def small_calls():
    def many_times(function, inputs):
        return lambda: [function(*inputs) for _ in range(100)]

    rows = []
    for name in ("inv", "solve", "eigh", "matmul", "trace", "matrix_diag_part"):
        problem, cells = PROBLEMS[name], []
        for count in (1, 100):
            inputs = [array[:count].copy() for array in problem.inputs(3, "float64", 1 << 16)]
            problem.check(inputs, ours(name)(*inputs))
            own, numpys = many_times(ours(name), inputs), many_times(problem.numpy, inputs)
            cells += [timing.best_time(own) * 1e4, timing.ratio(numpys, own, budget=0.2)]
        masked = many_times(partial(getattr(dl, name), where=np.arange(count) % 2 == 0), inputs)
        if name in ("inv", "solve", "eigh"):
            masked()  # This compiles the kernel.
            cells.append(timing.best_time(masked) * 1e4)
        rows.append([f"`{name}`", *map(figure, cells), ""][:6])
    header = ["One, µs", "Speed over NumPy", "100, µs", "Speed over NumPy", "100 masked, µs"]
    return table(["3x3", *header], rows)


def eager_threads():
    def on(count, call):
        with dask.config.set({"distlin.threads": count}):
            return call()

    pinned, rows = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, range(os.cpu_count()))
    for name in ("inv", "eigh"):
        cells = []
        for n in (3, 8, 128):
            inputs = PROBLEMS[name].inputs(n, "float64", timing.STACK_BYTES // (8 if n > 8 else 1))
            call = partial(ours(name), *inputs)
            PROBLEMS[name].check(inputs, on(2, call))
            cells.append(timing.ratio(partial(on, 1, call), partial(on, 2, call)))
        rows.append([f"`{name}`", *map(figure, cells)])
    os.sched_setaffinity(0, pinned)
    return table(["Two threads over one, n =", 3, 8, 128], rows)


def views():
    layouts = {
        "Components first": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0),
        "Transposed": lambda a: a.mT.copy().mT,
        "The other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    }
    columns = {}
    for name, n in [("det", 3), ("inv", 3), ("eigh", 3), ("inv", 8)]:
        (a,) = PROBLEMS[name].inputs(n, "float64", timing.STACK_BYTES)
        cells = columns[f"`{name}`, {n}x{n}"] = []
        for layout in layouts.values():
            call = partial(ours(name), layout(a))
            PROBLEMS[name].check([a], call())
            cells.append(figure(timing.ratio(call, partial(ours(name), a))))
    return table(
        ["Time over a contiguous stack's", *columns], zip(layouts, *columns.values(), strict=True)
    )


def masks():
    shares, rows = [0, 0.01, 0.1, 0.5, 0.9], []
    for name, n in [("det", 3), ("inv", 3), ("solve", 4), ("eigh", 3), ("eigvalsh", 8)]:
        a, *b = PROBLEMS[name].inputs(n, "float64", timing.STACK_BYTES)
        whole, cells = partial(getattr(dl, name), a, *b, return_status=True), []
        for share in shares:
            selected = np.random.default_rng(0).random(len(a)) < share
            masked = partial(whole, where=selected)
            np.testing.assert_array_equal(masked()[0][selected], whole()[0][selected])
            cells.append(figure(timing.ratio(masked, whole)))
        rows.append([f"`{name}`, {n}x{n}", *cells])
    return table(["Time over no mask's, with", *(f"{s:.0%} selected" for s in shares)], rows)


def factored_once():
    rows = []
    for engine in ("simd", "lapack"):
        cells = []
        for n in (3, 8, 32):
            a, b = PROBLEMS["solve"].inputs(n, "float64", timing.STACK_BYTES // 4)
            with dask.config.set({"distlin.engine": engine}):
                shared, own = partial(ours("solve"), a[0], b), partial(ours("solve"), a, b)
                np.testing.assert_allclose(shared()[0], own()[0], atol=1e-10)
                cells.append(figure(timing.ratio(own, shared)))
        rows.append([f"`{engine}`", *cells])
    return table(["`solve` with one matrix over one each, n =", 3, 8, 32], rows)


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        first_calls,
        small_calls,
        eager_threads,
        views,
        masks,
        bad_matrices,
        factored_once,
        shared_matrices,
        fits_with_gaps,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for name in timing.pin_to_one_core(parser).parts:
        publish(name, PARTS[name]())


if __name__ == "__main__":
    main()
