"""`run` on a user's function, and `explain`."""

import re
from pathlib import Path

import numpy as np
import pytest

import distlin as dl

SOURCE = '''
import numpy as np

import distlin as dl
from constants_of_the_model import SCALE


@dl.vectorize(signature="(n,n),(n)->(),(n)")
def solve(a, b):
    """100% the user's own."""
    x = np.linalg.solve(a, b)
    return {"size": SCALE * x @ x, "x": x}


def plain(a):
    return a


if __name__ == "__main__":
    raise SystemExit("this ran as a script")
'''


@pytest.fixture
def model(distlin, monkeypatch):
    monkeypatch.syspath_prepend(".")  # This restores the path, to which the command adds.
    Path("model").mkdir()
    Path("model/fit.py").write_text(SOURCE)
    Path("model/constants_of_the_model.py").write_text("SCALE = 2.0")
    Path("broken.py").write_text("import numpy\n1 / 0")


def test_run_takes_a_function_from_a_file(distlin, model):
    a = dl.open("a.zarr").compute()
    b = np.arange(1.0, 1 + a.shape[-1])
    np.save("b.npy", b)
    line = "run model/fit.py:solve a.zarr b.npy -o fit.zarr --resume"
    distlin(line)
    x = np.linalg.solve(a, b)
    np.testing.assert_allclose(dl.open("fit.zarr/x"), x, 1e-10)
    np.testing.assert_allclose(dl.open("fit.zarr/size"), 2 * (x * x).sum(axis=-1), 1e-10)
    assert not dl.open("fit.zarr/status").any()
    assert "nothing to compute" in distlin(line).out
    Path("model/fit.py").write_text(SOURCE.replace("x @ x", "x @ b"))
    assert "a value that it uses, has changed" in distlin(line, status=2).err
    assert "100% the user's own." in distlin("run model/fit.py:solve --help").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model/fit.py a.zarr -o x", "use model/fit.py:solve"),
        ("run model/fit.py:other a.zarr -o x", "use model/fit.py:solve"),
        ("run model/fit.py:plain a.zarr -o x", "put @dl.vectorize"),
        ("run missing.py:f a.zarr -o x", "there is no file missing.py"),
        ("run broken.py:f a.zarr -o x", "broken.py, line 2: ZeroDivisionError"),
        ("explain model/fit.py:solve 3x3", "the inputs are a, b, but 1 came"),
        ("explain model/fit.py:solve 3x3 4", "n = 3 as in a"),
        ("explain inv 3,3", "such as 3x3"),
        ("explain inv 3x3 --dtype real", "such as float32"),
        ("explain inv 3x3 --dtype f4,f4", "one for each shape"),
        ("explain inv 99x99 --code", "--code needs the simd engine"),
        ("explain sqrtm 3x3 --engine simd", "only with --hermitian"),
    ],
)
def test_mistakes_get_one_line(distlin, model, line, message):
    assert message in distlin(line, status=2).err


def test_explain_prints_the_steps_and_the_engine_with_its_reason(distlin, model):
    printed = distlin("explain model/fit.py:solve 3x3 100x3 --dtype float32").out
    assert "size: float32, x: float32[3]" in printed
    assert "simd: " in printed
    assert "the batch shares v0, v2" in printed
    assert printed.index("dl.solve[") < printed.index("check(") < printed.index("matmul(")
    printed = distlin("explain model/fit.py:solve 99x99 99").out
    assert "lapack, step by step: in solve, a matrix has 9801 entries" in printed
    assert re.search(r"dl.solve.*# lapack: a matrix has 9801 entries.*\n.* = simd\(", printed)
    printed = distlin("explain qr 5x3 --mode complete --engine lapack").out
    assert "Q, R = dl.qr[mode=complete](a)" in printed
    assert "lapack: it was asked for" in printed


@pytest.mark.parametrize("operation", ["solve", "model/fit.py:solve"])
def test_explain_prints_code_alone(distlin, model, operation):
    from llvmlite import binding

    module = binding.parse_assembly(distlin(f"explain {operation} 2x2 2 --code").out)
    assert "fmul" in str(module.get_function("kernel"))
