"""`--help`, `ops` and `demo`: what a stranger meets first."""

import re
import shlex
import tempfile

import pytest

import distlin as dl
from distlin._cli import _parser
from distlin._cli.operations import flag
from distlin._ops.registry import OPERATIONS

COMMANDS = ["demo", "run", "explain", "ops", "info", "verify", "failures", "rechunk", "export"]


def test_no_arguments_list_the_commands(distlin):
    listed = distlin("", status=2).err
    assert listed == distlin("--help").out
    assert re.findall(r"^    (\w+)  ", listed, re.MULTILINE) == COMMANDS
    assert distlin("--version").out == f"distlin {dl.__version__}\n"


@pytest.mark.parametrize("command", ["", "run", "explain", "rechunk", "export"])
def test_the_examples_in_the_help_are_valid(distlin, command):
    examples = re.findall(r"^  distlin (.*)", distlin(f"{command} --help").out, re.MULTILINE)
    assert examples
    for example in examples:
        arguments = _parser().parse_args(shlex.split(example))
        if "parse_rest" in arguments:
            arguments.parse_rest(arguments)


@pytest.mark.parametrize("op", OPERATIONS.values(), ids=list(OPERATIONS))
def test_the_help_of_an_operation_speaks_of_flags(distlin, op):
    text = distlin(f"run {op.name} --help").out
    for option in op.options:
        assert flag(option.name) in text
        assert f"{option.name}=" not in text
    assert ("--on-error" in text) == ("status (...)" in " ".join(text.split())) == op.can_fail


def test_ops_lists_every_operation_with_its_shapes(distlin):
    rows = dict(re.findall(r"^(\w+)  +(.*)", distlin("ops").out, re.MULTILINE))
    assert rows.keys() >= OPERATIONS.keys()
    assert rows["solve"] == "a (..., M, M), b (..., M, K) -> result (..., M, K)"
    listed = distlin("ops --json").json
    assert listed.keys() == {*OPERATIONS, "curve_fit"}
    assert listed["qr"]["outputs"] == {"Q": "(..., M, P)", "R": "(..., P, N)"}


@pytest.fixture
def temporary_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_the_demo_checks_its_results_prints_both_speeds_and_cleans_up(distlin, temporary_folder):
    printed = distlin("demo --matrices 1001").out
    for row in ("NumPy, in memory", "distlin, in memory", "distlin, Zarr to Zarr"):
        assert re.search(rf"^{row}.* \d+\.\d\d +[\d,]+$", printed, re.MULTILINE)
    assert "to compile or load the kernel" in printed
    assert "The results agree with NumPy" in printed
    assert not list(temporary_folder.iterdir())


@pytest.mark.parametrize("factor", [1 + 1e-12, float("nan")])
def test_the_demo_fails_on_wrong_results(distlin, temporary_folder, monkeypatch, factor):
    eigh = dl.eigh
    monkeypatch.setattr(dl, "eigh", lambda a: eigh(a * factor, on_error="nan"))
    assert "differ from NumPy" in distlin("demo --matrices 10", status=1).err
    assert not list(temporary_folder.iterdir())
