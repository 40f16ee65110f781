"""Times the `cuda` engine beside CuPy, PyTorch and JAX, on data that is already on the GPU.

It also compares its traffic with the device's own copy, and a job from Zarr to Zarr with the same
job on the processor. It only prints its tables.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take most of the memory.

import cupy
import dask
import jax
import torch
from common import timing
from common.peers import PEERS, Library
from common.problems import PROBLEMS, ours
from common.publishing import figure, table

import distlin as dl

jax.config.update("jax_platforms", "cuda")

OPERATIONS = ("cholesky", "det", "inv", "solve", "qr", "eigh", "svd")
# A peer that loops over matrices gets only as many as it does in about this time.
_PEER_SECONDS = 0.5

DISTLIN = Library("", {name: ours(name) for name in OPERATIONS}, cupy.asarray)
ON_THE_GPU = {
    "CuPy": Library(
        cupy.__version__, {name: getattr(cupy.linalg, name) for name in OPERATIONS}, cupy.asarray
    ),
    "PyTorch": Library(
        torch.__version__, PEERS["PyTorch"].functions, lambda a: torch.from_numpy(a).cuda()
    ),
    "JAX": PEERS["JAX"],
}


def finished(function, *inputs):
    result = function(*inputs)
    cupy.cuda.runtime.deviceSynchronize()
    return result


def on_host(result):
    if isinstance(result, tuple | list):
        return [on_host(array) for array in result]
    if isinstance(result, torch.Tensor):
        return result.cpu().resolve_conj().numpy()
    return cupy.asnumpy(result)


def seconds_for_each(library, name, stack, count):
    """Checks the results of a first call, which also compiles, and times the next ones."""
    inputs = [array[:count] for array in stack]
    call = partial(finished, library.functions[name], *map(library.convert, inputs))
    PROBLEMS[name].check(inputs, on_host(call()))
    return timing.best_time(call) / count


def peer_seconds(label, name, stack):
    """For each matrix, at the best of a growing series of counts that the library gets through."""
    times, count = [], 1000
    while True:
        count = min(count, len(stack[0]))
        try:
            times.append(seconds_for_each(ON_THE_GPU[label], name, stack, count))
        except RuntimeError as error:  # cuSOLVER limits the size of some batches.
            print(f"{label} fails at {name} of {count:,} matrices: {error}")
            break
        if count == len(stack[0]) or times[-1] * count > _PEER_SECONDS / 4:
            break
        count *= 16
    return min(times, default=float("inf"))


def copy_bandwidth(size):
    """Bytes read and written in a second."""
    source, target = cupy.zeros(size, "u1"), cupy.zeros(size, "u1")
    return 2 * size / timing.best_time(partial(finished, cupy.copyto, target, source))


def kernels(sizes, dtype, size):
    bandwidth, speed_ups, shares = copy_bandwidth(size), {}, {}
    for name in OPERATIONS:
        for n in sizes:
            stack = PROBLEMS[name].inputs(n, dtype, size)
            own = seconds_for_each(DISTLIN, name, stack, len(stack[0]))
            best = min(peer_seconds(label, name, stack) for label in ON_THE_GPU)
            one = [array[0] for array in stack]
            results = ours(name)(*one)
            moved = sum(
                a.nbytes for a in (*one, *(results if isinstance(results, tuple) else [results]))
            )
            speed_ups[name, n], shares[name, n] = best / own, moved / own / bandwidth

    def rows(values):
        return [[f"`{name}`", *(figure(values[name, n]) for n in sizes)] for name in OPERATIONS]

    means = [statistics.geometric_mean(speed_ups[name, n] for name in OPERATIONS) for n in sizes]
    with_means = [*rows(speed_ups), ["Geometric mean", *map(figure, means)]]
    print(table([f"Speed over the best peer, {dtype}, n =", *sizes], with_means), end="\n\n")
    header = f"Share of a copy's {figure(bandwidth / 1e9)} GB/s, n ="
    print(table([header, *sizes], rows(shares)), end="\n\n")


def zarr_to_zarr(sizes, size):
    rows = []
    for name, n in ((name, n) for name in ("inv", "eigh") for n in sizes):
        (stack,), times = PROBLEMS[name].inputs(n, "float64", size), []
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
            dl.store(stack, source)
            for engine in ("auto", "cuda"):
                with dask.config.set({"distlin.engine": engine}):
                    PROBLEMS[name].check([stack[:99]], ours(name)(stack[:99]))
                    job = partial(dl.store, ours(name)(dl.open(source)), target, overwrite=True)
                times.append(timing.best_time(job, budget=3))
        rows.append([f"`{name}`, {n}x{n}", *map(figure, (*times, times[0] / times[1]))])
    print(table(["Zarr to Zarr", "Processor, s", "GPU, s", "Speed-up"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[2, 3, 4, 8])
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    parser.add_argument("--mebibytes", type=int, default=512, help="the size of each stack")
    arguments = parser.parse_args()
    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(device, *(f"{label} {peer.version}" for label, peer in ON_THE_GPU.items()), sep=", ")
    for dtype in arguments.dtypes:
        kernels(arguments.sizes, dtype, arguments.mebibytes << 20)
    zarr_to_zarr(arguments.sizes, arguments.mebibytes << 20)


if __name__ == "__main__":
    main()
