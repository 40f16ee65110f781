"""Writes reference.md, and the list of NumPy's functions in vectorize.md, from the code.

The tables can be read as they are. On the site, each `:::` line becomes a whole docstring.
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import dask
import numpy as np

import distlin as dl
from distlin._cli.operations import default_form
from distlin._core.errors import _CAUSES
from distlin._core.operation import InputSpec, OperationSpec, OutputSpec
from distlin._core.shapes import spell
from distlin._jobs import StoreReport
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from distlin._trace.array import RULES
from distlin._trace.rules.indices.picking import of_varying_length

GUIDE = Path(__file__).with_name("vectorize.md")
PAGE = Path(__file__).with_name("reference.md")
SHARED_KEYWORDS = ("on_error", "return_status", "where", "dims")
SETTINGS = {
    "block-size": "The memory that one block's inputs and outputs should take.",
    "engine": "`simd` puts a small matrix in each vector lane, and `lapack` does every size "
    "and dtype. `auto` chooses by operation, core shape and dtype. `cuda` is for a "
    "[GPU](gpu.md).",
    "flush": "Whether a store is [flushed to disk](stores.md#what-holds-after-a-failure) before it "
    "counts as finished. `false` is for scratch data.",
    "threads": "How many threads a large call on NumPy arrays uses. `auto` is the cores that the "
    "process may use, up to `OMP_NUM_THREADS`. Inside a Dask task it is always 1.",
}
OTHER_STATUSES = {
    dl.Status.OK: "has its result",
    dl.Status.SKIPPED: "is outside the mask `where`",
    dl.Status.NOT_COMPUTED: "is in a part of a store that is not yet written",
}

TEMPLATE = """\
---
search: {{boost: 2}}
---

<!-- Made by `python docs/make_reference.py`. Edit that script, the specs or the docstrings. -->

# Reference

Everything here is in `import distlin as dl`, and `help(dl.eigh)` prints an entry in full.

## Operations

The last axes of each input are its core, and the axes before them are the batch, which broadcasts
as in NumPy. NumPy inputs give NumPy results at once. A Dask or Zarr input makes them lazy.

The table has the core shapes for the default options. P is min(M, N), and `()` is a scalar.
Several results come as a named tuple. Functions marked † cannot fail, and keep their dtype.

{operations}

### Options

{options}

### Keywords that operations share

