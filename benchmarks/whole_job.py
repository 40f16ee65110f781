"""Times a vectorized function from Zarr to Zarr, beside the one operation that is in it."""

import shutil
import tempfile

from common import stacks_on_disk as stacks
from common.publishing import publish, table
from memory import in_fresh_process, job

JOBS = {"eigvalsh": "`eigvalsh` alone", "anisotropy": "Anisotropy, by `vectorize`"}


def main():
    arguments = stacks.parse_arguments(__doc__, "2 GiB")
    runs = {op: [] for op in JOBS}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, target = f"{folder}/in.zarr", f"{folder}/out.zarr"
        in_fresh_process(stacks.write_stack, source, arguments.size)
        for _ in range(arguments.repeats):
            for op in JOBS:
                runs[op].append(in_fresh_process(job, op, source, target, 0)[:2])
                stacks.check(op, source, target)
                shutil.rmtree(target)
    best = {op: min(runs[op]) for op in JOBS}
    rows = [
        [JOBS[op], f"{seconds:.2f}", f"{seconds / best['eigvalsh'][0]:.2f}", peak >> 20]
        for op, (seconds, peak) in best.items()
    ]
    publish("whole-job", table(["Job", "Time, s", "Ratio", "Peak, MiB"], rows))


if __name__ == "__main__":
    main()
