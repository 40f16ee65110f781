"""`distlin rechunk`: a copy of a store with whole cores in each chunk."""

import argparse
from functools import partial
from typing import Any

from distlin._cli.errors import UsageError
from distlin._cli.flags import add_command, add_common_flags, add_job_flags, add_time_flag
from distlin._cli.inputs import CoreAxes
from distlin._cli.jobs import run_job
from distlin._io.sources.openers import open_source, split_member
from distlin._jobs import rechunk

_DESCRIPTION = """\
Copy an array so that the given axes are whole in each chunk, in bounded memory.
A cube stored one time step to a chunk needs this before work on each series.
The copy keeps the order of the axes, so give `run` the same --core-axes.

examples:
  distlin rechunk ocean.zarr/sst series.zarr --core-axes time
  distlin rechunk 'days/*.nc/sst' series.zarr --core-axes time"""


def add_commands(commands: Any) -> None:
    summary = "copy a store so that its cores are whole in each chunk"
    parser = add_command(commands, "rechunk", _rechunk, summary, _DESCRIPTION)
    parser.usage = "%(prog)s SRC DEST --core-axes AXES [flags]"
    parser.add_argument("source", metavar="SRC", help="an array, as an INPUT of `distlin run`")
    parser.add_argument("target", metavar="DEST", help="the Zarr store to write")
    parser.add_argument(
        "--core-axes",
        type=CoreAxes.parse,
        required=True,
        metavar="AXES",
        help="the axes to keep whole: numbers or names, such as 0, time or 0,1",
    )
    add_time_flag(parser)
    add_common_flags(parser)
    add_job_flags(parser)


def _rechunk(arguments: argparse.Namespace) -> None:
    given = arguments.core_axes
    if given.owner:
        raise UsageError(f"--core-axes {given.text} names an input, but needs only the axes")
    options = dict(arguments.storage_options)
    source = open_source(*split_member(arguments.source, options), options, time=arguments.time)
    run_job(partial(rechunk, source, arguments.target, given.numbers(source)), arguments)