| Keyword | Meaning |
|---|---|
| `on_error=None` | `"raise"`, the default, raises `MatrixError` at a failed matrix. `"nan"` \
gives it NaN, or -1 in integers, and carries on. Not in functions marked †. |
| `return_status=False` | Adds `status` as the last result, with a `Status` for each matrix, and \
implies `"nan"`. Not in functions marked †. |
| `where=None` | A [mask](failures-and-accuracy.md#masks) for the batch. A matrix outside it is \
blank and `SKIPPED`. Not in functions marked †. |
| `dims=None` | The core dimensions of [xarray inputs](xarray.md). |

## Stores and inference

{others}

`store` returns a [`StoreReport`](#distlin.StoreReport), with these fields:
{report_fields}.

## Statuses

`dl.Status` is an `IntEnum`, and arrays hold it as uint8. See
[Failures and accuracy](failures-and-accuracy.md).

{statuses}

## Errors

{errors}

## Settings

These are Dask configuration, read when an operation is called. Set one with
`dask.config.set({{"distlin.engine": "lapack"}})`, or in the environment as
`DASK_DISTLIN__ENGINE=lapack`.

{settings}

## NumPy's names in `linalg`

{linalg_summary}
[Conventions](conventions.md#distlinlinalg) has the differences. Those marked † cannot fail.

{numpy_names}

## Operators of `raw_ops`

{raw_ops_summary}

{operators}

## Every entry in full

{entries}

::: distlin.linalg

::: distlin.raw_ops
"""


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def summary(thing: object) -> str:
    return " ".join(inspect.getdoc(thing).split("\n\n")[0].split())


def link(name: str, arguments: str = "") -> str:
    owner = "distlin.raw_ops" if name in dl.raw_ops.__all__ else "distlin"
    return f"[`{name}{arguments}`](#{owner}.{name})"


def signature(function) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in SHARED_KEYWORDS
    ]
    return link(function.__name__, str(inspect.Signature(parameters)).replace("'", '"'))


def cores(arrays: Sequence[InputSpec | OutputSpec]) -> str:
    def core(array: InputSpec | OutputSpec) -> str:
        shape = spell(array.core).replace("..., ", "").replace("...", "")
        return (
            shape if len(arrays) == 1 or isinstance(array, InputSpec) else f"`{array.name}` {shape}"
        )

    return ", ".join(map(core, arrays))


def operation_row(op: OperationSpec) -> list[str]:
    form, function = default_form(op), FUNCTIONS[op.name]
    call = signature(function) + ("" if op.can_fail else " †")
    return [call, f"{cores(form.inputs)} → {cores(form.results)}", summary(function)]


def numpy_row(name: str) -> list[str]:
    function = getattr(dl.linalg, name)
    can_fail = "on_error" in inspect.signature(function).parameters
    call = signature(function).replace("#distlin.", "#distlin.linalg.")
    return [call + ("" if can_fail else " †"), summary(function)]


def option_rows(operations: Iterable[OperationSpec]) -> list[list[str]]:
    users: dict[tuple[str, str], list[str]] = {}
    for op in operations:
        for option in op.options:
            choices = (", " if option.kind == "choices" else " or ").join(
                f'`"{choice}"`' for choice in option.choices
            )
            meaning = f"{choices}: {option.help}" if choices else option.help
            users.setdefault((option.name, meaning), []).append(f"`{op.name}`")
    return [
        [f"`{name}`", ", ".join(users[name, meaning]), meaning] for name, meaning in sorted(users)
    ]


def entry(name: str) -> str:
    text = f"::: distlin.{name}\n    options: {{heading: dl.{name}}}"
    if name in OPERATIONS:
        taken = inspect.signature(getattr(dl, name)).parameters
        keywords = ", ".join(f"`{keyword}`" for keyword in SHARED_KEYWORDS if keyword in taken)
        text += f"\n\nShared keywords: [{keywords}](#keywords-that-operations-share)."
    return text


def render() -> str:
    public = {name: getattr(dl, name) for name in dl.__all__ if name not in ("linalg", "raw_ops")}
    operations = [OPERATIONS[name] for name in public if name in OPERATIONS]
    functions = [f for n, f in public.items() if inspect.isfunction(f) and n not in OPERATIONS]
    errors = [e for e in public.values() if inspect.isclass(e) and issubclass(e, Exception)]
    defaults = dask.config.merge(*dask.config.defaults)["distlin"]
    meanings = _CAUSES | OTHER_STATUSES
    columns = ["Call", "Core shapes", "Meaning"]
    return TEMPLATE.format(
        operations=table(columns, map(operation_row, operations)),
        options=table(["Option", "In", "Meaning"], option_rows(operations)),
        others=table(["Call", "Meaning"], ([signature(f), summary(f)] for f in functions)),
        report_fields=", ".join(f"`{name}`" for name in StoreReport.__annotations__),
        statuses=table(
            ["Status", "Value", "The matrix"],
            ([f"`{status.name}`", status.value, meanings[status]] for status in dl.Status),
        ),
        errors=table(
            ["Error", "Base class", "Meaning"],
            ([link(e.__name__), f"`{e.__base__.__name__}`", summary(e)] for e in errors),
        ),
        settings=table(
            ["Setting", "Default", "Meaning"],
            ([f"`distlin.{key}`", f"`{value}`", SETTINGS[key]] for key, value in defaults.items()),
        ),
        linalg_summary=inspect.getdoc(dl.linalg),
        numpy_names=table(["Call", "Meaning"], map(numpy_row, dl.linalg.__all__[1:])),
        raw_ops_summary=inspect.getdoc(dl.raw_ops),
        operators=table(columns, (operation_row(OPERATIONS[name]) for name in dl.raw_ops.__all__)),
        entries="\n\n".join(map(entry, sorted(public, key=str.swapcase))),
    )


def render_guide() -> str:
    ruled = {id(function) for function, rule in RULES.items() if rule is not of_varying_length}
    items = []
    for module in (np, np.fft, np.linalg):
        names = [name for name in sorted(module.__all__) if id(vars(module).get(name)) in ruled]
        names = [name for name in names if name != "ufunc"]
        item = f"`{module.__name__}`: `{' '.join(names)}`"
        items.append(textwrap.fill(item, 100, break_long_words=False))
    marked = r"(?s)(<!-- This list is made .*?-->\n).*?(<!-- end -->)"
    return re.sub(marked, r"\1" + "\n\n".join(items) + r"\n\2", GUIDE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    GUIDE.write_text(render_guide(), encoding="utf-8")
    PAGE.write_text(render(), encoding="utf-8")
