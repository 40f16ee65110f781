"""`distlin failures`: the failed matrices of a store, with their coordinates."""

import argparse
from typing import Any

from distlin._cli.flags import add_command, add_common_flags, positive_integer
from distlin._cli.output import note, print_json, print_table, show
from distlin._core.status import FAILURES, Status
from distlin._io.coordinates import spell_values
from distlin._io.nodes import find_node
from distlin._io.places.locate import locate
from distlin._io.sources.coordinates import read_coordinate
from distlin._io.sources.zarr.array import array_at
from distlin._jobs.inspecting.failed import check_causes, find_failures

_DESCRIPTION = """\
List the matrices that failed, in order, with their indices, coordinates,
causes and operations. Each is listed once, by its first failure. It may be
used while the job runs."""


def add_commands(commands: Any) -> None:
    summary = "list the matrices that failed"
    parser = add_command(commands, "failures", _failures, summary, _DESCRIPTION)
    parser.add_argument("store", metavar="STORE", help="a path or a URL")
    parser.add_argument("--name", help="only those of this operation or stored status")
    parser.add_argument(
        "--status",
        action="append",
        type=str.upper,
        choices=[status.name for status in FAILURES],
        metavar="CAUSE",
        help="only those with this status, such as SINGULAR; may be repeated",
    )
    parser.add_argument(
        "--limit",
        type=positive_integer,
        default=100_000,
        metavar="N",
        help="the most to list (default: 100000)",
    )
    add_common_flags(parser)


def _failures(arguments: argparse.Namespace) -> None:
    place = locate(arguments.store, dict(arguments.storage_options), "a store")
    stored = find_failures(place, arguments.name)
    found, is_cut = stored.first(check_causes(arguments.status), arguments.limit)
    index, codes = found
    dims, labels = [], {}
    if len(index) and (node := find_node(stored.objects)) and node.is_array:
        array = array_at(node)
        dims = list(array.dims or ())[: index.shape[1]]
        for name, source in array.coordinates().items():
            coordinate = read_coordinate(source)
            if coordinate.dims and set(coordinate.dims) <= set(dims):
                where = tuple(index[:, dims.index(dim)] for dim in coordinate.dims)
                labels[name] = spell_values(coordinate, coordinate.values[where])
    listed: list[Any] = [
        {
            "index": index[n].tolist(),
            "status": Status(codes[n]).name,
            "operation": str(found.operation[n]),
            "coordinates": {name: values[n] for name, values in labels.items()},
        }
        for n in range(len(index))
    ]
    if arguments.json:
        print_json({"store": stored.objects.name, "failures": listed, "truncated": is_cut})
    elif listed:
        rows = [
            (tuple(one["index"]), *one["coordinates"].values(), one["status"], one["operation"])
            for one in listed
        ]
        print_table([("INDEX", *labels, "STATUS", "OPERATION"), *([*map(str, r)] for r in rows)])
    else:
        show(f"{place.name} has no {'such ' * bool(arguments.status)}failed matrices.")
    if is_cut:
        note(f"distlin: these are the first {len(listed):,}; a higher --limit gives the rest.")
