"""The flags that several commands share, and the parsers of their values."""

import argparse
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from dask.system import CPU_COUNT
from dask.utils import parse_bytes


def add_command(
    commands: Any, name: str, handle: Callable[[Any], int | None], summary: str, text: str
) -> argparse.ArgumentParser:
    """`handle` gives the exit status, or None for 0. The examples in `text` follow the flags."""
    description, title, examples = text.partition("examples:")
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description.strip(), epilog=title + examples
    )
    parser.set_defaults(handle=handle)
    return parser


def add_operation(
    parser: argparse.ArgumentParser, item: str, parse_rest: Callable[[Any], None]
) -> None:
    """OP, with an `item` for each of its inputs. What follows OP is left to `parse_rest`."""
    parser.add_argument(
        "operation", metavar="OP", help="such as eigh, or FILE.py:NAME; `distlin ops` lists them"
    )
    meaning = "one for each input of OP; `distlin run OP --help` describes them"
    rest = parser.add_argument("rest", nargs=argparse.REMAINDER, metavar=item, help=meaning)
    rest.required = False
    parser.set_defaults(parse_rest=parse_rest)


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    """The flags of a command that writes a store."""
    writing = parser.add_argument_group("if the target exists (default: refuse)")
    existing = writing.add_mutually_exclusive_group()
    existing.add_argument(
        "--resume", action="store_true", help="compute only the blocks that this job still lacks"
    )
    existing.add_argument(
        "--resume=unchecked",
        dest="resume",
        action="store_const",
        const="unchecked",
        help="the same, without computing any finished block again to compare it",
    )
    existing.add_argument("--overwrite", action="store_true", help="replace the Zarr store")
    writing.add_argument(
        "--update", action="store_true", help="resume, and follow inputs that have changed or grown"
    )

    running = parser.add_argument_group("where it runs (default: on this machine's threads)")
    where = running.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=positive_integer,
        metavar="N",
        help="start N worker processes on this machine, with a dashboard on 127.0.0.1",
    )
    where.add_argument(
        "--scheduler",
        type=_address,
        metavar="ADDRESS",
        help="use the running Dask cluster at this address, such as tls://head:8786",
    )
    running.add_argument(
        "--block-size",
        type=_size,
        metavar="SIZE",
        help="the data in one block, which sets the memory used (default: 32MiB)",
    )


def add_common_flags(parser: Any) -> None:
    """The flags of every command that takes a store."""
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--storage-option",
        type=_storage_option,
        action="append",
        default=[],
        dest="storage_options",
        metavar="KEY=VALUE",
        help="an fsspec option for URLs, such as endpoint_url=https://... or anon=true; may be "
        "repeated. Give S3 keys in the AWS_* variables, where other users cannot read them",
    )


def add_output_flags(parser: Any) -> None:
    """Each takes [OUTPUT.]KEY=VALUE, and may be repeated."""
    meanings = {
        "attribute": "such as units=K, or coef.long_name=Trend for one output",
        "encoding": "the dtype, scale_factor, add_offset or _FillValue in a file, such as "
        "dtype=int16, or coef.dtype=int16 for one output",
    }
    for name, meaning in meanings.items():
        repeated = {"action": "append", "default": [], "type": _pair, "metavar": "KEY=VALUE"}
        parser.add_argument(f"--{name}", help=f"{meaning}; may be repeated", **repeated)


def output_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords: dict[str, Any] = {"attributes": {}, "encoding": {}}
    for name, pairs in (("attributes", arguments.attribute), ("encoding", arguments.encoding)):
        found = keywords[name]
        for path, value in pairs:
            output, _, key = path.rpartition(".")
            (found.setdefault(output, {}) if output else found)[key] = value
    return keywords


def add_time_flag(parser: Any) -> None:
    parser.add_argument(
        "--time",
        metavar="FORMAT",
        help="gives the files of a pattern a first dimension time, from the date at the start of "
        "each name, such as S2_%%Y%%m%%d",
    )


def add_engine_flag(parser: Any) -> None:
    parser.add_argument(
        "--engine",
        choices=("auto", "lapack", "simd", "cuda"),
        help="the kernels: simd for small matrices, lapack for any, cuda on a GPU (default: auto)",
    )


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The Dask configuration that the flags set."""
    given = {name: getattr(arguments, name, None) for name in ("block_size", "engine")}
    return {f"distlin.{name.replace('_', '-')}": value for name, value in given.items() if value}


def threads_per_worker(workers: int) -> int:
    return max(1, int(CPU_COUNT) // workers)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} needs to be a whole number above zero")
    return int(text)


def _size(text: str) -> int:
    try:
        # Dask reads a unit without a number as one of it.
        size = parse_bytes(text) if any(map(str.isdigit, text)) else 0
    except (ValueError, OverflowError):
        size = 0
    if size <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} needs to be a size such as 32MiB")
    return int(size)


def _address(text: str) -> str:
    try:
        parts = urlsplit(text if "://" in text else f"tcp://{text}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port:
            return text
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} needs to be tcp://HOST:PORT or tls://HOST:PORT")


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        # The text is not echoed, because it may be a secret.
        raise argparse.ArgumentTypeError("needs to be KEY=VALUE")
    return key, value


def _storage_option(text: str) -> tuple[str, Any]:
    key, value = _pair(text)
    if value not in ("true", "false") and not value.startswith("{"):
        return key, value
    try:
        return key, json.loads(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{key} starts with {{, so needs to be JSON") from None
