"""`distlin run`: one operation, from stores to a store."""

import argparse
from dataclasses import fields
from functools import partial
from typing import Any

from dask.utils import format_bytes

from distlin._arrays.unlabelled import apply_arrays
from distlin._cli.errors import Parser
from distlin._cli.fitting import add_fit_flags, fit_of
from distlin._cli.flags import (
    add_command,
    add_common_flags,
    add_engine_flag,
    add_job_flags,
    add_operation,
    add_output_flags,
    add_time_flag,
    output_keywords,
    positive_integer,
    threads_per_worker,
)
from distlin._cli.functions import find
from distlin._cli.inputs import CoreAxes, open_inputs, open_mask
from distlin._cli.jobs import run_job, store_keywords
from distlin._cli.operations import (
    add_option_flags,
    checked_options,
    default_form,
    describe,
    describe_input,
)
from distlin._cli.output import print_arrays, print_json, print_table
from distlin._core.call import Policy
from distlin._jobs import Estimate, dry_run, store, with_source_labels
from distlin._ops.fitting.operation import CURVE_FIT

_DESCRIPTION = """\
Run one operation on every matrix of a stack, and write the results to a Zarr
group, or to a file that `distlin export` writes. The last axes of an input are
the matrix, and all others are the batch.

OP is an operation, or FILE.py:NAME for a function with @dl.vectorize.

An INPUT is a Zarr array or group (a folder, a zip file or a URL), or a NetCDF,
HDF5, TIFF, NIfTI or .npy file. Name an array in it as GROUP/NAME or FILE/NAME.
A pattern in quotes, such as 'days/*.nc/sst', joins many files.

examples:
  distlin run eigh tensors.zarr -o eigen.zarr
  distlin run solve a.zarr b.npy -o x.zarr --vector --on-error nan
  distlin run regress design.npy ocean.zarr/sst -o fit.zarr --core-axes time --missing omit
  distlin run curve_fit times.npy scan.nii -o fit.zarr --model models.py:decay --p0 1000,60,0
  distlin run inv s3://bucket/a.zarr -o s3://bucket/inverse.zarr --workers 4 --resume"""


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "run", _run, "run an operation on stored matrices", _DESCRIPTION)
    parser.usage = "%(prog)s OP INPUT... -o OUT [flags]"
    add_operation(parser, "INPUT", parse_operation_arguments)
    _add_flags(parser, can_fail=True)


def parse_operation_arguments(arguments: argparse.Namespace) -> None:
    """Reads what follows OP, with a parser made from that operation's spec."""
    op, docstring = find(arguments.operation)
    arguments.op = op
    inputs = default_form(op).inputs
    required = len(inputs) - op.optional_inputs
    names = [a.name if i < required else f"[{a.name}]" for i, a in enumerate(inputs)]
    parser = Parser(
        prog=f"distlin run {arguments.operation}",
        usage=f"%(prog)s {' '.join(names)} -o OUT [flags]",
        description=describe(op, docstring),
    )
    group = parser.add_argument_group(
        "inputs (a store, a file, GROUP/NAME or FILE/NAME; ... is the batch)"
    )
    for position, argument in enumerate(inputs):
        group.add_argument(
            f"input_{position}",
            metavar=argument.name,
            nargs=None if position < required else "?",
            help=describe_input(op, docstring, argument),
        )
    if op is CURVE_FIT:
        add_fit_flags(parser)
    add_option_flags(parser, op)
    _add_flags(parser, op.can_fail)
    parser.parse_intermixed_args(arguments.rest, arguments)
    if arguments.output is None:
        parser.error("-o OUT is required")
    paths = (getattr(arguments, f"input_{position}") for position in range(len(inputs)))
    arguments.paths = [path for path in paths if path is not None]


