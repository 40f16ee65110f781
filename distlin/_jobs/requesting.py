"""Takes results through the rooms that come before planning, for `store` and its dry run."""

from typing import Any

from distlin._jobs.destinations import Destination
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.identity.identifying import identify
from distlin._jobs.outputs.layout import lay_out
from distlin._jobs.planning.plan import Request
from distlin._jobs.planning.target import WriteMode
from distlin._jobs.results import Results


def make_request(
    results: Results,
    destination: Destination,
    mode: WriteMode,
    compressors: Any,
    chunks: Any,
    lists: bool = True,
) -> Request:
    """The job, ready to be planned. Only a dry run may do without `lists` of the inputs."""
    results = destination.label(results)
    graph = JobGraph(results.arrays)
    outputs = lay_out(results, graph, compressors, chunks)
    identity = identify(graph, results, lists)
    return destination.admit(Request(results, graph, identity, outputs, mode))
