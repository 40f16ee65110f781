"""The `distlin` command: arguments in, reports out."""

import os
import sys
import warnings
from collections.abc import Sequence

import dask

from distlin._cli import demo, explanation, export, failures, inspection, operations, rechunk, run
from distlin._cli.errors import BAD_USAGE, FAILED, INTERRUPTED, Parser, explain
from distlin._cli.flags import settings_of
from distlin._cli.output import note
from distlin._core.version import VERSION

_DESCRIPTION = "Linear algebra on stacks of matrices too large for memory."
_EPILOG = """\
start with:
  distlin demo
  distlin run eigh tensors.zarr -o eigen.zarr
  distlin info eigen.zarr

`distlin COMMAND --help` says more. The exit status is 0 for success, 1 for a
failed run, and 2 for bad usage or input."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = _parser()
    try:
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help(sys.stderr)
            return BAD_USAGE
        if "parse_rest" in arguments:  # What follows OP depends on the operation.
            arguments.parse_rest(arguments)
        with dask.config.set(settings_of(arguments)), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"distlin: warning: {message}")
            status = arguments.handle(arguments)
        sys.stdout.flush()
        return int(status or 0)
    except KeyboardInterrupt as interrupt:
        note(" ".join(["distlin: interrupted.", *getattr(interrupt, "__notes__", [])]))
        return INTERRUPTED
    except BrokenPipeError:  # The reader left, as `head` does. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        if os.environ.get("DISTLIN_TRACEBACK"):
            raise
        message, status = explain(error)
        note(f"distlin: error: {message}")
        return status


def _parser() -> Parser:
    parser = Parser(prog="distlin", description=_DESCRIPTION, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"distlin {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for module in (demo, run, explanation, operations, inspection, failures, rechunk, export):
        module.add_commands(commands)
    return parser
