"""Timing on one core, for the benchmarks that run in memory. It needs Linux."""

import os
import statistics
import sys
import time

# Twice the last-level cache that one core can use on most processors.
STACK_BYTES = 64 << 20


def pin_to_one_core():
    """Starts the script again on one core, because libraries size their pools as they load."""
    overrides = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    cores = os.sched_getaffinity(0)
    if len(cores) > 1 or any(name in os.environ for name in overrides):
        os.sched_setaffinity(0, {max(cores)})
        kept = {name: value for name, value in os.environ.items() if name not in overrides}
        os.execve(sys.executable, sys.orig_argv, kept)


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
