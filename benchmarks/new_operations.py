"""Times eig, expm, polar, nnls, robust fits and the like beside their fastest peer, on one core.

Without arguments it rewrites its tables in docs/performance.md.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import scipy.linalg
import scipy.optimize
import statsmodels.api as sm
import torch
from common import timing
from common.publishing import figure, publish, table

import distlin as dl

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

SIZES = [2, 4, 8, 32, 128]
# Each library gets a stack that takes it about this long.
_SECONDS = 0.015
_MOST_BYTES = 16 << 20
RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Task:
    """`ours` and each peer give the same first result, or one that `canonical` makes the same."""

    make: Callable  # the inputs, from their count and n
    ours: Callable
    peers: dict[str, Callable]
    canonical: Callable = np.asarray
    largest: int = SIZES[-1]


def general(count, n):
    return [RNG.normal(size=(count, n, n)) / np.sqrt(n)]


def pencil(count, n):
    a, b = RNG.normal(size=(2, count, n, n))
    return [a + a.mT, b @ b.mT + n * np.eye(n)]


def coherences(count, n):
    z = RNG.normal(size=(count, n, 4 * n)).view(complex)
    return [z @ z.conj().mT]


def mixtures(count, n):
    spectra = RNG.uniform(size=(count, 4 * n, n))
    shares = np.maximum(RNG.normal(size=(count, n, 1)), 0)
    return [spectra, (spectra @ shares)[..., 0] + RNG.normal(0, 0.05, (count, 4 * n))]


def series(count, n):
    rows = max(60, 4 * n)
    return [RNG.normal(size=(count, rows, n)), RNG.standard_t(3, (count, rows))]


def bands(count, n):
    ab = RNG.normal(size=(count, 5, n))
    ab[:, 2] += 8
    return [ab, RNG.normal(size=(count, n))]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def looped(function):
    return lambda *stacks: [first(function(*one)) for one in zip(*stacks, strict=True)]


def in_torch(function):
    return lambda *stacks: first(function(*map(torch.from_numpy, stacks))).numpy()


def in_jax(function):
    compiled = jax.jit(function)
    return lambda *stacks: np.asarray(first(compiled(*stacks)))


def polar_by_svd(svd, a):
    u, s, vh = svd(a)
    return u @ vh, (vh.mT * s[..., None, :]) @ vh


def pencil_by_cholesky(a, b):
    inverse = torch.linalg.inv(torch.linalg.cholesky(b))
    values, vectors = torch.linalg.eigh(inverse @ a @ inverse.mT)
    return values, inverse.mT @ vectors


def by_heevr(a):
    return scipy.linalg.lapack.zheevr(a, range="I", il=len(a), iu=len(a))[0][:1]


def by_rlm(norm, design, y):
    return sm.RLM(y, design, norm).fit().params


def by_ols(design, y):
    fit = sm.OLS(y, design).fit()
    return fit.params, fit.cov_params(), fit.pvalues, fit.resid


def eigen_task(name):
    peers = {"NumPy": getattr(np.linalg, name), "PyTorch": in_torch(getattr(torch.linalg, name))}
    return Task(general, getattr(dl, name), peers, lambda values: np.sort(np.abs(values)))


def robust_task(loss, norm):
    peers = {"statsmodels": looped(partial(by_rlm, norm))}
    return Task(series, partial(dl.regress, loss=loss), peers, largest=8)


BANDED = Task(
    bands,
    partial(dl.solve_banded, (2, 2), vector=True),
    {"SciPy": looped(partial(scipy.linalg.solve_banded, (2, 2), check_finite=False))},
)
TOP_VECTOR = Task(
    coherences,
    lambda a: dl.eigh(a, subset_by_index=[a.shape[-1] - 1] * 2),
    {"LAPACK's `heevr`": looped(by_heevr)},
)
TASKS = {
    "eig": eigen_task("eig"),
    "eigvals": eigen_task("eigvals"),
    "expm": Task(
        general,
        dl.expm,
        {
            "SciPy": scipy.linalg.expm,
            "PyTorch": in_torch(torch.linalg.matrix_exp),
            "JAX": in_jax(jax.scipy.linalg.expm),
        },
    ),
    "polar": Task(
        general,
        dl.polar,
        {
            "NumPy": partial(polar_by_svd, np.linalg.svd),
            "PyTorch": in_torch(partial(polar_by_svd, torch.linalg.svd)),
        },
    ),
    "eigh(a, b)": Task(
        pencil,
        dl.eigh,
        {"SciPy": looped(scipy.linalg.lapack.dsygvd), "PyTorch": in_torch(pencil_by_cholesky)},
    ),
    "solve_banded": BANDED,
    "nnls": Task(mixtures, dl.nnls, {"SciPy": looped(scipy.optimize.nnls)}),
    'regress(loss="huber")': robust_task("huber", sm.robust.norms.HuberT()),
    'regress(loss="bisquare")': robust_task("bisquare", sm.robust.norms.TukeyBiweight()),
    "regress(extras=...)": Task(
        series,
        partial(dl.regress, extras=("cov", "pvalue", "residuals")),
        {"statsmodels": looped(by_ols)},
        largest=8,
    ),
}


def seconds_each(function, inputs, least):
    """For one matrix of the stack."""

    def time_of(count):
        part = [array[: max(count, least)] for array in inputs]
        function(*part)
        return timing.best_time(lambda: function(*part), budget=2 * _SECONDS)

    count = max(least, timing.count_within(_SECONDS, time_of, len(inputs[0])))
    return time_of(count) / count


def compare(task, n):
    """Our seconds for each matrix, those of the fastest peer, and its name."""
    # Whole vectors of matrices, unless they are large squares.
    least = 4 if n > 64 and task is not BANDED else 32
    count = _MOST_BYTES // sum(array.nbytes for array in task.make(1, n))
    inputs = task.make(max(least, min(count, 50_000)), n)
    few = [array[:2] for array in inputs]
    expected = task.canonical(first(task.ours(*few)))
    for peer in task.peers.values():
        np.testing.assert_allclose(task.canonical(first(peer(*few))), expected, 1e-4, 1e-6)
    times = {}
    for name, peer in task.peers.items():
        # JAX compiles for each length of the stack, so it gets only one.
        fewest, most = (max(2, 8192 // n**2),) * 2 if name == "JAX" else (4, None)
        times[name] = seconds_each(peer, [array[:most] for array in inputs], fewest)
    best = min(times, key=times.get)
    return seconds_each(task.ours, inputs, least), times[best], best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="*", default=list(TASKS), choices=TASKS)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    arguments = timing.pin_to_one_core(parser)
    rows = []
    for name in arguments.ops:
        task = TASKS[name]
        found = [compare(task, n) for n in arguments.sizes if n <= task.largest]
        cells = [figure(theirs / ours) for ours, theirs, _ in found]
        cells += [""] * (len(arguments.sizes) - len(cells))
        rows.append([f"`{name}`", ", ".join(dict.fromkeys(peer for *_, peer in found)), *cells])
        print(*rows[-1], sep="\t", flush=True)
    publish("new-operations", table(["Speed-up, n =", "Fastest peers", *arguments.sizes], rows, 2))

    cases = [("Top eigenvector, complex 30x30", TOP_VECTOR, 30)]
    cases += [(f"Pentadiagonal, length {n:,}", BANDED, n) for n in (365, 730, 3650)]
    rows = []
    for label, task, n in cases:
        ours, theirs, peer = compare(task, n)
        rows.append([label, peer, figure(1e6 * ours), figure(theirs / ours)])
    publish("new-operations-long", table(["Problem", "A loop of", "µs each", "Speed-up"], rows, 2))


if __name__ == "__main__":
    main()