def _add_flags(parser: argparse.ArgumentParser, can_fail: bool) -> None:
    group = parser.add_argument_group("flags of every operation")
    group.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="the Zarr group to write, or a .tif, .nc, .nii, .nii.gz or .ome.zarr",
    )
    group.add_argument(
        "--on-error",
        choices=("raise", "nan"),
        default="raise",
        help="raise (the default) stops at a matrix that fails; nan gives it NaN results, notes "
        "why in the array `status`, and carries on"
        if can_fail
        else argparse.SUPPRESS,
    )
    group.add_argument(
        "--where",
        metavar="STORE",
        help="a mask for the batch; where it is zero or NaN, results are NaN and the status is "
        "SKIPPED"
        if can_fail
        else argparse.SUPPRESS,
    )
    group.add_argument(
        "--core-axes",
        type=CoreAxes.parse,
        action="append",
        default=[],
        metavar="AXES",
        help="the stored axes that form the matrix or vector, if they are not last: numbers or "
        "names, such as 0, time or 0,1. It applies to each input that needs that many axes; "
        "write it as y=0 for the input y alone. May be repeated",
    )
    group.add_argument(
        "--chunks",
        type=lambda text: tuple(map(positive_integer, text.split(","))),
        metavar="SHAPE",
        help="the batch shape of the output's chunks, such as 64,64; each block is then one shard "
        "of them (default: one chunk for each block)",
    )
    add_time_flag(group)
    add_output_flags(group)
    add_engine_flag(group)
    group.add_argument(
        "--dry-run",
        action="store_true",
        help="print shapes, blocks and the expected memory, and write nothing",
    )
    add_common_flags(group)
    add_job_flags(parser)


def _run(arguments: argparse.Namespace) -> None:
    op, paths, options = arguments.op, arguments.paths, checked_options(arguments.op, arguments)
    name_parameters = None
    if op is CURVE_FIT:
        (op, paths, name_parameters), options = fit_of(arguments, options), {}
    access = dict(arguments.storage_options)
    inputs, options = open_inputs(op, options, paths, arguments.core_axes, access, arguments.time)
    policy = Policy(raises=arguments.on_error == "raise", returns_status=op.can_fail)
    where = open_mask(op, arguments.where, access)
    call, arrays = apply_arrays(op, inputs, options, policy, where)
    results = with_source_labels({r.name: a for r, a in zip(call.results, arrays, strict=True)})
    results = name_parameters(results) if name_parameters else results
    keywords = output_keywords(arguments) | {"chunks": arguments.chunks}
    if not arguments.dry_run:
        run_job(partial(store, results, arguments.output, **keywords), arguments)
        return
    workers = arguments.workers or 0
    threads = workers * threads_per_worker(workers) if workers else None
    keywords |= store_keywords(arguments)
    estimate = dry_run(results, arguments.output, threads=threads, workers=workers, **keywords)
    _print_estimate(estimate, call.engine, arguments)


def _print_estimate(estimate: Estimate, engine: str, arguments: argparse.Namespace) -> None:
    arrays = {
        name: {
            "shape": output.shape,
            "dtype": output.dtype.name,
            "chunks": output.inner_chunks,
            "dims": output.dims,
            "bytes": output.nbytes,
        }
        for name, output in estimate.outputs.items()
    }
    if arguments.json:
        plain = {field.name: getattr(estimate, field.name) for field in fields(estimate)}
        print_json({**plain, "outputs": arrays, "engine": engine})
        return
    memory = f"about {format_bytes(estimate.peak_bytes)} at the peak"
    if arguments.scheduler:  # A dry run does not connect, so the cluster's threads are unknown.
        memory = "depends on the workers' threads"
    print_table(
        [
            ("Dry run", f"nothing is written to {estimate.target}"),
            ("Operation", f"{', '.join(estimate.operations)}, on the {engine} engine"),
            ("Matrices", f"{estimate.matrices:,}"),
            ("Blocks", f"{estimate.blocks_total:,}, of which {estimate.blocks_done:,} are done"),
            ("Reads", format_bytes(estimate.input_bytes)),
            ("Writes", f"{format_bytes(estimate.output_bytes)} before compression"),
            ("Memory", f"{memory}; each block takes {format_bytes(estimate.block_bytes)}"),
        ]
    )
    print()
    print_arrays(arrays)
