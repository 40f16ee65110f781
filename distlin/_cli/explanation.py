"""`distlin explain`: what an operation would do on inputs of some shapes, and on which engine."""

import argparse
import re
from dataclasses import replace
from typing import Any

import numpy as np

from distlin._arrays import settings
from distlin._cli.errors import Parser, UsageError
from distlin._cli.flags import add_command, add_engine_flag, add_operation
from distlin._cli.functions import find
from distlin._cli.operations import add_option_flags, checked_options, default_form
from distlin._cli.output import print_table, show
from distlin._core.call import Call, Policy, bind
from distlin._engines.choice import engine_and_reason
from distlin._engines.computing import generated_code
from distlin._engines.interpreter.placing import place
from distlin._ops.fitting.operation import CURVE_FIT
from distlin._ops.vectorize.spec import TracedForm
from distlin._trace import text

_DESCRIPTION = """\
Print the steps of an operation or a vectorized function, and the engine that
would run them, with the reason. No data is read.

A SHAPE is such as 3x3, 4 or scalar. It may start with a batch, as 1000x3x3
does; the other inputs are then shared by that batch.

examples:
  distlin explain eigh 3x3
  distlin explain solve 100x100 100 --dtype complex64
  distlin explain inv 4x4 --code
  distlin explain inv 3x3 --engine cuda --code"""


def add_commands(commands: Any) -> None:
    summary = "show an operation's steps, and its engine"
    parser = add_command(commands, "explain", _explain, summary, _DESCRIPTION)
    parser.usage = "%(prog)s OP SHAPE... [flags]"
    add_operation(parser, "SHAPE", _parse_rest)
    _add_flags(parser)


def _add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        type=_dtypes,
        help="that of all inputs, or one for each with commas between (default: float64)",
    )
    add_engine_flag(parser)
    parser.add_argument(
        "--code",
        action="store_true",
        help="print only the generated code, as LLVM IR or cuda's PTX",
    )


def _parse_rest(arguments: argparse.Namespace) -> None:
    op = arguments.op = find(arguments.operation)[0]
    if op is CURVE_FIT:
        raise UsageError("curve_fit needs a model; explain a vectorized function that calls it")
    names = " ".join(argument.name for argument in default_form(op).inputs)
    parser = Parser(
        prog=f"distlin explain {arguments.operation}",
        usage="%(prog)s SHAPE... [flags]",
        description=_DESCRIPTION,
    )
    parser.add_argument("shapes", nargs="+", type=_shape, metavar="SHAPE", help=f"for {names}")
    add_option_flags(parser, op)
    _add_flags(parser)
    parser.parse_intermixed_args(arguments.rest, arguments)


def _shape(given: str) -> tuple[int, ...]:
    if given in ("scalar", "()"):
        return ()
    if not re.fullmatch(r"[0-9]{1,12}(x[0-9]{1,12})*", given):
        raise argparse.ArgumentTypeError(f"{given!r} needs to be a shape such as 3x3, 4 or scalar")
    return tuple(map(int, given.split("x")))


def _dtypes(given: str) -> list[np.dtype[Any]]:
    try:
        return [np.dtype(name) for name in given.split(",")]
    except (TypeError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{given!r} needs to be a dtype such as float32") from None


def _explain(arguments: argparse.Namespace) -> None:
    op, shapes = arguments.op, arguments.shapes
    dtypes = arguments.dtype or [np.dtype(float)]
    if len(dtypes) not in (1, len(shapes)):
        raise UsageError(f"--dtype has {len(dtypes)} dtypes, but needs one, or one for each shape")
    dtypes = dtypes * (len(shapes) // len(dtypes))
    call = bind(op, shapes, dtypes, checked_options(op, arguments), Policy())
    engine, reason = engine_and_reason(call, settings.engine())
    if arguments.code:
        if engine == "lapack":
            raise UsageError(
                f"--code needs the simd engine or cuda, but this runs on lapack: {reason}"
            )
        print(generated_code(replace(call, engine=engine)))
        return
    inputs = zip(call.form.inputs, call.input_dtypes, call.input_cores, strict=False)
    results = ((result, result.dtype, result.core) for result in call.results)
    is_interpreted = engine == "lapack" and isinstance(call.op.form, TracedForm)
    print_table(
        [
            ("Operation", op.name),
            ("Inputs", _declared(inputs)),
            ("Outputs", _declared(results)),
            ("Engine", f"{engine}{', step by step' * is_interpreted}: {reason}"),
        ]
    )
    show(f"\nSteps, for one matrix:\n{_steps(call, is_interpreted)}")


def _declared(arrays: Any) -> str:
    return ", ".join(f"{a.name}: {text.spell_type(core, dtype)}" for a, dtype, core in arrays)


def _steps(call: Call, is_interpreted: bool) -> str:
    if isinstance(call.op.form, TracedForm):
        runnable = call.op.form.runnable
        is_placed = is_interpreted and runnable.inner_engine == "auto"
        return text.show(*place(runnable.program) if is_placed else (runnable.program, {}))
    inputs = (argument.name for argument in call.form.inputs[: len(call.input_cores)])
    results = ", ".join(result.name for result in call.results)
    return f"{results} = {text.spell_call(call)}({', '.join(inputs)})"
