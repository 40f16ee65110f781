"""The functions, classes, arguments, flags and routes of commit 3dfcddd keep working."""

import json
from pathlib import Path
from urllib.request import urlopen

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import distlin as dl
from distlin._core.operation import OPERATIONS
from distlin._core.options import REQUIRED
from tests.promises import interface

PROMISED = json.loads(Path(__file__).with_name("interface.json").read_text())


def is_positional(parameter):
    return "POSITIONAL" in parameter.split()[1]


def is_optional(parameter):
    _, kind, *default = parameter.split()
    return bool(default) or kind.startswith("VAR_")


@pytest.mark.parametrize("name", PROMISED["functions"])
def test_every_old_call_still_fits_the_signature(name):
    old, new = PROMISED["functions"][name], interface.parameters(interface.public(name))
    positional = list(filter(is_positional, old))
    assert new[: len(positional)] == positional
    assert set(old) <= set(new)
    assert all(map(is_optional, set(new) - set(old)))


def test_the_names_are_still_exported():
    exported = {*dl.__all__, *(f"raw_ops.{name}" for name in dl.raw_ops.__all__)}
    assert {*PROMISED["functions"], *PROMISED["bases"], "raw_ops"} <= exported


def test_results_unpack_as_they_did():
    promised = PROMISED["result_fields"]
    assert {name: interface.result_fields(name) for name in promised} == promised


def test_reports_keep_their_fields():
    found = interface.report_fields()
    for report, fields in PROMISED["report_fields"].items():
        assert set(fields) <= set(found[report]), report


def test_classes_keep_their_bases():
    for name, bases in PROMISED["bases"].items():
        assert set(bases) <= set(interface.bases(name)), name


def test_statuses_keep_their_numbers():
    assert {name: dl.Status[name] for name in PROMISED["statuses"]} == PROMISED["statuses"]


def test_a_matrix_error_keeps_its_attributes():
    with pytest.raises(dl.MatrixError) as caught:
        dl.inv(np.stack([np.eye(3), np.zeros((3, 3))]))
    error = caught.value
    assert (error.op, error.status, error.index) == ("inv", dl.Status.SINGULAR, (1,))


def test_commands_keep_their_flags():
    for command, flags in PROMISED["flags"].items():
        assert set(flags) <= set(interface.flags(command)), command


def test_the_dashboard_keeps_its_route(tmp_path):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster, Client(cluster):
        dl.store(da.ones((2, 3, 3)), tmp_path / "ones.zarr")
        with urlopen(cluster.dashboard_link.replace("/status", "/distlin")) as response:
            assert response.url.endswith("/distlin")
            assert b"bokeh" in response.read()


def test_a_job_names_only_the_defaults_that_released_stores_hold():
    named = {
        f"{name}.{option.name}"
        for name, op in OPERATIONS.items()
        for option in op.options
        if option.default is not REQUIRED and option.identifies(option.check("", option.default))
    }
    released = """cholesky.upper cholesky_solve.vector sqrtm.hermitian powm_hermitian.rcond
    logm_hermitian.rcond qr.mode lstsq.l2 lstsq.fast lstsq.rcond lstsq.vector inv.adjoint
    solve.adjoint solve.vector svd.full_matrices pinv.rcond matrix_rank.rcond polar.proper
    solve_triangular.lower solve_triangular.adjoint solve_triangular.vector solve_banded.vector
    solve_tridiagonal.pivot solve_tridiagonal.vector regress.missing regress.min_obs
    MatrixInverse.adjoint BatchMatrixInverse.adjoint MatrixSolve.adjoint Qr.full_matrices
    MatrixTriangularSolve.lower MatrixTriangularSolve.adjoint MatrixSolveLs.l2 MatrixSolveLs.fast
    SelfAdjointEig.compute_v Svd.compute_uv Svd.full_matrices TridiagonalSolve.partial_pivoting"""
    operations = {entry.partition(".")[0] for entry in released.split()} | {"eigh", "eigvalsh"}
    assert {entry for entry in named if entry.partition(".")[0] in operations} == {
        *released.split()
    }
