"""Bad usage and bad input get one line in the words of the command line, and change nothing."""

import re
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.cli.stacks import positive_definite, write

REFUSALS = {
    "frobnicate": "invalid choice: 'frobnicate'",
    "run": "required: OP (see `distlin run --help`)",
    "run invert a.zarr -o x": "no operation 'invert'; did you mean 'inv'?",
    "run eigh a.zarr": "-o OUT is required",
    "run eigh a.zarr -o ''": "a store is '', but needs to be a path or a URL",
    "run solve a.zarr -o x": "required: b (see `distlin run solve --help`)",
    "run inv a.zarr a.zarr -o x": "unrecognized arguments: a.zarr",
    "run eigh a.zarr -o x --upper": "unrecognized arguments: --upper",
    "run powm_hermitian a.zarr -o x": "required: --p",
    "run pinv a.zarr -o x --rcond -1": "pinv: --rcond must be a finite number that is not negative",
    "run regress a.zarr a.zarr -o x --min-obs -2": "regress: --min-obs must be an integer",
    "run qr a.zarr -o x --mode full": "--mode: invalid choice: 'full'",
    "run eigh nowhere.zarr -o x": "there is no Zarr array or group at",
    "run eigh 'resume, or use overwrite.zarr' -o x": "/resume, or use overwrite.zarr",
    "run eigh '\x1b[2J.zarr' -o x": "\\x1b[2J.zarr",
    "run eigh notes.txt -o x": "notes.txt is a file, but needs to be",
    "run eigh design.npy -o x": "eigh: a has shape (12, 2), but needs (..., M, M)",
    "run Cholesky integers.npy -o x": "has dtype int64, but needs float32 or float64",
    "run eigh ocean.zarr -o x": "name an array, as in STORE/NAME; it holds sst, weight, lat,",
    "run eigh ocean.zarr/salt -o x": "has no array 'salt'; it holds sst, weight, lat,",
    "run eigh a.zarr -o a.zarr --overwrite": "is, holds or lies inside the input",
    "run eigh a.zarr -o notes.txt --overwrite": "neither --resume nor --overwrite will touch it",
    "run eigh a.zarr -o done.zarr": "use --resume to carry its job on, or --overwrite to replace",
    "run eigh a.zarr -o done.zarr --dry-run": "already exists",
    "run eigh a.zarr -o ocean.zarr --resume": "no job record; use --overwrite to replace it",
    "run inv a.zarr -o done.zarr --resume --adjoint": "as it was, or use --overwrite",
    "run eigh stopped.zarr -o x": "is unfinished; run its job again with --resume\n",
    "run eigh a.zarr -o x --resume --overwrite": "--overwrite: not allowed with argument --resume",
    "run eigh a.zarr -o x --workers 0": "--workers: '0' needs to be a whole number above zero",
    "run eigh a.zarr -o x --workers 2 --scheduler 127.0.0.1:1": "not allowed with",
    "run eigh a.zarr -o x --scheduler http://127.0.0.1:1": "needs to be tcp://HOST:PORT",
    "run eigh a.zarr -o x --scheduler tls://127.0.0.1:1": "a tls:// address needs DASK_CONFIG",
    "run eigh a.zarr -o x --block-size MiB": "--block-size: 'MiB' needs to be a size",
    "run eigh a.zarr -o x --storage-option hunter2": "--storage-option: needs to be KEY=VALUE (",
    "run eigh a.zarr -o x --storage-option 'a={b'": "needs to be JSON",
    "run sqrtm a.zarr -o x --engine simd": "--engine simd takes square roots only with --hermit",
    "run eigh huge.zarr -o x": "use larger blocks (--block-size)",
    "run eigh a.zarr -o x --core-axes 0": "--core-axes 0 fits no input of eigh",
    "run eigh a.zarr -o x --core-axes b=0,1": "among a (..., M, M)",
    "run eigh a.zarr -o x --core-axes 0,": "needs to be axes with commas between",
    "run eigh a.zarr -o x --core-axes 0,3": "has shape (40, 3, 3), but no 3",
    "run eigh a.zarr -o x --core-axes 1,-2": "--core-axes 1,-2 names one axis twice",
    "rechunk ocean.zarr/sst x --core-axes depth": "has the dimensions time, lat, lon, but no depth",
    "rechunk ocean.zarr/sst x --core-axes y=0": "needs only the axes",
    "rechunk ocean.zarr/sst x": "required: --core-axes",
    "info nowhere.zarr": "there is no Zarr array or group at",
    "verify a.zarr --repair": "cannot repair",
    "demo --matrices many": "--matrices: 'many' needs to be a whole number",
}


def everything_here():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_each_refusal_is_one_line_and_changes_nothing(distlin, ocean, subtests):
    Path("notes.txt").write_text("mine")
    np.save("integers.npy", np.eye(3, dtype=np.int64))
    zarr.create_array("huge.zarr", shape=(10**14, 3, 3), chunks=(1, 3, 3), dtype="float64")
    distlin("run inv a.zarr -o done.zarr")
    distlin(f"run inv {write('zeros.zarr', 0 * positive_definite(1))} -o stopped.zarr", status=1)
    before = everything_here()

    for line, message in REFUSALS.items():
        with subtests.test(line):
            refused = distlin(line, status=2)
            assert message in refused.err
            assert re.fullmatch(r"distlin: error: .*\n", refused.err)
            assert refused.out == ""
            assert everything_here() == before


def test_the_variable_brings_the_traceback_back(distlin, monkeypatch):
    monkeypatch.setenv("DISTLIN_TRACEBACK", "1")
    with pytest.raises(ValueError, match="no operation"):
        distlin("run eigen a.zarr -o x")
