"""Times the main operations beside NumPy, SciPy, PyTorch and JAX, on one core.

With just --avx2 it rewrites its tables, plot and CSV file in docs/, in about 12 minutes.
"""

import argparse
import datetime
import math
import re
import statistics
from pathlib import Path

import llvmlite
import matplotlib.pyplot as plt
import numpy as np
import threadpoolctl
import torch
from common import publishing, timing
from common.peers import PEERS, Library
from common.problems import PROBLEMS, ours
from common.publishing import DOCS, figure, is_full_run, losing_rows, publish, save_rows, table
from llvmlite import binding

import distlin as dl
from distlin._engines.lanes.cpu.processor import host

OPERATIONS = "cholesky det inv solve solve_triangular lstsq qr lu eigh svd".split()  # noqa: SIM905
SIZES = [2, 3, 4, 8, 16, 32, 128, 512]
DTYPES = ["float64", "complex128", "float32"]
TRIDIAGONAL, TRIDIAGONAL_LENGTH = "solve_tridiagonal", 64
DISTLIN = Library(dl.__version__, {name: ours(name) for name in PROBLEMS})

# Where the whole stack would take longer than this, memory sets no limit, and a part will do.
_SECONDS, _OUR_SECONDS = 0.03, 0.1


def time_each(library, name, inputs, count, budget=3 * _SECONDS):
    """Seconds for each of the first `count` matrices."""
    function, inputs = library.functions[name], [array[:count] for array in inputs]
    own = [library.convert(array) for array in inputs]
    PROBLEMS[name].check(inputs, function(*own))  # This also compiles, and warms up.
    return timing.best_time(lambda: function(*own), budget=budget) / count


def time_library(library, name, inputs, limit=_SECONDS):
    most = len(inputs[0])
    seconds = time_each(library, name, inputs, trial := max(1, most // 512), 0.01)
    count = min(most, int(limit / seconds))
    count -= count % 32 * (count > 32)  # Whole vectors, as a large stack nearly has.
    return time_each(library, name, inputs, count) if count > trial else seconds


def copy_time(read, written):
    """Reading and writing these bytes, into a fresh array."""
    source, both = np.ones(read // 8, np.uint64), min(read, written) // 8

    def copy():
        target = np.empty(written // 8, np.uint64)
        target[:both], target[both:] = source[:both], 1
        return target, source[both:].max(initial=0)

    for _ in range(2):  # The system is slow to hand out memory that it has not used lately.
        copy()
    return timing.best_time(copy, budget=3 * _SECONDS)


def measure(name, n, dtype):
    """Seconds for each matrix, by library."""
    inputs = PROBLEMS[name].inputs(n, dtype, timing.STACK_BYTES)
    count = len(inputs[0])
    times = {
        peer: time_library(library, name, inputs)
        for peer, library in PEERS.items()
        if name in library.functions
    }
    shapes = [array.shape[1:] for array in inputs]
    results = dl.infer(name, *shapes, dtype=dtype).values()
    written = sum(math.prod(shape) * kind.itemsize for shape, kind in results)
    copy = copy_time(sum(array.nbytes for array in inputs), written * count) / count
    return {**times, "distlin": time_library(DISTLIN, name, inputs, _OUR_SECONDS), "Copy": copy}


def speed_up(times):
    return min(times[peer] for peer in PEERS if peer in times) / times["distlin"]


def means(ratios, names, sizes, dtypes):
    def mean(dtype, n):
        return statistics.geometric_mean(ratios[name, dtype, n] for name in names)

    rows = [[dtype, *(figure(mean(dtype, n)) for n in sizes)] for dtype in dtypes]
    return table(["Geometric mean, n =", *sizes], rows)


def nanoseconds(times):
    return [
        f"{1e9 * times[who]:.1f}" if who in times else "" for who in ("distlin", *PEERS, "Copy")
    ]


def plot(ratios, dtypes, path):
    _, panels = plt.subplots(1, len(dtypes), figsize=(11, 4), sharey=True, layout="constrained")
    for panel, dtype in zip(panels, dtypes, strict=True):
        rows = np.array([[ratios[name, dtype, n] for n in SIZES] for name in OPERATIONS])
        for name, row in zip(OPERATIONS, rows, strict=True):
            panel.loglog(SIZES, row, marker=".", linewidth=1, label=name)
        mean = np.exp(np.log(rows).mean(axis=0))
        panel.loglog(SIZES, mean, color="black", linewidth=3, label="geometric mean")
        panel.axhline(1, color="grey", linestyle="--")
        panel.set(title=dtype, xlabel="n")
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.set_yticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], map("{}x".format, ticks))
        panel.minorticks_off()
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Speed over the fastest of\nNumPy, SciPy, PyTorch and JAX")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    plt.savefig(path, dpi=110)


def check_avx2():
    """The libraries that report their instructions have obeyed the switch."""
    blas = {library.get("architecture") for library in threadpoolctl.threadpool_info()}
    assert host().vector_bytes == 32
    assert torch.backends.cpu.get_cpu_capability() == "AVX2"
    assert blas <= {"Haswell", "Zen", None}


def machine():
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    versions = ", ".join(f"{name} {library.version}" for name, library in PEERS.items())
    return (
        f"Measured on {datetime.date.today()}, on {facts.get('model name', 'a processor')} "
        f"(`{binding.get_host_cpu_name()}`), with llvmlite {llvmlite.__version__}, {versions}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=[*OPERATIONS, TRIDIAGONAL])
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    arguments = timing.pin_to_one_core(parser)
    publishing.FULL_RUN[:] = ["--avx2"]
    if arguments.avx2:
        check_avx2()
    ratios, rows = {}, []
    for name in arguments.ops:
        for dtype in arguments.dtypes:
            for n in [TRIDIAGONAL_LENGTH] if name == TRIDIAGONAL else arguments.sizes:
                times = measure(name, n, dtype)
                ratios[name, dtype, n] = speed_up(times)
                rows.append([name, dtype, n, *nanoseconds(times), f"{speed_up(times):.3g}"])
                print(*rows[-1], sep="\t", flush=True)
    publish("machine", machine())
    if square := [name for name in arguments.ops if name != TRIDIAGONAL]:
        publish("means", means(ratios, square, arguments.sizes, arguments.dtypes))
    publish("losing", losing_rows(ratios, 1))
    times = [f"{who}, ns" for who in ("distlin", *PEERS, "Copy")]
    save_rows("times", ["operation", "dtype", "n", *times, "speed-up"], rows)
    if is_full_run():
        plot(ratios, arguments.dtypes, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
