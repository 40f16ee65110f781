"""An operation's spec as help text and flags, and the `ops` command."""

import argparse
import re
import textwrap
from typing import Any

from distlin._cli.errors import UsageError
from distlin._cli.flags import add_command
from distlin._cli.functions import find
from distlin._cli.output import print_json, print_table
from distlin._core.operation import Form, InputSpec, OperationSpec, OutputSpec
from distlin._core.options import REQUIRED, Option
from distlin._core.shapes import spell
from distlin._ops.fitting.operation import CURVE_FIT
from distlin._ops.registry import OPERATIONS

_PARSERS = {"real": float, "non_negative": float, "count": int}
_SECTION = re.compile(r"^(\w+):\n((?: .*\n?)+)", re.MULTILINE)
_LEGEND = """
... is the batch, which broadcasts as in NumPy. P is min(M, N). An input in brackets is optional.
`distlin run OP --help` describes one operation and its flags."""


def add_commands(commands: Any) -> None:
    summary = "list the operations and their shapes"
    parser = add_command(commands, "ops", _list_operations, summary, f"{summary.capitalize()}.")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def default_form(op: OperationSpec) -> Form:
    """The form without any flag. No required option changes a shape."""
    return op.form(**{option.name: _usual_value(option) for option in op.options})


def add_option_flags(parser: argparse.ArgumentParser, op: OperationSpec) -> None:
    group = parser.add_argument_group(f"options of {op.name}")
    for option in op.options:
        keywords: dict[str, Any] = {"dest": option.name, "help": option.help.replace("%", "%%")}
        if option.default is REQUIRED:
            keywords["required"] = True
        else:
            keywords["default"] = option.default
        if option.kind == "flag":
            keywords["action"] = argparse.BooleanOptionalAction if option.default else "store_true"
        elif option.kind == "pair":
            keywords |= {"type": int, "nargs": 2, "metavar": "NUMBER"}
        elif option.kind == "choices":
            keywords |= {"choices": option.choices, "nargs": "+", "action": "extend", "default": []}
        elif option.choices:
            keywords["choices"] = option.choices
        else:
            keywords |= {"type": _PARSERS[option.kind], "metavar": "NUMBER"}
        if option.default not in (REQUIRED, None, ()) and option.default is not False:
            keywords["help"] += f" (default: {'yes' if option.default is True else option.default})"
        group.add_argument(flag(option.name), **keywords)


def checked_options(op: OperationSpec, arguments: argparse.Namespace) -> dict[str, Any]:
    options = {}
    for option in op.options:
        try:
            options[option.name] = option.check(op.name, getattr(arguments, option.name))
        except ValueError as error:
            as_flag = str(error).replace(f": {option.name} ", f": {flag(option.name)} ", 1)
            raise UsageError(as_flag) from error
    return options


def describe(op: OperationSpec, docstring: str) -> str:
    """The function's own description, and what the command writes."""
    prose, sections = _documentation(op, docstring)
    paragraphs = [*prose.split("\n\n")]
    written = [_shape(output) for output in default_form(op).results] or ["what it returns"]
    paragraphs.append(f"Writes {', '.join([*written, *['status (...)'] * op.can_fail])}.")
    if "Returns" in sections:
        paragraphs.append(f"In detail: {sections['Returns']}")
    return "\n\n".join(textwrap.fill(" ".join(text.split()), 79) for text in paragraphs)


def describe_input(op: OperationSpec, docstring: str, argument: InputSpec) -> str:
    arguments = textwrap.dedent(_documentation(op, docstring)[1].get("Args", ""))
    entry = re.search(rf"^{argument.name}: (.*(?:\n .*)*)", arguments, re.MULTILINE)
    return (entry[1] if entry else spell(argument.core)).replace("%", "%%")


def _documentation(op: OperationSpec, text: str) -> tuple[str, dict[str, str]]:
    """The docstring's prose and its sections, with keywords spelled as flags."""
    for option in op.options:
        name = flag(option.name)
        text = text.replace(f"`{option.name}=True`", name).replace(f"`{option.name}`", name)
        text = text.replace(f"`{option.name}` is False", f"--no-{name[2:]} is given")
    text = text.replace("`", "")
    return _SECTION.split(text)[0].strip(), dict(_SECTION.findall(text))


def _usual_value(option: Option) -> Any:
    if option.default is not REQUIRED:
        return option.default
    if option.kind == "pair":
        return [1, 1]
    return option.choices[0] if option.choices else 1.0


def _shape(array: InputSpec | OutputSpec) -> str:
    return f"{array.name} {spell(array.core)}"


def _list_operations(arguments: argparse.Namespace) -> None:
    ops = sorted([*OPERATIONS.values(), CURVE_FIT], key=lambda op: (op.is_operator, op.name))
    if arguments.json:
        print_json({op.name: _as_json(op) for op in ops})
        return
    for title, is_operator in (("OPERATION", False), ("TENSORFLOW NAME", True)):
        rows = [_row(op) for op in ops if op.is_operator == is_operator]
        print("\n" * is_operator, end="")
        print_table([(title, "INPUTS -> OUTPUTS"), *rows])
    print(_LEGEND)


def _row(op: OperationSpec) -> tuple[str, str]:
    form = default_form(op)
    required = len(form.inputs) - op.optional_inputs
    inputs = [_shape(a) if i < required else f"[{_shape(a)}]" for i, a in enumerate(form.inputs)]
    return op.name, f"{', '.join(inputs)} -> {', '.join(map(_shape, form.results))}"


def _as_json(op: OperationSpec) -> dict[str, Any]:
    form = default_form(op)
    return {
        "summary": _documentation(op, find(op.name)[1])[0].splitlines()[0],
        "inputs": {argument.name: spell(argument.core) for argument in form.inputs},
        "outputs": {output.name: spell(output.core) for output in form.results},
        "flags": [flag(option.name) for option in op.options],
        "can_fail": op.can_fail,
    }
