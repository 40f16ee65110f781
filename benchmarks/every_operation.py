"""Times every operation beside its NumPy form, on one core.

Without arguments it rewrites its tables in docs/performance.md. With --engines it compares simd
with lapack instead, which is where the limits of `auto` come from.
"""

import argparse
import statistics

import dask
from common import timing
from common.problems import PROBLEMS, ours
from common.publishing import figure, losing_rows, publish, save_rows, table

DTYPES = ["float64", "complex128"]
SIZES = [3, 32, 128]
# Where the whole stack would take longer than this, memory sets no limit, and a part will do.
_SECONDS = 0.04
# Many operations do just what NumPy does, and then the noise of the machine picks the winner.
_LOSING = 0.9


def on_engine(engine, function):
    def call(*inputs):
        with dask.config.set({"distlin.engine": engine}):
            return function(*inputs)

    return call


def speed_up(problem, first, second, n, dtype):
    """The second function's time over the first's, on the same matrices and in turns."""
    small = problem.inputs(n, dtype, 1)
    size = timing.STACK_BYTES // (n if problem is PROBLEMS["matrix_diag"] else 1)
    stack = problem.inputs(n, dtype, size)
    first(*small), second(*small)

    def time_of(count):
        return timing.best_time(lambda: second(*(array[:count] for array in stack)), budget=0.003)

    count = timing.count_within(_SECONDS, time_of, len(stack[0]))
    inputs = [array[: -(-count // 16) * 16 if n <= 64 else count] for array in stack]

    for function in (first, second):
        problem.check(inputs, function(*inputs))
    return timing.ratio(lambda: second(*inputs), lambda: first(*inputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--engines", action="store_true", help="lapack's time over simd's")
    arguments = timing.pin_to_one_core(parser)
    ratios = {}
    for name in arguments.ops:
        problem = PROBLEMS[name]
        pair = ours(name), problem.numpy
        if arguments.engines:
            pair = on_engine("simd", ours(name)), on_engine("lapack", ours(name))
        for dtype in arguments.dtypes:
            if pair[1] and not (dtype.startswith("c") and problem.real_only):
                row = [speed_up(problem, *pair, n, dtype) for n in arguments.sizes]
                ratios |= {(name, dtype, n): r for n, r in zip(arguments.sizes, row, strict=True)}
                print(name, dtype, *map(figure, row), sep="\t", flush=True)

    def mean(dtype, n):
        found = [ratio for key, ratio in ratios.items() if key[1:] == (dtype, n)]
        return figure(statistics.geometric_mean(found)) if found else ""

    means = [[dtype, *(mean(dtype, n) for n in arguments.sizes)] for dtype in arguments.dtypes]
    publish("every-operation-means", table(["Geometric mean, n =", *arguments.sizes], means))
    print(losing_rows(ratios, _LOSING))
    rows = [[*key, f"{ratio:.3g}"] for key, ratio in ratios.items()]
    save_rows("every-operation", ["operation", "dtype", "n", "speed-up"], rows)


if __name__ == "__main__":
    main()
