"""`distlin failures`: the failed matrices of a store, with their coordinates."""

import argparse
from typing import Any

from distlin._cli.flags import add_common_flags, positive_integer
from distlin._cli.output import note, print_json, print_table, show
from distlin._core.status import FAILURES, Status
from distlin._io.coordinates import spell_values
from distlin._io.nodes import find_node
from distlin._io.places.locate import locate
from distlin._io.sources.coordinates import read_coordinate
from distlin._io.sources.zarr import array_at
from distlin._jobs.inspecting.failed import check_causes, find_failures

_DESCRIPTION = """\
List the matrices that failed, in order, with their indices, coordinates,
causes and operations. Each is listed once, by its first failure. It may be
used while the job runs."""


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "failures", help="list the matrices that failed", description=_DESCRIPTION
    )
    parser.set_defaults(handle=_failures)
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
    causes = [Status(code).name for code in codes]
    rows = list(
        zip(index.tolist(), causes, found.operation.tolist(), *labels.values(), strict=True)
    )

    if arguments.json:
        listed = [
            {
                "index": at,
                "status": cause,
                "operation": operation,
                "coordinates": dict(zip(labels, rest, strict=True)),
            }
            for at, cause, operation, *rest in rows
        ]
        print_json({"store": stored.objects.name, "failures": listed, "truncated": is_cut})
    elif rows:
        table = [
            (str(tuple(at)), *map(str, rest), cause, operation)
            for at, cause, operation, *rest in rows
        ]
        print_table([("INDEX", *labels, "STATUS", "OPERATION"), *table])
    else:
        show(f"{place.name} has no {'such ' * bool(arguments.status)}failed matrices.")
    if is_cut:
        note(f"distlin: these are the first {len(rows):,}; a higher --limit gives the rest.")
