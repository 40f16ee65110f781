"""`distlin info` and `distlin verify`."""

import argparse
from dataclasses import asdict
from typing import Any

from distlin._cli.errors import FAILED
from distlin._cli.flags import add_command, add_common_flags
from distlin._cli.output import count, print_arrays, print_json, print_table, show, spell_failures
from distlin._jobs import Verification, info, verify

_INFO = """\
Show a store's arrays and, if distlin wrote it, what made it, how far that job
has come and how many matrices failed. It reads no chunk, and may be used while
the job runs."""
_VERIFY = """\
Read every chunk of a store, and list those that are damaged or missing. The
exit status is 1 if there are any and they were not repaired."""


def add_commands(commands: Any) -> None:
    summary = "show a store's shapes, progress, failures and origin"
    showing = add_command(commands, "info", _info, summary, _INFO)
    checking = add_command(commands, "verify", _verify, "check every chunk of a store", _VERIFY)
    checking.add_argument(
        "--repair",
        action="store_true",
        help="remove the damaged chunks, so that the job's command with --resume computes them",
    )
    for parser in (showing, checking):
        parser.add_argument("store", metavar="STORE", help="a path or a URL")
        add_common_flags(parser)


def _info(arguments: argparse.Namespace) -> None:
    found = info(arguments.store, storage_options=dict(arguments.storage_options))
    if arguments.json:
        print_json(found)
        return
    rows = [("Store", found["store"])]
    if job := found["job"]:
        failures = job["failures_by_operation"]
        state = job["state"] + ("" if job["state"] == "finished" else "; --resume carries it on")
        rows += [
            ("State", state),
            ("Blocks", f"{job['blocks_done']:,} of {job['blocks_total']:,} done"),
            ("Failed", "unknown" if failures is None else spell_failures(failures)),
            *(("Operation", _spell_step(step)) for step in job["operations"]),
            *(("Input", str(given["name"])) for given in job["inputs"]),
            ("Made by", f"distlin {job['version']}"),
        ]
    print_table(rows)
    print()
    print_arrays(found["arrays"])


def _spell_step(step: dict[str, Any]) -> str:
    options = ", ".join(f"{name}={value}" for name, value in step["options"].items())
    return f"{step['name']} ({options})" if options else str(step["name"])


def _verify(arguments: argparse.Namespace) -> int:
    options = dict(arguments.storage_options)
    found = verify(arguments.store, repair=arguments.repair, storage_options=options)
    if arguments.json:
        print_json(asdict(found))
    else:
        for key, problem in found.damaged.items():
            show(f"{key}: {problem}")
        show(f"{found.store}: {count(found.chunks_checked, 'chunk')} checked, {_verdict(found)}")
    return FAILED if found.damaged and not found.repaired else 0


def _verdict(found: Verification) -> str:
    if not found.damaged:
        if found.state is None:
            return "none damaged, as far as its codecs can tell."
        return "none damaged." + ("" if found.state == "finished" else " Its job is unfinished.")
    damaged = f"{len(found.damaged):,} damaged"
    if found.repaired:
        return f"{damaged} and removed. Run its job again with --resume to compute them."
    return f"{damaged}." + (" Use --repair, then run its job with --resume." if found.state else "")
