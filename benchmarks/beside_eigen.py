"""Times small float64 operations beside a C++ loop over Eigen's fixed-size matrices, on one core.

It needs g++ and Debian's libeigen3-dev. With just --avx2 it rewrites its table in
docs/performance.md.
"""

import argparse
import ctypes
import hashlib
import statistics
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
from common import publishing, timing
from common.problems import PROBLEMS, ours
from common.publishing import figure, publish, table

SIZES = [3, 4, 8]
# The core shape of each output, with a letter for each axis of length n.
OUTPUTS = {
    "cholesky": ["nn"],
    "det": [""],
    "inv": ["nn"],
    "solve": ["n1"],
    "qr": ["nn", "nn"],
    "eigh": ["n", "nn"],
    "svd": ["nn", "n", "nn"],
}
_SOURCE = Path(__file__).parent / "common" / "eigen_loops.cpp"
# Where the whole stack would take Eigen longer than this, memory sets no limit.
_SECONDS = 0.15


def built(n, avx2):
    processor = ["-march=native", *["-mno-avx512f"] * avx2]
    flags = [
        "-O3",
        "-DNDEBUG",
        *processor,
        f"-DSIDE={n}",
        "-I/usr/include/eigen3",
        "-shared",
        "-fPIC",
    ]
    name = hashlib.sha256(f"{flags} {_SOURCE.read_text()}".encode()).hexdigest()[:16]
    library = _SOURCE.parents[1] / "build" / f"eigen-{name}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        subprocess.run(["g++", *flags, _SOURCE, "-o", library], check=True)
    return ctypes.CDLL(library)


def by_eigen(library, name, *inputs):
    count, n, _ = inputs[0].shape
    cores = ([n if axis == "n" else 1 for axis in core] for core in OUTPUTS[name])
    outputs = [np.empty((count, *core)) for core in cores]
    library[name](ctypes.c_long(count), *(array.ctypes for array in (*inputs, *outputs)))
    return outputs


def speed_up(library, name, n):
    stack = PROBLEMS[name].inputs(n, "float64", timing.STACK_BYTES)
    functions = partial(by_eigen, library, name), ours(name)

    def time_of(count):
        return timing.best_time(lambda: functions[0](*(a[:count] for a in stack)), budget=0.003)

    count = timing.count_within(_SECONDS, time_of, len(stack[0]))
    inputs = [array[:count] for array in stack]
    for function in functions:
        PROBLEMS[name].check(inputs, function(*inputs))
    return timing.ratio(*(partial(function, *inputs) for function in functions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=list(OUTPUTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    arguments = timing.pin_to_one_core(parser)
    publishing.FULL_RUN[:] = ["--avx2"]
    rows = []
    for n in arguments.sizes:
        library = built(n, arguments.avx2)
        ratios = [speed_up(library, name, n) for name in arguments.ops]
        rows.append([f"{n}x{n}", *map(figure, [*ratios, statistics.geometric_mean(ratios)])])
    names = (f"`{name}`" for name in arguments.ops)
    publish("eigen", table(["Speed-up", *names, "Geometric mean"], rows))


if __name__ == "__main__":
    main()
