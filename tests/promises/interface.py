"""Describes distlin's public interface as plain JSON values.

interface.json is what this file printed at commit 3dfcddd. It must never be printed again from
later code, which may only add to it.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from importlib.metadata import entry_points

import dask.array as da
import numpy as np

import distlin as dl

_MATRICES, _VECTORS = da.ones((2, 3, 3)), da.ones((2, 3))
_INPUTS = {
    "regress": [_MATRICES, _VECTORS],
    "solve_tridiagonal": [_VECTORS] * 3 + [_MATRICES],
    "powm_hermitian": [_MATRICES, 0.5],
    **dict.fromkeys(
        ["cholesky_grad", "cholesky_solve", "lstsq", "solve", "solve_triangular"], [_MATRICES] * 2
    ),
}
# The operators that have several results.
_RAW_OPTIONS = {
    **{f"raw_ops.{name}": {} for name in ("LogMatrixDeterminant", "Qr", "SelfAdjointEig", "Svd")},
    "raw_ops.Lu": {"output_idx_type": "int32"},
}


def public(name):
    """The object that a name such as "eigh" or "raw_ops.Svd" stands for."""
    owner = dl.raw_ops if name.startswith("raw_ops.") else dl
    return getattr(owner, name.removeprefix("raw_ops."))


def parameters(function):
    """Each is "name kind default", with no default if it is required."""
    return [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" {p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def result_fields(name):
    """Of a lazy call, with the status if the function has one."""
    options = _RAW_OPTIONS.get(name, {"return_status": True})
    return list(public(name)(*_INPUTS.get(name, [_MATRICES]), **options)._fields)


def bases(name):
    return [base.__name__ for base in public(name).__mro__[1:]]


def report_fields():
    with tempfile.TemporaryDirectory() as folder:
        stored = dl.store(np.ones((2, 3, 3)), folder)
        verified, found = dl.verify(folder), dl.info(folder)
    return {
        "store": [field.name for field in dataclasses.fields(stored)],
        "verify": [field.name for field in dataclasses.fields(verified)],
        "info": list(found),
        "info.job": list(found["job"]),
        "info.arrays": list(found["arrays"][""]),
    }


def flags(command):
    """Those that the command's help lists, and each of their choices as "--flag=choice"."""
    text = _output_of(*command.split()[1:], "--help")
    listed = "\n".join(re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE))
    choices = re.findall(r"(--[\w-]+) \{(.*?)\}", listed)
    spelled = [f"{flag}={choice}" for flag, group in choices for choice in group.split(",")]
    return sorted({*re.findall(r"(?<![\w-])--?[\w-]+", listed), *spelled})


def _output_of(*arguments):
    (script,) = entry_points(group="console_scripts", name="distlin")
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        script.load()(arguments)
    return output.getvalue()


def _describe():
    names = [*dl.__all__, *(f"raw_ops.{name}" for name in dl.raw_ops.__all__)]
    functions = {n: parameters(public(n)) for n in names if inspect.isfunction(public(n))}
    with_fields = [n for n in functions if "return_status" in " ".join(functions[n])]
    commands = ["", "demo", "ops", "info", "verify", "rechunk", "run"]
    commands += [f"run {name}" for name in json.loads(_output_of("ops", "--json"))]
    return {
        "functions": {**functions, "MatrixError": parameters(dl.MatrixError)},
        "result_fields": {name: result_fields(name) for name in [*with_fields, *_RAW_OPTIONS]},
        "report_fields": report_fields(),
        "bases": {n: bases(n) for n in names if inspect.isclass(public(n))},
        "statuses": {status.name: status.value for status in dl.Status},
        "flags": {f"distlin {c}".strip(): flags(f"distlin {c}") for c in commands},
    }


if __name__ == "__main__":
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in entries.items())
        + "\n}"
        for title, entries in _describe().items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
