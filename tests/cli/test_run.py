"""`distlin run` gives what the functions give."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr

import distlin as dl
from distlin._cli.operations import flag
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from tests.cli.stacks import (
    assert_same_bits,
    good_inputs,
    positive_definite,
    read,
    required_options,
    write,
)
from tests.support import called


def other_value(option):
    if option.kind == "flag":
        return not option.default
    if option.kind == "choices":
        return list(option.choices)
    if option.kind == "pair":
        return [0, 2]
    return option.choices[-1] if option.choices else 2 if option.kind == "count" else 0.25


def as_flag(name, value):
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return " ".join(map(str, [flag(name), *(value if isinstance(value, list) else [value])]))


CASES = [
    pytest.param(op, required_options(op) | change, id="-".join([op.name, *change]))
    for op in OPERATIONS.values()
    for change in [{}, *({option.name: other_value(option)} for option in op.options)]
]


def from_the_function(op, inputs, options):
    if op.name == "MatrixSolveLs":
        inputs, options = [*inputs, options.get("l2", 0.0)], options.copy()
        options.pop("l2", None)
    result = called(FUNCTIONS[op.name], inputs, options)
    named = result._asdict() if isinstance(result, tuple) else {"result": result}
    status = {"status": np.zeros(len(inputs[0]), np.uint8)} if op.can_fail else {}
    return {name: array for name, array in named.items() if array is not None} | status


@pytest.mark.slow
@pytest.mark.parametrize(("op", "options"), CASES)
def test_every_operation_and_option_matches_its_function(distlin, op, options):
    inputs = good_inputs(op, options)
    paths = " ".join(write(f"{number}.zarr", values) for number, values in enumerate(inputs))
    flags = " ".join(as_flag(*pair) for pair in options.items())

    distlin(f"run {op.name} {paths} -o out.zarr --engine lapack {flags}")

    with dask.config.set({"distlin.engine": "lapack"}):
        assert_same_bits(read("out.zarr"), from_the_function(op, inputs, options))
    (step,) = dl.info("out.zarr")["job"]["operations"]
    assert step["options"].items() >= options.items()


def test_it_stops_at_a_bad_matrix_and_its_advice_finishes_the_job(distlin):
    values = positive_definite(40)
    values[23] = 0
    write("a.zarr", values)
    command = "run inv a.zarr -o out.zarr --block-size 2kB"

    stopped = distlin(command, status=1)
    assert stopped.err == (
        "distlin: error: inv: the matrix at index (23,) is singular (SINGULAR). "
        "Add --on-error nan --resume to carry on, with NaN for such matrices.\n"
    )
    finished = distlin(f"{command} --on-error nan --resume")

    assert "more were there already" in finished.out
    assert "Failed matrices: 1 SINGULAR in inv." in finished.out
    assert_same_bits(read("out.zarr"), dl.inv(values, return_status=True)._asdict())
    assert "nothing to compute" in distlin(f"{command} --on-error nan --resume").out


def test_json_is_all_that_a_pipe_gets(distlin):
    done = distlin("run --json det a.zarr --block-size 1kB -o out.zarr")
    assert done.err == ""
    assert done.json.items() >= {"blocks_total": 4, "blocks_computed": 4, "failures": {}}.items()


def test_overwrite_replaces_another_job(distlin):
    distlin("run eigh a.zarr -o out.zarr")
    distlin("run det a.zarr -o out.zarr --overwrite")
    assert read("out.zarr").keys() == {"result", "status"}


def test_a_dry_run_foretells_the_job_and_writes_nothing(distlin):
    command = "run qr a.zarr -o out.zarr --block-size 3kB"
    text, plan = distlin(f"{command} --dry-run").out, distlin(f"{command} --dry-run --json").json
    on_workers = distlin(f"{command} --dry-run --json --workers 3").json
    assert not Path("out.zarr").exists()

    assert distlin(f"{command} --json").json["blocks_total"] == plan["blocks_total"] == 4
    written = read("out.zarr")
    assert {name: tuple(output["shape"]) for name, output in plan["outputs"].items()} == {
        name: array.shape for name, array in written.items()
    }
    assert plan["output_bytes"] == sum(array.nbytes for array in written.values())
    assert on_workers["peak_bytes"] > 3 * plan["peak_bytes"]
    assert all(part in text for part in ("(40, 3, 3)", "float64", "at the peak", "simd engine"))


@pytest.mark.parametrize("engine", ["lapack", "simd"])
def test_the_engine_can_be_chosen(distlin, engine):
    plan = distlin(f"run inv a.zarr -o out.zarr --engine {engine} --dry-run --json").json
    assert plan["engine"] == engine


@pytest.mark.parametrize("path", ["pair.zarr/second", "./pair.zarr/second/", "pair.zip/second"])
def test_a_path_names_an_array_in_a_group(distlin, path):
    second = positive_definite(5, seed=2)
    dl.store({"first": positive_definite(5), "second": second}, "pair.zarr")
    shutil.make_archive("pair", "zip", "pair.zarr")
    distlin(f"run trace {path} -o out.zarr")
    assert_same_bits(read("out.zarr"), {"result": dl.trace(second)})


def test_one_run_feeds_the_next_whatever_the_paths_hold(distlin):
    distlin("run cholesky a.zarr -o 'é $HOME; *.zarr'")
    distlin("run matrix_diag_part 'é $HOME; *.zarr' -o=-diagonal.zarr")
    expected = dl.matrix_diag_part(dl.cholesky(positive_definite(40)))
    assert_same_bits(read("-diagonal.zarr"), {"result": expected})


@pytest.mark.parametrize("axes", ["0", "time", "-3", "y=0"])
def test_a_time_first_cube_is_fitted_and_keeps_its_labels(distlin, ocean, axes):
    distlin(f"run regress design.npy ocean.zarr/sst -o fit.zarr --core-axes {axes} --missing omit")

    fit = xr.open_zarr("fit.zarr")
    series = ocean.sst.transpose(..., "time").values
    expected = dl.regress(np.load("design.npy"), series, missing="omit")
    np.testing.assert_array_equal(fit.coef, expected.coef)
    assert fit.coef.dims[:2] == fit.status.dims == ("lat", "lon")
    xr.testing.assert_equal(fit.lat, ocean.lat)
    assert fit.lat.units == "degrees_north"
    assert "time" not in fit.coords


@pytest.mark.parametrize("weights", ["ocean.zarr/weight", "shared.npy"])
def test_core_axes_serve_the_weights_too(distlin, ocean, weights):
    np.save("shared.npy", shared := np.arange(1.0, 13))
    distlin(
        f"run regress design.npy ocean.zarr/sst -o fit.zarr {weights} --core-axes time "
        "--missing omit"
    )
    last = ocean.transpose(..., "time")
    given = shared if weights == "shared.npy" else last.weight.values
    expected = dl.regress(np.load("design.npy"), last.sst.values, given, missing="omit")
    np.testing.assert_array_equal(read("fit.zarr")["coef"], expected.coef)


def test_each_input_gets_the_core_axes_that_fit_it(distlin):
    a, b = positive_definite(3), np.arange(9.0).reshape(3, 3)
    a[:, 0, 1] += 1
    np.save("a.npy", a.transpose(2, 1, 0))
    np.save("b.npy", b.T)
    distlin("run solve a.npy b.npy -o x.zarr --core-axes 1,0 --core-axes 0")
    np.testing.assert_array_equal(read("x.zarr")["result"], dl.solve(a, b, vector=True))


@pytest.mark.parametrize("encoding", [{}, {"mask": {"_FillValue": 2}}])
def test_where_skips_the_matrices_outside_a_stored_mask(distlin, encoding):
    labels = (np.arange(40) % 3).astype("i2")
    xr.Dataset({"mask": ("voxel", labels)}).to_zarr("m.zarr", encoding=encoding, consolidated=False)
    selected = labels == 1 if encoding else labels != 0
    assert distlin("run inv a.zarr -o out.zarr --where m.zarr --json").json["failures"] == {}
    found = xr.open_zarr("out.zarr", consolidated=False, mask_and_scale=False)
    np.testing.assert_array_equal(found.status, np.where(selected, 0, dl.Status.SKIPPED))
    expected = np.where(selected[:, None, None], np.linalg.inv(positive_definite(40)), np.nan)
    np.testing.assert_allclose(found.result, expected, atol=1e-12)
    assert "broadcasts to the batch (40,)" in distlin("run inv a.zarr -o x --where a.zarr", 2).err
    assert "trace cannot" in distlin("run trace a.zarr -o x --where m.zarr", 2).err
