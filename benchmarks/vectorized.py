"""Times `dl.vectorize` beside NumPy, JAX, Numba and distlin step by step, on one core.

Without arguments it rewrites its tables in docs/performance.md.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from functools import partial
from types import FunctionType

import dask
import jax
import jax.numpy as jnp
import numba
import numpy as np
from common import timing
from common.loops import LOOPS, PLAIN_LOOPS, SPECIALISTS
from common.programs import PROGRAMS
from common.publishing import figure, publish, table

import distlin as dl

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

EVERY_PROGRAM = PROGRAMS | LOOPS
MEANS = {"the first five": slice(0, 5), "the next three": slice(5, 8)}
INPUT_BYTES = 32 << 20
# NumPy is quicker on a stack that fits the cache, so it gets the best of these.
PIECES = (1 << 18, 1 << 21, INPUT_BYTES)
SLOW_SECONDS = 0.5


def rebound(function, wrap, **names):
    """The same source with other meanings for some global names, and for the steps it calls."""
    scope = function.__globals__ | names
    for name in function.__globals__:
        if name.endswith("_step"):
            scope[name] = wrap(FunctionType(scope[name].__code__, scope))
    return wrap(FunctionType(function.__code__, scope))


def by_jax(program, inputs):
    def iterate(step, state, max_steps):
        return jax.lax.while_loop(lambda s: ~s[1], lambda s: step(s[0]), (state, False))[0]

    one = rebound(program.one, lambda f: f, np=jnp, scan=jax.lax.scan, iterate=iterate)
    compiled, own = jax.jit(jax.vmap(one)), [jnp.asarray(array) for array in inputs]
    return lambda: jax.block_until_ready(compiled(*own))


def by_numba(program, inputs):
    one = rebound(PLAIN_LOOPS.get(program.one, program.one), numba.njit)

    def of_one(a, out):
        out[:] = one(a)

    def of_two(a, b, out):
        out[:] = one(a, b)

    def of_five(a, b, c, d, e, first, second):
        first[:], second[:] = one(a, b, c, d, e)

    results = as_tuple(program.one(*(array[0] for array in inputs)))
    ranks = [array.ndim - 1 for array in inputs] + [max(1, np.ndim(r)) for r in results]
    types = tuple(numba.types.Array(numba.float64, rank, "C") for rank in ranks)
    loop = {1: of_one, 2: of_two, 5: of_five}[len(inputs)]
    return numba.guvectorize([types], program.signature)(loop)


def in_pieces(function, rows, inputs):
    def call():
        pieces = [
            as_tuple(function(*(array[start : start + rows] for array in inputs)))
            for start in range(0, len(inputs[0]), rows)
        ]
        return (
            pieces[0] if len(pieces) == 1 else tuple(map(np.concatenate, zip(*pieces, strict=True)))
        )

    return call


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def measure(program):
    """Seconds for each matrix, by library."""
    rng = np.random.default_rng(0)
    count = INPUT_BYTES // sum(array.nbytes for array in program.inputs(rng, 1))
    inputs = program.inputs(rng, count)
    expected = np.vectorize(program.one, signature=program.signature)(*(a[:40] for a in inputs))

    def check(result):
        for found, right in zip(as_tuple(result), as_tuple(expected), strict=True):
            np.testing.assert_allclose(found[:40], right, rtol=1e-8, atol=1e-10)

    def seconds(prepare, least=count // 32):
        """A slow rival gets only the start of the stack, for which memory sets no limit either."""
        for length in dict.fromkeys([least, count]):
            call = prepare([array[:length] for array in inputs])
            each = timing.best_time(call, check, budget=0.3) / length
            if each * count > SLOW_SECONDS:
                break
        return each

    def stacked(function):
        lengths = [count * size // INPUT_BYTES for size in PIECES]
        return min(seconds(partial(in_pieces, function, rows), rows) for rows in lengths)

    def warm(prepare):
        def prepared(part):
            (call := prepare(part))()
            return call

        return prepared

    ours = dl.vectorize(program.one, signature=program.signature)
    compiled = by_numba(program, inputs)
    program.stacked(dl, *(array[:40] for array in inputs))  # This compiles its kernels.
    return {
        "distlin": seconds(warm(lambda part: partial(ours, *part)), count),
        "NumPy": stacked(partial(program.stacked, np.linalg)),
        "JAX": seconds(warm(partial(by_jax, program))),
        "Numba": seconds(lambda part: partial(compiled, *part)),
        **{name: stacked(peer) for name, peer in SPECIALISTS.get(program.one, {}).items()},
        "Step by step": stacked(partial(program.stacked, dl)),
    }


def gains(times):
    peers = (seconds for name, seconds in times.items() if name not in ("distlin", "Step by step"))
    return min(peers) / times["distlin"], times["Step by step"] / times["distlin"]


def speeds(names):
    columns = ["distlin", "NumPy", "JAX", "Numba", "simdkalman", "Step by step"]
    rows, ratios = [], []
    for name in names:
        times = measure(EVERY_PROGRAM[name])
        ratios.append(gains(times))
        cells = [figure(1e9 * times[who]) if who in times else "" for who in columns]
        rows.append([name, *cells, *map(figure, ratios[-1])])
        print(*rows[-1], sep="\t", flush=True)
    groups = MEANS | {"all": slice(None)} if len(names) == len(EVERY_PROGRAM) else {}
    for label, group in groups.items():
        means = map(statistics.geometric_mean, zip(*ratios[group], strict=True))
        blanks = [""] * len(columns)
        rows.append([f"**Mean of {label}**", *blanks, *(f"**{figure(m)}**" for m in means)])
    return table(["ns for each", *columns, "Over the best peer", "Over step by step"], rows)


def long_program(a):
    """200 calls of NumPy on a 3x3 matrix, of which 20 are linear algebra."""
    for _ in range(20):
        b = np.linalg.inv(a @ a.T + np.eye(3))
        a = np.tanh(b / np.trace(b)) - a * b + a
    return a


def compile_times():
    rng = np.random.default_rng(0)
    cases = {name: (p.one, p.signature, p.inputs(rng, 2)) for name, p in EVERY_PROGRAM.items()}
    cases["200 steps"] = long_program, "(n,n)->(n,n)", [rng.normal(size=(2, 3, 3))]
    times = {}
    with tempfile.TemporaryDirectory() as os.environ["DISTLIN_CACHE_DIR"]:
        for name, (one, signature, inputs) in cases.items():
            call, started = partial(dl.vectorize(one, signature=signature), *inputs), time.time()
            with dask.config.set({"distlin.engine": "simd"}):
                call()
                times[name] = time.time() - started, 1e3 * timing.best_time(call)
    del os.environ["DISTLIN_CACHE_DIR"]
    *usual, (compiling, tracing) = times.values()
    first, later = (f"{min(t):.2g} to {max(t):.2g}" for t in zip(*usual, strict=True))
    return (
        f"The first call of these programs takes {first} s, and a later one {later} ms before its "
        f"kernel starts. For a program of 200 steps that is {compiling:.1f} s and {tracing:.1f} ms."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the programs whose names hold this text")
    only = timing.pin_to_one_core(parser).only
    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    if not only:
        publish("vectorized-first-calls", compile_times())
    publish("vectorized", speeds([name for name in EVERY_PROGRAM if only in name]))


if __name__ == "__main__":
    main()
