"""Timing on one core, for the benchmarks that run in memory. It needs Linux."""

import os
import statistics
import sys
import time

# Twice the last-level cache that one core can use on most processors.
STACK_BYTES = 64 << 20


# What holds each library to AVX2 on a processor that has more.
AVX2_ONLY = {
    "DISTLIN_CPU_NAME": "x86-64-v3",
    "DISTLIN_CPU_FEATURES": "+avx,+avx2,+fma",
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def pin_to_one_core(parser):
    """Parses the arguments, and starts the script again on one core.

    Libraries size their pools and choose their instructions as they load, so it takes a new start.
    """
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    arguments, cores = parser.parse_args(), os.sched_getaffinity(0)
    overrides = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    wanted = {name: value for name, value in os.environ.items() if name not in overrides}
    wanted |= AVX2_ONLY if arguments.avx2 else {}
    if len(cores) > 1 or wanted != dict(os.environ):
        os.sched_setaffinity(0, {max(cores)})
        os.execve(sys.executable, sys.orig_argv, wanted)
    return arguments


def best_time(call, check=None, budget=0.5):
    """The least seconds of up to 7 calls, which stop once they have used the budget."""
    times = []
    while not times or (len(times) < 7 and sum(times) < budget):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        if check and len(times) == 1:
            check(result)
        del result
    return min(times)


def ratio(first, second, budget=0.6):
    """The first call's time over the second's. Taking turns cancels a machine's changing load."""
    turns = []
    while len(turns) < 5 or (len(turns) < 25 and sum(map(sum, turns)) < budget):
        turns.append([best_time(call, budget=0) for call in (first, second)])
    return statistics.median(one / other for one, other in turns)


def count_within(seconds, time_of, most):
    """How many items, up to `most`, take about that long. `time_of(count)` runs that many."""
    count = 1
    while (spent := time_of(count)) < 0.005 and count < most:
        count = min(8 * count, most)
    return max(1, min(most, int(count * seconds / spent)))
