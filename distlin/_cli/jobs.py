"""What `run` and `rechunk` share: running a job where the flags say, and reporting on it."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from dask.utils import format_bytes

from distlin._cli.output import count, print_json, show, spell_failures
from distlin._io.exports.formats import WRITERS
from distlin._io.target.manifest import spelled
from distlin._jobs import StoreReport


def store_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "resume": arguments.resume,
        "overwrite": arguments.overwrite,
        "update": arguments.update,
        "storage_options": dict(arguments.storage_options),
    }


def run_job(job: Callable[..., StoreReport], arguments: argparse.Namespace) -> None:
    # This imports distributed, which takes a second that the other commands can save.
    from distlin._cli.scheduler import chosen_scheduler

    try:
        with chosen_scheduler(arguments):
            report = job(**store_keywords(arguments))
    except KeyboardInterrupt as interrupt:
        flag = "--update" if arguments.update else "--resume"
        interrupt.add_note(f"Finished blocks are kept; run it again with {flag} to carry on.")
        raise
    by_operation = {name: spelled(counts) for name, counts in report.failures_by_operation.items()}
    if arguments.json:
        failures = {"failures": spelled(report.failures), "failures_by_operation": by_operation}
        print_json({**asdict(report), **failures})
        return
    if report.blocks_computed:
        earlier = report.blocks_total - report.blocks_computed
        show(
            f"Wrote {report.target}: {count(report.blocks_computed, 'block')}, "
            f"{format_bytes(report.bytes_written)}, in {report.seconds:.1f} s"
            + (f" ({earlier:,} more were there already)." if earlier else ".")
        )
    else:
        show(f"{report.target} is finished; there was nothing to compute.")
    if by_operation:
        is_file = report.target.lower().endswith(tuple(WRITERS))
        advice = "" if is_file else " `distlin failures` says which."
        show(f"Failed matrices: {spell_failures(by_operation)}.{advice}")
