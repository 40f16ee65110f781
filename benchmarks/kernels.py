"""Times the main operations beside NumPy, SciPy, PyTorch and JAX, on one core.

Without arguments it rewrites its tables and the plot in docs/performance.md.
"""

import argparse
import datetime
import re
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np
import timing
from peers import PEERS, Library
from problems import PROBLEMS, ours
from publishing import DOCS, figure, is_full_run, publish, table

import distlin as dl
from distlin._engines.lanes.cpu.processor import host

OPERATIONS = "cholesky det inv solve solve_triangular lstsq qr lu eigh svd".split()  # noqa: SIM905
SIZES = [2, 3, 4, 6, 8, 16, 32, 128, 512]
TRIDIAGONAL, TRIDIAGONAL_LENGTH = "solve_tridiagonal", 64
DISTLIN = Library(dl.__version__, {name: ours(name) for name in PROBLEMS})

# Every peer first runs for this long. Those within the margin of the best then do the whole stack.
_TRIAL_SECONDS = 0.05
_MARGIN = 1.3


def time_each(library, name, inputs, count, budget=0.5, check=True):
    """Seconds for each of the first `count` matrices."""
    function, inputs = library.functions[name], [array[:count] for array in inputs]
    own = [library.convert(array) for array in inputs]
    if library is PEERS["JAX"]:
        function(*own)  # It compiles for each shape.
    checker = (lambda result: PROBLEMS[name].check(inputs, result)) if check else None
    return timing.best_time(lambda: function(*own), checker, budget) / count


def trial(library, name, inputs):
    def time_of(count):
        return count * time_each(library, name, inputs, count, 0.003, check=False)

    time_of(1)
    count = timing.count_within(_TRIAL_SECONDS, time_of, len(inputs[0]))
    return time_each(library, name, inputs, count, 2 * _TRIAL_SECONDS)


def copy_time(read, written):
    """Reading and writing these bytes, into a fresh array."""
    source, both = np.ones(read // 8, np.uint64), min(read, written) // 8

    def copy():
        target = np.empty(written // 8, np.uint64)
        target[:both], target[both:] = source[:both], 1
        return target, source[both:].max(initial=0)

    return timing.best_time(copy)


def measure(name, n, dtype):
    """Seconds for each matrix, by library."""
    inputs = PROBLEMS[name].inputs(n, dtype, timing.STACK_BYTES)
    count = len(inputs[0])
    times = {peer: trial(lib, name, inputs) for peer, lib in PEERS.items() if name in lib.functions}
    on_trial = set(times)
    while on_trial and times[peer := min(on_trial, key=times.get)] <= _MARGIN * min(times.values()):
        times[peer] = time_each(PEERS[peer], name, inputs, count)
        on_trial.remove(peer)
    result = ours(name)(*(array[:1] for array in inputs))
    written = sum(array.nbytes for array in (result if isinstance(result, tuple) else [result]))
    copy = copy_time(sum(array.nbytes for array in inputs), written * count) / count
    return {**times, "distlin": time_each(DISTLIN, name, inputs, count), "Copy": copy}


def speed_up(times):
    return min(times[peer] for peer in PEERS if peer in times) / times["distlin"]


def summary(found, names, sizes, dtype):
    ratios = [[speed_up(found[name, n, dtype]) for n in sizes] for name in names]
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    rows = [[f"`{name}`", *map(figure, row)] for name, row in zip(names, ratios, strict=True)]
    last = ["**Geometric mean**", *(f"**{figure(mean)}**" for mean in means)]
    return table([f"{dtype}, n =", *sizes], [*rows, last])


def detail(name, n, dtype, times):
    columns = (times.get(who) for who in ("distlin", *PEERS, "Copy"))
    cells = [figure(1e9 * seconds) if seconds else "" for seconds in columns]
    return [f"`{name}`", dtype, n, *cells, figure(speed_up(times))]


def details(found):
    header = ["Operation", "dtype", "n", "distlin", *PEERS, "Copy", "Speed-up"]
    return table(header, [detail(*key, times) for key, times in found.items()], labels=2)


def plot(found, path):
    _, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for panel, dtype in zip(panels, ("float64", "float32"), strict=True):
        ratios = np.array([[speed_up(found[op, n, dtype]) for n in SIZES] for op in OPERATIONS])
        for name, row in zip(OPERATIONS, ratios, strict=True):
            panel.loglog(SIZES, row, marker=".", linewidth=1, label=name)
        means = np.exp(np.log(ratios).mean(axis=0))
        panel.loglog(SIZES, means, color="black", linewidth=3, label="geometric mean")
        panel.axhline(1, color="grey", linestyle="--")
        panel.set(title=dtype, xlabel="n")
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.set_yticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], map("{}x".format, ticks))
        panel.minorticks_off()
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Speed over the fastest of\nNumPy, SciPy, PyTorch and JAX")
    panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    plt.savefig(path, dpi=110)


def machine():
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    target = host().name
    versions = ", ".join(f"{name} {library.version}" for name, library in PEERS.items())
    return (
        f"Measured on {datetime.date.today()}, on {facts.get('model name', 'a processor')} "
        f"(`{target}`), with Numba {numba.__version__}, {versions}."
    )


def main():
    timing.pin_to_one_core()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=[*OPERATIONS, TRIDIAGONAL])
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    arguments = parser.parse_args()
    found = {}
    for name in arguments.ops:
        for dtype in arguments.dtypes:
            for n in [TRIDIAGONAL_LENGTH] if name == TRIDIAGONAL else arguments.sizes:
                found[name, n, dtype] = times = measure(name, n, dtype)
                print(*detail(name, n, dtype, times), sep="\t", flush=True)
    publish("machine", machine())
    if square := [name for name in arguments.ops if name != TRIDIAGONAL]:
        summaries = (summary(found, square, arguments.sizes, dtype) for dtype in arguments.dtypes)
        publish("kernels", "\n\n".join(summaries))
    if is_full_run():
        publish("times", details(found))
        plot(found, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
